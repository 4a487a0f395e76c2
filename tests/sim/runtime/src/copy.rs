//! Copies and memsets. The synchronous ones run at once and wait for no stream.

use std::sync::Arc;

use abi::ffi::{In, Out};
use abi::status::{INVALID_PARAM, NOT_SUPPORTED, Outcome, require};
use abi::{export, memory};

use crate::allocation::{Location, location};
use crate::knobs::pause;
use crate::state::state;
use crate::stream::{submit, synchronize_stream};
use crate::task::{Task, Work};

/// The start of some memory, and the bytes from each of its rows to the next.
#[derive(Clone, Copy)]
struct Rows {
    start: usize,
    pitch: usize,
}

#[derive(Clone, Copy)]
struct Transfer {
    to: Rows,
    from: Rows,
    width: usize,
    height: usize,
}

impl Transfer {
    fn rows(
        to: (usize, usize),
        from: (usize, usize),
        width: usize,
        height: usize,
    ) -> Outcome<Self> {
        let [to, from] = [to, from].map(|(start, pitch)| Rows { start, pitch });
        let valid = |rows: Rows| rows.start != 0 && width <= rows.pitch;
        require(width == 0 || (valid(to) && valid(from)), INVALID_PARAM)?;
        Ok(Self { to, from, width, height })
    }

    fn flat(to: usize, room: usize, from: usize, size: usize) -> Outcome<Self> {
        Self::rows((to, room), (from, size), size, 1)
    }

    fn run(&self) {
        for row in 0..self.height {
            let at = |rows: Rows| rows.start + row * rows.pitch;
            memory::copy(at(self.to), at(self.from), self.width);
        }
    }

    fn now(self) -> Outcome {
        pause("rtMemcpy");
        state().allow_synchronous()?;
        self.run();
        Ok(())
    }

    /// Queues the copy; or, if either side is pageable, waits for the stream and copies at once.
    fn on(self, stream: usize) -> Outcome {
        pause("rtMemcpyAsync");
        if self.width == 0 || self.to.start == self.from.start {
            return Ok(());
        }
        if [self.to, self.from].iter().any(|rows| location(rows.start) == Location::Pageable) {
            require(state().stream(stream)?.capture.is_none(), NOT_SUPPORTED)?;
            return synchronize_stream(stream, -1).map(|()| self.run());
        }
        queue(stream, "aclrtMemcpyAsync", move || self.run())
    }
}

fn queue(stream: usize, name: &str, action: impl Fn() + Send + Sync + 'static) -> Outcome {
    let run = Box::new(move || {
        action();
        Ok(())
    });
    submit(stream, Task::Work(Arc::new(Work { name: name.into(), is_kernel: false, run })))
}

/// Calls `each` on the rows of the columns given, and reports which one failed.
fn batch(
    columns: [In<usize>; 4],
    count: usize,
    failed: Out<usize>,
    each: impl Fn(Transfer) -> Outcome,
) -> Outcome {
    let [to, rooms, from, sizes] = columns.each_ref().map(|column| column.array(count));
    require([to, rooms, from, sizes].iter().all(|column| column.len() == count), INVALID_PARAM)?;
    // The V2 calls have nowhere to put the index.
    let report = |index| failed.set(index).unwrap_or(());
    report(usize::MAX);
    (0..count).try_for_each(|at| {
        let transfer = Transfer::flat(to[at], rooms[at], from[at], sizes[at]);
        transfer.and_then(&each).inspect_err(|_| report(at))
    })
}

export!(
    fn rtMemcpy(to: usize, room: usize, from: usize, size: usize, _kind: u32) -> Outcome {
        Transfer::flat(to, room, from, size)?.now()
    }

    fn rtMemcpyAsync(
        to: usize,
        room: usize,
        from: usize,
        size: usize,
        _kind: u32,
        stream: usize,
    ) -> Outcome {
        Transfer::flat(to, room, from, size)?.on(stream)
    }

    fn rtMemcpyAsyncEx(
        to: usize,
        room: usize,
        from: usize,
        size: usize,
        _kind: u32,
        stream: usize,
        _config: usize,
    ) -> Outcome {
        Transfer::flat(to, room, from, size)?.on(stream)
    }

    fn rtMemcpy2d(
        to: usize,
        to_pitch: usize,
        from: usize,
        from_pitch: usize,
        width: usize,
        height: usize,
        _kind: u32,
    ) -> Outcome {
        Transfer::rows((to, to_pitch), (from, from_pitch), width, height)?.now()
    }

    fn rtMemcpy2dAsync(
        to: usize,
        to_pitch: usize,
        from: usize,
        from_pitch: usize,
        width: usize,
        height: usize,
        _kind: u32,
        stream: usize,
    ) -> Outcome {
        Transfer::rows((to, to_pitch), (from, from_pitch), width, height)?.on(stream)
    }

    fn rtsMemcpyBatch(
        to: In<usize>,
        from: In<usize>,
        sizes: In<usize>,
        count: usize,
        _attributes: usize,
        _indices: usize,
        _attribute_count: usize,
        failed: Out<usize>,
    ) -> Outcome {
        batch([to, sizes, from, sizes], count, failed, Transfer::now)
    }

    fn rtsMemcpyBatchAsync(
        to: In<usize>,
        rooms: In<usize>,
        from: In<usize>,
        sizes: In<usize>,
        count: usize,
        _attributes: usize,
        _indices: usize,
        _attribute_count: usize,
        failed: Out<usize>,
        stream: usize,
    ) -> Outcome {
        batch([to, rooms, from, sizes], count, failed, |transfer| transfer.on(stream))
    }

    fn rtMemset(to: usize, room: usize, value: u32, size: usize) -> Outcome {
        require(to != 0 && size <= room, INVALID_PARAM)?;
        state().allow_synchronous()?;
        memory::fill(to, value as u8, size);
        Ok(())
    }

    fn rtMemsetAsync(to: usize, room: usize, value: u32, size: usize, stream: usize) -> Outcome {
        require(location(to) != Location::Pageable && size <= room, INVALID_PARAM)?;
        queue(stream, "aclrtMemsetAsync", move || memory::fill(to, value as u8, size))
    }
);
