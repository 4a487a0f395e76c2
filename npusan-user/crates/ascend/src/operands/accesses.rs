//! Turns tensors and their roles into a launch's accesses.

use npusan_activity::{Access, Accesses, Dtype, Extent, Gap, Mode, Region, Span};

use super::Tensor;

use crate::operators::Role;

/// What a launch touches.
#[derive(Default)]
pub struct Work {
    pub accesses: Accesses,
    pub gap: Option<Gap>,
    pub blocks: u32,
    /// What a copy or a collective moves.
    pub bytes: u64,
    /// The host memory that a copy writes.
    pub host_destinations: Vec<Span>,
}

impl Work {
    pub fn unseen() -> Self {
        Self { gap: Some(Gap::UnseenTensors), ..Self::default() }
    }

    /// Keeps the first reason.
    pub fn miss(&mut self, gap: Gap) {
        self.gap.get_or_insert(gap);
    }
}

/// The accesses of tensors in their roles. `gap` says why the roles are not certain.
pub fn work(tensors: impl IntoIterator<Item = (Tensor, Role)>, gap: Option<Gap>) -> Work {
    let mut work = Work { gap, ..Work::default() };
    for (tensor, role) in tensors {
        let Some(mode) = role.effect.mode() else { continue };
        let extent = if role.indexed { Extent::Indexed } else { Extent::Exact };
        match tensor {
            Tensor::Absent | Tensor::Host => {}
            Tensor::Unreadable => work.miss(Gap::UnreadableTensor),
            Tensor::Device(region) => work.accesses.push(Access { mode, extent, region }),
            // A read through a bare pointer conflicts in just that way.
            Tensor::Refilled(start) => {
                let region = Region::bytes(Span { start, len: 1 });
                work.accesses.push(Access { mode: Mode::Read, extent: Extent::Pointer, region });
            }
        }
    }
    // A launch has one gap. This one leaves no tensor unknown, so it must not hide another.
    if work.accesses.iter().any(is_partly_known) {
        work.miss(Gap::Indexed);
        if work.accesses.iter().any(may_select_nothing) {
            let indexed = work.accesses.iter_mut().filter(|it| it.extent == Extent::Indexed);
            indexed.filter(|it| it.mode == Mode::Write).for_each(|it| it.mode = Mode::Unknown);
        }
    }
    work
}

fn is_partly_known(access: &Access) -> bool {
    access.extent == Extent::Indexed || access.mode == Mode::Unknown
}

/// An indexed write promises that some byte is written. An empty input breaks that promise, and so
/// does a mask, which may be false everywhere.
fn may_select_nothing(access: &Access) -> bool {
    access.mode == Mode::Read
        && access.extent == Extent::Exact
        && (access.region.dtype == Dtype::Bool || access.region.hull().len == 0)
}

#[cfg(test)]
mod tests {
    use npusan_activity::{Region, Span};

    use super::*;
    use crate::operators::{Effect, READ};

    const SCATTERED: Role = Role { effect: Effect::Write, indexed: true };

    fn tensor(len: u64, dtype: Dtype) -> Tensor {
        Tensor::Device(Region { dtype, ..Region::bytes(Span { start: 0x1000, len }) })
    }

    #[test]
    fn an_indexed_write_is_sure_only_if_its_indices_select_something() {
        for (indices, expected) in [
            (tensor(8, Dtype::Int64), Mode::Write),
            (tensor(0, Dtype::Int64), Mode::Unknown),
            (tensor(8, Dtype::Bool), Mode::Unknown),
        ] {
            let work = work([(tensor(64, Dtype::Float32), SCATTERED), (indices, READ)], None);
            assert_eq!((work.accesses[0].mode, work.gap), (expected, Some(Gap::Indexed)));
        }
    }

    #[test]
    fn an_indexed_tensor_does_not_hide_an_unreadable_one() {
        let tensors = [(tensor(64, Dtype::Float32), SCATTERED), (Tensor::Unreadable, READ)];
        assert_eq!(work(tensors, None).gap, Some(Gap::UnreadableTensor));
    }
}
