//! What the probes and user space exchange. Internal to npusan: not a stable interface.
//!
//! The probes know nothing of Ascend. User space gives each site a [`plan::Plan`] that says which
//! bytes to copy, and gets them back as a [`record::Call`].
#![no_std]
#![doc(hidden)]

pub mod plan;
pub mod process;
pub mod record;
pub mod stack;
