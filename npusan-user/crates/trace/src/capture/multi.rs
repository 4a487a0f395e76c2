//! Many uprobes in one link (Linux 6.6), which attach and detach a hundred times faster.
//!
//! aya 0.14 lacks them, so this loads a second copy of a program against aya's maps.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};
use nix::errno::Errno;

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

/// The object's programs, relocated against the maps that aya made.
pub struct Programs(Object);

pub struct Program(OwnedFd);

impl Programs {
    pub fn relocate(object: &[u8], loaded: &aya::Ebpf) -> Result<Self> {
        let mut object = Object::parse(object)?;
        let definitions = std::mem::take(&mut object.maps);
        let mut maps = Vec::new();
        for (name, definition) in &definitions {
            let fd = loaded.map(name).and_then(map_fd).with_context(|| format!("no map {name}"))?;
            maps.push((name.as_str(), fd.as_raw_fd(), definition));
        }
        let text: HashSet<usize> = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps.into_iter(), &text)?;
        object.relocate_calls(&text)?;
        Ok(Self(object))
    }

    pub fn load(&self, name: &str) -> Result<Program> {
        let program = self.0.programs.get(name).with_context(|| format!("no program {name}"))?;
        let function = self.0.functions.get(&program.function_key()).context("no code")?;
        let fd = load(&function.instructions, &program.license)
            .with_context(|| format!("the kernel refused the probe `{name}`"))?;
        Ok(Program(fd))
    }
}

impl Program {
    /// A `pid` of 0 is every process.
    pub fn attach(&self, path: &CStr, offsets: &[u64], pid: u32) -> io::Result<OwnedFd> {
        link(self.0.as_fd(), path, offsets, pid)
    }
}

/// Whether these links exist and follow every thread of a process. The first kernels to have them
/// followed one thread; the fix for that also made a negative PID invalid, which shows.
pub fn available() -> bool {
    // r0 = 0; exit
    let code = [0xb7, 0x95].map(instruction);
    let Ok(program) = load(&code, c"GPL") else { return false };
    let error = |pid| link(program.as_fd(), c"/", &[0], pid).err()?.raw_os_error();
    error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

fn map_fd(map: &Map) -> Option<BorrowedFd<'_>> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}

fn load(code: &[bpf_insn], license: &CStr) -> io::Result<OwnedFd> {
    let mut attributes = empty_attributes();
    // SAFETY: all of the union is initialised, and this member is plain integers.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
    load.expected_attach_type = ATTACH_TYPE;
    load.insns = code.as_ptr() as u64;
    load.insn_cnt = code.len() as u32;
    load.license = license.as_ptr() as u64;
    bpf(bpf_cmd::BPF_PROG_LOAD, &attributes)
}

fn link(program: BorrowedFd, path: &CStr, offsets: &[u64], pid: u32) -> io::Result<OwnedFd> {
    let mut attributes = empty_attributes();
    // SAFETY: as in `load`.
    let link = unsafe { &mut attributes.link_create };
    link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    link.attach_type = ATTACH_TYPE;
    // SAFETY: as in `load`.
    let probes = unsafe { &mut link.__bindgen_anon_3.uprobe_multi };
    probes.path = path.as_ptr() as u64;
    probes.offsets = offsets.as_ptr() as u64;
    probes.cnt = offsets.len() as u32;
    probes.pid = pid;
    bpf(bpf_cmd::BPF_LINK_CREATE, &attributes)
}

fn empty_attributes() -> bpf_attr {
    // SAFETY: the union holds only integers, for which zero is a valid value.
    unsafe { std::mem::zeroed() }
}

/// An instruction whose registers and operands are all 0.
fn instruction(code: u8) -> bpf_insn {
    bpf_insn { code, _bitfield_align_1: [], _bitfield_1: Default::default(), off: 0, imm: 0 }
}

fn bpf(command: bpf_cmd, attributes: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads `attributes` and what the callers keep alive behind it.
    let fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<bpf_attr>())
    })?;
    // SAFETY: both commands give a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
