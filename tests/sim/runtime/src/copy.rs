//! Copies and memsets. The synchronous ones run at once and wait for no stream.

use std::sync::Arc;

use abi::ffi::{In, Out};
use abi::status::{INVALID_PARAM, NOT_SUPPORTED, Outcome, require};
use abi::{export, memory};

use crate::allocation::{Location, is_mapped, location};
use crate::driver::{drvMemConvertAddr, knows_pageable_memory};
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
        let ends = [self.to.start, self.from.start];
        if ends.map(location).contains(&Location::Pageable) && knows_pageable_memory() {
            require(state().stream(stream)?.capture.is_none(), NOT_SUPPORTED)?;
            return synchronize_stream(stream, -1).map(|()| self.run());
        }
        if !ends.into_iter().all(is_mapped) {
            drvMemConvertAddr(self.from.start, self.to.start, self.width, 0);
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
    attributes: [usize; 3],
    failed: Out<usize>,
    each: impl Fn(Transfer) -> Outcome,
) -> Outcome {
    let [to, rooms, from, sizes] = columns.each_ref().map(|column| column.array(count));
    require([to, rooms, from, sizes].iter().all(|column| column.len() == count), INVALID_PARAM)?;
    require(!attributes.contains(&0), INVALID_PARAM)?;
    // The V2 calls have nowhere to put the index.
    let report = |index| failed.set(index).unwrap_or(());
    report(usize::MAX);
    (0..count).try_for_each(|at| {
        let transfer = Transfer::flat(to[at], rooms[at], from[at], sizes[at]);
        transfer.and_then(&each).inspect_err(|_| report(at))
    })
}

fn fill_words(to: usize, value: u32, count: usize) {
    (0..count).for_each(|index| memory::store(to + 4 * index, value));
}

fn check_words(to: usize, room: usize, count: usize) -> Outcome {
    let fits = count <= room / 4 && to.is_multiple_of(4);
    require(fits && location(to) != Location::Pageable, INVALID_PARAM)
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
        attributes: usize,
        indices: usize,
        attribute_count: usize,
        failed: Out<usize>,
    ) -> Outcome {
        let attributes = [attributes, indices, attribute_count];
        batch([to, sizes, from, sizes], count, attributes, failed, Transfer::now)
    }

    fn rtsMemcpyBatchAsync(
        to: In<usize>,
        rooms: In<usize>,
        from: In<usize>,
        sizes: In<usize>,
        count: usize,
        attributes: usize,
        indices: usize,
        attribute_count: usize,
        failed: Out<usize>,
        stream: usize,
    ) -> Outcome {
        let attributes = [attributes, indices, attribute_count];
        batch([to, rooms, from, sizes], count, attributes, failed, |transfer| transfer.on(stream))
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

    fn rtMemsetD32(to: usize, room: usize, value: u32, count: usize) -> Outcome {
        check_words(to, room, count)?;
        state().allow_synchronous()?;
        fill_words(to, value, count);
        Ok(())
    }

    fn rtMemsetD32Async(to: usize, room: usize, value: u32, count: usize, on: usize) -> Outcome {
        check_words(to, room, count)?;
        queue(on, "aclrtMemsetD32Async", move || fill_words(to, value, count))
    }

    /// Only the sum of float32 items is simulated.
    fn rtReduceAsync(
        to: usize,
        room: usize,
        from: usize,
        size: usize,
        kind: u32,
        dtype: u32,
        stream: usize,
    ) -> Outcome {
        require(size <= room, INVALID_PARAM)?;
        require((kind, dtype) == (10, 0), NOT_SUPPORTED)?;
        let add = move |at: usize| {
            memory::store(to + at, memory::load::<f32>(to + at) + memory::load::<f32>(from + at));
        };
        queue(stream, "aclrtReduceAsync", move || (0..size).step_by(4).for_each(add))
    }

    /// Nothing ever overflows.
    fn rtGetDeviceSatStatus(to: usize, size: usize, stream: usize) -> Outcome {
        queue(stream, "aclrtGetOverflowStatus", move || memory::fill(to, 0, size))
    }
);
