//! The captures that torch_npu's `NPUGraph` has begun and not yet ended.

use npusan_activity::{GraphId, Kind, PoolId, StreamId};

use super::generator::Draws;
use super::pools::{MempoolId, Users};

/// What torch_npu is about to ask of CANN on a thread.
#[derive(Clone, Copy)]
pub enum Prologue {
    /// The pool is the graph's own unless the program has named one.
    Capture {
        own_pool: bool,
    },
    Replay {
        graph: GraphId,
        pool: Option<MempoolId>,
    },
}

#[derive(Default)]
pub struct Captures {
    open: Vec<Capture>,
}

pub struct Capture {
    stream: StreamId,
    thread: u32,
    /// The capture has made a pool for itself.
    pub own_pool: bool,
    /// The pool from which its first block came.
    pub pool: Option<PoolId>,
    pub draws: Draws,
}

impl Captures {
    pub fn begin(&mut self, stream: StreamId, thread: u32, own_pool: bool) {
        self.open.push(Capture { stream, thread, own_pool, pool: None, draws: Draws::default() });
    }

    pub fn end(&mut self, stream: StreamId) -> Option<Capture> {
        self.open.extract_if(.., |capture| capture.stream == stream).last()
    }

    /// `thread` has allocated a block in a private pool, for the stream `owner`.
    /// Gives a correction if that shows the pool to be shared.
    pub fn allocated(
        &mut self,
        pool: PoolId,
        owner: StreamId,
        thread: u32,
        users: &mut Users,
    ) -> Option<Kind> {
        let is_first = |capture: &&mut Capture| {
            capture.pool.is_none() && (capture.stream == owner || capture.thread == thread)
        };
        if let Some(capture) = self.open.iter_mut().find(is_first) {
            capture.pool = Some(pool);
            if capture.own_pool {
                users.created(pool);
            }
        }
        let is_own = self.open.iter().any(|capture| capture.own_pool && capture.pool == Some(pool));
        if is_own { None } else { users.share(pool) }
    }

    /// What each capture that is under way has drawn from the generators.
    pub fn draws(&mut self) -> impl Iterator<Item = &mut Draws> {
        self.open.iter_mut().map(|capture| &mut capture.draws)
    }
}
