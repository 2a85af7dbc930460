//! Avro's binary encoding of single values.
//!
//! Values are read by the shape that their file declares and matched to struct fields by name,
//! since engines and releases differ in which fields they write.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use serde_json::{Value, json};

use super::shape::{AvroShape, Field};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::UnknownField;

/// The first branch of a union, which in Paimon's files is always null.
const NULL: [u8; 1] = [0];

pub trait Avro: Sized {
    /// A record takes `name`, and declares `unknown` if it is the one that keeps such fields.
    fn avro_type(name: &str, unknown: &[&UnknownField]) -> Value;

    /// Reads a value whose union, if it has one, is resolved.
    fn read(input: &mut AvroInput, shape: &AvroShape) -> Result<Self>;

    fn write(&self, output: &mut AvroOutput);

    /// What stands for a field that the file lacks.
    fn absent(field: &str) -> Result<Self> {
        exec_err!("its records have no field {field}")
    }
}

pub struct AvroInput<'a>(pub &'a [u8]);

impl<'a> AvroInput<'a> {
    pub fn value<T: Avro>(&mut self, shape: &AvroShape) -> Result<T> {
        let shape = self.branch(shape)?;
        T::read(self, shape)
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| exec_datafusion_err!("it is cut short"))
    }

    pub fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        exec_err!("it holds a number of more than 64 bits")
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?;
        self.take(usize::try_from(length).unwrap_or(usize::MAX))
    }

    /// Calls `item` for each item of an array or map.
    pub fn items(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                self.long()?; // The block's size in bytes.
            }
            if count.unsigned_abs() > self.0.len() as u64 {
                return exec_err!("it is cut short");
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// Passes over a field, and returns it unless it is null.
    pub fn unknown(&mut self, field: &Field) -> Result<Option<UnknownField>> {
        let start = self.0;
        let shape = self.branch(&field.shape)?;
        self.skip(shape)?;
        Ok((!matches!(shape, AvroShape::Null)).then(|| UnknownField {
            name: field.name.to_owned(),
            avro_type: field.avro_type.to_string(),
            value: start[..start.len() - self.0.len()].to_vec(),
        }))
    }

    fn branch<'s, 'n>(&mut self, shape: &'s AvroShape<'n>) -> Result<&'s AvroShape<'n>> {
        let AvroShape::Union(branches) = shape else { return Ok(shape) };
        let index = self.long()?;
        let branch = usize::try_from(index).ok().and_then(|index| branches.get(index));
        branch.ok_or_else(|| exec_datafusion_err!("a union has no branch {index}"))
    }

    fn skip(&mut self, shape: &AvroShape) -> Result<()> {
        match shape {
            AvroShape::Null => Ok(()),
            AvroShape::Varint => self.long().map(drop),
            AvroShape::Fixed(length) => self.take(*length).map(drop),
            AvroShape::Bytes => self.bytes().map(drop),
            AvroShape::Array(item) => self.items(|input| input.skip(item)),
            AvroShape::Map(value) => {
                self.items(|input| input.bytes().and_then(|_| input.skip(value)))
            }
            AvroShape::Union(_) => self.branch(shape).and_then(|branch| self.skip(branch)),
            AvroShape::Record(fields) => {
                fields.iter().try_for_each(|field| self.skip(&field.shape))
            }
        }
    }

    fn bytes_of(&mut self, shape: &AvroShape) -> Result<&'a [u8]> {
        if matches!(shape, AvroShape::Bytes) { self.bytes() } else { expected("text or bytes") }
    }
}

pub fn expected<T>(what: &str) -> Result<T> {
    exec_err!("a field that must hold {what} does not")
}

#[derive(Default)]
pub struct AvroOutput<'a> {
    pub buffer: Vec<u8>,
    /// One example of each unknown field that the file's schema declares.
    pub unknown: &'a [&'a UnknownField],
}

impl AvroOutput<'_> {
    pub fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.buffer.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.buffer.push(zigzag as u8);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.buffer.extend_from_slice(bytes);
    }

    pub fn unknown(&mut self, fields: &[UnknownField]) {
        for declared in self.unknown {
            let field = fields.iter().find(|field| field.name == declared.name);
            self.buffer.extend_from_slice(field.map_or(&NULL, |field| &field.value));
        }
    }
}

macro_rules! primitive {
    ($type:ty, $name:literal, $read:expr, $write:expr) => {
        impl Avro for $type {
            fn avro_type(_: &str, _: &[&UnknownField]) -> Value {
                json!($name)
            }

            fn read(input: &mut AvroInput, shape: &AvroShape) -> Result<Self> {
                let read: fn(&mut AvroInput, &AvroShape) -> Result<Self> = $read;
                read(input, shape)
            }

            fn write(&self, output: &mut AvroOutput) {
                let write: fn(&Self, &mut AvroOutput) = $write;
                write(self, output)
            }
        }
    };
}

