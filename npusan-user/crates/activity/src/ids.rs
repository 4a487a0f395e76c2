//! The identifiers of the activity stream, each a type of its own.

use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);
    )*};
}

identifier! {
    /// One program image, from exec or fork to exit. Never reused, unlike a PID. Counts from 1.
    ProcessId(u32);
    /// Dense within its process, counting from 0.
    StreamId(u32);
    /// The runtime's handle. It may come back after the event is destroyed.
    EventId(u64);
    /// The runtime's handle. It may come back after the graph is destroyed.
    GraphId(u64);
    /// The runtime's handle of a group of graph nodes.
    GroupId(u64);
    /// A private pool of the framework's allocator. It may come back after the pool is released.
    PoolId(u64);
    /// An interned string.
    NameId(u32);
    /// An interned stack. Equal frames give equal ids, whichever the process.
    StackId(u32);
}

impl NameId {
    pub const NONE: Self = Self(0);
}

impl StackId {
    pub const NONE: Self = Self(0);
}
