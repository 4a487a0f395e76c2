//! Turns the checker's facts into a `Finding`, by looking up every id.

use npusan_activity::{
    Catalog, Dim, Extent, Launch, LaunchKind, Mode, NameId, ProcessId, Span, StreamId,
};
use npusan_check::{self as check, Edge, EventRace, Place, ReportedAccess, Uncertainty};
use npusan_observe::units::{counted, number};
use rustc_hash::FxHashMap;

use super::explain;
use super::finding::{
    self, Access, Allocation, Finding, Fix, Node, Overlap, RecordStream, Severity, SyncMistake,
    Wait,
};
use super::site::{Process, Site, Stream, sorted_set};

/// The definitions that are needed to put ids into words.
#[derive(Default)]
pub struct Definitions {
    pub catalog: Catalog,
    /// What each name was launched as, which decides the form of a fix.
    launches: FxHashMap<NameId, LaunchKind>,
}

impl Definitions {
    /// Only a defined name is kept, so there are no more of these than of names.
    pub fn note_launch(&mut self, launch: &Launch) {
        if !self.catalog.name(launch.name).is_empty() {
            self.launches.insert(launch.name, launch.kind);
        }
    }

    pub fn is_collective(&self, name: NameId) -> bool {
        self.launches.get(&name) == Some(&LaunchKind::Collective)
    }
}

/// The definitions, as one process sees them.
pub struct Describer<'a> {
    pub definitions: &'a Definitions,
    pub process: ProcessId,
}

impl Describer<'_> {
    /// `count` and `processes` are those of every finding that was merged with `facts`.
    pub fn finding(
        &self,
        id: usize,
        facts: &check::Finding,
        count: u64,
        processes: &[ProcessId],
    ) -> Finding {
        let catalog = &self.definitions.catalog;
        let processes: Vec<_> = processes.iter().map(|&id| Process::new(id, catalog)).collect();
        let mut finding = Finding {
            id,
            kind: facts.kind,
            severity: if facts.uncertainty.is_some() { Severity::Warning } else { Severity::Error },
            headline: String::new(),
            count,
            first_seen_ns: facts.time,
            pids: sorted_set(processes.iter().map(|process| process.pid)),
            ranks: sorted_set(processes.iter().filter_map(|process| process.rank)),
            processes,
            accesses: facts.accesses.iter().map(|reported| self.access(reported)).collect(),
            overlap: overlap(facts),
            allocations: facts.allocations.iter().map(|block| self.allocation(block)).collect(),
            waits: facts.waits.iter().map(|&edge| self.wait(edge)).collect(),
            mistake: facts.mistake.map(|mistake| self.mistake(mistake)),
            why: String::new(),
            uncertainty: facts.uncertainty.map(why_unproved),
            fix: Fix::default(),
            tests: Vec::new(),
            related: Vec::new(),
            wait_place: Default::default(),
            event_race: facts.event_race,
            first_is_held: facts.first_is_held,
        };
        if let Some(race) = facts.event_race {
            name_steps(race, &mut finding);
        }
        explain::fill_in(&mut finding);
        finding
    }

    /// The tests that were running at the accesses of `facts`.
    pub fn tests(&self, facts: &check::Finding) -> impl Iterator<Item = String> {
        let places = facts.accesses.iter().flat_map(|reported| {
            [reported.at].into_iter().chain(reported.node.and_then(|node| node.replay))
        });
        places.filter_map(|place| explain::running_test(&self.site(place)))
    }

    pub fn site(&self, place: Place) -> Site {
        Site::new(place, &self.definitions.catalog)
    }

    pub fn stream(&self, stream: Option<StreamId>) -> Stream {
        Stream::new(self.process, stream, &self.definitions.catalog)
    }

    /// Gives `None` for `NameId::NONE`.
    pub fn name(&self, id: NameId) -> Option<String> {
        Some(self.definitions.catalog.name(id)).filter(|name| !name.is_empty()).map(str::to_owned)
    }

    pub fn operator(&self, id: NameId) -> String {
        self.name(id).unwrap_or_else(|| "(unnamed)".to_owned())
    }

    pub fn node(&self, node: check::Node) -> Node {
        let replay = node.replay.map(|place| self.site(place));
        Node { number: node.graph_number, node: node.index, replay }
    }

    fn access(&self, reported: &ReportedAccess) -> Access {
        let region = &reported.access.region;
        let has_shape = matches!(reported.access.extent, Extent::Exact | Extent::Indexed);
        let dims =
            |part: fn(&Dim) -> u64| has_shape.then(|| region.dims.iter().map(part).collect());
        let is_whole_replay = reported.op == NameId::NONE;
        Access {
            op: if is_whole_replay {
                "(graph replay)".to_owned()
            } else {
                self.operator(reported.op)
            },
            mode: match reported.access.mode {
                Mode::Read => finding::Mode::Read,
                Mode::Write => finding::Mode::Write,
                Mode::Unknown => finding::Mode::Unknown,
            },
            stream: self.stream(reported.stream),
            site: self.site(reported.at),
            dtype: region.dtype.name(),
            shape: dims(|dim| dim.size),
            strides: dims(|dim| dim.stride),
            item_bytes: region.item_size,
            address: format!("{:#x}", region.start),
            extent: match reported.access.extent {
                Extent::Exact => finding::Extent::Exact,
                Extent::Indexed => finding::Extent::Indexed,
                Extent::Pointer => finding::Extent::Unknown,
                Extent::ToEnd => finding::Extent::ToEnd,
            },
            annotation: self.name(reported.range),
            graph: reported.node.map(|node| self.node(node)),
            is_step: false,
            launch: reported.stream.and(self.definitions.launches.get(&reported.op).copied()),
        }
    }

    fn allocation(&self, block: &check::Allocation) -> Allocation {
        let known = |stream: Option<StreamId>| stream.map(|id| self.stream(Some(id)));
        let record_streams = block.record_streams.iter().map(|&(stream, place)| RecordStream {
            recorded: known(stream),
            site: self.site(place),
        });
        Allocation {
            address: format!("{:#x}", block.span.start),
            bytes: block.span.len,
            owner: known(block.owner),
            allocated: block.allocated.map(|place| self.site(place)),
            freed: block.freed.map(|place| self.site(place)),
            record_streams: record_streams.collect(),
        }
    }

    fn wait(&self, edge: Edge) -> Wait {
        Wait {
            recorder: self.stream(Some(edge.recorder)),
            recorded: self.site(edge.recorded),
            waiter: self.stream(edge.waiter),
            waited: self.site(edge.waited),
        }
    }

    fn mistake(&self, mistake: check::SyncMistake) -> SyncMistake {
        match mistake {
            check::SyncMistake::WaitsForItself { wait } => {
                SyncMistake::WaitsForItself { wait: self.wait(wait) }
            }
            check::SyncMistake::WaitReversed { wait } => {
                SyncMistake::WaitReversed { wait: self.wait(wait) }
            }
            check::SyncMistake::RecordedTooEarly { wait } => {
                SyncMistake::RecordedTooEarly { wait: self.wait(wait) }
            }
            check::SyncMistake::RecordStreamOnOwner { at } => {
                SyncMistake::RecordStreamOnOwner { call: self.site(at) }
            }
        }
    }
}

