//! libruntime: devices, memory, streams, events, graphs and launches (`rt*` and `rts*`), and the
//! simulator's knobs (`sim_*`).

mod allocation;
mod arena;
mod callback;
mod capture;
mod context;
mod copy;
mod device_knobs;
mod driver;
mod event;
mod kernel;
mod knobs;
mod model;
mod state;
mod stream;
mod task;
