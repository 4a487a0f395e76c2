//! The functions that set the knobs of the running device.

use std::time::Duration;

use abi::export;
use abi::ffi::Text;
use abi::status::{INVALID_PARAM, Outcome};

use crate::knobs::Mode;
use crate::state::state;

export!(
    fn sim_set_mode(name: Text) -> Outcome {
        let mut state = state();
        state.device.knobs.mode = Mode::named(name.read()).ok_or(INVALID_PARAM)?;
        state.device.wake();
        Ok(())
    }

    fn sim_set_delay(name: Text, micros: u32) {
        state().device.knobs.set_delay(name.read(), micros);
    }

    fn sim_set_stream_delay(stream: usize, micros: u32) -> Outcome {
        let mut state = state();
        let lane = state.stream(stream)?.lane;
        state.device.set_delay(lane, Duration::from_micros(micros.into()));
        Ok(())
    }

    fn sim_set_fault(name: Text) {
        state().device.knobs.plant_fault(name.read());
    }
);