primitive!(
    i64,
    "long",
    |input, shape| if matches!(shape, AvroShape::Varint) {
        input.long()
    } else {
        expected("a number")
    },
    |value, output| output.long(*value)
);
primitive!(
    i32,
    "int",
    |input, shape| i64::read(input, shape)?.try_into().or_else(|_| expected("an int")),
    |value, output| output.long(i64::from(*value))
);
primitive!(
    String,
    "string",
    |input, shape| String::from_utf8(input.bytes_of(shape)?.into()).or_else(|_| expected("UTF-8")),
    |value, output| output.bytes(value.as_bytes())
);
primitive!(Vec<u8>, "bytes", |input, shape| Ok(input.bytes_of(shape)?.into()), |value, output| {
    output.bytes(value)
});
primitive!(
    BinaryRow,
    "bytes",
    |input, shape| input.bytes_of(shape).map(BinaryRow::from_bytes),
    |value, output| output.bytes(value.as_bytes())
);

impl<T: Avro> Avro for Option<T> {
    fn avro_type(name: &str, unknown: &[&UnknownField]) -> Value {
        json!(["null", T::avro_type(name, unknown)])
    }

    fn read(input: &mut AvroInput, shape: &AvroShape) -> Result<Self> {
        if matches!(shape, AvroShape::Null) { Ok(None) } else { T::read(input, shape).map(Some) }
    }

    fn write(&self, output: &mut AvroOutput) {
        output.long(i64::from(self.is_some()));
        if let Some(value) = self {
            value.write(output);
        }
    }

    fn absent(_: &str) -> Result<Self> {
        Ok(None)
    }
}

impl<T: Avro> Avro for Vec<T> {
    fn avro_type(name: &str, unknown: &[&UnknownField]) -> Value {
        json!({"type": "array", "items": T::avro_type(name, unknown)})
    }

    fn read(input: &mut AvroInput, shape: &AvroShape) -> Result<Self> {
        let AvroShape::Array(item) = shape else { return expected("an array") };
        let mut items = Vec::new();
        input.items(|input| input.value(item).map(|value| items.push(value)))?;
        Ok(items)
    }

    fn write(&self, output: &mut AvroOutput) {
        if !self.is_empty() {
            output.long(self.len() as i64);
            self.iter().for_each(|item| item.write(output));
        }
        output.long(0);
    }
}

impl<T: Avro> Avro for Arc<T> {
    fn avro_type(name: &str, unknown: &[&UnknownField]) -> Value {
        T::avro_type(name, unknown)
    }

    fn read(input: &mut AvroInput, shape: &AvroShape) -> Result<Self> {
        T::read(input, shape).map(Arc::new)
    }

    fn write(&self, output: &mut AvroOutput) {
        T::write(self, output);
    }
}

/// The Avro type of the struct field that `_field` picks.
pub fn type_of<R, T: Avro>(_field: fn(&R) -> &T, name: &str, unknown: &[&UnknownField]) -> Value {
    T::avro_type(name, unknown)
}

pub fn field_json(name: &str, avro_type: Value) -> Value {
    match avro_type[0] == "null" {
        true => json!({"name": name, "type": avro_type, "default": null}),
        false => json!({"name": name, "type": avro_type}),
    }
}

/// Implements [`Avro`] for a struct from its fields' names on the wire. `as` overrides a field's
/// declared type, and after `;` comes the one that keeps unknown fields.
macro_rules! record {
    ($type:ty { $($field:ident: $name:literal $(as $declared:expr)?),* $(; $rest:ident)? $(,)? }) => {
        impl Avro for $type {
            fn avro_type(name: &str, unknown: &[&UnknownField]) -> Value {
                let fields = [$({
                    let nested = format!("{name}_{}", $name);
                    let derived = type_of(|record: &Self| &record.$field, &nested, unknown);
                    field_json($name, None$(.or(Some($declared)))?.unwrap_or(derived))
                }),*].into_iter();
                $(
                    let $rest = unknown.iter().map(|field| {
                        field_json(&field.name, field.avro_type.parse().unwrap_or_default())
                    });
                    let fields = fields.chain($rest);
                )?
                json!({"type": "record", "name": name, "fields": fields.collect::<Vec<_>>()})
            }

            fn read(input: &mut AvroInput, shape: &AvroShape) -> Result<Self> {
                let AvroShape::Record(fields) = shape else { return expected("a record") };
                $(let mut $field = None;)*
                let mut others = Vec::new();
                for field in fields.iter() {
                    match field.name {
                        $($name => $field = Some(input.value(&field.shape)?),)*
                        _ => others.extend(input.unknown(field)?),
                    }
                }
                Ok(Self {
                    $($field: $field.map_or_else(|| Avro::absent($name), Ok)?,)*
                    $($rest: others,)?
                })
            }

            fn write(&self, output: &mut AvroOutput) {
                $(self.$field.write(output);)*
                $(output.unknown(&self.$rest);)?
            }
        }
    };
}
pub(super) use record;
