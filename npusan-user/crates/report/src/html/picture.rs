//! A finding's picture: a lane for each stream, its steps in program order from left to right, the
//! waits that exist as grey arrows, and the one that is missing as a dashed one.

use std::fmt::{self, Display, Formatter};

use askama::Template;
use npusan_check::FindingKind;
use npusan_observe::units::shortened;

use crate::finding::{Finding, Wait};
use crate::site::{Site, Stream};

const MARGIN: usize = 84;
const LANE_HEIGHT: usize = 84;
const BOX_HEIGHT: usize = 40;
const DOT_WIDTH: usize = 10;
/// A character of the monospace font at 12 px is at most this wide.
const CHAR_WIDTH: usize = 8;
const BOX_CHARS: usize = 26;
const GAP: usize = 44;
const DRAWN_WAITS: usize = 4;

struct Step {
    lane: usize,
    time: u64,
    /// A box's class and its two lines. Without them it is one end of a wait.
    card: Option<(&'static str, [String; 2])>,
    tooltip: String,
    left: usize,
}

impl Step {
    fn width(&self) -> usize {
        let Some((_, lines)) = &self.card else { return DOT_WIDTH };
        lines.iter().map(|line| line.chars().count()).fold(0, usize::max) * CHAR_WIDTH + 12
    }

    fn y(&self) -> usize {
        lane_y(self.lane)
    }
}

fn lane_y(lane: usize) -> usize {
    lane * LANE_HEIGHT + LANE_HEIGHT / 2
}

#[derive(Default, Template)]
#[template(path = "picture.html")]
pub struct Picture {
    title: String,
    width: usize,
    lanes: Vec<String>,
    steps: Vec<Step>,
    /// Each wait leads from one step to another.
    waits: Vec<(usize, usize)>,
    missing: Option<(usize, usize, &'static str)>,
}

impl Picture {
    pub fn of(finding: &Finding) -> Self {
        let mut picture = Self { title: finding.headline.clone(), ..Self::default() };
        let mut time = 0;
        // The accesses come first, so that their indices are their places in the finding.
        for (access, number) in finding.accesses.iter().zip(1..) {
            let title = format!("({number}) {}", access.op);
            let step = picture.card(&access.stream, access.issued(), "access", &title);
            time = time.max(access.issued().time_ns);
            picture.steps[step].time = time;
        }
        let second = (finding.accesses.len() > 1).then_some(1);
        let block = finding.allocations.first().filter(|_| {
            matches!(finding.kind, FindingKind::MissingRecordStream | FindingKind::UseAfterFree)
        });
        let free = block.and_then(|block| {
            let stream = block.owner.clone().unwrap_or_else(Stream::host);
            Some(picture.card(&stream, block.freed.as_ref()?, "event", "free"))
        });
        let (target, label) = match finding.kind {
            FindingKind::DataRace | FindingKind::EventRace => (second, "missing wait"),
            FindingKind::MissingRecordStream => (free, "missing record_stream"),
            FindingKind::UseAfterFree => (second.or(free), "missing wait"),
            FindingKind::HostBufferRace => (picture.refill(finding), "missing wait"),
        };
        let first_time = picture.steps.first().map(|first| first.time);
        picture.missing = target.zip(first_time).map(|(target, first_time)| {
            let freed_first = picture.steps[target].time < first_time;
            if freed_first { (target, 0, "used after the free") } else { (0, target, label) }
        });
        for wait in picture.telling_waits(finding) {
            let from = picture.dot(&wait.recorder, &wait.recorded, "event recorded");
            let to = picture.dot(&wait.waiter, &wait.waited, "waits");
            picture.waits.push((from, to));
        }
        picture.width = picture.lay_out();
        picture
    }

