//! Builds one Arrow column of a Paimon type from whatever a source has: text or typed cells.
//!
//! No push fails. A value that the type cannot hold exactly is noted as unfit and stored cut
//! short or as NULL; the sync decides whether that stops it. A string column takes any scalar as
//! text, which is all that `to-string` needs.

mod nested_json;
mod scalar;

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::*;
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{Field, Fields};

use super::change::{ColumnValues, Unfit};
use crate::format::types::TypeKind;

/// An error quotes no more of a value than this many characters.
const QUOTED_CHARS: usize = 80;
/// Roughly what a value takes, without its text or its elements.
pub const VALUE_BYTES: usize = 8;

/// Gathers the values of one column, and notes those that do not fit or were not sent.
pub struct ColumnBuilder {
    kind: TypeKind,
    values: ValueBuffer,
    valid: NullBufferBuilder,
    /// The bytes that strings, binaries and nested values take.
    variable_bytes: usize,
    zone: Option<Tz>,
    unfit: Vec<Unfit>,
    unchanged: Vec<usize>,
}

enum ValueBuffer {
    /// Booleans, integers, dates and times, narrowed when the column is finished.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    /// Strings and binaries.
    Bytes {
        ends: Vec<i32>,
        data: Vec<u8>,
    },
    /// The elements of an ARRAY, or the keys and values of a MAP.
    Repeated {
        ends: Vec<i32>,
        children: Vec<ColumnBuilder>,
    },
    Fields(Vec<ColumnBuilder>),
}

impl ColumnBuilder {
    /// `zone` converts text between instants and wall times. It defaults to UTC.
    pub fn new(kind: &TypeKind, zone: Option<Tz>) -> Self {
        use TypeKind::*;
        let repeated = |kinds: &[&TypeKind]| ValueBuffer::Repeated {
            ends: vec![0],
            children: kinds.iter().map(|kind| Self::new(kind, zone)).collect(),
        };
        let values = match kind {
            Boolean | TinyInt | SmallInt | Int | BigInt | Date | Time(_) | Timestamp(_)
            | TimestampLtz(_) => ValueBuffer::Integers(Vec::new()),
            Float | Double => ValueBuffer::Floats(Vec::new()),
            Decimal { .. } => ValueBuffer::Decimals(Vec::new()),
            Array(element) => repeated(&[&element.kind]),
            Multiset(element) => repeated(&[&element.kind, &Int]),
            Map(key, value) => repeated(&[&key.kind, &value.kind]),
            Row(fields) => ValueBuffer::Fields(
                fields.iter().map(|field| Self::new(&field.data_type.kind, zone)).collect(),
            ),
            _ => ValueBuffer::Bytes { ends: vec![0], data: Vec::new() },
        };
        Self {
            kind: kind.clone(),
            values,
            valid: NullBufferBuilder::new(0),
            variable_bytes: 0,
            zone,
            unfit: Vec::new(),
            unchanged: Vec::new(),
        }
    }

    /// An empty builder of the same type, with room for a few more scalars than this one holds.
    pub fn successor(&self) -> Self {
        let room = |held: usize| held + held / 8;
        let mut next = Self::new(&self.kind, self.zone);
        match &mut next.values {
            ValueBuffer::Integers(values) => values.reserve(room(self.rows())),
            ValueBuffer::Floats(values) => values.reserve(room(self.rows())),
            ValueBuffer::Decimals(values) => values.reserve(room(self.rows())),
            ValueBuffer::Bytes { ends, data } => {
                ends.reserve(room(self.rows()));
                data.reserve(room(self.variable_bytes));
            }
            ValueBuffer::Repeated { .. } | ValueBuffer::Fields(_) => {}
        }
        next
    }

    /// Whether this is a string column, which takes no [`nested`](Self::nested) value.
    pub fn is_text(&self) -> bool {
        matches!(self.kind, TypeKind::Char(_) | TypeKind::VarChar(_))
    }

    pub fn rows(&self) -> usize {
        self.valid.len()
    }

