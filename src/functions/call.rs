//! A batch of arguments, as the body of an overload sees it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};
use itertools::Itertools;

use super::function::{Function, fields};
use crate::format::arrow::UTC;
use crate::format::cast::strict_cast;

pub struct Call<'a> {
    /// Each argument, in the plain type of its family. If all are constants, there is one row.
    pub arguments: Vec<ArrayRef>,
    pub rows: usize,
    /// The session's time zone.
    pub zone: Tz,
    /// For each argument, the zone that its type names, or else the session's.
    pub zones: Vec<Tz>,
    function: &'a Function,
    given: &'a ScalarFunctionArgs,
}

impl<'a> Call<'a> {
    pub fn new(
        function: &'a Function,
        given: &'a ScalarFunctionArgs,
        types: &[DataType],
    ) -> Result<Self> {
        let rows = if given.args.iter().all(is_constant) { 1 } else { given.number_rows };
        let plain =
            |(value, plain): (&ColumnarValue, _)| strict_cast(&value.to_array(rows)?, plain);
        let arguments = given.args.iter().zip(types).map(plain).try_collect()?;
        let zone: Tz = function.zone.as_deref().unwrap_or(UTC).parse()?;
        let zone_of = |data_type: &DataType| match data_type {
            DataType::Timestamp(_, Some(own)) => own.parse(),
            _ => Ok(zone),
        };
        let zones = types.iter().map(zone_of).try_collect()?;
        Ok(Self { arguments, rows, zone, zones, function, given })
    }

    pub fn name(&self) -> &str {
        self.function.name()
    }

    pub fn returns(&self) -> &DataType {
        self.given.return_type()
    }

    pub fn is_constant(&self) -> bool {
        self.given.args.iter().all(is_constant)
    }

    /// Each row, or `None` for one in which an argument is NULL.
    pub fn rows(&self) -> impl Iterator<Item = Option<Row<'_>>> {
        let nulls = self.arguments.iter().fold(None, |nulls: Option<NullBuffer>, argument| {
            NullBuffer::union(nulls.as_ref(), argument.logical_nulls().as_ref())
        });
        (0..self.rows).map(move |index| {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
            is_valid.then_some(Row { call: self, index })
        })
    }

    /// An array of one value for each row. A row with a NULL argument gives NULL.
    pub fn each<'c, A: Array + FromIterator<Option<T>> + 'static, T>(
        &'c self,
        mut value: impl FnMut(Row<'c>) -> Result<Option<T>>,
    ) -> Result<ArrayRef> {
        let values: Vec<_> =
            self.rows().map(|row| row.map_or(Ok(None), &mut value)).try_collect()?;
        Ok(Arc::new(A::from_iter(values)))
    }

    /// Has another function compute the result from these arrays.
    pub fn pass_to(&self, function: &ScalarUDF, arguments: Vec<ArrayRef>) -> Result<ArrayRef> {
        self.invoke(function, arguments.into_iter().map(ColumnarValue::Array).collect())
    }

    /// Has DataFusion's function of the same name compute the result.
    pub fn pass_to_original(&self, arguments: Vec<ColumnarValue>) -> Result<ArrayRef> {
        match &self.function.original {
            Some(original) => self.invoke(original, arguments),
            None => internal_err!("DataFusion has no {}", self.name()),
        }
    }

    /// The arguments as the query gave them.
    pub fn given(&self) -> &[ColumnarValue] {
        &self.given.args
    }

    fn invoke(&self, function: &ScalarUDF, args: Vec<ColumnarValue>) -> Result<ArrayRef> {
        let call = ScalarFunctionArgs {
            arg_fields: fields(&args.iter().map(ColumnarValue::data_type).collect_vec()),
            args,
            number_rows: self.rows,
            return_field: Arc::clone(&self.given.return_field),
            config_options: Arc::clone(&self.given.config_options),
        };
        function.inner().invoke_with_args(call)?.into_array(self.rows)
    }
}

fn is_constant(value: &ColumnarValue) -> bool {
    matches!(value, ColumnarValue::Scalar(_))
}

/// One row of a call. Arguments are counted from 0.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub call: &'a Call<'a>,
    pub index: usize,
}

impl<'a> Row<'a> {
    pub fn has(self, argument: usize) -> bool {
        argument < self.call.arguments.len()
    }

    pub fn text(self, argument: usize) -> &'a str {
        self.call.arguments[argument].as_string::<i32>().value(self.index)
    }

    pub fn integer(self, argument: usize) -> i64 {
        self.call.arguments[argument].as_primitive::<Int64Type>().value(self.index)
    }

    pub fn integer_or(self, argument: usize, default: i64) -> i64 {
        if self.has(argument) { self.integer(argument) } else { default }
    }

    pub fn boolean_or(self, argument: usize, default: bool) -> bool {
        let values = self.call.arguments.get(argument);
        values.map_or(default, |values| values.as_boolean().value(self.index))
    }
}

/// Compiles each distinct pattern, path or zone of a batch once.
pub struct Compiled<'a, T> {
    compile: fn(&str) -> Result<T>,
    known: HashMap<&'a str, T>,
}

impl<'a, T> Compiled<'a, T> {
    pub fn by(compile: fn(&str) -> Result<T>) -> Self {
        Self { compile, known: HashMap::new() }
    }

    pub fn get(&mut self, text: &'a str) -> Result<&T> {
        // A compiled regular expression may be large, and each row may bring its own.
        if self.known.len() > 64 {
            self.known.clear();
        }
        Ok(match self.known.entry(text) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((self.compile)(text)?),
        })
    }
}
