//! From the probe's keys to stacks, and from equal stacks to one id.

use std::sync::Arc;

use npusan_activity::{Frame, ProcessId, StackId, limit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sources::LINE_BYTES;

// Keys over all processes. The probe itself remembers half as many.
limit!(pub KEYS = "stack keys": 1 << 17, "stacks that the probes refer to, over all processes",
    Detail("A further stack is unknown"));
limit!(BYTES = "stack storage": 64 << 20, "bytes of distinct stacks and their frames",
    Detail("A further stack is unknown"));
/// What a stack, or a distinct frame, takes in tables and in the allocator's headers.
const OVERHEAD: usize = 128;
/// A key of a past era may still be in a record on its way, so this many of the newest are kept.
const RECENT_KEYS: u64 = KEYS.size as u64 / 4;

/// A frame, but for its line's text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BareFrame {
    pub file: Arc<str>,
    pub function: Arc<str>,
    pub line: u32,
    pub native: bool,
}

impl BareFrame {
    pub fn frame(&self) -> Frame {
        let (file, function) = ((*self.file).into(), (*self.function).into());
        Frame { file, line: self.line, function, native: self.native, source: None }
    }
}

type Places = Arc<[Arc<BareFrame>]>;

struct Key {
    stack: u32,
    era: u64,
    born: u64,
}

#[derive(Default)]
pub struct Interner {
    keys: FxHashMap<(ProcessId, u64), Key>,
    /// The id is given when a stack is first asked for, so that ids come in order.
    stacks: Vec<(StackId, Places)>,
    indices: FxHashMap<Places, u32>,
    places: FxHashSet<Arc<BareFrame>>,
    ids: u32,
    bytes: usize,
    /// How many keys have been offered, and how many had been at the last purge.
    offered: u64,
    purged: u64,
}

impl Interner {
    /// `is_current` tells whether a process may still use the keys of an era.
    pub fn define(
        &mut self,
        (process, key): (ProcessId, u64),
        era: u64,
        places: Vec<BareFrame>,
        is_current: impl Fn(ProcessId, u64) -> bool,
    ) {
        self.offered += 1;
        if KEYS.is_reached(self.keys.len()) && self.offered - self.purged > RECENT_KEYS {
            self.purged = self.offered;
            self.keys.retain(|&(process, _), key| {
                self.offered - key.born <= RECENT_KEYS || is_current(process, key.era)
            });
        }
        if self.keys.len() < KEYS.size
            && let Some(stack) = self.intern(places)
        {
            self.keys.insert((process, key), Key { stack, era, born: self.offered });
        }
    }

    fn intern(&mut self, places: Vec<BareFrame>) -> Option<u32> {
        let places: Places =
            places.into_iter().map(|place| self.share(place)).collect::<Option<_>>()?;
        if let Some(&index) = self.indices.get(&places) {
            return Some(index);
        }
        if places.is_empty() || !self.take_room(OVERHEAD + 2 * size_of_val(&*places)) {
            return None;
        }
        let index = self.stacks.len() as u32;
        self.indices.insert(places.clone(), index);
        self.stacks.push((StackId::NONE, places));
        Some(index)
    }

    fn share(&mut self, place: BareFrame) -> Option<Arc<BareFrame>> {
        if let Some(known) = self.places.get(&place) {
            return Some(known.clone());
        }
        let text = place.file.len() + place.function.len() + LINE_BYTES.size;
        self.take_room(OVERHEAD + size_of::<(BareFrame, Frame)>() + text).then(|| {
            let place = Arc::new(place);
            self.places.insert(place.clone());
            place
        })
    }

    fn take_room(&mut self, bytes: usize) -> bool {
        let fits = self.bytes + bytes <= BYTES.size;
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    /// The places of a key, without giving its stack an id. An unknown key has none.
    pub fn places(&self, process: ProcessId, key: u64) -> &[Arc<BareFrame>] {
        self.keys.get(&(process, key)).map_or(&[], |key| &self.stacks[key.stack as usize].1)
    }

    /// The places come with an id that is new.
    pub fn resolve(
        &mut self,
        process: ProcessId,
        key: u64,
    ) -> (StackId, Option<&[Arc<BareFrame>]>) {
        let Some(key) = self.keys.get(&(process, key)) else { return (StackId::NONE, None) };
        self.identify(key.stack)
    }

    /// Does what `resolve` does, for a stack that has no key.
    pub fn resolve_frames(
        &mut self,
        places: Vec<BareFrame>,
    ) -> (StackId, Option<&[Arc<BareFrame>]>) {
        self.intern(places).map_or((StackId::NONE, None), |index| self.identify(index))
    }

    fn identify(&mut self, index: u32) -> (StackId, Option<&[Arc<BareFrame>]>) {
        let (id, places) = &mut self.stacks[index as usize];
        if *id != StackId::NONE {
            return (*id, None);
        }
        self.ids += 1;
        *id = StackId(self.ids);
        (*id, Some(places))
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.keys.retain(|key, _| key.0 != process);
    }
}
