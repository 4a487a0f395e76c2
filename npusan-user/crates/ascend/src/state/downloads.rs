//! A download of torch_npu's whose host memory may be pinned or pageable.

use npusan_activity::Launch;

use crate::output::{Provenance, Ticket};

/// What the call does if the memory turns out to be pageable.
#[derive(Clone, Copy, PartialEq)]
pub enum IfPageable {
    Queues,
    SyncsItsStream,
}

/// A download whose launch waits until the kind of its host memory is known.
pub struct PendingDownload {
    pub place: Ticket,
    pub provenance: Provenance,
    pub launch: Launch,
    pub if_pageable: IfPageable,
}
