//! Defines functions that a library exports under their C names.

use crate::ffi::Text;
use crate::status::{Outcome, Status};

/// A function's result, and the form in which C receives it.
pub trait Returned {
    type C;
    fn to_c(self) -> Self::C;
}

impl Returned for Outcome {
    type C = Status;
    fn to_c(self) -> Status {
        self.err().unwrap_or(0)
    }
}

macro_rules! returned_as_is {
    ($($kind:ty),*) => {$(
        impl Returned for $kind {
            type C = Self;
            fn to_c(self) -> Self {
                self
            }
        }
    )*};
}
returned_as_is!((), bool, i32, u32, u64, usize, Text);

/// Exports each function. It keeps a frame and a `ret` of its own, as CANN's functions do, and a
/// C++ exception may pass through it. `#[symbol(…)]` gives a name other than the function's.
#[macro_export]
macro_rules! export {
    ($(
        $(#[doc = $doc:literal])* $(#[symbol($symbol:expr)])?
        fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $(-> $result:ty)? $body:block
    )*) => {$(
        $(#[doc = $doc])*
        #[unsafe(export_name = $crate::first!($($symbol,)? stringify!($name)))]
        #[inline(never)]
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub extern "C-unwind" fn $name($($argument: $kind),*)
            $(-> <$result as $crate::Returned>::C)?
        {
            fn exported($($argument: $kind),*) $(-> $result)? $body
            let result = $crate::Returned::to_c(exported($($argument),*));
            std::hint::black_box(());
            result
        }
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! first {
    ($first:expr $(, $rest:expr)*) => {
        $first
    };
}

/// Exports functions that ignore their arguments and always give one status.
#[macro_export]
macro_rules! constant {
    ($status:expr => $($name:ident)*) => {$(
        $crate::export!(fn $name() -> $crate::status::Status { $status });
    )*};
}
