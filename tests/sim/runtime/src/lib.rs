//! libruntime: devices, memory, streams, events, graphs and launches (`rt*` and `rts*`), and the
//! simulator's knobs (`sim_*`).

mod allocation;
mod arena;
mod callback;
mod capture;
mod context;
mod copy;
mod driver;
mod event;
mod kernel;
mod knobs;
mod model;
mod scheduler;
mod state;
mod stream;
mod task;
