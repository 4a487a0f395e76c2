//! The tables about a service as a whole: its processes, steps, memory and ranks.

use npusan_observe::units::{bytes, duration, number, percent, shortened};

use super::Align::{Left, Right};
use super::Table;
use crate::site::Frame;
use crate::stalls::Rank;
use crate::steps::{bound_name, process};
use crate::{Holding, Step, WatchedProcess};

const SOURCE_CHARS: usize = 60;

pub fn processes(all: &[WatchedProcess]) -> Table {
    let has_hosts = all.iter().any(|it| it.process.host != all[0].process.host);
    let row = |WatchedProcess { process, memory, .. }: &WatchedProcess| {
        let mut cells = vec![process.pid.to_string(), process.title.clone(), text(process.rank)];
        cells.push(text(process.host.as_ref().filter(|_| has_hosts)));
        let allocated = memory.map(|it| it.allocated_bytes);
        let (peak, reserved) =
            (memory.map(|it| it.peak_bytes), memory.and_then(|it| it.reserved_bytes));
        cells.extend([allocated, peak, reserved].map(|figure| text(figure.map(bytes))));
        cells.push(match memory.map(|it| it.older_bytes) {
            None | Some(Some(0)) => String::new(),
            Some(None) => "not counted".to_owned(),
            Some(Some(older)) => bytes(older),
        });
        cells
    };
    let columns = &[
        ("pid", Right),
        ("title", Left),
        ("rank", Right),
        ("host", Left),
        ("allocated", Right),
        ("peak", Right),
        ("reserved", Right),
        ("older than the attach", Right),
    ];
    Table { columns, rows: all.iter().map(row).collect() }
}

pub fn steps(all: &[Step]) -> Table {
    let is_alone = all.iter().all(|step| step.process == all[0].process);
    let row = |step: &Step| {
        let mut cells = vec![text((!is_alone).then(|| process(step))), step.name.clone()];
        cells.extend([number(step.count), format!("{:.1}", step.per_second)]);
        cells.extend([step.p50_ns, step.p99_ns, step.max_ns].map(duration));
        cells.extend([number(step.launches), text((step.replays > 0).then_some(step.replays))]);
        let parts = [step.python_ns, step.launching_ns, step.blocked_ns];
        cells.extend(parts.map(|part| percent(part, step.total_ns)));
        cells.push(bound_name(step.bound).to_owned());
        cells
    };
    let columns = &[
        ("pid", Left),
        ("step", Left),
        ("count", Right),
        ("per s", Right),
        ("p50", Right),
        ("p99", Right),
        ("max", Right),
        ("launches", Right),
        ("replays", Right),
        ("Python", Right),
        ("launching", Right),
        ("blocked", Right),
        ("bound", Left),
    ];
    Table { columns, rows: all.iter().map(row).collect() }
}

pub fn memory(all: &[Holding]) -> Table {
    holdings(all, |it| bytes(it.peak_bytes))
}

fn holdings(all: &[Holding], peak: fn(&Holding) -> String) -> Table {
    let row = |it: &Holding| {
        let growth = (it.growth_per_step_bytes > 0).then(|| bytes(it.growth_per_step_bytes));
        let [line, source] = place(it.frame());
        vec![bytes(it.live_bytes), number(it.live_blocks), peak(it), text(growth), line, source]
    };
    let columns = &[
        ("live", Right),
        ("blocks", Right),
        ("peak", Right),
        ("growth per step", Right),
        ("line", Left),
        ("source", Left),
    ];
    Table { columns, rows: all.iter().map(row).collect() }
}

/// The holders of one moment, whose peaks do not matter.
pub fn holders(all: &[Holding]) -> Table {
    holdings(all, |_| String::new())
}

pub fn ranks(all: &[Rank]) -> Table {
    let row = |it: &Rank| {
        let at = |line: &Option<Frame>| text(line.as_ref().map(|it| format!(" at {}", it.brief())));
        let last = it.last_collective.as_ref();
        vec![
            text(it.rank),
            it.pid.to_string(),
            it.title.clone(),
            format!("{}{}", it.state, at(&it.line)),
            text(it.collectives.map(number)),
            text(
                last.map(|last| {
                    format!("{} of {}{}", last.name, bytes(last.bytes), at(&last.line))
                }),
            ),
            text(it.differs.then_some("differs")),
        ]
    };
    let columns = &[
        ("rank", Right),
        ("pid", Right),
        ("title", Left),
        ("is", Left),
        ("collectives", Right),
        ("the last", Left),
        ("", Left),
    ];
    Table { columns, rows: all.iter().map(row).collect() }
}

fn place(frame: Option<&Frame>) -> [String; 2] {
    let source = frame.and_then(|frame| Some(shortened(frame.source.as_ref()?, SOURCE_CHARS)));
    [frame.map_or("(no stack)".to_owned(), Frame::brief), text(source)]
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
