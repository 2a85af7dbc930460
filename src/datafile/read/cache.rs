//! A cache of what was learnt from immutable files, bounded in bytes.

use std::hash::Hash;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

pub struct Cache<K, V> {
    capacity: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    entries: LruCache<K, (Arc<V>, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { entries: LruCache::unbounded(), bytes: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.state.lock().entries.get(key).map(|(value, _)| Arc::clone(value))
    }

    /// Makes room by dropping the entries that were used least recently.
    pub fn put(&self, key: K, value: Arc<V>, bytes: usize) {
        if bytes > self.capacity {
            return;
        }
        let mut state = self.state.lock();
        let replaced = state.entries.put(key, (value, bytes)).map_or(0, |(_, bytes)| bytes);
        state.bytes = state.bytes + bytes - replaced;
        while state.bytes > self.capacity
            && let Some((_, (_, bytes))) = state.entries.pop_lru()
        {
            state.bytes -= bytes;
        }
    }

    pub fn remove(&self, key: &K) {
        let mut state = self.state.lock();
        state.bytes -= state.entries.pop(key).map_or(0, |(_, bytes)| bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_makes_room() {
        let cache = Cache::new(10);
        cache.put("a", Arc::new(1), 4);
        cache.put("b", Arc::new(2), 4);
        cache.get(&"a");
        cache.put("c", Arc::new(3), 4);
        cache.put("too large", Arc::new(4), 11);
        let held = ["a", "b", "c", "too large"].map(|key| cache.get(&key).as_deref().copied());
        assert_eq!(held, [Some(1), None, Some(3), None]);
    }

    #[test]
    fn a_removed_entry_leaves_its_room() {
        let cache = Cache::new(10);
        cache.put("a", Arc::new(1), 4);
        cache.put("b", Arc::new(2), 4);
        cache.remove(&"b");
        cache.remove(&"b");
        cache.put("c", Arc::new(3), 6);
        let held = ["a", "b", "c"].map(|key| cache.get(&key).as_deref().copied());
        assert_eq!(held, [Some(1), None, Some(3)]);
    }
}
