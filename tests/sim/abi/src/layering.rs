//! How CANN's public functions reach their code.
//!
//! Since about CANN 8.2 a public function is a thunk: one jump, through the PLT, to a function with
//! a longer name. The feature `older-layering` gives each function a body of its own instead.

/// Exports `$symbol` as a single jump to the function that some library exports as `$target`.
#[macro_export]
macro_rules! thunk {
    ($symbol:expr => $target:expr) => {
        const _: () = {
            unsafe extern "C-unwind" {
                #[link_name = $target]
                fn target();
            }

            // SAFETY: it changes no register, so the target gets the call as the caller made it.
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            pub extern "C-unwind" fn thunk() {
                #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(".cfi_startproc", "jmp {}@PLT", ".cfi_endproc", sym target);
                #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(".cfi_startproc", "b {}", ".cfi_endproc", sym target);
            }
        };
    };
}

/// As `export!`, with each function behind a thunk. Its code is exported as `$inner`.
#[cfg(not(feature = "older-layering"))]
#[macro_export]
macro_rules! export_behind_thunk {
    ($(#[symbol($symbol:expr, $inner:expr)] fn $name:ident $arguments:tt -> $result:ty $body:block)*)
    => {$(
        $crate::thunk!($symbol => $inner);
        $crate::export!(#[symbol($inner)] fn $name $arguments -> $result $body);
    )*};
}

#[cfg(feature = "older-layering")]
#[macro_export]
macro_rules! export_behind_thunk {
    ($(#[symbol($symbol:expr, $inner:expr)] fn $name:ident $arguments:tt -> $result:ty $body:block)*)
    => {$(
        $crate::export!(#[symbol($symbol)] fn $name $arguments -> $result $body);
    )*};
}

/// libascendcl's part of an ACL call: a thunk to its `…Impl`, or all of it in the older layering.
#[cfg(not(feature = "older-layering"))]
#[macro_export]
macro_rules! acl_front {
    ($(fn $name:ident $arguments:tt -> $result:ty $body:block)*) => {$(
        $crate::thunk!(stringify!($name) => concat!(stringify!($name), "Impl"));
    )*};
}

#[cfg(feature = "older-layering")]
#[macro_export]
macro_rules! acl_front {
    ($($functions:tt)*) => { $crate::export!($($functions)*); };
}

/// libacl_rt_impl's part of an ACL call.
#[cfg(not(feature = "older-layering"))]
#[macro_export]
macro_rules! acl_impl {
    ($(fn $name:ident $arguments:tt -> $result:ty $body:block)*) => {$(
        $crate::export!(
            #[symbol(concat!(stringify!($name), "Impl"))] fn $name $arguments -> $result $body
        );
    )*};
}

#[cfg(feature = "older-layering")]
#[macro_export]
macro_rules! acl_impl {
    ($($functions:tt)*) => {};
}
