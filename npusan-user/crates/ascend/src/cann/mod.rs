//! The sites in CANN's libraries, whichever library defines each.
//!
//! One operation passes through several layers (`aclnnX`, `aclrtX`, `rtX`). The outermost probed
//! call owns its memory accesses; the records and waits inside it are its own business. A call of
//! libruntime that no probed call has led to is the program's own, as GE's and Triton's are.

pub mod aclnn;
mod atb;
pub mod building;
pub mod callbacks;
pub mod copies;
mod devices;
pub mod dtypes;
pub mod errors;
mod events;
mod fills;
pub mod graphs;
pub mod handles;
pub mod hccl;
pub mod kernels;
pub mod memory;
pub mod models;
mod mstx;
pub mod syncs;
mod text;
pub mod unknown;

use super::site::Table;

pub fn sites(table: &mut Table) {
    aclnn::sites(table);
    atb::sites(table);
    building::sites(table);
    callbacks::sites(table);
    copies::sites(table);
    devices::sites(table);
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
