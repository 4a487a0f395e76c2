//! Models, and the order of the tasks that are captured into them.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use abi::handles::lock;
use abi::status::{
    CAPTURE_DEPENDENCY, CAPTURE_MODE, NOT_SUPPORTED, Outcome, STREAM_CAPTURED, STREAM_NOT_CAPTURED,
    require,
};

use crate::state::State;
use crate::task::{Branch, Condition, Graph, LaneId, Point, Task};

const GLOBAL: u32 = 0;
pub const RELAXED: u32 = 2;

thread_local! {
    pub static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub struct Model {
    pub graph: Arc<Graph>,
    /// It came from a capture, and was not built from bound streams.
    pub captured: bool,
    /// The ends of its replays that may still be running.
    pub replays: Vec<Point>,
    /// Present until the capture ends.
    open: Option<Open>,
    pub groups: Vec<Arc<Graph>>,
    /// The events that each replay records.
    pub external_records: Vec<usize>,
}

pub struct Open {
    mode: u32,
    thread: ThreadId,
    /// For each stream in the capture, a vector clock of the tasks that it comes after. Branch 0
    /// is the stream that began it.
    pub clocks: Vec<Vec<u64>>,
    /// The branches that were added without an event, and need no join.
    pub added: Vec<usize>,
}

/// A capturing stream's branch.
#[derive(Clone, Copy)]
pub struct Place {
    pub model: usize,
    pub branch: usize,
}

/// A record that was captured.
#[derive(Clone)]
pub struct Mark {
    place: Place,
    clock: Vec<u64>,
    /// Tells this model from a later one with the same handle.
    graph: Weak<Graph>,
}

/// The tasks given to a stream since a task group or its update began.
pub struct Group {
    pub tasks: Vec<Task>,
    pub replaces: Option<Arc<Graph>>,
}

impl Model {
    /// A capture has a mode. A model that is built from bound streams forbids no call.
    pub fn new(capture_mode: Option<u32>) -> Self {
        let (mode, thread) = (capture_mode.unwrap_or(RELAXED), thread::current().id());
        Self {
            graph: Arc::default(),
            captured: capture_mode.is_some(),
            replays: Vec::new(),
            open: Some(Open { mode, thread, clocks: Vec::new(), added: Vec::new() }),
            groups: Vec::new(),
            external_records: Vec::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn capture(&mut self, branch: usize, task: Task) {
        let tasks = &mut lock(&self.graph)[branch].tasks;
        tasks.push(task);
        if let Some(open) = &mut self.open {
            open.clocks[branch][branch] = tasks.len() as u64;
        }
    }

    pub fn open(&mut self) -> Outcome<&mut Open> {
        self.open.as_mut().ok_or(STREAM_NOT_CAPTURED)
    }

    fn add_branch(&mut self, source: LaneId) -> Outcome<usize> {
        lock(&self.graph).push(Branch { source, tasks: Vec::new() });
        let clocks = &mut self.open()?.clocks;
        clocks.push(Vec::new());
        let count = clocks.len();
        clocks.iter_mut().for_each(|clock| clock.resize(count, 0));
        Ok(count - 1)
    }
}

impl State {
    /// Makes the stream's work go to a new branch of the model, and gives that branch.
    pub fn bind(&mut self, model: usize, stream: usize) -> Outcome<usize> {
        require(self.own_stream(stream)?.capture.is_none(), STREAM_CAPTURED)?;
        let lane = self.stream(stream)?.lane;
        let branch = self.models.get(model)?.add_branch(lane)?;
        self.stream(stream)?.capture = Some(Place { model, branch });
        Ok(branch)
    }

    /// Ends the model's capture or building, and lets its streams go.
    pub fn close(&mut self, model: usize) -> Outcome<Open> {
        let open = self.models.get(model)?.open.take().ok_or(STREAM_NOT_CAPTURED)?;
        let inside = |capture: Option<Place>| capture.is_some_and(|it| it.model == model);
        let members = self.streams.iter().filter(|(_, stream)| inside(stream.capture));
        for member in members.map(|(handle, _)| handle).collect::<Vec<_>>() {
            self.streams.get(member)?.capture = None;
        }
        Ok(open)
    }

    pub fn mark(&mut self, place: Place) -> Outcome<Mark> {
        let model = self.models.get(place.model)?;
        let clock = model.open()?.clocks[place.branch].clone();
        Ok(Mark { place, clock, graph: Arc::downgrade(&model.graph) })
    }

    pub fn is_open(&mut self, mark: &Mark) -> bool {
        self.models.get(mark.place.model).is_ok_and(|model| {
            model.open.is_some() && Arc::as_ptr(&model.graph) == mark.graph.as_ptr()
        })
    }

    /// Makes the stream wait for a captured record, which draws it into that capture.
    pub fn join(&mut self, stream: usize, mark: &Mark) -> Outcome {
        let Place { model: handle, branch: index } = mark.place;
        let stream =
            if stream == 0 { return Err(NOT_SUPPORTED) } else { self.streams.get(stream)? };
        let model = self.models.get(handle)?;
        let branch = match stream.capture {
            Some(place) if place.model == handle => place.branch,
            Some(_) => return Err(CAPTURE_DEPENDENCY),
            None => model.add_branch(stream.lane)?,
        };
        stream.capture = Some(Place { model: handle, branch });
        let condition = Condition::Branch { index, count: mark.clock[index] };
        model.capture(branch, Task::Wait(condition, None));
        for (mine, &theirs) in model.open()?.clocks[branch].iter_mut().zip(&mark.clock) {
            *mine = theirs.max(*mine);
        }
        Ok(())
    }

    /// Refuses a synchronous copy or memset if the thread has no context, or a capture forbids it.
    pub fn allow_synchronous(&mut self) -> Outcome {
        self.context()?;
        let forbids = |open: &Open| match THREAD_MODE.get() {
            RELAXED => false,
            _ if open.thread == thread::current().id() => open.mode != RELAXED,
            mode => mode == GLOBAL && open.mode == GLOBAL,
        };
        let mut captures = self.models.iter().filter_map(|(_, model)| model.open.as_ref());
        require(!captures.any(forbids), CAPTURE_MODE)
    }
}
