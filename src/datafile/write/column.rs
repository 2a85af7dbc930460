//! A column on its way to a file, which is put in order only as it is encoded.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::common::Result;

use super::pages::PAGE_ROWS;

#[derive(Clone, Debug)]
pub struct FileColumn {
    values: ArrayRef,
    order: Option<UInt32Array>,
    bytes_per_row: usize,
}

impl FileColumn {
    pub fn whole(values: ArrayRef) -> Self {
        let bytes_per_row = memory_size(&values).div_ceil(values.len().max(1));
        Self { values, order: None, bytes_per_row }
    }

    /// The given rows of a whole column.
    pub fn gathered(&self, order: UInt32Array) -> Self {
        debug_assert!(self.order.is_none());
        Self { order: Some(order), ..self.clone() }
    }

    /// The values before any gathering.
    pub fn source(&self) -> &ArrayRef {
        &self.values
    }

    pub fn rows(&self) -> usize {
        self.order.as_ref().map_or(self.values.len(), Array::len)
    }

    pub fn bytes_per_row(&self) -> usize {
        self.bytes_per_row
    }

    pub fn slice(&self, offset: usize, rows: usize) -> Self {
        match &self.order {
            Some(order) => Self { order: Some(order.slice(offset, rows)), ..self.clone() },
            None => Self { values: self.values.slice(offset, rows), ..self.clone() },
        }
    }

    pub fn pages(&self) -> impl Iterator<Item = Self> {
        let starts = (0..self.rows()).step_by(PAGE_ROWS);
        starts.map(|start| self.slice(start, PAGE_ROWS.min(self.rows() - start)))
    }

    pub fn to_array(&self) -> Result<ArrayRef> {
        Ok(match &self.order {
            Some(order) => take(&self.values, order, None)?,
            None => self.values.clone(),
        })
    }
}

/// The bytes of an array's own rows, without the rest of any buffer that it shares.
pub fn memory_size(array: &ArrayRef) -> usize {
    match array.as_string_view_opt() {
        Some(strings) => size_of_val(&strings.views()[..]) + strings.total_buffer_bytes_used(),
        None => array
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| array.get_array_memory_size()),
    }
}
