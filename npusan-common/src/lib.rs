//! What the probes and user space exchange. Internal to npusan: not a stable interface.
#![no_std]
