//! The bytes that came with the footers of remote files. A small file then takes one request.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::path::Path;

use super::FileAccess;
use crate::cache::Cached;

struct Tail {
    /// Its offset in its file.
    start: u64,
    bytes: Bytes,
}

impl Cached for Tail {
    type Key = (ObjectStoreUrl, Path);
    /// Whole small files count as tails too.
    const MAX_BYTES: usize = 16 << 20;
}

/// The bytes are copied, since a reply may share a much larger buffer.
pub fn keep(storage: &FileAccess, path: &Path, start: u64, tail: Bytes) {
    let copy = Tail { start, bytes: Bytes::copy_from_slice(&tail) };
    storage.cache.put((storage.url.clone(), path.clone()), Arc::new(copy), tail.len());
}

pub fn forget(storage: &FileAccess, path: &Path) {
    storage.cache.remove::<Tail>(&(storage.url.clone(), path.clone()));
}

/// The bytes of each range, or `None` unless the file's cached tail holds them all.
pub fn find(storage: &FileAccess, path: &Path, ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
    let Tail { start, bytes } =
        &*storage.cache.get::<Tail>(&(storage.url.clone(), path.clone()))?;
    let within = |offset: u64| usize::try_from(offset.checked_sub(*start)?).ok();
    let slice = |range: &Range<u64>| {
        Some(bytes.slice_ref(bytes.get(within(range.start)?..within(range.end)?)?))
    };
    ranges.iter().map(slice).collect()
}
