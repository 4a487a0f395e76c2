//! Joins several recordings, one after the other, into one stream of activities.
//!
//! Each recording numbers its processes, names and stacks from 1. Here equal names and equal stacks
//! get one number, so that a bug which every node hits is one finding.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::{Activity, Frame, Kind, NameId, ProcessId, StackId};

#[derive(Default)]
pub struct Merger {
    names: Numbering<Box<str>>,
    stacks: Numbering<Box<[Frame]>>,
    /// The new id of each process of the present recording.
    processes: FxHashMap<ProcessId, ProcessId>,
    last_process: u32,
}

impl Merger {
    /// The activities that follow are those of another recording.
    pub fn next_recording(&mut self) {
        self.names.present.clear();
        self.stacks.present.clear();
        self.processes.clear();
    }

    /// Gives the activity with its new ids, unless it defines what is defined already.
    pub fn merge(&mut self, activity: &Activity) -> Option<Activity> {
        let mut kind = activity.kind.clone();
        match &mut kind {
            Kind::Name { id, text } => *id = NameId(self.names.define(id.0, text)?),
            Kind::Stack { id, frames } => *id = StackId(self.stacks.define(id.0, frames)?),
            other => visit_names(other, |name| *name = NameId(self.names.get(name.0))),
        }
        let process = match activity.process {
            ProcessId(0) => ProcessId(0),
            own => *self.processes.entry(own).or_insert_with(|| {
                self.last_process += 1;
                ProcessId(self.last_process)
            }),
        };
        let stack = StackId(self.stacks.get(activity.stack.0));
        Some(Activity { process, stack, kind, ..*activity })
    }
}

struct Numbering<T> {
    by_value: FxHashMap<T, u32>,
    /// The new number of each id of the present recording, from its id 1 on.
    present: Vec<u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { by_value: FxHashMap::default(), present: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    /// Gives the value's number if the value is new. An id out of turn is ignored, as by a catalog.
    fn define(&mut self, id: u32, value: &T) -> Option<u32> {
        if id as usize != self.present.len() + 1 {
            return None;
        }
        let next = self.by_value.len() as u32 + 1;
        let number = *self.by_value.entry(value.clone()).or_insert(next);
        self.present.push(number);
        (number == next).then_some(number)
    }

    fn get(&self, id: u32) -> u32 {
        self.present.get((id as usize).wrapping_sub(1)).copied().unwrap_or(0)
    }
}

fn visit_names(kind: &mut Kind, visit: impl FnMut(&mut NameId)) {
    let names = match kind {
        Kind::Launch(launch) => [Some(&mut launch.name), None],
        Kind::Timing(timing) => [Some(&mut timing.name), Some(&mut timing.range)],
        Kind::Failure { call, meaning, .. } => [Some(call), Some(meaning)],
        Kind::ThreadStack(thread) => [Some(&mut thread.name), Some(&mut thread.call)],
        Kind::Stall(stall) => [Some(&mut stall.call), None],
        Kind::HostAccess { name, .. }
        | Kind::HostTouch { name, .. }
        | Kind::PinnedAlloc { name, .. }
        | Kind::RangeBegin { name }
        | Kind::RangeEnd { name } => [Some(name), None],
        _ => [None, None],
    };
    names.into_iter().flatten().for_each(visit);
}
