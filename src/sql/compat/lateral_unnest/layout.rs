//! The columns that an UNNEST gives, or one of Spark's generators.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr, Function};

use crate::functions::spellings::arguments;

/// The name of the call in `UNNEST(…(a))` by which the binder marks `explode(a)` and its like.
const MARK: &str = "generator ";

/// A function that makes rows of an array or a map.
#[derive(Clone, Copy, PartialEq)]
pub enum Generator {
    Unnest { with_ordinality: bool },
    Explode,
    PosExplode,
    Inline,
}

/// Where the values of a column come from. Arguments are counted from 0.
#[derive(Clone)]
pub enum UnnestSource {
    Items(usize),
    Field(usize, String),
    Keys(usize),
    Values(usize),
    /// The position of each item, counted from this number.
    Numbers(i64),
}

/// One column that a generator gives.
pub struct UnnestOutput {
    pub name: String,
    pub data_type: DataType,
    pub source: UnnestSource,
}

impl Generator {
    /// Spark's generator of this name, and whether it keeps a row that has no items.
    pub fn named(name: &str) -> Option<(Self, bool)> {
        let inner = name.strip_suffix("_outer");
        let generator = match inner.unwrap_or(name) {
            "explode" => Self::Explode,
            "posexplode" => Self::PosExplode,
            "inline" => Self::Inline,
            _ => return None,
        };
        Some((generator, inner.is_some()))
    }

    pub fn mark(name: &str) -> String {
        format!("{MARK}{name}")
    }

    /// Spark's generator that a call is marked as.
    pub fn marked(call: &Function) -> Option<(Self, bool)> {
        Self::named(call.name.to_string().strip_prefix(MARK)?)
    }

    /// What an UNNEST stands for, whether it keeps a row that has no items, and its arguments.
    pub fn of(given: &mut [Expr], with_ordinality: bool) -> (Self, bool, Vec<&mut Expr>) {
        let marked = match &*given {
            [Expr::Function(call)] => Self::marked(call),
            _ => None,
        };
        match (marked, given) {
            (Some((generator, is_outer)), [Expr::Function(call)]) => {
                (generator, is_outer, arguments(call).unwrap_or_default())
            }
            (_, given) => (Self::Unnest { with_ordinality }, false, given.iter_mut().collect()),
        }
    }

    /// The columns for arguments of these types, if the query gives this many names to them.
    /// UNNEST gives a column for each field of a row, unless the names are too few for that.
    pub fn outputs(self, types: &[DataType], names: usize) -> Vec<UnnestOutput> {
        let (whole, spread) = (self.columns(types, false), self.columns(types, true));
        match self {
            Self::Unnest { .. } if names == whole.len() && names != spread.len() => whole,
            Self::Unnest { .. } | Self::Inline => spread,
            Self::Explode | Self::PosExplode => whole,
        }
    }

    fn columns(self, types: &[DataType], spreads_rows: bool) -> Vec<UnnestOutput> {
        let mut outputs = Vec::new();
        let mut add = |name: &str, data_type: &DataType, source| {
            let (name, data_type) = (name.to_owned(), data_type.clone());
            outputs.push(UnnestOutput { name, data_type, source })
        };
        if self == Self::PosExplode {
            add("pos", &DataType::Int64, UnnestSource::Numbers(0));
        }
        for (argument, data_type) in types.iter().enumerate() {
            match (data_type, item_type(data_type).unwrap_or(&DataType::Null)) {
                (DataType::Map(..), DataType::Struct(pair)) => {
                    add("key", pair[0].data_type(), UnnestSource::Keys(argument));
                    add("value", pair[1].data_type(), UnnestSource::Values(argument));
                }
                (_, DataType::Struct(fields)) if spreads_rows => fields.iter().for_each(|field| {
                    let source = UnnestSource::Field(argument, field.name().clone());
                    add(field.name(), field.data_type(), source)
                }),
                (_, item) if types.len() == 1 => add("col", item, UnnestSource::Items(argument)),
                (_, item) => {
                    add(&format!("col{}", argument + 1), item, UnnestSource::Items(argument))
                }
            }
        }
        if self == (Self::Unnest { with_ordinality: true }) {
            add("ordinality", &DataType::Int64, UnnestSource::Numbers(1));
        }
        outputs
    }

    /// As in PostgreSQL, `UNNEST(tags) AS tag` gives a column `tag`.
    pub fn takes_table_name(self, output: &UnnestOutput) -> bool {
        matches!((self, &output.source), (Self::Unnest { .. }, UnnestSource::Items(_)))
            && output.name == "col"
    }
}

/// The type of an array's items, or of a map's entries.
pub fn item_type(collection: &DataType) -> Option<&DataType> {
    use DataType::{FixedSizeList, LargeList, List, Map};
    match collection {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}
