//! Views of the strings of a PLAIN page, which stay where they are.

use datafusion::common::{Result, exec_err};

use super::unpack::padded;
use super::{damaged, take};

/// A view holds a string of up to this many bytes itself, padded with zeros.
const INLINE_BYTES: usize = 12;
const LENGTH_BYTES: usize = 4;

/// A view of each of the first `count` strings, with `page` as buffer 0. All are valid UTF-8.
pub fn views(page: &[u8], count: usize) -> Result<Vec<u128>> {
    if count > page.len() / LENGTH_BYTES {
        return Err(damaged());
    }
    let mut end = 0;
    let view = |_| {
        // A page and a view both begin a string with its length, and then its first bytes.
        let head = u128::from_le_bytes(padded(page, end));
        let (start, length) = (end.saturating_add(LENGTH_BYTES), head as u32 as usize);
        end = start.saturating_add(length);
        match length <= INLINE_BYTES {
            true => head & u128::MAX >> (8 * (INLINE_BYTES - length)),
            false => u128::from(head as u64) | (start as u128) << 96,
        }
    };
    let views: Vec<u128> = (0..count).map(view).collect();
    let mut strings = page.get(..end).filter(|_| end <= u32::MAX as usize).ok_or_else(damaged)?;
    if !strings.is_ascii() {
        for &view in &views {
            take(&mut strings, LENGTH_BYTES)?;
            if str::from_utf8(take(&mut strings, view as u32 as usize)?).is_err() {
                return exec_err!("a string is not valid UTF-8");
            }
        }
    }
    Ok(views)
}
