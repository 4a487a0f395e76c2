//! The sites in CANN's libraries, whichever library defines each.
//!
//! One operation passes through several layers (`aclnnX`, `aclrtX`, `rtX`). The outermost probed
//! call owns its memory accesses; the records and waits inside it are its own business. A call of
//! libruntime that no probed call has led to is the program's own, as GE's and Triton's are.

pub mod aclnn;
mod atb;
mod building;
pub mod callbacks;
mod copies;
mod devices;
mod engines;
pub mod errors;
mod events;
mod fills;
mod graphs;
mod handles;
mod hccl;
mod kernels;
mod memory;
mod models;
mod mstx;
mod syncs;
pub mod unknown;

use super::site::SiteTable;

pub fn sites(table: &mut SiteTable) {
    aclnn::sites(table);
    atb::sites(table);
    building::sites(table);
    callbacks::sites(table);
    copies::sites(table);
    devices::sites(table);
    engines::sites(table);
    errors::sites(table);
    events::sites(table);
    fills::sites(table);
    graphs::sites(table);
    handles::sites(table);
    hccl::sites(table);
    kernels::sites(table);
    memory::sites(table);
    models::sites(table);
    mstx::sites(table);
    syncs::sites(table);
    unknown::sites(table);
}
