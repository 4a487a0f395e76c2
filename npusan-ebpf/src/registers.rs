//! The calling conventions of x86_64 and aarch64.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::programs::ProbeContext;
use npusan_common::process::Epilogue;
use npusan_common::record::word;

/// Places in the kernel's `pt_regs`, in words.
#[cfg(bpf_target_arch = "x86_64")]
mod at {
    pub const ARGUMENTS: [usize; 6] = [14, 13, 12, 11, 9, 8];
    pub const FRAME: usize = 4;
    pub const RESULT: usize = 10;
    pub const INSTRUCTION: usize = 16;
    pub const STACK: usize = 19;
}

#[cfg(bpf_target_arch = "aarch64")]
mod at {
    pub const ARGUMENTS: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
    pub const RESULT: usize = 0;
    pub const OBJECT: usize = 8;
    pub const FRAME: usize = 29;
    pub const LINK: usize = 30;
    pub const STACK: usize = 31;
    pub const INSTRUCTION: usize = 32;
}

const POPPED_BY_RETURN: u64 = if cfg!(bpf_target_arch = "x86_64") { 8 } else { 0 };

#[derive(Clone, Copy)]
pub struct Registers(*const u64);

impl Registers {
    #[inline(always)]
    pub fn of(context: &ProbeContext) -> Self {
        Self(context.regs.cast())
    }

    #[inline(always)]
    pub fn word(self, place: usize) -> u64 {
        // SAFETY: the kernel passes a whole `pt_regs`, and the verifier checks the place.
        unsafe { self.0.add(place).read_volatile() }
    }

    #[inline(always)]
    pub fn instruction(self) -> u64 {
        self.word(at::INSTRUCTION)
    }

    #[inline(always)]
    pub fn stack(self) -> u64 {
        self.word(at::STACK)
    }

    #[inline(always)]
    pub fn frame(self) -> u64 {
        self.word(at::FRAME)
    }

    /// x86_64 has no link register.
    #[inline(always)]
    pub fn link(self) -> u64 {
        #[cfg(bpf_target_arch = "x86_64")]
        return 0;
        #[cfg(bpf_target_arch = "aarch64")]
        self.word(at::LINK)
    }

    #[inline(always)]
    pub fn first_argument(self) -> u64 {
        self.word(at::ARGUMENTS[0])
    }

    #[inline(always)]
    pub fn result(self) -> u64 {
        self.word(at::RESULT)
    }

    /// The stack pointer and the result, as they will be at the `ret` of an x86_64 function.
    #[inline(always)]
    pub fn after(self, epilogue: Epilogue) -> (u64, u64) {
        /// Those of `Epilogue::RESULTS`.
        const PLACES: [usize; 7] = [10, 5, 4, 3, 2, 1, 0];
        // All are read, since the verifier allows no place that is chosen at run time.
        let (stack, frame, mut result) = (self.stack(), self.frame(), 0);
        for (&place, &number) in PLACES.iter().zip(&Epilogue::RESULTS) {
            let value = self.word(place);
            if number == epilogue.result {
                result = value;
            }
        }
        let base = if epilogue.from_frame_pointer == 0 { stack } else { frame };
        (base + u64::from(epilogue.distance), result)
    }

    #[inline(always)]
    pub fn copy_arguments(self, words: &mut [u64; word::COUNT]) {
        words[word::FRAME] = self.stack();
        words[word::INSTRUCTION] = self.instruction();
        for (index, place) in at::ARGUMENTS.into_iter().enumerate() {
            words[word::ARGUMENTS + index] = self.word(place);
        }
    }

    /// Makes the pointer to a returned object the first of three arguments, as x86_64 has it.
    #[inline(always)]
    pub fn put_object_first(self, _words: &mut [u64; word::COUNT]) {
        #[cfg(bpf_target_arch = "aarch64")]
        for (index, place) in [at::OBJECT, 0, 1].into_iter().enumerate() {
            _words[word::ARGUMENTS + index] = self.word(place);
        }
    }

    /// Adds the return address and the arguments on the stack. Valid only at a function's entry.
    #[inline(always)]
    pub fn copy_frame(self, words: &mut [u64; word::COUNT]) {
        const FIRST: usize = word::ARGUMENTS + at::ARGUMENTS.len();
        // On x86_64 the return address lies just below them, so one read gets both.
        let last_register = words[FIRST - 1];
        let into = &mut words[FIRST - POPPED_BY_RETURN as usize / 8..];
        // SAFETY: `into` is as long as the read. A failed read leaves zeros.
        unsafe {
            bpf_probe_read_user(
                into.as_mut_ptr().cast(),
                size_of_val(into) as u32,
                self.stack() as _,
            )
        };
        #[cfg(bpf_target_arch = "x86_64")]
        let return_address = words[FIRST - 1];
        #[cfg(bpf_target_arch = "aarch64")]
        let return_address = self.word(at::LINK);
        words[word::RETURN_ADDRESS] = return_address;
        words[FIRST - 1] = last_register;
    }
}
