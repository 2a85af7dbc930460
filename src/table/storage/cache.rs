//! Parsed manifests, lists and index manifests, within a bound.
//!
//! These files never change and their names are unique, so a path is a safe key. Snapshots and
//! schemas are not kept here: DROP and rollback free their names for reuse.

use std::any::Any;
use std::sync::Arc;

use lru::LruCache;
use object_store::path::Path;
use parking_lot::Mutex;

const CAPACITY_BYTES: usize = 64 << 20;

pub struct Cache(Mutex<Contents>);

struct Contents {
    files: LruCache<Path, (Arc<dyn Any + Send + Sync>, usize)>,
    bytes: usize,
}

impl Default for Cache {
    fn default() -> Self {
        Self(Mutex::new(Contents { files: LruCache::unbounded(), bytes: 0 }))
    }
}

impl Cache {
    pub fn get<T: Send + Sync + 'static>(&self, path: &Path) -> Option<Arc<T>> {
        Arc::clone(&self.0.lock().files.get(path)?.0).downcast().ok()
    }

    pub fn insert<T: Send + Sync + 'static>(&self, path: Path, parsed: Arc<T>, bytes: usize) {
        let mut contents = self.0.lock();
        contents.bytes += bytes;
        if let Some((_, replaced)) = contents.files.put(path, (parsed, bytes)) {
            contents.bytes -= replaced;
        }
        while contents.bytes > CAPACITY_BYTES
            && let Some((_, (_, evicted))) = contents.files.pop_lru()
        {
            contents.bytes -= evicted;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_file_goes_first() {
        let cache = Cache::default();
        let insert =
            |name: &'static str| cache.insert(name.into(), Arc::new(name), CAPACITY_BYTES / 2);
        let holds = |name: &str| cache.get::<&str>(&name.into()).is_some();
        insert("a");
        insert("b");
        assert!(holds("a"));
        insert("c");
        assert_eq!(["a", "b", "c"].map(holds), [true, false, true]);
    }
}