    /// Draws the waits that exist, and then the one that is missing.
    fn arrows(&self) -> impl Display {
        let waits = self.waits.iter().map(|&(from, to)| (from, to, "wait", "wait"));
        let missing = self.missing.map(|(from, to, label)| (from, to, "missing", label));
        fmt::from_fn(move |f| {
            waits.clone().chain(missing).try_for_each(|(from, to, class, label)| {
                arrow(f, &self.steps[from], &self.steps[to], class, label)
            })
        })
    }

    /// The latest waits between the lanes that are drawn, and of a loop's only the last round.
    fn telling_waits<'a>(&self, finding: &'a Finding) -> Vec<&'a Wait> {
        let is_drawn = |stream: &Stream| stream.is_host() || self.lanes.contains(&stream.name);
        let identity = |wait: &'a Wait| (&wait.recorder, &wait.waiter, wait.waited.frame());
        let mut waits: Vec<&Wait> = Vec::new();
        for wait in finding.waits.iter().rev() {
            let is_new = waits.iter().all(|later| identity(later) != identity(wait));
            if is_new && is_drawn(&wait.recorder) && is_drawn(&wait.waiter) {
                waits.push(wait);
            }
        }
        waits.into_iter().take(DRAWN_WAITS).rev().collect()
    }

    /// The host's stores are not seen, only that they came between the two uploads.
    fn refill(&mut self, finding: &Finding) -> Option<usize> {
        let time_ns = self.steps.get(1).filter(|_| finding.accesses.len() > 1)?.time;
        let site = Site { time_ns: time_ns.saturating_sub(1), ..Site::default() };
        Some(self.card(&Stream::host(), &site, "event", "buffer changed"))
    }

    fn dot(&mut self, stream: &Stream, site: &Site, what: &str) -> usize {
        let lane = self.lanes.iter().position(|name| *name == stream.name).unwrap_or_else(|| {
            self.lanes.push(stream.name.clone());
            self.lanes.len() - 1
        });
        let tooltip = site.frame().map_or(what.to_owned(), |frame| format!("{what} at {frame}"));
        self.steps.push(Step { lane, time: site.time_ns, card: None, tooltip, left: 0 });
        self.steps.len() - 1
    }

    fn card(&mut self, stream: &Stream, site: &Site, class: &'static str, title: &str) -> usize {
        let index = self.dot(stream, site, title);
        let lines =
            [title, &site.brief().unwrap_or_default()].map(|text| shortened(text, BOX_CHARS));
        self.steps[index].card = Some((class, lines));
        index
    }

    /// Places the steps from left to right, and returns the picture's width.
    fn lay_out(&mut self) -> usize {
        let mut in_order: Vec<_> = self.steps.iter_mut().collect();
        in_order.sort_by_key(|step| step.time);
        in_order.into_iter().fold(MARGIN, |left, step| {
            step.left = left;
            left + step.width() + GAP
        })
    }
}

/// Draws an arrow from the right of one step to the left of another. Within one lane it arches over.
fn arrow(
    f: &mut Formatter,
    from: &Step,
    to: &Step,
    class: &'static str,
    label: &'static str,
) -> fmt::Result {
    let (x1, y1, x2, y2) = (from.left + from.width(), from.y(), to.left, to.y());
    let (x, bend) = ((x1 + x2) / 2, if y1 == y2 { 30 } else { 0 });
    let (neck, y) = (x2 - 8, (y1 + y2) / 2 - bend);
    writeln!(f, r#"<g class="{class}">"#)?;
    writeln!(f, r#"<path d="M{x1} {y1}C{x} {} {x} {} {neck} {y2}"/>"#, y1 - bend, y2 - bend)?;
    writeln!(f, r#"<polygon points="{x2},{y2} {neck},{} {neck},{}"/>"#, y2 - 4, y2 + 4)?;
    // The two kinds of label sit at different heights, so that they never cover each other.
    let y = if class == "wait" && bend == 0 { y - 10 } else { y + 4 };
    writeln!(f, r#"<text x="{x}" y="{y}">{label}</text></g>"#)
}
