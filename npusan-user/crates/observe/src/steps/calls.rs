//! The timed calls of one process, as the program's own threads made them.

use npusan_activity::{Activity, Metric, NameId, StackId, Timing};
use smallvec::SmallVec;

/// Each device has a queue of its own, so this many queued tasks may await their launch at once.
const RECENT_TASKS: usize = 8;

/// A place in the program. The same line counts as another site under other callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub stack: StackId,
    pub name: NameId,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Launch,
    /// A launch that went through the task queue. Its time is that of its entry into the queue.
    QueuedLaunch,
    Replay,
    Sync,
    BlockingCopy,
    /// A copy on a stream. The task queue does not show when the program asked for it.
    Copy,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub time: u64,
    pub duration_ns: u64,
    pub site: Site,
    pub thread: u32,
    pub role: Role,
}

impl Call {
    pub fn is_launch(&self) -> bool {
        matches!(self.role, Role::Launch | Role::QueuedLaunch | Role::Replay)
    }

    pub fn blocks(&self) -> bool {
        matches!(self.role, Role::Sync | Role::BlockingCopy)
    }

    /// When the program's thread was done with it.
    pub fn end(&self) -> u64 {
        match self.role {
            Role::QueuedLaunch => self.time,
            _ => self.time.saturating_add(self.duration_ns),
        }
    }
}

#[derive(Clone, Default)]
pub struct Calls {
    list: Vec<Call>,
    /// The launch numbers of the latest tasks that left a queue.
    tasks: [u64; RECENT_TASKS],
    queue_threads: SmallVec<[u32; 2]>,
}

impl Calls {
    #[inline]
    pub fn add(&mut self, activity: &Activity, timing: &Timing) {
        let Activity { time, thread, stack, .. } = *activity;
        let Timing { name, mut duration_ns, .. } = *timing;
        let role = match timing.metric {
            Metric::Queue => {
                self.tasks[timing.launch as usize % RECENT_TASKS] = timing.launch;
                duration_ns = 0;
                Role::QueuedLaunch
            }
            _ if self.serves_queue(thread, timing.launch) => return self.charge_task(duration_ns),
            Metric::Launch | Metric::Collective => Role::Launch,
            Metric::Replay => Role::Replay,
            Metric::Sync => Role::Sync,
            Metric::Copy if timing.stream.is_none() => Role::BlockingCopy,
            Metric::Copy => Role::Copy,
        };
        self.list.push(Call { time, duration_ns, site: Site { stack, name }, thread, role });
    }

    fn serves_queue(&mut self, thread: u32, launch: u64) -> bool {
        let is_known = self.queue_threads.contains(&thread);
        let is_task = launch != 0 && self.tasks[launch as usize % RECENT_TASKS] == launch;
        if is_task && !is_known && self.queue_threads.len() < RECENT_TASKS {
            self.queue_threads.push(thread);
        }
        is_known || is_task
    }

    /// Whatever a queue's thread does counts as the launching of the latest task.
    fn charge_task(&mut self, duration_ns: u64) {
        let mut latest = self.list.iter_mut().rev().take(4 * RECENT_TASKS);
        if let Some(task) = latest.find(|call| call.role == Role::QueuedLaunch) {
            task.duration_ns = task.duration_ns.saturating_add(duration_ns);
        }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// The calls in the order of time. A call that blocks stands where it ended.
    pub fn sorted(&mut self) -> &[Call] {
        self.list.sort_by_key(|call| if call.blocks() { call.end() } else { call.time });
        &self.list
    }

    pub fn forget_oldest(&mut self, count: usize) {
        self.list.drain(..count);
    }
}
