//! The sites in torch_npu and torch. All but that of the pinned allocator are entry probes.

pub mod allocator;
pub mod captures;
pub mod groups;
mod pinned;
pub mod pools;
pub mod queries;
pub mod queue;
mod ranges;
pub mod tensors;

pub use ranges::{begin_range, end_range};

use super::site::SiteTable;

pub fn sites(table: &mut SiteTable) {
    allocator::sites(table);
    captures::sites(table);
    crate::transfers::downloads::sites(table);
    groups::sites(table);
    if !table.needs().no_host_checks {
        pinned::sites(table);
    }
    queue::sites(table);
    ranges::sites(table);
    tensors::sites(table);
}