    pub fn null(&mut self) {
        match &mut self.values {
            ValueBuffer::Integers(values) => values.push(0),
            ValueBuffer::Floats(values) => values.push(0.0),
            ValueBuffer::Decimals(values) => values.push(0),
            ValueBuffer::Bytes { ends, .. } | ValueBuffer::Repeated { ends, .. } => {
                ends.push(ends[ends.len() - 1])
            }
            ValueBuffer::Fields(fields) => fields.iter_mut().for_each(Self::null),
        }
        self.valid.append_null();
    }

    /// A value that the source did not send because it did not change.
    pub fn unchanged(&mut self) {
        self.null();
        self.note_unchanged();
    }

    /// Says that the value that was pushed last may only stand in for one that was not sent.
    pub fn note_unchanged(&mut self) {
        if self.unchanged.last() != Some(&(self.rows() - 1)) {
            self.unchanged.push(self.rows() - 1);
        }
    }

    /// A value that has no counterpart in this type, such as `2020-00-00`.
    #[cold]
    pub fn unfit(&mut self, value: impl Display) {
        self.null();
        self.note_unfit(value);
    }

    /// Pushes an ARRAY, MAP or ROW. `fill` gets the builder of the elements, those of the keys
    /// and the values, or those of the fields, and pushes as many values into each.
    pub fn nested(&mut self, fill: impl FnOnce(&mut [ColumnBuilder])) {
        let (ends, children) = match &mut self.values {
            ValueBuffer::Repeated { ends, children } => (Some(ends), children),
            ValueBuffer::Fields(fields) => (None, fields),
            _ => return self.unfit("a nested value"),
        };
        fill(children);
        let held = |child: &Self| VALUE_BYTES * child.rows() + child.variable_bytes;
        self.variable_bytes = children.iter().map(held).sum();
        let unfit = children.iter_mut().flat_map(|child| child.unfit.drain(..));
        let mut unfit = unfit.min_by_key(|unfit| unfit.is_adjusted);
        let mut is_valid = true;
        if let Some(ends) = ends {
            let entries = ends[ends.len() - 1] as usize..children[0].rows();
            ends.push(entries.end as i32);
            if children.len() == 2
                && !entries.into_iter().all(|entry| children[0].valid.is_valid(entry))
            {
                is_valid = false;
                unfit =
                    unfit.filter(|unfit| !unfit.is_adjusted).or(Some(Unfit::new(0, "a NULL key")));
            }
        }
        self.valid.append(is_valid);
        if let Some(unfit) = unfit {
            self.unfit.push(Unfit { row: self.rows() - 1, ..unfit });
        }
    }

    /// Roughly the memory that the values take, beyond [`VALUE_BYTES`] each. It never falls.
    pub fn variable_bytes(&self) -> usize {
        self.variable_bytes
    }

    /// The first `rows` values.
    pub fn finish(mut self, rows: usize) -> ColumnValues {
        let (mut unfit, mut unchanged) =
            (std::mem::take(&mut self.unfit), std::mem::take(&mut self.unchanged));
        unfit.retain(|unfit| unfit.row < rows);
        unchanged.retain(|row| *row < rows);
        while self.rows() < rows {
            self.null();
        }
        let values = self.into_array();
        let values = match values.as_string_opt::<i32>() {
            Some(strings) => Arc::new(StringViewArray::from(strings)),
            None => values,
        };
        ColumnValues { values: values.slice(0, rows), unfit, unchanged }
    }

    /// Notes that the last value pushed stands for `value`, as the nearest that Paimon can store.
    #[cold]
    pub fn note_adjusted(&mut self, value: impl Display) {
        self.note_unfit(value);
        if let Some(unfit) = self.unfit.last_mut() {
            unfit.is_adjusted = true;
        }
    }

    pub fn kind(&self) -> &TypeKind {
        &self.kind
    }

    /// Notes that the last value pushed is not exactly `value`.
    #[cold]
    fn note_unfit(&mut self, value: impl Display) {
        let mut value = value.to_string();
        if let Some((cut, _)) = value.char_indices().nth(QUOTED_CHARS) {
            value.replace_range(cut.., "…");
        }
        self.unfit.push(Unfit::new(self.rows() - 1, value));
    }

