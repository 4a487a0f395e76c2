//! What x86_64 instructions do with pointers.

use iced_x86::{
    Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpAccess, OpKind,
    Register as Reg,
};

use super::{Address, Machine, Step};
use crate::instruction::Register;

const STACK: Register = 4;

pub(super) const MACHINE: Machine = Machine {
    // rdi, rsi, rdx, rcx, r8 and r9.
    arguments: [7, 6, 2, 1, 8, 9],
    stack: STACK,
    // rbx, rsp, rbp and r12 to r15.
    preserved: 0xf038,
    steps,
};

fn steps(code: &[u8]) -> Vec<Step> {
    let decoded = Decoder::new(64, code, DecoderOptions::NONE).decode();
    if decoded.is_stack_instruction() {
        let at = Address::new(STACK, decoded.stack_pointer_increment().into());
        return vec![Step::Point { to: STACK, at }];
    }
    arithmetic(&decoded).map_or_else(|| accesses(&decoded), |step| vec![step])
}

fn arithmetic(decoded: &Instruction) -> Option<Step> {
    let to = general(decoded.op0_register())?;
    let constant = || decoded.immediate(1) as i64;
    let at = match decoded.code() {
        Code::Lea_r64_m => address(decoded)?,
        Code::Mov_r64_rm64 | Code::Mov_rm64_r64 => {
            Address::new(general(decoded.op1_register())?, 0)
        }
        Code::Add_r64_rm64 | Code::Add_rm64_r64 => {
            Address { base: to, index: Some(general(decoded.op1_register())?), offset: 0 }
        }
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Add_RAX_imm32 => {
            Address::new(to, constant())
        }
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 | Code::Sub_RAX_imm32 => {
            Address::new(to, -constant())
        }
        _ => return None,
    };
    Some(Step::Point { to, at })
}

fn accesses(decoded: &Instruction) -> Vec<Step> {
    let operand = (0..decoded.op_count()).find(|&it| decoded.op_kind(it) == OpKind::Memory);
    let (Some(operand), Some(at)) = (operand, address(decoded)) else { return Vec::new() };
    // A scaled index is added to the table that it indexes, which is often loaded in the same step.
    let loads = matches!(decoded.code(), Code::Mov_r64_rm64 | Code::Add_r64_rm64);
    let to = general(decoded.op0_register()).filter(|_| loads);
    let from = general(decoded.op1_register()).filter(|_| decoded.code() == Code::Mov_rm64_r64);
    let width = decoded.memory_size().size();
    let (load, store) = (Step::Load { to, at, width }, Step::Store { from, at, width });
    match InstructionInfoFactory::new().info(decoded).op_access(operand) {
        OpAccess::Read | OpAccess::CondRead => vec![load],
        OpAccess::Write | OpAccess::CondWrite => vec![store],
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => vec![load, store],
        _ => Vec::new(),
    }
}

fn address(decoded: &Instruction) -> Option<Address> {
    let base = general(decoded.memory_base()).filter(|_| !decoded.has_segment_prefix())?;
    let index = general(decoded.memory_index()).filter(|_| decoded.memory_index_scale() == 1);
    Some(Address { base, index, offset: decoded.memory_displacement64() as i64 })
}

fn general(register: Reg) -> Option<Register> {
    register.is_gpr64().then(|| register.number() as Register)
}
