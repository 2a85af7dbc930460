//! Which of a fixed number of buckets a row belongs to (`BucketFunction`).

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType as ArrowType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_err};

use super::binary_row::hash_rows;
use super::options::BucketFunction;
use super::types::DataField;

/// The bucket of each of `rows` rows. `columns` are the bucket key, in the types of `fields`.
pub fn bucket_of(
    function: BucketFunction,
    count: i32,
    columns: &[ArrayRef],
    fields: &[DataField],
    rows: usize,
) -> Result<Vec<i32>> {
    match (function, columns) {
        _ if count <= 1 => Ok(vec![0; rows]),
        (BucketFunction::Default, _) => {
            let mut hashes = hash_rows(columns, fields, rows)?;
            hashes.iter_mut().for_each(|hash| *hash = (hash.unsigned_abs() % count as u32) as i32);
            Ok(hashes)
        }
        (BucketFunction::Mod, [column]) if column.null_count() == 0 => {
            let keys = cast(column, &ArrowType::Int64)?;
            let keys = keys.as_primitive::<Int64Type>().values().iter();
            Ok(keys.map(|key| key.rem_euclid(count.into()) as i32).collect())
        }
        (BucketFunction::Mod, _) => {
            exec_err!(
                "'bucket-function.type' = 'mod' needs a bucket key of one integer that is not NULL"
            )
        }
        (BucketFunction::Hive, _) => {
            (0..rows).map(|row| Ok((hive_row_hash(columns, row)? & i32::MAX) % count)).collect()
        }
    }
}

fn hive_row_hash(columns: &[ArrayRef], row: usize) -> Result<i32> {
    let hashes = columns.iter().map(|column| hive_hash(ScalarValue::try_from_array(column, row)?));
    itertools::process_results(hashes, |hashes| polynomial(hashes))
}

fn hive_hash(value: ScalarValue) -> Result<i32> {
    let of_long = |n: u64| (n ^ n >> 32) as i32;
    let of_bytes = |bytes: &[u8]| polynomial(bytes.iter().map(|&byte| i32::from(byte as i8)));
    Ok(match value {
        _ if value.is_null() => 0,
        ScalarValue::Boolean(Some(flag)) => flag.into(),
        ScalarValue::Int8(Some(n)) => n.into(),
        ScalarValue::Int16(Some(n)) => n.into(),
        ScalarValue::Int32(Some(n))
        | ScalarValue::Date32(Some(n))
        | ScalarValue::Time32Millisecond(Some(n)) => n,
        ScalarValue::Int64(Some(n)) => of_long(n as u64),
        // Adding zero turns -0 into 0.
        ScalarValue::Float32(Some(x)) => (x + 0.0).to_bits() as i32,
        ScalarValue::Float64(Some(x)) => of_long((x + 0.0).to_bits()),
        ScalarValue::Utf8View(Some(text)) => of_bytes(text.as_bytes()),
        ScalarValue::Binary(Some(bytes)) => of_bytes(&bytes),
        ScalarValue::Decimal128(Some(unscaled), _, scale) => {
            trimmed_decimal_hash(unscaled, scale.into())
        }
        other => {
            return exec_err!(
                "'bucket-function.type' = 'hive' cannot hash {}: choose another 'bucket-key'",
                other.data_type()
            );
        }
    })
}

/// `BigDecimal.hashCode`, without trailing zeros in the fraction.
fn trimmed_decimal_hash(mut unscaled: i128, mut scale: i32) -> i32 {
    while scale > 0 && unscaled % 10 == 0 {
        (unscaled, scale) = (unscaled / 10, scale - 1);
    }
    let words = [96, 64, 32, 0].map(|shift| (unscaled.unsigned_abs() >> shift) as i32);
    polynomial([polynomial(words).wrapping_mul(unscaled.signum() as i32), scale])
}

fn polynomial(terms: impl IntoIterator<Item = i32>) -> i32 {
    terms.into_iter().fold(0, |hash, term| hash.wrapping_mul(31).wrapping_add(term))
}
