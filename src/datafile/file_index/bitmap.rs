//! A bitmap of rows for each value (`BitmapFileIndex`).
//!
//! A directory gives each value an offset into the bitmaps that follow it. A value that only one
//! row has needs no bitmap: its offset is `-1 - row`. Version 2 cuts the directory into blocks. We
//! write version 1, which every Java Paimon reads.

use std::collections::{HashMap, HashSet};

use bytes::{Buf, BufMut};
use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::container::{ends_early, offset, take_bytes};
use super::key::IndexKey;
use crate::format::types::TypeKind;

/// What a value takes in the writer's map, apart from its bytes and its rows.
const ENTRY_BYTES: usize = 128;

/// The bytes of a number in the directory, or `None` for text.
fn width(kind: &TypeKind) -> Option<usize> {
    use TypeKind::*;
    match kind {
        Boolean | TinyInt => Some(1),
        SmallInt => Some(2),
        Int | Float | Date | Time(_) => Some(4),
        _ if kind.is_string() => None,
        _ => Some(8),
    }
}

fn take_key<'a>(input: &mut &'a [u8], width: Option<usize>) -> Result<IndexKey<'a>> {
    Ok(match width {
        // By hand, since `try_get_int` does not extend the sign.
        Some(width) => {
            let unused = 64 - 8 * width;
            IndexKey::Number(
                (input.try_get_uint(width).map_err(ends_early)? << unused) as i64 >> unused,
            )
        }
        None => {
            let length = take_number(input)?;
            IndexKey::Bytes(take_bytes(input, length as usize)?.into())
        }
    })
}

fn take_number(input: &mut &[u8]) -> Result<i32> {
    input.try_get_i32().map_err(ends_early)
}

pub fn rows_with(
    mut input: &[u8],
    kind: &TypeKind,
    keys: &[Option<IndexKey>],
    rows: usize,
) -> Result<RoaringBitmap> {
    let (input, width) = (&mut input, width(kind));
    let has_blocks = match input.try_get_u8().map_err(ends_early)? {
        version @ (1 | 2) => version == 2,
        version => return exec_err!("its bitmap has the unknown version {version}"),
    };
    let (indexed_rows, values) = (take_number(input)?, take_number(input)?);
    if indexed_rows as usize != rows {
        return exec_err!("its bitmap is of {indexed_rows} rows, but the data file has {rows}");
    }
    let (wanted, mut offsets): (HashSet<_>, _) =
        (keys.iter().map(Option::as_ref).collect(), Vec::new());
    let mut take_offset = |input: &mut &[u8], key: Option<&IndexKey>| {
        let offset = take_number(input)?;
        offsets.extend(wanted.contains(&key).then_some(offset));
        // A bitmap tells its own length.
        take_bytes(input, if has_blocks { 4 } else { 0 }).map(drop)
    };
    if input.try_get_u8().map_err(ends_early)? != 0 {
        take_offset(input, None)?;
    }
    let blocks = if has_blocks { take_number(input)? } else { 1 };
    if has_blocks {
        // The blocks follow each other, so their own directory is not needed.
        (0..blocks)
            .try_for_each(|_| take_key(input, width).and_then(|_| take_number(input)).map(drop))?;
        take_number(input)?;
    }
    for _ in 0..blocks {
        for _ in 0..if has_blocks { take_number(input)? } else { values } {
            let key = take_key(input, width)?;
            take_offset(input, Some(&key))?;
        }
    }
    let mut found = RoaringBitmap::new();
    for offset in offsets {
        match usize::try_from(offset) {
            Ok(offset) => {
                let bitmap =
                    RoaringBitmap::deserialize_from(input.get(offset..).unwrap_or_default());
                found |= bitmap.or_else(|error| exec_err!("it has a broken bitmap: {error}"))?;
            }
            Err(_) => _ = found.insert(!offset as u32),
        }
    }
    match found.max() {
        Some(row) if row as usize >= rows => exec_err!("its bitmap names row {row} of only {rows}"),
        _ => Ok(found),
    }
}

#[derive(Default)]
pub struct BitmapWriter {
    rows: u32,
    nulls: RoaringBitmap,
    numbers: HashMap<i64, RoaringBitmap>,
    texts: HashMap<Vec<u8>, RoaringBitmap>,
    text_bytes: usize,
}

impl BitmapWriter {
    pub fn push(&mut self, key: Option<IndexKey>) {
        let row = self.rows;
        self.rows += 1;
        match key {
            None => _ = self.nulls.insert(row),
            Some(IndexKey::Number(number)) => {
                _ = self.numbers.entry(number).or_default().insert(row)
            }
            Some(IndexKey::Bytes(text)) => match self.texts.get_mut(&*text) {
                Some(rows) => _ = rows.insert(row),
                None => {
                    self.text_bytes += text.len();
                    self.texts.insert(text.into_owned(), RoaringBitmap::from([row]));
                }
            },
        }
    }

    pub fn memory_size(&self) -> usize {
        let values = self.numbers.len() + self.texts.len();
        values * ENTRY_BYTES + self.text_bytes + self.rows as usize * size_of::<u16>()
    }

    pub fn finish(self, kind: &TypeKind) -> Result<Vec<u8>> {
        let (mut head, mut body) = (vec![1], Vec::new());
        head.put_u32(self.rows);
        head.put_i32(offset(self.numbers.len() + self.texts.len())?);
        head.put_u8((!self.nulls.is_empty()).into());
        let nulls = (!self.nulls.is_empty()).then_some((None, self.nulls));
        let numbers =
            self.numbers.into_iter().map(|(key, rows)| (Some(IndexKey::Number(key)), rows));
        let texts =
            self.texts.into_iter().map(|(key, rows)| (Some(IndexKey::Bytes(key.into())), rows));
        for (key, mut rows) in numbers.chain(texts).chain(nulls).sorted_by(|a, b| a.0.cmp(&b.0)) {
            match key {
                None => {}
                Some(IndexKey::Number(number)) => head.put_int(number, width(kind).unwrap_or(8)),
                Some(IndexKey::Bytes(text)) => {
                    head.put_i32(offset(text.len())?);
                    head.put_slice(&text);
                }
            }
            if let Ok(only) = rows.iter().exactly_one() {
                head.put_u32(!only);
                continue;
            }
            head.put_i32(offset(body.len())?);
            rows.optimize();
            rows.serialize_into(&mut body)?;
        }
        head.append(&mut body);
        Ok(head)
    }
}
