//! Which tensors each operator reads and writes.
