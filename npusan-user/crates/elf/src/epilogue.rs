//! A cheaper place than `ret` to see a function return, on x86_64.
//!
//! The kernel single-steps `ret`, but emulates conditional jumps. CANN is built with a stack
//! protector, so its functions end in one such jump, which is taken only to abort, and then in a
//! few instructions that drop the frame.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use npusan_common::process::Epilogue;

use super::instruction::{Flow, Listing};
use super::{Arch, Elf};

const CANARY: u64 = 0x28;

impl Elf {
    /// The address of the stack protector's jump that comes before the `ret` at `address`, if every
    /// path to that leads through it. `code` is all that the function can run.
    pub(super) fn check_before(&self, address: u64, code: &Listing) -> Option<(u64, Epilogue)> {
        if self.arch() != Arch::X86_64 {
            return None;
        }
        let start = self.piece(address).ok()?.start;
        let before = |end: u64| {
            let addresses = code.transfers.iter().map(|transfer| transfer.address);
            addresses.filter(|address| (start..end).contains(address)).max()
        };
        let jump = before(address)?;
        let bypassed = code.transfers.iter().any(|transfer| {
            let target = transfer.flow.jump_target();
            transfer.flow == Flow::Switch || target.is_some_and(|to| jump < to && to <= address)
        });
        let decode = |from: u64, to: u64| {
            let bytes = self.read(from, to - from)?;
            Some(Vec::from_iter(Decoder::with_ip(64, bytes, from, DecoderOptions::NONE)))
        };
        let (lead, tail) = (decode(before(jump).unwrap_or(start), jump)?, decode(jump, address)?);
        let (first, rest) = tail.split_first()?;
        let checks = first.mnemonic() == Mnemonic::Jne && compares_canary(&lead);
        let cheap = self.effect(jump)?.emulated;
        Some((jump, summarise(rest).filter(|_| checks && cheap && !bypassed)?))
    }
}

/// Whether the flags that `code` leaves are those of a comparison with the canary.
fn compares_canary(code: &[Instruction]) -> bool {
    let reads = |it: &Instruction| {
        it.segment_prefix() == Register::FS
            && it.memory_base() == Register::None
            && it.memory_displacement64() == CANARY
    };
    let mut backwards = code.iter().rev().skip_while(|it| it.mnemonic() == Mnemonic::Mov);
    backwards.next().is_some_and(|last| {
        let loaded = |it: &Instruction| reads(it) && it.op0_register() == last.op0_register();
        matches!(last.mnemonic(), Mnemonic::Cmp | Mnemonic::Sub | Mnemonic::Xor)
            && (reads(last) || backwards.next().is_some_and(loaded))
    })
}

/// Where the result and the return address are before `code` runs, if it only drops the frame.
fn summarise(code: &[Instruction]) -> Option<Epilogue> {
    let (mut base, mut distance) = (Register::RSP, 0i64);
    // By register: the one whose first value it now holds.
    let mut holds: [Option<usize>; 16] = std::array::from_fn(Some);
    let rbp = Register::RBP.number();
    for it in code {
        let (to, from) = (it.op0_register().full_register(), it.op1_register().full_register());
        let frame_stands = holds[rbp] == Some(rbp);
        match it.code() {
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 if to == Register::RSP => {
                distance += it.immediate(1) as i64;
            }
            Code::Lea_r64_m
                if (to, it.memory_base(), it.memory_index())
                    == (Register::RSP, Register::RBP, Register::None)
                    && frame_stands =>
            {
                (base, distance) = (Register::RBP, it.memory_displacement64() as i64);
            }
            Code::Leaveq if frame_stands => (base, distance, holds[rbp]) = (Register::RBP, 8, None),
            Code::Pop_r64 if to != Register::RSP => {
                (distance, holds[to.number()]) = (distance + 8, None);
            }
            Code::Mov_r32_rm32 | Code::Mov_rm32_r32 | Code::Mov_r64_rm64 | Code::Mov_rm64_r64
                if it.op0_kind() == OpKind::Register && to != Register::RSP =>
            {
                holds[to.number()] = from.is_gpr64().then(|| holds[from.number()]).flatten();
            }
            _ => return None,
        }
    }
    let result = holds[Register::RAX.number()]? as u8;
    Some(Epilogue {
        result: Epilogue::RESULTS.contains(&result).then_some(result)?,
        from_frame_pointer: (base == Register::RBP).into(),
        distance: u16::try_from(distance).ok().filter(|&distance| distance > 0)?,
    })
}
