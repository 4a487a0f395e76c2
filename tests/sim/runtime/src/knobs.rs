//! What a test can set, through the environment or the `sim_*` functions.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LazyLock, Mutex, RwLock};
use std::time::Duration;
use std::{env, process, thread};

use abi::export;
use abi::ffi::Text;
use abi::handles::lock;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Work runs as soon as it may.
    Prompt,
    /// Work runs only when the host waits for it, and no more of it than the wait needs.
    AtSync,
    /// Kernels are dropped.
    Noop,
}

impl Mode {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "prompt" => Some(Self::Prompt),
            "at-sync" => Some(Self::AtSync),
            "noop" => Some(Self::Noop),
            _ => None,
        }
    }
}

/// Delays by name. The empty name stands for all.
#[derive(Default)]
struct Delays(BTreeMap<String, Duration>);

impl Delays {
    /// Reads `500,aclnnAdd=2000`, in microseconds.
    fn parse(text: &str) -> Option<Self> {
        let entry = |entry: &str| {
            let (name, micros) = entry.split_once('=').unwrap_or(("", entry));
            Some((name.to_owned(), Duration::from_micros(micros.parse().ok()?)))
        };
        text.split(',').map(entry).collect::<Option<_>>().map(Self)
    }

    fn set(&mut self, name: &str, micros: u64) {
        match micros {
            0 => self.0.remove(name),
            _ => self.0.insert(name.to_owned(), Duration::from_micros(micros)),
        };
    }

    fn of(&self, name: &str) -> Duration {
        self.0.get(name).copied().unwrap_or_default()
    }
}

/// The knobs that act on the device.
pub struct Knobs {
    pub mode: Mode,
    delays: Delays,
    fault: Option<String>,
}

impl Knobs {
    pub fn from_environment() -> Self {
        Self {
            mode: variable("NPUSAN_SIM_MODE", Mode::named).unwrap_or(Mode::Prompt),
            delays: variable("NPUSAN_SIM_DELAY_US", Delays::parse).unwrap_or_default(),
            fault: variable("NPUSAN_SIM_FAULT", |name| Some(name.to_owned())),
        }
    }

    pub fn delay(&self, name: &str) -> Duration {
        self.delays.of("") + self.delays.of(name)
    }

    pub fn stream_delay(&self, number: u32) -> Duration {
        self.delays.of(&format!("stream{number}"))
    }

    pub fn set_delay(&mut self, name: &str, micros: u32) {
        self.delays.set(name, micros.into());
    }

    pub fn plant_fault(&mut self, name: &str) {
        self.fault = Some(name.to_owned());
    }

    /// Whether this is the launch that must fault.
    pub fn take_fault(&mut self, name: &str) -> bool {
        self.fault.take_if(|planted| planted == name).is_some()
    }
}

/// A test whose knob was ignored would prove nothing, so a bad value ends the process.
fn variable<T>(name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = env::var(name).ok().filter(|text| !text.is_empty())?;
    parse(&text).or_else(|| {
        eprintln!("simulated CANN: {name}={text} is not valid; see docs/internals/simulator.md");
        process::abort()
    })
}

fn number(name: &str, default: u64) -> u64 {
    variable(name, |text| text.parse().ok()).unwrap_or(default)
}

pub static DEVICES: LazyLock<u32> = LazyLock::new(|| number("NPUSAN_SIM_DEVICES", 2) as u32);
pub static MEMORY: LazyLock<AtomicU64> =
    LazyLock::new(|| (number("NPUSAN_SIM_MEMORY_MB", 8192) << 20).into());
static WORKSPACE: LazyLock<AtomicU64> = LazyLock::new(|| number("NPUSAN_SIM_WORKSPACE", 0).into());
static HOST_DELAYS: LazyLock<Mutex<Delays>> = LazyLock::new(|| {
    variable("NPUSAN_SIM_HOST_DELAY_US", Delays::parse).unwrap_or_default().into()
});
/// Spares every call the lock while no host delay is planted.
static HOST_DELAYED: LazyLock<AtomicBool> =
    LazyLock::new(|| (!lock(&HOST_DELAYS).0.is_empty()).into());

type Hook = Option<extern "C-unwind" fn(name: Text)>;

static CALL_HOOK: RwLock<Hook> = RwLock::new(None);

/// Sleeps for the host delay planted under `name`. `…WithTimeout` counts as the plain call.
pub fn pause(name: &str) {
    if HOST_DELAYED.load(Relaxed) {
        let delay = lock(&HOST_DELAYS).of(name.trim_end_matches("WithTimeout"));
        thread::sleep(delay);
    }
}

export!(
    fn sim_set_host_delay(name: Text, micros: u32) {
        HOST_DELAYED.store(true, Relaxed);
        lock(&HOST_DELAYS).set(name.read().trim_end_matches("WithTimeout"), micros.into());
    }

    fn sim_set_memory(megabytes: u32) {
        MEMORY.store(u64::from(megabytes) << 20, Relaxed);
    }

    fn sim_set_workspace(bytes: u32) {
        WORKSPACE.store(bytes.into(), Relaxed);
    }

    fn sim_workspace() -> u64 {
        WORKSPACE.load(Relaxed)
    }

    /// The hook is called at the start of each ACL call and each collective, and may throw.
    fn sim_set_call_hook(hook: Hook) {
        if let Ok(mut slot) = CALL_HOOK.write() {
            *slot = hook;
        }
    }

    fn sim_call_hook(name: Text) {
        if let Some(hook) = CALL_HOOK.read().ok().and_then(|hook| *hook) {
            hook(name);
        }
    }

    fn sim_pause(name: Text) {
        sim_call_hook(name);
        if HOST_DELAYED.load(Relaxed) {
            pause(name.read());
        }
    }
);
