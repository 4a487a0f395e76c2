//! The loaded probes: their maps, their programs and their ring.

use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::fs::{self, File};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, HashMap, Map, MapData, RingBuf};
use aya::programs::uprobe::UProbeScope;
use aya::programs::{PerfEvent, RawTracePoint, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use bytemuck::Zeroable;
use npusan_activity::limit;
use npusan_common::plan::Plan;
use npusan_common::process::{self, Address, Epilogue, Namespace, Pid, Process as Settings, Slot};
use rustc_hash::FxHashMap;

use super::{Link, multi};
use crate::target;
use crate::watchpoints::Watchpoints;

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/npusan-x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/npusan-aarch64.o");

limit!(PROCESSES = "watched processes": process::MAX_PROCESSES as usize, "processes with probes",
    Refuses("A further one is reported as not watched"));
limit!(NAMESPACES = "PID namespaces": process::MAX_NAMESPACES as usize,
    "PID namespaces that are watched from outside the host's",
    Refuses("A process in a further one is reported as not watched"));
limit!(ADDRESSES = "probed addresses": process::MAX_ADDRESSES as usize, "probes of all processes",
    Refuses("A process that needs more is reported as not watched"));

/// The inode of the PID namespace that the machine boots in.
const FIRST_NAMESPACE: u64 = 0xEFFF_FFFC;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// A power of two.
    pub ring_bytes: u32,
    /// Threads that can hit a probe, over all processes.
    pub threads: u32,
}

