//! The exported entry points of an operator.

/// Exports both phases of each operator named. `$describe` gives a name's `Description`, if it
/// has one.
#[macro_export]
macro_rules! operators {
    ($describe:path; $($name:ident $(+ $also:literal)?)*) => {$(const _: () = {
        static OPERATOR: $crate::operator::Operator =
            $crate::operator::Operator::new($crate::abi::c_name!(stringify!($name)), $describe);

        $crate::phase_one!(OPERATOR, concat!(stringify!($name), "GetWorkspaceSize"));
        $($crate::phase_one!(OPERATOR, concat!(stringify!($name), $also));)?

        #[unsafe(export_name = stringify!($name))]
        extern "C-unwind" fn phase_two(workspace: usize, size: u64, executor: usize, stream: usize)
            -> i32
        {
            std::hint::black_box(OPERATOR.phase_two(workspace, size, executor, stream))
        }
    };)*};
}

// Every phase 1 has parameters of its own, so it saves the argument registers as a `Registers`,
// and passes on where they and the stack arguments are.

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! phase_one {
    ($operator:ident, $symbol:expr) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn phase_one() {
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    "sub rsp, 120",
                    ".cfi_adjust_cfa_offset 120",
                    "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
                    "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
                    "movsd [rsp + 48], xmm0; movsd [rsp + 56], xmm1; movsd [rsp + 64], xmm2",
                    "movsd [rsp + 72], xmm3; movsd [rsp + 80], xmm4; movsd [rsp + 88], xmm5",
                    "movsd [rsp + 96], xmm6; movsd [rsp + 104], xmm7",
                    "lea rdi, [rip + {operator}]",
                    "mov rsi, rsp",
                    "lea rdx, [rsp + 128]",
                    "call {body}",
                    "add rsp, 120",
                    ".cfi_adjust_cfa_offset -120",
                    "ret",
                    ".cfi_endproc",
                    operator = sym $operator,
                    body = sym $crate::operator::phase_one,
                )
            }
        };
    };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! phase_one {
    ($operator:ident, $symbol:expr) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn phase_one() {
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    "stp x29, x30, [sp, -144]!",
                    ".cfi_def_cfa_offset 144; .cfi_offset x29, -144; .cfi_offset x30, -136",
                    "mov x29, sp",
                    "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]",
                    "stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
                    "stp d0, d1, [sp, 80]; stp d2, d3, [sp, 96]",
                    "stp d4, d5, [sp, 112]; stp d6, d7, [sp, 128]",
                    "adrp x0, {operator}",
                    "add x0, x0, :lo12:{operator}",
                    "add x1, sp, 16",
                    "add x2, sp, 144",
                    "bl {body}",
                    "ldp x29, x30, [sp], 144",
                    ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
                    "ret",
                    ".cfi_endproc",
                    operator = sym $operator,
                    body = sym $crate::operator::phase_one,
                )
            }
        };
    };
}
