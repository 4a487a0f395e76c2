//! When the ring was last read, for another thread to see.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use npusan_ascend::Decoder;

#[derive(Clone, Default)]
pub struct Heartbeat(Arc<AtomicU64>);

impl Heartbeat {
    pub fn beat(&self) {
        self.0.store(Decoder::now(), Ordering::Relaxed);
    }

    pub fn silence(&self) -> Duration {
        Duration::from_nanos(Decoder::now().saturating_sub(self.0.load(Ordering::Relaxed)))
    }
}