/// A process's place in the probes' maps.
pub struct ProbeSlot {
    index: u32,
    pid: Pid,
    /// The site at each address. Another library can come to an address that was named before.
    addresses: FxHashMap<u64, u32>,
    /// What the probes are told at the next `Probes::update`.
    pub settings: Settings,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub struct Probes {
    ebpf: Ebpf,
    multi: Option<(multi::Programs, FxHashMap<&'static str, multi::Program>)>,
    logger: EbpfLogger<&'static dyn log::Log>,
    ring: RingBuf<MapData>,
    processes: Array<MapData, Plain<Settings>>,
    lost: Array<MapData, u32>,
    pids: HashMap<MapData, Plain<Pid>, Plain<Slot>>,
    sites: HashMap<MapData, Plain<Address>, u32>,
    namespaces: Array<MapData, Plain<Namespace>>,
    /// The namespace of the process in each slot, or `None` for a free slot.
    slots: Vec<Option<Namespace>>,
    /// Whether npusan's PIDs are the ones that the probes see.
    in_first_namespace: bool,
    /// Attach programs that do nothing, to measure the traps alone.
    pub empty: bool,
}

impl Probes {
    pub fn load(sizes: Sizes, allow_multi: bool) -> Result<Self> {
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            // The default would put megabytes of the verifier's steps into a refusal.
            .verifier_log_level(VerifierLogLevel::STATS)
            .map_max_entries("RING", sizes.ring_bytes)
            .map_max_entries("THREADS", sizes.threads)
            .load(OBJECT)
            .context("cannot load the probes")?;
        let multi = if allow_multi && multi::available() {
            Some((multi::Programs::relocate(OBJECT, &ebpf)?, FxHashMap::default()))
        } else {
            None
        };
        let thread_exit: &mut RawTracePoint =
            ebpf.program_mut("thread_exit").context("no program thread_exit")?.try_into()?;
        thread_exit.load()?;
        thread_exit.attach("sched_process_exit")?;

        let own_namespace = fs::metadata("/proc/self/ns/pid").map(|file| file.ino());
        Ok(Self {
            multi,
            logger: EbpfLogger::init(&mut ebpf)?,
            ring: take(&mut ebpf, "RING")?.try_into()?,
            processes: take(&mut ebpf, "PROCESSES")?.try_into()?,
            lost: take(&mut ebpf, "LOST")?.try_into()?,
            pids: take(&mut ebpf, "PIDS")?.try_into()?,
            sites: take(&mut ebpf, "SITES")?.try_into()?,
            namespaces: take(&mut ebpf, "NAMESPACES")?.try_into()?,
            slots: Vec::new(),
            empty: false,
            in_first_namespace: own_namespace.map_or(true, |inode| inode == FIRST_NAMESPACE),
            ebpf,
        })
    }

    /// `plans` are by site.
    pub fn plan(&mut self, plans: &[Plan]) -> Result<()> {
        let mut table: Array<_, Plain<Plan>> =
            self.ebpf.map_mut("PLANS").context("no plans")?.try_into()?;
        (0..).zip(plans).try_for_each(|(site, plan)| Ok(table.set(site, Plain(*plan), 0)?))
    }

    pub fn sees_whole_node(&self) -> bool {
        self.in_first_namespace
    }

    /// A map that another module looks after.
    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        take(&mut self.ebpf, name)
    }

    pub fn multi_attach(&self) -> bool {
        self.multi.is_some()
    }

    /// Has the kernel verify a program, which `attach` otherwise does at its first use.
    pub fn prepare(&mut self, name: &'static str) -> Result<()> {
        if let Some((programs, loaded)) = &mut self.multi {
            if let Entry::Vacant(entry) = loaded.entry(name) {
                entry.insert(programs.load(name)?);
            }
        } else if self.uprobe(name)?.fd().is_err() {
            let refused = || format!("the kernel refused the probe `{name}`");
            self.uprobe(name)?.load().with_context(refused)?;
        }
        Ok(())
    }

    /// Loads the probe for watchpoints, and tries them. The error says why there can be none.
    pub fn watchpoints(&mut self) -> Result<Watchpoints> {
        let program = self.ebpf.program_mut("touch").context("no program touch")?;
        let program: &mut PerfEvent = program.try_into()?;
        program.load().context("the kernel refused the probe `touch`")?;
        Watchpoints::prove(program.fd()?.as_fd())
    }

    /// Probes `offsets` of `file`, in one process or in all.
    pub fn attach(
        &mut self,
        program: &'static str,
        file: &File,
        offsets: &[u64],
        pid: Option<u32>,
    ) -> Result<Link> {
        let program = match pid {
            _ if self.empty => "empty",
            Some(_) => program,
            None => super::program::shared(program),
        };
        self.prepare(program)?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        if let Some((_, loaded)) = &self.multi {
            return Ok(Link::new(loaded[program].attach(
                &CString::new(path)?,
                offsets,
                pid.unwrap_or(0),
            )?));
        }
        let scope = pid
            .and_then(NonZeroU32::new)
            .map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        let program = self.uprobe(program)?;
        let attach =
            |&offset| program.attach(offset, &path, scope).and_then(|link| program.take_link(link));
        Ok(Link::new(offsets.iter().map(attach).collect::<Result<Vec<_>, _>>()?))
    }

    /// Makes the probes know a process, disarmed.
    pub fn take_slot(&mut self, target: &target::Process, id: u32) -> Result<ProbeSlot> {
        let own = target.pid_namespace()?;
        let namespace = Namespace { device: own.dev, inode: own.inode };
        let index = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        ensure!(
            !PROCESSES.is_reached(index),
            "npusan watches at most {} processes",
            PROCESSES.size
        );
        let pid = if self.in_first_namespace {
            Pid { namespace: 0, pid: target.pid() }
        } else {
            self.list_namespace(namespace)?;
            Pid { namespace: own.inode as u32, pid: own.inner_pid }
        };
        self.slots.resize(self.slots.len().max(index + 1), None);
        self.slots[index] = Some(namespace);
        let settings = Settings { id, ..Settings::zeroed() };
        let slot =
            ProbeSlot { index: index as u32, pid, addresses: FxHashMap::default(), settings };
        self.lost.set(slot.index, 0, 0)?;
        self.update(&slot)?;
        self.pids.insert(Plain(pid), Plain(Slot { index: index as u64, namespace }), 0)?;
        Ok(slot)
    }

    /// Takes an entry that no slot uses, so the ones that the probes need never move.
    fn list_namespace(&mut self, namespace: Namespace) -> Result<()> {
        let listed: Vec<_> = self.namespaces.iter().collect::<Result<_, _>>()?;
        if listed.iter().all(|entry| entry.0 != namespace) {
            let spare = listed.iter().position(|entry| !self.slots.contains(&Some(entry.0)));
            let spare = spare.with_context(|| {
                format!("more than {} PID namespaces: run npusan in the host's", NAMESPACES.size)
            })?;
            self.namespaces.set(spare as u32, Plain(namespace), 0)?;
        }
        Ok(())
    }

    pub fn update(&mut self, slot: &ProbeSlot) -> Result<()> {
        Ok(self.processes.set(slot.index, Plain(slot.settings), 0)?)
    }

    /// Tells the probes which site lies at an address of the process.
    pub fn name_site(&mut self, slot: &mut ProbeSlot, address: u64, site: u16) -> Result<()> {
        self.name(slot, address, site.into())
    }

    /// Tells them that a probe at an address comes before the `ret` that it stands for.
    pub fn name_epilogue(
        &mut self,
        slot: &mut ProbeSlot,
        address: u64,
        rest: Epilogue,
    ) -> Result<()> {
        self.name(slot, address, bytemuck::cast(rest))
    }

    fn name(&mut self, slot: &mut ProbeSlot, address: u64, value: u32) -> Result<()> {
        let key = Address { process: slot.settings.id.into(), address };
        if slot.addresses.insert(address, value) != Some(value) {
            let too_many = || format!("too many probe sites: at most {} fit", ADDRESSES.size);
            self.sites.insert(Plain(key), value, 0).with_context(too_many)?;
        }
        Ok(())
    }

    /// How many of the process's records were lost, those after its last one included.
    pub fn lost(&self, slot: &ProbeSlot) -> u32 {
        self.lost.get(&slot.index, 0).unwrap_or(0)
    }

    pub fn release(&mut self, slot: ProbeSlot) {
        // Each of these can fail only for a key that is already gone.
        let _ = self.pids.remove(&Plain(slot.pid));
        let _ = self.processes.set(slot.index, Plain(Settings::zeroed()), 0);
        for address in slot.addresses.into_keys() {
            let _ =
                self.sites.remove(&Plain(Address { process: slot.settings.id.into(), address }));
        }
        self.slots[slot.index as usize] = None;
    }

    /// Reads up to `limit` records, and gives their number.
    pub fn drain(&mut self, limit: usize, mut each: impl FnMut(&[u8])) -> usize {
        self.logger.flush();
        let mut count = 0;
        while count < limit
            && let Some(record) = self.ring.next()
        {
            each(&record);
            count += 1;
        }
        count
    }

    fn uprobe(&mut self, name: &str) -> Result<&mut UProbe> {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
    }
}

fn take(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name).with_context(|| format!("no map {name}"))
}
