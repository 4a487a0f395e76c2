//! A probed function: where it is, what is read there, and what that means.

mod table;

use npusan_activity::{Blindness, Check};
use npusan_common::plan::{self, Plan};
use npusan_trace::capture::{Hit, Reads};

pub use self::table::{Mode, SiteTable};
use crate::context::Context;
use crate::locate::TorchSite;
use crate::state::calls::Inside;

/// What a site is probed for, and so what is lost if it cannot be.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Waits could go unseen, and then no finding could be trusted.
    Ordering,
    Lifetimes,
    /// Some launches or tensors go unseen, which hides findings but invents none.
    Work,
    Timing,
    /// A finding would lack a name or a line.
    Detail,
    /// `run` would not learn of new libraries.
    Loader,
}

impl Purpose {
    pub fn blindness(self, why: String) -> Option<Blindness> {
        let (check, off) = match self {
            Self::Ordering | Self::Loader => (Check::Races, true),
            Self::Lifetimes => (Check::Lifetimes, true),
            Self::Work => (Check::Races, false),
            Self::Timing => (Check::Latency, false),
            Self::Detail => return None,
        };
        Some(Blindness { check, off, why })
    }
}

/// How a site is found.
#[derive(Clone, Copy, PartialEq)]
pub enum Lookup {
    /// A dynamic symbol of any library.
    Export,
    /// As `Export`, if that library also has the `Prefixed` function of this name.
    Paired { local: &'static str },
    /// A function, exported or not, whose name starts so, in the library that exports `beside`.
    Prefixed { beside: &'static str },
    /// Found by analysing libtorch_npu.so.
    Torch(TorchSite),
    /// Probed only when the program names its address.
    Callback,
    /// Every exported function that takes a stream and has no site of its own.
    Unknown,
    /// Every jump by which a probed function leaves for code whose return is not probed.
    Escape,
}

/// The layers of CANN's runtime. A call of one usually leads to a call of the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Acl,
    Runtime,
    Driver,
}

type OnEntry = Box<dyn Fn(&mut Context, &Hit)>;
/// Gets the call's entry, then its return.
type OnReturn = Box<dyn Fn(&mut Context, &Hit, &Hit)>;

pub struct Site {
    pub name: &'static str,
    pub lookup: Lookup,
    pub purpose: Purpose,
    /// Probed only in a process that lacks the first of these sites, though it has the second.
    pub instead_of: Option<[&'static str; 2]>,
    /// The launches and copies made inside it are its own doing, and are not counted again.
    pub owns_work: bool,
    pub inside: Inside,
    /// It lies in a layer below other sites, and counts only when no probed call has led to it.
    pub direct_only: bool,
    /// Its return only labels the timeline, so to miss it is no loss.
    pub only_labels: bool,
    /// A result other than 0 is an error code.
    pub gives_status: bool,
    pub entry: Reads,
    pub on_entry: Option<OnEntry>,
    pub on_return: Option<OnReturn>,
    at_return: Option<Reads>,
    arguments: usize,
}

impl Site {
    /// An exported function, of which the first `arguments` matter.
    pub fn export(name: &'static str, arguments: usize) -> Self {
        Self {
            name,
            lookup: Lookup::Export,
            purpose: Purpose::Detail,
            instead_of: None,
            owns_work: false,
            inside: Inside::Private,
            direct_only: false,
            only_labels: false,
            gives_status: false,
            entry: Reads::arguments(arguments),
            on_entry: None,
            on_return: None,
            at_return: None,
            arguments,
        }
    }

    /// A C function of CANN that returns an error code.
    pub fn cann(name: &'static str, arguments: usize) -> Self {
        Self { gives_status: true, ..Self::export(name, arguments) }
    }

    pub fn torch(site: TorchSite, arguments: usize) -> Self {
        Self { lookup: Lookup::Torch(site), ..Self::export(site.name(), arguments) }
    }

    /// Whether it stays attached between sampling windows.
    pub fn stays_attached(&self) -> bool {
        self.entry.has(plan::ALWAYS) || self.purpose == Purpose::Loader
    }

    pub fn takes_tensor(&self) -> bool {
        use TorchSite::{Tensor, TensorV2, TensorWrapper};
        matches!(self.lookup, Lookup::Torch(Tensor | TensorWrapper | TensorV2))
    }

    pub fn found_by(self, lookup: Lookup) -> Self {
        Self { lookup, ..self }
    }

    pub fn purpose(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }

    pub fn instead_of(self, missing: &'static str, beside: &'static str) -> Self {
        Self { instead_of: Some([missing, beside]), ..self }
    }

    /// Such a site is needed for more than a detail, so that purpose becomes `Work`.
    pub fn owns_work(self) -> Self {
        let purpose = if self.purpose == Purpose::Detail { Purpose::Work } else { self.purpose };
        Self { owns_work: true, purpose, ..self }
    }

    /// Programs call it to find out whether it fails, so a failure is no news.
    pub fn may_fail(self) -> Self {
        Self { gives_status: false, ..self }
    }

    pub fn inside(self, inside: Inside) -> Self {
        Self { inside, ..self }
    }

    pub fn direct_only(self) -> Self {
        Self { direct_only: true, ..self }
    }

    /// Marks a function of libruntime or of the driver as `direct_only`.
    pub fn in_layer(self, layer: Layer) -> Self {
        Self { direct_only: layer != Layer::Acl, ..self }
    }

    pub fn only_labels(self) -> Self {
        Self { only_labels: true, ..self }
    }

    /// Its return is probed only so that the calls inside it are not taken for the program's.
    pub fn encloses(self) -> Self {
        self.on_return(|_, _, _| {})
    }

    pub fn with(mut self, flag: u8) -> Self {
        self.entry.flag(flag);
        self
    }

    /// What to read once the call has returned, such as its out-parameters.
    pub fn at_return(&mut self) -> &mut Reads {
        self.entry.flag(plan::KEEP);
        self.at_return.get_or_insert_with(|| Reads::arguments(self.arguments))
    }

    fn return_plan(&self) -> Plan {
        self.at_return.map(|reads| reads.plan()).unwrap_or_default()
    }

    pub fn on_entry(self, handle: impl Fn(&mut Context, &Hit) + 'static) -> Self {
        Self { on_entry: Some(Box::new(handle)), ..self }
    }

    /// The return is seen at the function's `ret` instructions, which an exception simply misses.
    pub fn on_return(self, handle: impl Fn(&mut Context, &Hit, &Hit) + 'static) -> Self {
        Self { on_return: Some(Box::new(handle)), ..self }
    }

    pub fn on_success(self, handle: impl Fn(&mut Context, &Hit, &Hit) + 'static) -> Self {
        self.on_return(move |cx, call, exit| {
            if exit.status() == 0 {
                handle(cx, call, exit);
            }
        })
    }
}
