//! Applies a mask to columns. Arrow's kernel is tuned for long stretches of kept rows, which the
//! mask of a merge seldom has.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, StringViewArray, make_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::compute::filter;
use datafusion::common::Result;

use super::compress::{compress, compress_bits};

pub fn filter_columns(columns: &[ArrayRef], mask: &BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let kept = mask.count_set_bits();
    if kept == mask.len() {
        return Ok(columns.to_vec());
    }
    columns.iter().map(|column| filter_column(column, mask, kept)).collect()
}

fn filter_column(column: &ArrayRef, mask: &BooleanBuffer, kept: usize) -> Result<ArrayRef> {
    let nulls = || {
        let kept = NullBuffer::new(compress_bits(column.nulls()?.inner(), mask));
        Some(kept).filter(|nulls| nulls.null_count() > 0)
    };
    if let Some(strings) = column.as_string_view_opt() {
        let (views, buffers) = (compress(strings.views(), mask), strings.data_buffers().to_vec());
        // SAFETY: each view was valid for these same buffers.
        return Ok(Arc::new(unsafe {
            StringViewArray::new_unchecked(views.into(), buffers, nulls())
        }));
    }
    let (data, rows) = (column.to_data(), column.len());
    let values = match column.data_type().primitive_width() {
        Some(4) => Buffer::from_vec(compress(&data.buffer::<u32>(0)[..rows], mask)),
        Some(8) => Buffer::from_vec(compress(&data.buffer::<u64>(0)[..rows], mask)),
        Some(16) if column.data_type().is_numeric() => {
            Buffer::from_vec(compress(&data.buffer::<u128>(0)[..rows], mask))
        }
        _ => return Ok(filter(column, &BooleanArray::new(mask.clone(), None))?),
    };
    let filtered = ArrayData::builder(column.data_type().clone()).len(kept).nulls(nulls());
    Ok(make_array(filtered.add_buffer(values).build()?))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Date32Array, Decimal128Array, Float64Array, Int64Array};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn every_kernel_agrees_with_arrow() {
        for seed in 0..200 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (offset, rows) = (random.random_range(0..9), random.random_range(0..300));
            let density = random.random();
            let mask: BooleanBuffer = (0..400).map(|_| random.random_bool(density)).collect();
            let mask = mask.slice(offset, rows);
            let columns: [ArrayRef; 5] = [
                Arc::new(Date32Array::from_iter_values(0..400)),
                Arc::new(Float64Array::from_iter_values((0..400).map(f64::from))),
                Arc::new(Int64Array::from_iter((0..400).map(|n| Some(n).filter(|n| n % 7 > 0)))),
                Arc::new(Decimal128Array::from_iter_values((0..400).map(|n| n << 60))),
                Arc::new(StringViewArray::from_iter(
                    (0..400).map(|n| (n % 5 > 0).then(|| n.to_string().repeat(n % 9))),
                )),
            ];
            let columns = columns.map(|column| column.slice(offset, rows));
            let predicate = BooleanArray::new(mask.clone(), None);
            let expected = columns.each_ref().map(|column| filter(column, &predicate).unwrap());
            assert_eq!(filter_columns(&columns, &mask).unwrap(), expected, "seed {seed}");
        }
    }
}
