//! A missing ordering as a check detects it, before anything unseen has been weighed.

use crate::clock::Epoch;
use crate::finding::{Allocation, EventRace, FindingKind, Uncertainty};
use crate::usage::Use;

pub struct Case {
    pub kind: FindingKind,
    pub uncertainty: Option<Uncertainty>,
    pub used: Use,
    pub against: Against,
    /// How many hits it stands for. `None` counts once for each activity, so that an operator with
    /// ten racing tensors is one hit.
    pub hits: Option<u64>,
    pub event_race: Option<EventRace>,
}

/// What should have been ordered with the use.
pub enum Against {
    /// A later use. Either could have been put before the other.
    Use(Use),
    /// A later action of the host: an upload, a load or store, or the reuse of a pinned block. The
    /// host should have waited before it.
    HostAction(Use),
    /// A free. `at` is when the block's owner, or the host, should have waited for the use.
    Free { block: Allocation, at: Epoch },
    /// A free that came before.
    Freed(Allocation),
}

impl Case {
    pub fn new(kind: FindingKind, used: Use, against: Against) -> Self {
        Self { kind, uncertainty: None, used, against, hits: None, event_race: None }
    }

    pub fn with_uncertainty(self, uncertainty: Option<Uncertainty>) -> Self {
        Self { uncertainty: self.uncertainty.or(uncertainty), ..self }
    }

    /// Two unordered uses that conflict, given in either order.
    pub fn conflict(one: &Use, other: &Use) -> Self {
        let (mut first, mut second) = (one.clone(), other.clone());
        if first.position() > second.position() {
            std::mem::swap(&mut first, &mut second);
        }
        let uncertainty = first.footprint.uncertainty_against(&second.footprint);
        let shared = first.footprint.hull.start.max(second.footprint.hull.start);
        first.footprint.point_at(shared);
        second.footprint.point_at(shared);
        let reuse = first.is_reused_by(&second);
        let kind = if reuse { FindingKind::UseAfterFree } else { FindingKind::DataRace };
        Self::new(kind, first, Against::Use(second)).with_uncertainty(uncertainty)
    }

    /// The later use, if the case is between two.
    pub fn other(&self) -> Option<&Use> {
        match &self.against {
            Against::Use(other) | Against::HostAction(other) => Some(other),
            Against::Free { .. } | Against::Freed(_) => None,
        }
    }
}
