//! aclnn operators: their two phases, and kernels that compute on the host. libopapi and
//! libcust_opapi are both made of this.

mod arguments;
mod attention;
pub mod call;
pub mod catalogue;
mod elementwise;
mod entry;
mod indexing;
pub mod kernel;
mod layers;
pub mod operator;
mod random;
mod reductions;
mod view;

pub use abi;
