//! The probes that are attached for one process, or for every process that maps a file.

use std::collections::BTreeMap;

use anyhow::Error;
use npusan_ascend::Point;
use npusan_trace::capture::{Link, Probes, program};
use npusan_trace::target::FileId;
use rustc_hash::FxHashSet;

use super::libraries::Loaded;

type Key = (FileId, u64, &'static str);

/// One link, with its probes. Without multi-attach that is one probe.
struct Group {
    link: Option<Link>,
    keys: Vec<Key>,
    site: u16,
    stays_attached: bool,
}

#[derive(Default)]
pub struct Attachment {
    groups: Vec<Group>,
    /// This includes the probes that failed, so that they are not tried again.
    keys: FxHashSet<Key>,
    failed: FxHashSet<Key>,
}

fn key(point: &Point, modules: &[Loaded]) -> Key {
    (modules[point.module].module.file, point.offset, point.program)
}

impl Attachment {
    pub fn has_tried(&self, point: &Point, modules: &[Loaded]) -> bool {
        self.keys.contains(&key(point, modules))
    }

    pub fn has(&self, point: &Point, modules: &[Loaded]) -> bool {
        self.has_tried(point, modules) && !self.failed.contains(&key(point, modules))
    }

    /// Attaches the points that are new, for one process or for all, and gives those that fail.
    pub fn add(
        &mut self,
        probes: &mut Probes,
        points: &[Point],
        modules: &[Loaded],
        pid: Option<u32>,
    ) -> Vec<(Point, Error)> {
        // Returns go first, so that no call is seen to start and never to end.
        let mut batches = BTreeMap::<_, Vec<Point>>::new();
        for point in points.iter().filter(|point| self.keys.insert(key(point, modules))) {
            let alone = (!probes.multi_attach()).then_some(point.offset);
            let batch = (
                point.program == program::ENTER,
                point.program,
                point.module,
                point.stays_attached,
                alone,
            );
            batches.entry(batch).or_default().push(*point);
        }
        let mut failures = Vec::new();
        let mut batches: Vec<_> = batches.into_values().rev().collect();
        while let Some(batch) = batches.pop() {
            let Point { program, module, site, stays_attached, .. } = batch[0];
            let offsets: Vec<_> = batch.iter().map(|point| point.offset).collect();
            let link = match probes.attach(program, &modules[module].opened.file, &offsets, pid) {
                Ok(link) => Some(link),
                // One instruction that the kernel cannot probe fails them all.
                Err(_) if batch.len() > 1 => {
                    batches.extend(batch.into_iter().map(|point| vec![point]));
                    continue;
                }
                Err(error) => {
                    self.failed.insert(key(&batch[0], modules));
                    failures.push((batch[0], error));
                    None
                }
            };
            self.groups.push(Group {
                link,
                keys: batch.iter().map(|point| key(point, modules)).collect(),
                site,
                stays_attached,
            });
        }
        failures
    }

    /// Takes the links that are not needed between windows, busiest first. With `only_fired`, a
    /// probe that never fired stays: it costs nothing, and may take 100 ms to remove.
    pub fn take_windowed(&mut self, only_fired: bool, fired: impl Fn(u16) -> u64) -> Vec<Link> {
        self.take(|group| !group.stays_attached && (!only_fired || fired(group.site) > 0), &fired)
    }

    /// Takes every link, busiest first.
    pub fn take_all(&mut self, fired: impl Fn(u16) -> u64) -> Vec<Link> {
        self.take(|_| true, fired)
    }

    fn take(&mut self, wanted: impl Fn(&Group) -> bool, fired: impl Fn(u16) -> u64) -> Vec<Link> {
        let mut taken: Vec<_> = self.groups.extract_if(.., |group| wanted(group)).collect();
        taken.sort_by_cached_key(|group| std::cmp::Reverse(fired(group.site)));
        for key in taken.iter().flat_map(|group| &group.keys) {
            self.keys.remove(key);
            self.failed.remove(key);
        }
        taken.into_iter().filter_map(|group| group.link).collect()
    }
}
