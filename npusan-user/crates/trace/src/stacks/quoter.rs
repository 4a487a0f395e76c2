//! Gives each frame the text of its line, as the process that ran it has that file.
//!
//! Two containers can have different files at one path, so equal frames do not make equal stacks.
//! The interner's ids, which stand for the frames alone, are replaced here by ids for the frames
//! together with their text. Activities wait here, in order, while a file is read, so the ring never
//! waits for a target's file system.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use npusan_activity::{Activity, Catalog, Frame, Kind, ProcessId, Sink, StackId, limit};
use rustc_hash::FxHashMap;

use super::sources::SourceFiles;
use crate::target::Process;

limit!(WAITING = "activities waiting for source": 1 << 18, "activities",
    Detail("The stack that they wait for is shown without the text of its lines"));
limit!(QUOTED = "stacks with source": 1 << 18, "distinct stacks",
    Detail("A new stack is left out"));
limit!(VARIANTS = "source variants": 32 << 20, "bytes of stacks that differ only in their text",
    Detail("Such a stack is left out"));
limit!(REMEMBERED = "stacks of processes": 1 << 19, "pairs of a process and a stack",
    Detail("They are forgotten together, and looked up again"));

#[derive(Default)]
pub struct Quoter {
    /// The interner's stacks, which have no text.
    bare: Catalog,
    sources: SourceFiles,
    waiting: VecDeque<Activity>,
    /// The quoted stack for each bare one, in each process.
    by_process: FxHashMap<(ProcessId, StackId), StackId>,
    /// The quoted stacks for each bare one, each with a digest of its text.
    by_text: FxHashMap<StackId, Vec<(u64, StackId)>>,
    /// Its keys are secret, so a target cannot make its text collide with another's.
    digests: RandomState,
    quoted: u32,
    variant_bytes: usize,
    /// These processes have ended, but their last activities may still be waiting.
    ended: Vec<ProcessId>,
}

impl Quoter {
    pub fn add(&mut self, id: ProcessId, process: &Process) {
        self.sources.add(id, process);
    }

    pub fn forget(&mut self, id: ProcessId) {
        self.ended.push(id);
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Takes `new`, and gives `sink` every activity that need not wait.
    pub fn deliver(&mut self, new: &mut Vec<Activity>, sink: &mut dyn Sink) {
        while let Some(activity) = self.waiting.pop_front() {
            if let Some(held) = self.pass(activity, sink) {
                self.waiting.push_front(held);
                break;
            }
        }
        for activity in new.drain(..) {
            let held = if self.is_waiting() { Some(activity) } else { self.pass(activity, sink) };
            self.waiting.extend(held);
        }
        if self.waiting.is_empty() && !self.ended.is_empty() {
            self.by_process.retain(|(process, _), _| !self.ended.contains(process));
            self.ended.drain(..).for_each(|id| self.sources.forget(id));
        }
    }

    /// Gives the activity back if it must wait.
    #[inline]
    fn pass(&mut self, mut activity: Activity, sink: &mut dyn Sink) -> Option<Activity> {
        if let Kind::Stack { .. } = activity.kind {
            self.bare.observe(&activity);
            return None;
        }
        if activity.stack != StackId::NONE {
            let known = self.by_process.get(&(activity.process, activity.stack)).copied();
            let Some(quoted) = known.or_else(|| self.quote(&activity, sink)) else {
                return Some(activity);
            };
            activity.stack = quoted;
        }
        sink.take(activity);
        None
    }

    /// The id of the activity's stack with its text, or `None` while that is being read.
    fn quote(&mut self, activity: &Activity, sink: &mut dyn Sink) -> Option<StackId> {
        let Activity { process, stack, .. } = *activity;
        let is_read = self.sources.fetch(process, self.bare.stack(stack));
        if !is_read && !WAITING.is_reached(self.waiting.len()) {
            return None;
        }
        let with_text = |frame: &Frame| Frame {
            source: self.sources.line(process, frame).map(Into::into),
            ..frame.clone()
        };
        let frames = self.bare.stack(stack).map(with_text).collect();
        let quoted = self.intern(activity, frames, sink);
        REMEMBERED.clear_if_full(&mut self.by_process);
        self.by_process.insert((process, stack), quoted);
        Some(quoted)
    }

    /// Defines the stack for `sink`, if it is new.
    fn intern(&mut self, user: &Activity, frames: Box<[Frame]>, sink: &mut dyn Sink) -> StackId {
        let digest = self.digests.hash_one(&frames);
        let variants = self.by_text.entry(user.stack).or_default();
        if let Some(&(_, id)) = variants.iter().find(|(known, _)| *known == digest) {
            return id;
        }
        let is_variant = !variants.is_empty();
        if QUOTED.is_reached(self.quoted as usize)
            || is_variant && VARIANTS.is_reached(self.variant_bytes)
        {
            return StackId::NONE;
        }
        if is_variant {
            let text = |frame: &Frame| frame.source.as_ref().map_or(0, |text| text.len());
            self.variant_bytes += size_of_val(&*frames) + frames.iter().map(text).sum::<usize>();
        }
        self.quoted += 1;
        let id = StackId(self.quoted);
        variants.push((digest, id));
        sink.activity(&Activity {
            stack: StackId::NONE,
            kind: Kind::Stack { id, frames },
            ..*user
        });
        id
    }
}
