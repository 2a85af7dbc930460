//! Reads the integers and byte strings that log events are made of, without ever reading past
//! their end.

use datafusion::common::{DataFusionError, exec_datafusion_err};

use crate::source::endpoint::RESET;

/// An event is shorter than it claims, or holds what no server writes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Malformed;

pub type CursorResult<T> = Result<T, Malformed>;

impl From<Malformed> for DataFusionError {
    fn from(_: Malformed) -> Self {
        exec_datafusion_err!("the binary log holds a damaged event: {RESET}")
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> CursorResult<&'a [u8]> {
        self.0.split_off(..length).ok_or(Malformed)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> CursorResult<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn byte(&mut self) -> CursorResult<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// An unsigned little-endian integer of up to eight bytes.
    #[inline]
    pub fn little(&mut self, width: usize) -> CursorResult<u64> {
        let bytes = self.take(width)?.iter().rev();
        Ok(bytes.fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    /// A signed little-endian integer of one to eight bytes.
    #[inline]
    pub fn signed(&mut self, width: usize) -> CursorResult<i64> {
        let unused = 64 - 8 * width;
        Ok((self.little(width)? << unused) as i64 >> unused)
    }

    /// An unsigned big-endian integer of up to eight bytes.
    #[inline]
    pub fn big(&mut self, width: usize) -> CursorResult<u64> {
        let bytes = self.take(width)?.iter();
        Ok(bytes.fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    /// Bytes that follow their length, which is `width` bytes wide.
    #[inline]
    pub fn prefixed(&mut self, width: usize) -> CursorResult<&'a [u8]> {
        let length = self.little(width)?;
        self.take(length as usize)
    }

    /// The protocol's length-encoded integer.
    pub fn packed(&mut self) -> CursorResult<usize> {
        let value = match self.byte()? {
            0xfc => self.little(2)?,
            0xfd => self.little(3)?,
            0xfe => self.little(8)?,
            small => small.into(),
        };
        usize::try_from(value).map_err(|_| Malformed)
    }

    /// Bytes that follow their length-encoded length.
    pub fn packed_bytes(&mut self) -> CursorResult<&'a [u8]> {
        let length = self.packed()?;
        self.take(length)
    }

    /// Reads items until no byte is left.
    pub fn all<T>(mut self, item: impl Fn(&mut Self) -> CursorResult<T>) -> CursorResult<Vec<T>> {
        std::iter::from_fn(|| (!self.is_empty()).then(|| item(&mut self))).collect()
    }
}

/// Whether a bitmap that starts at its lowest bit has the given one set.
#[inline]
pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

pub fn utf8(bytes: &[u8]) -> CursorResult<&str> {
    str::from_utf8(bytes).map_err(|_| Malformed)
}
