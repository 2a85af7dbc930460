//! One way to call a function: the type families of its arguments, and what it does with them.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, ScalarUDF};
use itertools::Itertools;

use super::call::Call;
use crate::format::variant;

/// The digits after the point of a [`TypeFamily::Count`].
pub const COUNT_SCALE: i8 = 6;

/// The types that an argument may have. Every family takes a bare NULL too, except `Map`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeFamily {
    Text,
    /// Text, or an integer such as 20240131 that is read as text.
    Digits,
    /// Text or an integer, each as it is.
    TextOrInteger,
    Bytes,
    Boolean,
    Integer,
    /// An integer that `datafusion-spark` wants in 32 bits.
    SmallInteger,
    Number,
    Double,
    /// A number of seconds or their parts, or the text of one.
    Count,
    /// A date, a timestamp or the text of one.
    Time,
    Date,
    TimeOfDay,
    /// A date, a timestamp, a time of day or an interval.
    Temporal,
    Array,
    Map,
    Variant,
    Any,
}

impl TypeFamily {
    /// The plain type, in which a body gets the argument, or `None` if `given` is not of this
    /// family.
    fn plain_type(self, given: &DataType) -> Option<DataType> {
        use DataType::*;
        let (is_taken, plain) = match (self, given) {
            (_, Dictionary(_, values)) => return self.plain_type(values),
            (Self::Text, _) => (given.is_string(), Utf8),
            (Self::Digits, _) => (given.is_string() || given.is_integer(), Utf8),
            (Self::TextOrInteger, _) if given.is_integer() => (true, given.clone()),
            (Self::TextOrInteger, _) => (given.is_string(), Utf8),
            (Self::Bytes, Binary | LargeBinary | BinaryView | FixedSizeBinary(_)) => (true, Binary),
            (Self::Bytes, _) => (given.is_string(), Binary),
            (Self::Boolean, _) => (*given == Boolean, Boolean),
            (Self::Integer, _) => (given.is_integer(), Int64),
            (Self::SmallInteger, _) => (given.is_integer(), Int32),
            (Self::Number, Null) => (true, Int64),
            (Self::Number, _) => (given.is_numeric(), given.clone()),
            (Self::Double, _) => (*given == Float64, Float64),
            (Self::Date, _) => (*given == Date32, Date32),
            (Self::Count, _) => {
                (given.is_numeric() || given.is_string(), Decimal128(38, COUNT_SCALE))
            }
            (Self::Time, Date32 | Timestamp(..)) => (true, given.clone()),
            (Self::Time, Date64) => (true, Timestamp(TimeUnit::Millisecond, None)),
            (Self::Time, _) => (given.is_string(), Utf8),
            (Self::TimeOfDay, _) => {
                (matches!(given, Time32(_) | Time64(_)), Time64(TimeUnit::Nanosecond))
            }
            (Self::Temporal, _) => (given.is_temporal(), given.clone()),
            (Self::Array, List(item) | LargeList(item) | FixedSizeList(item, _)) => {
                (true, List(Arc::clone(item)))
            }
            (Self::Array, _) => (false, DataType::new_list(Null, true)),
            (Self::Map, Map(..)) => (true, given.clone()),
            // A map of unknown types cannot be made of a bare NULL.
            (Self::Map, _) => return None,
            (Self::Variant, _) => (variant::is_variant(given), variant::arrow_type()),
            (Self::Any, Utf8View | LargeUtf8) => (true, Utf8),
            (Self::Any, _) => (true, given.clone()),
        };
        (is_taken || given.is_null()).then_some(plain)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Text | Self::Digits => "text",
            Self::TextOrInteger => "text or integer",
            Self::Bytes => "text or bytes",
            Self::Boolean => "boolean",
            Self::Integer | Self::SmallInteger => "integer",
            Self::Number | Self::Double | Self::Count => "number",
            Self::Time => "date or timestamp",
            Self::Date => "date",
            Self::TimeOfDay => "time",
            Self::Temporal => "date, time or interval",
            Self::Array => "array",
            Self::Map => "map",
            Self::Variant => "variant",
            Self::Any => "value",
        }
    }
}

/// What is known of a call when it is planned.
pub struct PlannedCall<'a> {
    pub name: &'a str,
    /// The plain types of the arguments.
    pub types: &'a [DataType],
    pub literals: &'a [Option<&'a ScalarValue>],
    /// The session's time zone, if it has set one.
    pub zone: Option<Arc<str>>,
}

impl PlannedCall<'_> {
    pub fn text(&self, index: usize) -> Option<&str> {
        self.literals.get(index).copied()??.try_as_str()?
    }
}

pub type Kernel = fn(&Call) -> Result<ArrayRef>;

/// How an overload gets its result.
#[derive(Clone, Debug)]
pub enum FunctionBody {
    /// Computes values of this type.
    Gives(DataType, Kernel),
    /// Computes values whose type depends on the call.
    Derives(fn(&PlannedCall) -> Result<DataType>, Kernel),
    /// A function of `datafusion-spark`, which is right on arrays of the plain types.
    Spark(Arc<ScalarUDF>),
    /// Stands for another expression, which the optimizer then sees.
    Means(fn(Vec<Expr>) -> Expr),
}

#[derive(Clone, Debug)]
pub struct Overload {
    /// The names of the functions that have this overload, separated by spaces.
    pub names: &'static str,
    families: &'static [TypeFamily],
    required: usize,
    repeats_last: bool,
    needs_array: bool,
    pub body: FunctionBody,
}

pub fn overload(
    names: &'static str,
    families: &'static [TypeFamily],
    body: FunctionBody,
) -> Overload {
    Overload {
        names,
        families,
        required: families.len(),
        repeats_last: false,
        needs_array: false,
        body,
    }
}

impl Overload {
    /// Lets a call leave out this many arguments at the end.
    pub fn optional(self, count: usize) -> Self {
        Self { required: self.families.len() - count, ..self }
    }

    pub fn repeating(self) -> Self {
        Self { repeats_last: true, ..self }
    }

    /// Leaves the calls that have no array among their arguments to DataFusion.
    pub fn only_with_an_array(self) -> Self {
        Self { needs_array: true, ..self }
    }

    /// The types in which the body gets the arguments, if this overload takes them.
    pub fn plain_types(&self, given: &[DataType]) -> Option<Vec<DataType>> {
        let repeated = self.families.last().filter(|_| self.repeats_last);
        let plain = |(index, given)| {
            let family: &TypeFamily = self.families.get::<usize>(index).or(repeated)?;
            family.plain_type(given)
        };
        let is_array =
            |given: &DataType| !given.is_null() && TypeFamily::Array.plain_type(given).is_some();
        if given.len() < self.required || (self.needs_array && !given.iter().any(is_array)) {
            return None;
        }
        given.iter().enumerate().map(plain).collect()
    }

    /// Such as `(text, text, [integer])`.
    pub fn usage(&self) -> String {
        let families = self.families.iter().enumerate().map(|(index, family)| {
            if index < self.required {
                family.name().to_owned()
            } else {
                format!("[{}]", family.name())
            }
        });
        format!("({})", families.chain(self.repeats_last.then(|| "…".to_owned())).join(", "))
    }
}