    fn into_array(mut self) -> ArrayRef {
        let (rows, is_text, nulls) = (self.rows(), self.is_text(), self.valid.finish());
        match (self.values, &self.kind) {
            (ValueBuffer::Integers(values), kind) => narrowed(values, nulls, kind),
            (ValueBuffer::Floats(values), TypeKind::Float) => Arc::new(Float32Array::new(
                values.into_iter().map(|value| value as f32).collect(),
                nulls,
            )),
            (ValueBuffer::Floats(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (ValueBuffer::Decimals(values), kind) => {
                let (precision, scale) = scalar::digits_of(kind);
                let data_type =
                    datafusion::arrow::datatypes::DataType::Decimal128(precision, scale as i8);
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type))
            }
            (ValueBuffer::Bytes { ends, data }, _) if is_text => {
                Arc::new(StringArray::new(OffsetBuffer::new(ends.into()), data.into(), nulls))
            }
            (ValueBuffer::Bytes { ends, data }, _) => {
                Arc::new(BinaryArray::new(OffsetBuffer::new(ends.into()), data.into(), nulls))
            }
            (ValueBuffer::Repeated { ends, mut children }, _) => {
                let offsets = OffsetBuffer::new(ends.into());
                if let [keys, _] = &mut children[..] {
                    // A map with a NULL key is itself NULL, but Arrow refuses even a hidden one.
                    keys.valid = NullBufferBuilder::new_with_len(keys.rows());
                }
                repeated(offsets, children.into_iter().map(Self::into_array).collect(), nulls)
            }
            (ValueBuffer::Fields(children), TypeKind::Row(fields)) if !fields.is_empty() => {
                let arrays: Vec<_> = children.into_iter().map(Self::into_array).collect();
                let fields = fields.iter().zip(&arrays).map(|(field, values)| {
                    Field::new(field.name.as_str(), values.data_type().clone(), true)
                });
                Arc::new(StructArray::new(fields.collect::<Fields>(), arrays, nulls))
            }
            (ValueBuffer::Fields(_), _) => Arc::new(StructArray::new_empty_fields(rows, nulls)),
        }
    }
}

/// An ARRAY of the one child, or a MAP of the two.
fn repeated(
    offsets: OffsetBuffer<i32>,
    children: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let field = |name, values: &dyn Array, nullable| {
        Arc::new(Field::new(name, values.data_type().clone(), nullable))
    };
    if let [keys, values] = &children[..] {
        let fields = Fields::from([field("key", keys, false), field("value", values, true)]);
        let entries = StructArray::new(fields, children, None);
        return Arc::new(MapArray::new(
            field("entries", &entries, false),
            offsets,
            entries,
            nulls,
            false,
        ));
    }
    Arc::new(ListArray::new(
        field("item", &children[0], true),
        offsets,
        Arc::clone(&children[0]),
        nulls,
    ))
}

fn narrowed(values: Vec<i64>, nulls: Option<NullBuffer>, kind: &TypeKind) -> ArrayRef {
    let int32 = || values.iter().map(|value| *value as i32).collect();
    let zone = matches!(kind, TypeKind::TimestampLtz(_)).then_some("UTC");
    match kind {
        TypeKind::Boolean => {
            Arc::new(BooleanArray::new(values.iter().map(|value| *value != 0).collect(), nulls))
        }
        TypeKind::TinyInt => {
            Arc::new(Int8Array::new(values.iter().map(|value| *value as i8).collect(), nulls))
        }
        TypeKind::SmallInt => {
            Arc::new(Int16Array::new(values.iter().map(|value| *value as i16).collect(), nulls))
        }
        TypeKind::Int => Arc::new(Int32Array::new(int32(), nulls)),
        TypeKind::Date => Arc::new(Date32Array::new(int32(), nulls)),
        TypeKind::Time(_) => Arc::new(Time32MillisecondArray::new(int32(), nulls)),
        TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) => match precision {
            0..=3 => Arc::new(
                TimestampMillisecondArray::new(values.into(), nulls).with_timezone_opt(zone),
            ),
            4..=6 => Arc::new(
                TimestampMicrosecondArray::new(values.into(), nulls).with_timezone_opt(zone),
            ),
            _ => Arc::new(
                TimestampNanosecondArray::new(values.into(), nulls).with_timezone_opt(zone),
            ),
        },
        _ => Arc::new(Int64Array::new(values.into(), nulls)),
    }
}
