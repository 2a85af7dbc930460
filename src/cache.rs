//! What a catalog keeps of files that never change: manifests, footers, tails and masks.
//!
//! Each kind has a shelf of its own, from which the entry that was used least recently goes first.
//! Under a memory limit the shelves are smaller, and what they hold is reserved in the pool.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use lru::LruCache;
use parking_lot::Mutex;

/// A pool cannot ask for memory back, so one shelf takes at most this part of its limit.
const POOL_SHARE: usize = 32;
/// Nothing is added once this part of the pool is taken, so that many catalogs cannot fill it.
const ADMISSION_SHARE: usize = 4;

pub trait Cached: Send + Sync + 'static {
    /// All that the value depends on, so that an entry cannot go stale.
    type Key: Hash + Eq + Send;
    /// The size of its shelf.
    const MAX_BYTES: usize;
}

#[derive(Default)]
pub struct Cache(Mutex<Shelves>);

#[derive(Default)]
struct Shelves {
    by_type: HashMap<TypeId, Box<dyn Any + Send>>,
    pool: Option<(Arc<dyn MemoryPool>, usize)>,
}

struct Shelf<V: Cached> {
    entries: LruCache<V::Key, (Arc<V>, usize)>,
    bytes: usize,
    capacity: usize,
    reservation: Option<MemoryReservation>,
}

impl Cache {
    /// Only the first pool that has a limit counts, should several sessions share the catalog.
    pub fn charge_to(&self, pool: &Arc<dyn MemoryPool>) {
        let mut shelves = self.0.lock();
        if let (None, MemoryLimit::Finite(limit)) = (&shelves.pool, pool.memory_limit()) {
            *shelves = Shelves { by_type: HashMap::new(), pool: Some((Arc::clone(pool), limit)) };
        }
    }

    pub fn get<V: Cached>(&self, key: &V::Key) -> Option<Arc<V>> {
        self.0.lock().of::<V>().entries.get(key).map(|(value, _)| Arc::clone(value))
    }

    /// Keeps the value if there is room for it, in its shelf and in the pool.
    pub fn put<V: Cached>(&self, key: V::Key, value: Arc<V>, bytes: usize) {
        let mut shelves = self.0.lock();
        let is_full = |(pool, limit): &(Arc<dyn MemoryPool>, usize)| {
            pool.reserved() + bytes > limit / ADMISSION_SHARE
        };
        let has_room = !shelves.pool.as_ref().is_some_and(is_full);
        let shelf = shelves.of::<V>();
        if bytes > shelf.capacity || !has_room {
            return;
        }
        shelf.remove(&key);
        while shelf.bytes + bytes > shelf.capacity
            && let Some((_, (_, evicted))) = shelf.entries.pop_lru()
        {
            shelf.release(evicted);
        }
        if shelf.reservation.as_ref().is_none_or(|reservation| reservation.try_grow(bytes).is_ok())
        {
            shelf.entries.put(key, (value, bytes));
            shelf.bytes += bytes;
        }
    }

    pub fn remove<V: Cached>(&self, key: &V::Key) {
        self.0.lock().of::<V>().remove(key);
    }
}

impl Shelves {
    fn of<V: Cached>(&mut self) -> &mut Shelf<V> {
        let shelf = self.by_type.entry(TypeId::of::<V>()).or_insert_with(|| {
            let pool = self.pool.as_ref();
            Box::new(Shelf::<V> {
                entries: LruCache::unbounded(),
                bytes: 0,
                capacity: pool
                    .map_or(V::MAX_BYTES, |(_, limit)| V::MAX_BYTES.min(limit / POOL_SHARE)),
                reservation: pool.map(|(pool, _)| MemoryConsumer::new("cache").register(pool)),
            })
        });
        shelf.downcast_mut().expect("a shelf is kept under the id of its type")
    }
}

impl<V: Cached> Shelf<V> {
    fn remove(&mut self, key: &V::Key) {
        let bytes = self.entries.pop(key).map_or(0, |(_, bytes)| bytes);
        self.release(bytes);
    }

    fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.reservation.iter().for_each(|reservation| reservation.shrink(bytes));
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    impl Cached for u8 {
        type Key = &'static str;
        const MAX_BYTES: usize = 10;
    }

    fn held(cache: &Cache) -> [Option<u8>; 3] {
        ["a", "b", "c"].map(|key| cache.get::<u8>(&key).as_deref().copied())
    }

    #[test]
    fn the_least_recently_used_entry_makes_room() {
        let cache = Cache::default();
        cache.put("a", Arc::new(1_u8), 4);
        cache.put("b", Arc::new(2_u8), 4);
        cache.get::<u8>(&"a");
        cache.put("c", Arc::new(3_u8), 4);
        cache.put("b", Arc::new(4_u8), 11);
        assert_eq!(held(&cache), [Some(1), None, Some(3)]);
        cache.remove::<u8>(&"c");
        cache.put("b", Arc::new(5_u8), 6);
        assert_eq!(held(&cache), [Some(1), Some(5), None]);
    }

    #[test]
    fn entries_are_reserved_in_a_limited_pool() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(8 * POOL_SHARE));
        let cache = Cache::default();
        cache.charge_to(&pool);
        cache.put("a", Arc::new(1_u8), 4);
        cache.put("b", Arc::new(2_u8), 5);
        assert_eq!((held(&cache), pool.reserved()), ([None, Some(2), None], 5));

        let query = MemoryConsumer::new("query").register(&pool);
        query.grow(8 * POOL_SHARE - 6);
        cache.put("c", Arc::new(3_u8), 2);
        assert_eq!(held(&cache), [None, Some(2), None]);
        drop((cache, query));
        assert_eq!(pool.reserved(), 0);
    }

    #[test]
    fn many_caches_leave_most_of_a_pool_to_queries() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(320));
        let caches: [Cache; 32] = Default::default();
        for cache in &caches {
            cache.charge_to(&pool);
            cache.put("a", Arc::new(1_u8), 10);
        }
        assert_eq!(pool.reserved(), 80);
    }
}
