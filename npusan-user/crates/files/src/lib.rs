//! The files of the user who runs npusan: whose they are, and how the typed ones are read.

pub mod owner;
pub mod user_toml;
