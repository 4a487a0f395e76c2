//! libascendcl: the public `acl*` interface, most of which passes straight on to libruntime.

use abi::acl_front as acl_calls;

mod descriptors;
#[path = "../../acl_rt_impl/src/forwarded.rs"]
mod forwarded;
mod model;
mod platform;
mod profiler;