/// The steps of an event race touch no tensor, and a record or a reset has no operator.
fn name_steps(race: EventRace, finding: &mut Finding) {
    let [first, second] = &mut finding.accesses[..] else { return };
    let (record, reset) = ("an event's record".to_owned(), "an event's reset".to_owned());
    match race {
        EventRace::RecordBeforeReset => (first.op, second.op) = (reset, record),
        EventRace::ResetBeforeRecord => (first.op, second.op) = (record, reset),
        EventRace::UpdateBeforeReplay => second.op = format!("an update to {}", second.op),
        EventRace::ReplayBeforeUpdate => first.op = format!("an update to {}", first.op),
    }
    let subject = match race {
        EventRace::RecordBeforeReset | EventRace::ResetBeforeRecord => "an event's flag",
        _ => "the arguments of a graph's nodes",
    };
    for step in [first, second] {
        (step.is_step, step.shape, step.strides, step.extent) =
            (true, None, None, finding::Extent::Unknown);
    }
    finding.overlap.description = subject.to_owned();
}

fn why_unproved(uncertainty: Uncertainty) -> &'static str {
    match uncertainty {
        Uncertainty::Indexed => {
            "an indexed operator touches only the parts that its indices choose, and those are on \
             the device, so the two may touch different bytes"
        }
        Uncertainty::UntypedKernel => {
            "a kernel's arguments do not say which bytes it reads or writes; describe the kernel \
             in `--operators FILE` to get a verdict"
        }
        Uncertainty::UnseenOrdering => {
            "something that npusan cannot see may order the two: a graph captured unseen, another \
             process, or a value that a kernel wrote"
        }
        Uncertainty::StillAlive => "the block is still alive, and may yet be recorded or awaited",
        Uncertainty::OwnerIdle => {
            "watching ended before the block's own stream worked again, and it may yet have waited"
        }
        Uncertainty::GraphPool => {
            "the memory lies in a private pool, and npusan did not see which graph uses it; start \
             the program with `npusan run` to get a verdict"
        }
        Uncertainty::StaticInput => {
            "the tensor is old enough to be an input of the graph, whose capture was not seen; \
             start the program with `npusan run` to get a verdict"
        }
        Uncertainty::MayBeCaptured => {
            "a stream was not synced while npusan watched, so it may have been capturing a graph, \
             and captured work does not run"
        }
        Uncertainty::MayBePolled => {
            "the host may have waited by reading one word of a download until it changed"
        }
    }
}

fn overlap(facts: &check::Finding) -> Overlap {
    let span = facts.overlap;
    let block = facts.allocations.iter().find_map(|block| Some((block, within(span, block.span)?)));
    let mut description = match block {
        Some((block, offset)) => {
            let end = offset.saturating_add(span.len);
            format!("bytes {offset}..{end} of a {}-byte block", number(block.span.len))
        }
        None => format!("{} at {:#x}", counted(span.len, "byte"), span.start),
    };
    let items = facts.accesses.iter().zip(1..).filter_map(|(reported, label)| {
        let region = &reported.access.region;
        let first = within(span, region.hull())?.checked_div(region.item_size.into())?;
        let end = first.saturating_add(span.len.div_ceil(region.item_size.into()));
        let numbered = reported.access.extent == Extent::Exact && region.dtype.name().is_some();
        (numbered && npusan_activity::Dim::are_contiguous(&region.dims))
            .then(|| format!("items {first}..{end} of ({label})"))
    });
    items.for_each(|items| description += &format!(", {items}"));
    Overlap { address: format!("{:#x}", span.start), bytes: span.len, description }
}

/// Where `inner` starts in `outer`, if it lies wholly inside.
fn within(inner: Span, outer: Span) -> Option<u64> {
    inner.start.checked_sub(outer.start).filter(|_| inner.end() <= outer.end())
}
