//! x86_64 instructions, decoded by iced.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register as Reg,
};

use super::bytes::u32_at;
use super::instruction::{
    Convention, Effect, Flow, Instruction, Listing, Move, Reference, Register, Store,
};

pub const CONVENTION: Convention = Convention {
    first_argument: 7,
    result: 0,
    // rdi, rsi, rdx, rcx, r8 and r9.
    arguments: 1 << 7 | 1 << 6 | 1 << 2 | 1 << 1 | 1 << 8 | 1 << 9,
    frame: 1 << 4,
};

const LONGEST_INSTRUCTION: usize = 15;
/// How much code is searched for every target before moving on, so that it stays in the cache.
const CHUNK: usize = 256 << 10;

pub fn list(code: &[u8], address: u64, listing: &mut Listing) -> Result<(), u64> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let mut decoded = iced_x86::Instruction::default();
    // A switch adds its table's address to an entry. A function pointer is never such a sum.
    let mut sum = Reg::None;
    while decoder.can_decode() {
        decoder.decode_out(&mut decoded);
        if decoded.is_invalid() {
            return Err(decoded.ip());
        }
        if decoded.is_ip_rel_memory_operand() {
            listing.data.push(decoded.ip_rel_memory_address());
        }
        let flow = match flow(&decoded) {
            Flow::Next => {
                if is_table_sum(&decoded) {
                    sum = decoded.op0_register();
                } else if decoded.op0_register() == sum {
                    sum = Reg::None;
                }
                continue;
            }
            Flow::Indirect if sum != Reg::None && decoded.op0_register() == sum => Flow::Switch,
            flow => flow,
        };
        sum = Reg::None;
        listing.transfers.push(Instruction { address: decoded.ip(), flow });
    }
    Ok(())
}

pub fn jump_slot(code: &[u8], address: u64, jump: u64) -> Option<u64> {
    // By register: the address that it was loaded from.
    let mut slots = [None; 16];
    for decoded in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let slot = decoded.is_ip_rel_memory_operand().then(|| decoded.ip_rel_memory_address());
        let register = number(decoded.op0_register()).map(usize::from);
        if decoded.ip() >= jump {
            return slot.or_else(|| slots[register?]);
        }
        let writes = effect(&code[(decoded.ip() - address) as usize..], decoded.ip())?.writes;
        (0..16).filter(|index| writes & 1 << index != 0).for_each(|index| slots[index] = None);
        if let Some(register) = register.filter(|_| decoded.code() == Code::Mov_r64_rm64) {
            slots[register] = slot;
        }
    }
    None
}

fn is_table_sum(decoded: &iced_x86::Instruction) -> bool {
    matches!(decoded.code(), Code::Add_rm64_r64 | Code::Add_r64_rm64)
        && decoded.op1_kind() == OpKind::Register
}

fn flow(decoded: &iced_x86::Instruction) -> Flow {
    let target = || (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch64());
    match decoded.flow_control() {
        FlowControl::Next => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(target()),
        FlowControl::UnconditionalBranch => target().map_or(Flow::Indirect, Flow::Jump),
        FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => {
            target().map_or(Flow::Next, Flow::Branch)
        }
        FlowControl::IndirectBranch => Flow::Indirect,
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
    }
}

pub fn effect(code: &[u8], address: u64) -> Option<Effect> {
    let code = &code[..code.len().min(LONGEST_INSTRUCTION)];
    let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return None;
    }
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&decoded);
    let written = info.used_registers().iter().filter(|used| is_write(used.access()));
    let stores = info.used_memory().iter().filter(|used| is_write(used.access()));
    Some(Effect {
        length: decoded.len() as u64,
        flow: flow(&decoded),
        writes: written
            .filter_map(|used| number(used.register().full_register()))
            .fold(0, |set, register| set | 1 << register),
        store: stores
            .map(|used| if used.base() == Reg::RSP { Store::Stack } else { Store::Anything })
            .fold(Store::Nothing, Store::max),
        moves: moves(&decoded),
        // As in the kernel's arch/x86/kernel/uprobes.c: push, call, jumps and nop, unprefixed.
        emulated: matches!(
            code,
            [0x50..=0x57 | 0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..]
                | [0x41, 0x50..=0x57, ..]
                | [0x0f, 0x80..=0x8f, ..]
        ),
        marker: decoded.mnemonic() == Mnemonic::Endbr64,
    })
}

fn is_write(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

fn number(register: Reg) -> Option<Register> {
    register.is_gpr64().then(|| register.number() as Register)
}

fn moves(decoded: &iced_x86::Instruction) -> Option<Move> {
    if !matches!(decoded.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64) {
        return None;
    }
    let to = number(decoded.op0_register())?;
    if decoded.op1_kind() == OpKind::Register {
        return Some(Move { to, from: number(decoded.op1_register())?, load: None });
    }
    let plain = decoded.memory_index() == Reg::None && !decoded.has_segment_prefix();
    let load = Some(decoded.memory_displacement64());
    plain.then_some(Move { to, from: number(decoded.memory_base())?, load })
}

/// Every reference of interest ends in a 32-bit distance from its own end. That distance's third
/// byte stays the same through 64 KiB of code, so a byte search skips all but 1 place in 256.
pub fn scan(code: &[u8], address: u64, targets: &[u64], found: &mut dyn FnMut(Reference)) {
    let places = code.len().saturating_sub(3);
    for chunk in (0..places).step_by(CHUNK) {
        let chunk_end = places.min(chunk + CHUNK);
        for &to in targets {
            let distance = |place: usize| to.wrapping_sub(address + place as u64 + 4) as u32;
            let mut place = chunk;
            while place < chunk_end {
                let [low, high, third, top] = distance(place).to_le_bytes();
                let end = chunk_end.min(place + usize::from(u16::from_le_bytes([low, high])) + 1);
                while let Some(skipped) = memchr::memchr(third, &code[place + 2..end + 2]) {
                    place += skipped;
                    if code[place + 3] == top
                        && u32_at(code, place) == Some(distance(place))
                        && let Some(call) = is_call(&code[..place])
                    {
                        found(Reference { from: address + place as u64, to, call });
                    }
                    place += 1;
                }
                place = end;
            }
        }
    }
}

/// Whether the bytes before a distance make it a call or jump, or else a `lea` or a load.
fn is_call(before: &[u8]) -> Option<bool> {
    match before {
        [.., 0xe8 | 0xe9] => Some(true),
        // lea, mov, movq and movhps, relative to the instruction pointer.
        [.., 0x8d | 0x8b | 0x7e | 0x16, operands] if operands & 0xc7 == 0x05 => Some(false),
        _ => None,
    }
}
