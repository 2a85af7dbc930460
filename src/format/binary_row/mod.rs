//! Paimon's `BinaryRow`: how manifests store partitions, keys and bounds, and what buckets hash.
//!
//! Equal values must give equal bytes, unused ones included: the bytes are a partition's
//! identity, and decide a key's bucket.
//!
//! [`cell`] takes a value out of an Arrow column, [`layout`] puts it into a row or reads it back,
//! and [`hash`] hashes the row.

mod cell;
mod hash;
mod layout;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, exec_err};
use serde::{Deserialize, Serialize};

use self::cell::{Cell, CellColumn};
pub use self::hash::hash_rows;
use self::layout::{RowReader, RowWriter};
use super::types::DataField;

/// A row as manifests hold it: a big-endian field count, then the row.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Vec<u8>", into = "Vec<u8>")]
pub struct BinaryRow(Arc<[u8]>);

/// Bytes that compare as the row's values do: column by column, ascending, nulls first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SortKey(Arc<[u8]>);

impl BinaryRow {
    pub fn empty() -> Self {
        Self::from_bytes(&[0; 12])
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// One row of columns that have the Arrow types of `fields`.
    pub fn from_columns(columns: &[ArrayRef], fields: &[DataField], row: usize) -> Result<Self> {
        let mut writer = RowWriter::new(fields);
        let bytes = writer.write(&CellColumn::all(columns)?, row);
        Ok(Self([&(fields.len() as i32).to_be_bytes(), bytes].concat().into()))
    }

    /// Each value is cast to its field's type.
    pub fn from_values(values: &[ScalarValue], fields: &[DataField]) -> Result<Self> {
        let column = |(value, field): (&ScalarValue, &DataField)| {
            if value.is_null() {
                ScalarValue::Null.to_array()
            } else {
                value.cast_to(&field.data_type.to_arrow())?.to_array()
            }
        };
        Self::from_columns(
            &values.iter().zip(fields).map(column).collect::<Result<Vec<_>>>()?,
            fields,
            0,
        )
    }

    /// The number of fields.
    pub fn arity(&self) -> Result<usize> {
        Ok(RowReader::new(&self.0)?.arity)
    }

    pub fn value(&self, index: usize, field: &DataField) -> Result<ScalarValue> {
        RowReader::new(&self.0)?.cell(index, &field.data_type.kind)?.to_scalar(&field.data_type)
    }

    pub fn values(&self, fields: &[DataField]) -> Result<Vec<ScalarValue>> {
        self.cells(fields)?
            .zip(fields)
            .map(|(cell, field)| cell?.to_scalar(&field.data_type))
            .collect()
    }

    pub fn sort_key(&self, fields: &[DataField]) -> Result<SortKey> {
        let mut key = Vec::with_capacity(self.0.len());
        for cell in self.cells(fields)? {
            cell?.append_ordered(&mut key);
        }
        Ok(SortKey(key.into()))
    }

    fn cells<'a>(
        &'a self,
        fields: &'a [DataField],
    ) -> Result<impl Iterator<Item = Result<Cell<'a>>>> {
        let reader = RowReader::new(&self.0)?;
        let (found, expected) = (reader.arity, fields.len());
        if found != expected {
            return exec_err!(
                "a manifest is damaged: a row has {found} fields instead of {expected}"
            );
        }
        Ok(fields
            .iter()
            .enumerate()
            .map(move |(index, field)| reader.cell(index, &field.data_type.kind)))
    }
}

impl From<Vec<u8>> for BinaryRow {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<BinaryRow> for Vec<u8> {
    fn from(row: BinaryRow) -> Self {
        row.0.to_vec()
    }
}

impl fmt::Debug for BinaryRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BinaryRow({})", hex::encode(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::types::TypeKind;

    fn field(kind: TypeKind) -> [DataField; 1] {
        [DataField::new(0, "k", kind.nullable())]
    }

    #[test]
    fn bytes_and_hashes_are_javas() {
        let decimal = |precision, scale| TypeKind::Decimal { precision, scale };
        for (kind, text, bytes, hash) in [
            (TypeKind::Int, "1", "0100000000000000", 1465514398),
            (TypeKind::Int, "-1", "ffffffff00000000", 1133687267),
            (TypeKind::BigInt, "-1", "ffffffffffffffff", -821098432),
            (TypeKind::STRING, "abc", "6162630000000083", -101922419),
            (
                TypeKind::STRING,
                "hello world",
                "0b0000001000000068656c6c6f20776f726c640000000000",
                161593394,
            ),
            (decimal(10, 2), "12.34", "d204000000000000", -1096042293),
            (
                decimal(20, 0),
                "255",
                "020000001000000000ff0000000000000000000000000000",
                -1938711619,
            ),
            (
                TypeKind::Timestamp(6),
                "2024-01-02 03:04:05.123456",
                "40f506001000000003d920c88c010000",
                -1539318453,
            ),
        ] {
            let fields = field(kind);
            let value = ScalarValue::from(text).cast_to(&fields[0].data_type.to_arrow()).unwrap();
            let row = BinaryRow::from_values(std::slice::from_ref(&value), &fields).unwrap();
            assert_eq!(hex::encode(&row.as_bytes()[12..]), bytes, "{text}");
            assert_eq!(
                hash_rows(&[value.to_array().unwrap()], &fields, 1).unwrap(),
                [hash],
                "{text}"
            );
            assert_eq!(row.values(&fields).unwrap(), [value]);
        }
    }

    #[test]
    fn sort_keys_order_as_values_do() {
        for (kind, ascending) in [
            (TypeKind::SmallInt, vec!["-300", "-1", "0", "256"]),
            (TypeKind::Double, vec!["-inf", "-1.5", "-0.0", "0.0", "2", "NaN"]),
            (TypeKind::STRING, vec!["", "a", "a\0", "a\0b", "a long string", "é"]),
            (
                TypeKind::Decimal { precision: 30, scale: 0 },
                vec!["-100000000000000000000", "-129", "0", "128"],
            ),
            (
                TypeKind::Timestamp(9),
                vec!["1969-12-31 23:59:59.999999999", "1970-01-01 00:00:00.000000001"],
            ),
        ] {
            let fields = field(kind);
            let values =
                [ScalarValue::Null].into_iter().chain(ascending.into_iter().map(ScalarValue::from));
            let keys: Vec<_> = values
                .map(|v| BinaryRow::from_values(&[v], &fields).unwrap().sort_key(&fields).unwrap())
                .collect();
            assert!(keys.is_sorted_by(|a, b| a < b), "{fields:?}");
        }
    }

    #[test]
    fn a_cut_row_is_an_error() {
        let fields = field(TypeKind::STRING);
        let whole = BinaryRow::from_values(&["more than seven bytes".into()], &fields).unwrap();
        for length in [0, 4, 19, 30] {
            assert!(BinaryRow::from_bytes(&whole.as_bytes()[..length]).values(&fields).is_err());
        }
    }
}
