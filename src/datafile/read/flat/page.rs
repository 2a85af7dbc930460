//! From one decompressed page to an array of its selected rows.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayData, ArrayRef, StringViewArray, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{Result, exec_err};
use datafusion::parquet::basic::{Encoding, Type};
use datafusion::parquet::column::page::Page;

use super::super::Selection;
use super::super::compress::{Lane, compress, compress_bits, expand};
use super::{Chunks, damaged, delta, hybrid, strings, take};

pub struct PageDecoder {
    data_type: DataType,
    is_nullable: bool,
    dictionary: DictionaryPage,
}

/// Empty until its page is read. It also tells how the column's values are stored.
enum DictionaryPage {
    Four(Vec<u32>),
    Eight(Vec<u64>),
    Text(Vec<u128>, Bytes),
}

impl PageDecoder {
    /// `None` if the column is nested, or has a type or an encoding that is left to Arrow.
    pub fn new(chunks: &Chunks, leaf: usize) -> Option<Self> {
        use DataType::{
            Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Int64, Time32, Time64,
            Timestamp, Utf8View,
        };
        let (schema, file) = (chunks.group.0.parquet_schema(), chunks.group.0.metadata());
        let data_type = chunks.group.0.schema().field(schema.get_column_root_idx(leaf)).data_type();
        let chunk = file.row_group(0).column(leaf);
        let dictionary = match (chunk.column_type(), data_type) {
            (Type::INT32, Int8 | Int16 | Int32 | Date32 | Time32(_) | Decimal128(..))
            | (Type::FLOAT, Float32) => DictionaryPage::Four(Vec::new()),
            (Type::INT64, Int64 | Time64(_) | Timestamp(..) | Decimal128(..))
            | (Type::DOUBLE, Float64) => DictionaryPage::Eight(Vec::new()),
            (Type::BYTE_ARRAY, Utf8View) => DictionaryPage::Text(Vec::new(), Bytes::new()),
            _ => return None,
        };
        // Java lists BIT_PACKED for the levels that a column does not have.
        #[expect(deprecated)]
        let is_known = |encoding| {
            use Encoding::*;
            matches!(
                encoding,
                PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | DELTA_BINARY_PACKED | RLE | BIT_PACKED
            )
        };
        let is_nullable = chunk.column_descr().max_def_level() > 0;
        let decoder = Self { data_type: data_type.clone(), is_nullable, dictionary };
        chunk.encodings().all(is_known).then_some(decoder)
    }

    pub fn set_dictionary(&mut self, page: Page) -> Result<()> {
        let Page::DictionaryPage { buf, num_values, .. } = page else { return Err(damaged()) };
        let count = num_values as usize;
        match &mut self.dictionary {
            DictionaryPage::Four(values) => *values = plain(&buf, count, u32::from_le_bytes)?,
            DictionaryPage::Eight(values) => *values = plain(&buf, count, u64::from_le_bytes)?,
            DictionaryPage::Text(views, text) => {
                (*views, *text) = (strings::views(&buf, count)?, buf)
            }
        }
        Ok(())
    }

