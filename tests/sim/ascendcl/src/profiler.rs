//! The profiler's life cycle. It checks the order of the calls, and collects no data.

use std::sync::Mutex;

use abi::export;
use abi::ffi::In;
use abi::handles::{Handles, lock};
use abi::status::{Outcome, Status, require};

const BAD_PARAMETER: Status = 100_000;
const REPEAT_INITIALIZE: Status = 100_002;
const ALREADY_RUNNING: Status = 100_042;
const NOT_RUNNING: Status = 100_043;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Off,
    Initialized,
    Collecting,
}

static STATE: Mutex<State> = Mutex::new(State::Off);
/// Each configuration holds the mask of the data that it asks for.
static CONFIGS: Mutex<Handles<u64>> = Mutex::new(Handles::EMPTY);

fn known(config: usize) -> Outcome {
    lock(&CONFIGS).get(config).map(drop).or(Err(BAD_PARAMETER))
}

export!(
    fn aclprofInit(path: usize, length: usize) -> Outcome {
        require(path != 0 && length != 0, BAD_PARAMETER)?;
        let mut state = lock(&STATE);
        require(*state == State::Off, REPEAT_INITIALIZE)?;
        *state = State::Initialized;
        Ok(())
    }

    /// The result is null if no device is named.
    fn aclprofCreateConfig(
        devices: In<u32>,
        count: u32,
        _metrics: u32,
        _events: usize,
        data: u64,
    ) -> usize {
        if count == 0 || devices.get().is_err() { 0 } else { lock(&CONFIGS).add(data) }
    }

    fn aclprofDestroyConfig(config: usize) -> Outcome {
        lock(&CONFIGS).remove(config).map(drop).or(Err(BAD_PARAMETER))
    }

    fn aclprofStart(config: usize) -> Outcome {
        known(config)?;
        let mut state = lock(&STATE);
        require(*state != State::Off, NOT_RUNNING)?;
        require(*state != State::Collecting, ALREADY_RUNNING)?;
        *state = State::Collecting;
        Ok(())
    }

    fn aclprofStop(config: usize) -> Outcome {
        known(config)?;
        let mut state = lock(&STATE);
        require(*state == State::Collecting, NOT_RUNNING)?;
        *state = State::Initialized;
        Ok(())
    }

    fn aclprofFinalize() -> Outcome {
        let before = std::mem::replace(&mut *lock(&STATE), State::Off);
        require(before != State::Off, NOT_RUNNING)
    }
);
