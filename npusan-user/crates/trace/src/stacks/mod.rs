//! Python and native frames to file, line and function. See docs/internals/stacks.md.
//!
//! The probe puts a key in each record, and before that sends what is new: the code objects, then
//! the frames. So records must be given in the ring's order.

mod blocked;
mod callees;
mod code;
mod hints;
mod interner;
mod lines;
mod native;
mod python;
mod quoter;
mod sampler;
mod sources;
pub(crate) mod thread_states;
mod unwind;
mod versions;

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use bytemuck::{Pod, cast};
use npusan_activity::{Activity, Frame, ProcessId, Sink, StackId};
use npusan_common::stack::{Config, Prefix, PythonFrame, RuleKey, StackCopy, kind};
use npusan_elf::Elf;
use rustc_hash::FxHashMap;

use self::code::Codes;
use self::hints::{HintMap, Hints};
pub use self::interner::BareFrame;
use self::interner::Interner;
use self::native::Symbolizer;
use self::python::Python;
use self::quoter::Quoter;
pub use self::sampler::{Sampler, ThreadSample};
use crate::target::{Module, Process};

/// The uprobe program that goes on the function that frees code objects.
const CODE_FREED: &str = "code_freed";

type Loaded = (Module, Arc<Elf>);
/// A `RuleKey` to a `Rule`, as types that aya knows to be plain data.
type Rules = HashMap<MapData, [u32; 4], [u32; 4]>;

#[derive(Default)]
pub struct Stacks {
    processes: FxHashMap<ProcessId, ProcessStacks>,
    interner: Interner,
    quoter: Quoter,
    rules: Option<Rules>,
    hint_map: Option<HintMap>,
}

/// What the probes need for one process. Each `Setup` replaces the last.
#[derive(Default)]
pub struct Setup {
    pub config: Config,
    /// A module's index, a file offset and a uprobe program. Lines are right only if these are
    /// attached from before `config` is in force, or the generation changes once they are.
    pub probes: Vec<(usize, u64, &'static str)>,
    /// Why its Python cannot be walked. It then gets no stacks at all.
    pub problem: Option<String>,
}

struct ProcessStacks {
    process: Process,
    python: Option<Python>,
    codes: Codes,
    libraries: Symbolizer,
    sampler: Sampler,
    hints: Hints,
    /// Counts the changes of the process's modules. The probes get it as `Config::modules`.
    modules: u32,
    python_eras: Eras,
    native_eras: Eras,
}

/// The two latest eras, newest first. An era is the hash that seeds a process's stack keys, and it
/// changes with the window, the modules or freed code. A record of the previous era can still arrive.
#[derive(Default)]
struct Eras([u64; 2]);

impl Eras {
    fn note(&mut self, era: u64) {
        if self.0[0] != era {
            self.0 = [era, self.0[0]];
        }
    }
}

impl Stacks {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the maps through which the probes learn to unwind, and where the threads' states are.
    pub fn connect(&mut self, mut take_map: impl FnMut(&str) -> Result<Map>) -> Result<()> {
        self.rules = Some(take_map("UNWIND_RULES")?.try_into()?);
        self.hint_map = Some(Arc::new(Mutex::new(take_map("STATE_HINTS")?.try_into()?)));
        Ok(())
    }

    /// To be called often, for each process that has been inspected.
    pub fn refresh(&mut self, id: ProcessId) {
        if let Some((map, watched)) = self.hint_map.as_ref().zip(self.processes.get_mut(&id))
            && let Some(python) = &watched.python
        {
            watched.hints.renew_if_due(map, id, &watched.process, python.config());
        }
    }

    /// To be called at attach and whenever the modules change, with all of them.
    pub fn inspect(&mut self, id: ProcessId, process: &Process, modules: &[Loaded]) -> Setup {
        let watched = self.processes.entry(id).or_insert_with(|| ProcessStacks::new(process));
        self.quoter.add(id, process);
        watched.libraries = Symbolizer::new(modules);
        watched.modules += 1;
        let found = Python::find(modules);
        watched.sampler = Sampler::new(process, found.as_ref().ok().cloned().flatten(), modules);
        watched.python = match found {
            Ok(python) => python,
            Err(problem) => {
                return Setup { problem: Some(problem.to_string()), ..Setup::default() };
            }
        };
        let mut setup = Setup::default();
        if let Some(python) = &watched.python {
            let site = modules[python.module].1.landing(python.code_dealloc);
            setup.probes.push((python.module, site, CODE_FREED));
            setup.config = python.config();
        }
        setup.config.modules = watched.modules;
        self.refresh(id);
        setup
    }

    /// Takes what follows the header of a `record::STACK`.
    pub fn record(&mut self, id: ProcessId, payload: &[u8]) {
        let Some(((prefix, data), watched)) = split(payload).zip(self.processes.get_mut(&id))
        else {
            return;
        };
        let places = match prefix.kind {
            kind::PYTHON => match &items::<PythonFrame>(data)[..] {
                [PythonFrame { code: PythonFrame::CALLEES, position }, frames @ ..] => {
                    let callee = callees::outside_pytorch(self.interner.places(id, *position));
                    callee.into_iter().chain(watched.python_stack(prefix.detail, frames)).collect()
                }
                frames => watched.python_stack(prefix.detail, frames),
            },
            kind::NATIVE => watched.native_stack(prefix.detail, &items(data)),
            kind::COPY => watched.copied_stack(id, data, self.rules.as_mut()),
            _ => return watched.code(&prefix, data),
        };
        let is_current = |id, era| self.processes.get(&id).is_some_and(|it| it.is_in(era));
        self.interner.define((id, prefix.subject), prefix.detail, places, is_current);
    }