    /// The page holds `rows`, among which `selection` lies.
    pub fn decode(
        &self,
        page: Page,
        rows: Range<usize>,
        selection: &Selection,
    ) -> Result<ArrayRef> {
        if page.num_values() as usize != rows.len() {
            return exec_err!("its pages hold other rows than its footer says");
        }
        let (levels, bytes) = self.levels_and_values(&page)?;
        let valid = levels.map(|levels| hybrid::validity(levels, rows.len())).transpose()?;
        let extent = selection.extent();
        let layout = PageLayout {
            count: valid.as_ref().map_or(rows.len(), BooleanBuffer::count_set_bits),
            valid: valid.filter(BooleanBuffer::has_false),
            wanted: extent.start - rows.start..extent.end - rows.start,
            mask: selection.mask_of(&[extent]),
        };
        let (count, nulls) = (layout.count, layout.nulls());
        let is_coded =
            matches!(page.encoding(), Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
        match (&self.dictionary, page.encoding()) {
            (DictionaryPage::Four(values), _) if is_coded => {
                self.four(layout.look_up(bytes, values)?, nulls)
            }
            (DictionaryPage::Eight(values), _) if is_coded => {
                self.eight(layout.look_up(bytes, values)?, nulls)
            }
            (DictionaryPage::Text(views, page), _) if is_coded => {
                Ok(text(layout.look_up(bytes, views)?, page.clone(), nulls))
            }
            (DictionaryPage::Four(_), Encoding::PLAIN) => {
                self.four(layout.select(plain(bytes, count, u32::from_le_bytes)?), nulls)
            }
            (DictionaryPage::Eight(_), Encoding::PLAIN) => {
                self.eight(layout.select(plain(bytes, count, u64::from_le_bytes)?), nulls)
            }
            (DictionaryPage::Text(..), Encoding::PLAIN) => {
                let views = layout.select(strings::views(bytes, count)?);
                Ok(text(views, page.buffer().slice_ref(bytes), nulls))
            }
            (DictionaryPage::Four(_), Encoding::DELTA_BINARY_PACKED) => {
                let values = delta::decode(bytes, count)?.iter().map(|&n| n as u32).collect();
                self.four(layout.select(values), nulls)
            }
            (DictionaryPage::Eight(_), Encoding::DELTA_BINARY_PACKED) => {
                self.eight(layout.select(delta::decode(bytes, count)?), nulls)
            }
            _ => Err(damaged()),
        }
    }

    fn levels_and_values<'a>(&self, page: &'a Page) -> Result<(Option<&'a [u8]>, &'a [u8])> {
        let mut bytes = &page.buffer()[..];
        let length = match *page {
            Page::DataPage { .. } if !self.is_nullable => 0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                plain(take(&mut bytes, 4)?, 1, u32::from_le_bytes)?[0]
            }
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                take(&mut bytes, rep_levels_byte_len as usize)?;
                def_levels_byte_len
            }
            _ => return Err(damaged()),
        };
        let levels = take(&mut bytes, length as usize)?;
        Ok((self.is_nullable.then_some(levels), bytes))
    }

    fn four(&self, values: Vec<u32>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        match self.data_type {
            DataType::Int8 => self.array(values.iter().map(|&n| n as i8).collect(), nulls),
            DataType::Int16 => self.array(values.iter().map(|&n| n as i16).collect(), nulls),
            DataType::Decimal128(..) => {
                self.array(values.iter().map(|&n| i128::from(n as i32)).collect(), nulls)
            }
            _ => self.array(values, nulls),
        }
    }

    fn eight(&self, values: Vec<u64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        match self.data_type {
            DataType::Decimal128(..) => {
                self.array(values.iter().map(|&n| i128::from(n as i64)).collect(), nulls)
            }
            _ => self.array(values, nulls),
        }
    }

    fn array<T: ArrowNativeType>(
        &self,
        values: Vec<T>,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.data_type.clone()).len(values.len()).nulls(nulls);
        Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
    }
}

/// Each of `views` is zero, or came from [`strings::views`] of `page`.
fn text(views: Vec<u128>, page: Bytes, nulls: Option<NullBuffer>) -> ArrayRef {
    // SAFETY: a zero view is the empty string, and `strings::views` has checked all others.
    Arc::new(unsafe {
        StringViewArray::new_unchecked(ScalarBuffer::from(views), [page.into()], nulls)
    })
}

fn plain<T, const N: usize>(
    bytes: &[u8],
    count: usize,
    read: impl Fn([u8; N]) -> T,
) -> Result<Vec<T>> {
    let values = bytes.as_chunks().0.get(..count).ok_or_else(damaged)?;
    Ok(values.iter().map(|&value| read(value)).collect())
}

/// How a page's values become the rows of its array.
struct PageLayout {
    /// How many values it stores. A NULL has none.
    count: usize,
    /// For each of its rows, if any is NULL.
    valid: Option<BooleanBuffer>,
    wanted: Range<usize>,
    /// For each wanted row, if any is left out.
    mask: Option<BooleanBuffer>,
}

impl PageLayout {
    fn select<T: Lane>(&self, mut values: Vec<T>) -> Vec<T> {
        if let Some(valid) = &self.valid {
            values = expand(&values, valid);
        }
        match &self.mask {
            Some(mask) => compress(&values[self.wanted.clone()], mask),
            None if self.wanted.len() == values.len() => values,
            None => values[self.wanted.clone()].to_vec(),
        }
    }

    fn nulls(&self) -> Option<NullBuffer> {
        let valid = self.valid.as_ref()?.slice(self.wanted.start, self.wanted.len());
        let kept = self.mask.as_ref().map(|mask| compress_bits(&valid, mask));
        Some(NullBuffer::new(kept.unwrap_or(valid))).filter(|nulls| nulls.null_count() > 0)
    }

    fn look_up<T: Lane>(&self, bytes: &[u8], dictionary: &[T]) -> Result<Vec<T>> {
        let codes = self.select(hybrid::codes(bytes, self.count)?);
        // A NULL has the code 0, even if there is no value at all.
        let mut is_sound = true;
        let value = |&code: &u32| {
            dictionary.get(code as usize).copied().unwrap_or_else(|| {
                is_sound = self.count == 0;
                T::default()
            })
        };
        let values = codes.iter().map(value).collect();
        if is_sound { Ok(values) } else { Err(damaged()) }
    }
}
