//! The program's named ranges as stretches of time, for every thread of every process.

use npusan_activity::{Activity, Kind, NameId, ProcessId, ThreadRanges};

type Thread = (ProcessId, u32);

#[derive(Clone, Copy)]
pub struct Range {
    pub process: ProcessId,
    pub thread: u32,
    pub name: NameId,
    pub begin: u64,
}

impl Range {
    fn new(((process, thread), name, begin): (Thread, NameId, u64)) -> Self {
        Self { process, thread, name, begin }
    }
}

/// Each open range is kept with the time at which it began.
#[derive(Default)]
pub struct Ranges(ThreadRanges<Thread, u64>);

impl Ranges {
    /// Returns the ranges that end here, innermost first. They always nest: one that outlives the
    /// range around it is split in two where that ends.
    pub fn observe(&mut self, activity: &Activity) -> Vec<Range> {
        let Activity { process, thread, time, .. } = *activity;
        match activity.kind {
            Kind::RangeBegin { name } => self.0.begin((process, thread), name, time),
            Kind::RangeEnd { name } => return self.end((process, thread), name, time),
            // The ends of the open ranges may be among the activities that were not seen.
            Kind::Cut(_) | Kind::End { .. } => return self.close(|owner| owner == process),
            _ => {}
        }
        Vec::new()
    }

    /// The innermost range around the activity.
    pub fn innermost(&self, activity: &Activity) -> NameId {
        self.0.innermost((activity.process, activity.thread))
    }

    /// Ends every range of the chosen processes.
    pub fn close(&mut self, is_chosen: impl Fn(ProcessId) -> bool) -> Vec<Range> {
        self.0.end_all(|(process, _)| is_chosen(process)).into_iter().map(Range::new).collect()
    }

    fn end(&mut self, thread: Thread, name: NameId, time: u64) -> Vec<Range> {
        let inner = self.0.inside(thread, name).iter_mut().rev();
        let mut ended: Vec<_> = inner
            .map(|(name, begin)| Range::new((thread, *name, std::mem::replace(begin, time))))
            .collect();
        ended.extend(self.0.end(thread, name).map(|begin| Range::new((thread, name, begin))));
        ended
    }
}
