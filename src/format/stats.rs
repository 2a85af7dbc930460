//! The bounds and null counts that manifests keep for files and partitions.

use datafusion::common::{Result, ScalarValue};
use serde::{Deserialize, Serialize};

use super::binary_row::BinaryRow;
use super::types::DataField;

/// Bounds are rows in the schema of the file that they describe. A null means unknown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SimpleStats {
    pub min_values: BinaryRow,
    pub max_values: BinaryRow,
    pub null_counts: Vec<Option<i64>>,
}

/// What is known of one column. A string or binary bound may be truncated, and so not a value.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnStats {
    pub min: ScalarValue,
    pub max: ScalarValue,
    pub null_count: Option<i64>,
}

impl ColumnStats {
    pub const UNKNOWN: Self =
        Self { min: ScalarValue::Null, max: ScalarValue::Null, null_count: None };
}

impl SimpleStats {
    pub fn empty() -> Self {
        Self {
            min_values: BinaryRow::empty(),
            max_values: BinaryRow::empty(),
            null_counts: Vec::new(),
        }
    }

    pub fn new(columns: Vec<ColumnStats>, fields: &[DataField]) -> Result<Self> {
        let (mins, maxes, null_counts): (Vec<_>, Vec<_>, _) =
            columns.into_iter().map(|c| (c.min, c.max, c.null_count)).collect();
        Ok(Self {
            min_values: BinaryRow::from_values(&mins, fields)?,
            max_values: BinaryRow::from_values(&maxes, fields)?,
            null_counts,
        })
    }

    /// The exact bounds of some rows, such as the partitions in a manifest.
    pub fn of_rows<'a>(
        rows: impl IntoIterator<Item = &'a BinaryRow>,
        fields: &[DataField],
    ) -> Result<Self> {
        let mut columns =
            vec![ColumnStats { null_count: Some(0), ..ColumnStats::UNKNOWN }; fields.len()];
        for row in rows {
            for (column, value) in columns.iter_mut().zip(row.values(fields)?) {
                if value.is_null() {
                    column.null_count = column.null_count.map(|count| count + 1);
                    continue;
                }
                if column.min.is_null() || value < column.min {
                    column.min = value.clone();
                }
                if column.max.is_null() || value > column.max {
                    column.max = value;
                }
            }
        }
        Self::new(columns, fields)
    }

    /// The column at `index` of these stats, which had the type of `field` when they were written.
    pub fn column(&self, index: usize, field: &DataField) -> Result<ColumnStats> {
        if index >= self.min_values.arity()? {
            return Ok(ColumnStats::UNKNOWN);
        }
        Ok(ColumnStats {
            min: self.min_values.value(index, field)?,
            max: self.max_values.value(index, field)?,
            null_count: self.null_counts.get(index).copied().flatten(),
        })
    }
}
