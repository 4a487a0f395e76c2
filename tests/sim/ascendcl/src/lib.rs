//! libascendcl: the public `acl*` interface, most of which passes straight on to libruntime.

mod descriptors;
mod forwarded;
mod model;
mod platform;
mod profiler;
