//! The tasks that wait in torch_npu's queue.

use npusan_activity::{NameId, StreamId};
use rustc_hash::FxHashMap;

use super::HandleMap;
use super::communicators::Group;
use crate::operands::Operands;
use crate::output::{Provenance, Ticket};

/// After a launch fails, the rest of the queue is thrown away unseen.
pub const STALL_NS: u64 = 60_000_000_000;
/// Ids are taken just before `Enqueue`, so threads can queue them slightly out of order.
const ID_SLACK: u64 = 64;

/// Numbers the launches of a process, from 1.
#[derive(Default)]
pub struct LaunchIds(u64);

impl LaunchIds {
    pub fn take(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    pub fn taken(&self) -> u64 {
        self.0
    }
}

/// An operator that has been queued.
pub struct Task {
    pub ticket: Ticket,
    pub provenance: Provenance,
    pub range: NameId,
    pub stream: StreamId,
    /// The number of its first launch.
    pub launch: u64,
    pub launched: bool,
    /// Its thread may have been in the middle of it at the last cut.
    pub may_straddle_cut: bool,
    pub name: NameId,
    /// What the queueing thread saw of its tensors.
    pub operands: Operands,
    pub group: Option<Group>,
    /// Its correlation id.
    pub id: u64,
}

#[derive(Default)]
pub struct TaskQueue {
    /// By correlation id.
    waiting: FxHashMap<u64, Task>,
    /// The last correlation id and launch of each call that was described when it was queued, by
    /// its stream and its event or destination.
    described: HandleMap<(u64, u64), (u64, u64)>,
    last_progress: u64,
}

impl TaskQueue {
    /// Tells whether the task is the only one with its id. If not, a record was misread.
    pub fn push(&mut self, task: Task) -> bool {
        if self.waiting.is_empty() {
            self.last_progress = task.provenance.time;
        }
        self.waiting.insert(task.id, task).is_none()
    }

    pub fn take(&mut self, id: u64, time: u64) -> Option<Task> {
        self.last_progress = time;
        self.waiting.remove(&id)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Task> + use<> {
        std::mem::take(&mut self.waiting).into_values()
    }

    /// Notes a task that was emitted when it was queued. Its `subject` is its event or destination.
    pub fn note_described(&mut self, stream: u64, subject: u64, id: u64, launch: u64) {
        self.described.insert((stream, subject), (id, launch));
    }

    /// The launch number of such a task, unless it was queued well before the task `after`.
    pub fn described(&self, stream: u64, subject: u64, after: Option<&Task>) -> Option<u64> {
        let &(id, launch) = self.described.get(&(stream, subject))?;
        after.is_none_or(|task| id.saturating_add(ID_SLACK) > task.id).then_some(launch)
    }

    /// How many tasks wait on a queue that has stopped.
    pub fn stalled(&self, now: u64) -> u64 {
        let stopped = now.saturating_sub(self.last_progress) > STALL_NS;
        if stopped { self.waiting.len() as u64 } else { 0 }
    }
}
