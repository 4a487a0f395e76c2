//! libnnopbase: aclnn's tensors, its executors and their cache.

mod cache;
mod executor;
mod objects;
mod phases;
