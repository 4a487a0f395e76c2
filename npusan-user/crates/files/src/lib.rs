//! The files of the user who runs npusan. See docs/reference/security.md.
//!
//! npusan is root, but it reads and writes these files with the rights of the invoking [`user`]. It
//! creates them [`private`], and writes them through a [`spool`], so that no reader can stall it.

pub mod credentials;
pub mod private;
pub mod spool;
pub mod status;
pub mod stdio;
pub mod user;
pub mod user_toml;
