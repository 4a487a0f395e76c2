//! The state of a stream, and where a task that is given to one goes.

use abi::status::{Outcome, STREAM_CAPTURED, STREAM_NOT_IN_CONTEXT, TASK_NOT_SUPPORTED, require};

use crate::state::State;
use crate::state::capture::{Group, Place};
use crate::state::context::CURRENT;
use crate::task::{LaneId, Point, Task};

/// PERSISTENT, CPU_SCHEDULE and DEVICE_USE_ONLY: a sync on such a stream waits for nothing.
const NEVER_AWAITED: u32 = 0x4 | 0x10 | 0x20;

pub struct Stream {
    pub lane: LaneId,
    pub context: usize,
    pub capture: Option<Place>,
    pub group: Option<Group>,
    /// The thread that runs this stream's callbacks.
    pub subscriber: Option<u64>,
    pub number: u32,
    pub flags: u32,
}

impl Stream {
    pub fn can_be_awaited(&self) -> bool {
        self.flags & NEVER_AWAITED == 0
    }
}

impl State {
    pub fn add_stream(&mut self, context: usize, flags: u32) -> usize {
        let number = self.streams_made;
        self.streams_made += 1;
        let lane = self.device.add_lane(self.device.knobs.stream_delay(number));
        let (capture, group, subscriber) = (None, None, None);
        self.streams.add(Stream { lane, context, capture, group, subscriber, number, flags })
    }

    pub fn remove_stream(&mut self, handle: usize) -> Outcome {
        let lane = self.streams.remove(handle)?.lane;
        self.device.remove_lane(lane);
        Ok(())
    }

    /// Null is the default stream of the caller's current context.
    pub fn stream(&mut self, handle: usize) -> Outcome<&mut Stream> {
        let handle = if handle == 0 { self.context()?.default_stream } else { handle };
        self.streams.get(handle)
    }

    /// As `stream`, for a call that needs the stream's context to be current.
    pub fn own_stream(&mut self, handle: usize) -> Outcome<&mut Stream> {
        self.context()?;
        let stream = self.stream(handle)?;
        require(stream.context == CURRENT.get(), STREAM_NOT_IN_CONTEXT)?;
        Ok(stream)
    }

    /// Queues the task and gives the point after it; or, if it is captured instead, nothing.
    pub fn queue(&mut self, handle: usize, task: Task) -> Outcome<Option<Point>> {
        let stream = self.own_stream(handle)?;
        let lane = stream.lane;
        if let Some(group) = &mut stream.group {
            require(matches!(&task, Task::Work(work) if work.is_kernel), TASK_NOT_SUPPORTED)?;
            group.tasks.push(task);
        } else if let Some(place) = stream.capture {
            self.models.get(place.model)?.capture(place.branch, task);
        } else {
            return Ok(Some(self.device.submit(lane, task)));
        }
        Ok(None)
    }

    pub fn end_of(&mut self, handle: usize) -> Outcome<Option<Point>> {
        let stream = self.stream(handle)?;
        require(stream.capture.is_none(), STREAM_CAPTURED)?;
        Ok(stream.can_be_awaited().then_some(stream.lane).map(|lane| self.device.end(lane)))
    }
}