    /// The frames come with the first mention of an id. Ids count from 1. They are provisional, and
    /// the frames have no text, until they have passed through `deliver`.
    #[inline]
    pub fn resolve(&mut self, id: ProcessId, key: u64) -> (StackId, Option<Box<[Frame]>>) {
        with_frames(self.interner.resolve(id, key))
    }

    /// Does what `resolve` does, for a stack of a [`ThreadSample`].
    pub fn resolve_frames(&mut self, places: &[BareFrame]) -> (StackId, Option<Box<[Frame]>>) {
        with_frames(self.interner.resolve_frames(places.to_vec()))
    }

    /// A way to read the stacks of the process's threads, which another thread can use.
    pub fn sampler(&self, id: ProcessId) -> Option<Sampler> {
        self.processes.get(&id).map(|watched| watched.sampler.clone())
    }

    /// Takes `activities`, and gives them to `sink` in order, with the text of their stacks' lines.
    /// Some may have to wait for a later call, while a file is being read.
    #[inline]
    pub fn deliver(&mut self, activities: &mut Vec<Activity>, sink: &mut dyn Sink) {
        self.quoter.deliver(activities, sink);
    }

    /// Whether `deliver` still holds activities. No file is waited for longer than a few seconds.
    pub fn is_waiting(&self) -> bool {
        self.quoter.is_waiting()
    }

    /// The demangled name of the native function at an address.
    pub fn symbol(&self, id: ProcessId, address: u64) -> Option<String> {
        self.processes.get(&id)?.libraries.symbol(address)
    }

    /// The C string at an address, as its library's file has it.
    pub fn literal(&self, id: ProcessId, address: u64) -> Option<&[u8]> {
        self.processes.get(&id)?.libraries.literal(address)
    }

    /// To be called once the process's last record has been resolved.
    pub fn forget(&mut self, id: ProcessId) {
        self.processes.remove(&id);
        self.interner.forget(id);
        self.quoter.forget(id);
    }
}

impl ProcessStacks {
    fn new(process: &Process) -> Self {
        Self {
            process: process.clone(),
            python: None,
            codes: Codes::default(),
            libraries: Symbolizer::default(),
            sampler: Sampler::new(process, None, &[]),
            hints: Hints::default(),
            modules: 0,
            python_eras: Eras::default(),
            native_eras: Eras::default(),
        }
    }

    fn is_in(&self, era: u64) -> bool {
        self.python_eras.0.contains(&era) || self.native_eras.0.contains(&era)
    }

    fn code(&mut self, prefix: &Prefix, data: &[u8]) {
        if let Some(python) = &self.python {
            self.codes.record(python, &self.process, prefix, data);
        }
    }

    fn python_stack(&mut self, era: u64, frames: &[PythonFrame]) -> Vec<BareFrame> {
        self.python_eras.note(era);
        self.python.as_ref().map(|python| self.codes.places(python, frames)).unwrap_or_default()
    }

    fn native_stack(&mut self, era: u64, addresses: &[u64]) -> Vec<BareFrame> {
        self.native_eras.note(era);
        self.native_frames(addresses)
    }

    fn copied_stack(
        &mut self,
        id: ProcessId,
        data: &[u8],
        mut rules: Option<&mut Rules>,
    ) -> Vec<BareFrame> {
        let Ok(copy) = bytemuck::try_pod_read_unaligned::<StackCopy>(data) else {
            return Vec::new();
        };
        let addresses = unwind::frames(&copy, |address| {
            let rule = self.libraries.at(address).1;
            if let Some(rules) = &mut rules {
                let key = RuleKey { process: id.0, modules: self.modules, address };
                // If this fails, another copy comes.
                let _ = rules.insert(cast::<_, [u32; 4]>(key), cast::<_, [u32; 4]>(rule), 0);
            }
            rule
        });
        self.native_frames(&addresses)
    }

    fn native_frames(&mut self, addresses: &[u64]) -> Vec<BareFrame> {
        addresses.iter().map(|&address| self.libraries.at(address).0.clone()).collect()
    }
}

#[inline]
fn with_frames(
    (id, places): (StackId, Option<&[Arc<BareFrame>]>),
) -> (StackId, Option<Box<[Frame]>>) {
    (id, places.map(|places| places.iter().map(|place| place.frame()).collect()))
}

fn split(payload: &[u8]) -> Option<(Prefix, &[u8])> {
    let (prefix, rest) = payload.split_at_checked(size_of::<Prefix>())?;
    let prefix: Prefix = bytemuck::pod_read_unaligned(prefix);
    Some((prefix, rest.get(..prefix.len as usize)?))
}

fn items<T: Pod>(data: &[u8]) -> Vec<T> {
    data.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}
