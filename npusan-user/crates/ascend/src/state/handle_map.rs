//! A bounded map by handle, for objects whose destruction may go unseen.

use std::hash::Hash;

use npusan_activity::limit;
use rustc_hash::FxHashMap;

limit!(HANDLES = "handles": 16384, "latest tensors, executors, buffers or communicators",
    Refuses("Older ones may be forgotten, and a launch that uses one is not checked"));
limit!(pub LASTING_HANDLES = "lasting handles": HANDLES.size,
    "latest contexts, events, kernels, graphs or pools",
    Hides("Older ones may be forgotten"));

/// It keeps at least the latest `HANDLES` entries, and at most twice as many.
pub struct HandleMap<K, V> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
    forgotten: usize,
}

impl<K, V> Default for HandleMap<K, V> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default(), forgotten: 0 }
    }
}

impl<K: Hash + Eq, V> HandleMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        if HANDLES.is_reached(self.young.len()) {
            self.forgotten += self.old.keys().filter(|key| !self.young.contains_key(key)).count();
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }

    /// How many entries have been dropped for lack of room since the last call.
    pub fn take_forgotten(&mut self) -> usize {
        std::mem::take(&mut self.forgotten)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.young.get_mut(key).or_else(|| self.old.get_mut(key))
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let old = self.old.remove(key);
        self.young.remove(key).or(old)
    }
}
