//! Cuts the calls into steps, and leaves out what only lies beside them: a program's set-up and its
//! tear-down, and a step of which only a part was seen.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::boundaries::Boundaries;
use super::calls::{Call, Site};

pub struct Segment {
    pub calls: Range<usize>,
    /// When the step before it ended, if this one follows that at once.
    pub since: Option<u64>,
}

/// `since` is when the step before these calls ended. If none was seen, the first may be a part.
pub fn cut(calls: &[Call], boundaries: &Boundaries, since: Option<u64>) -> Vec<Segment> {
    let starts = [0].into_iter().chain(boundaries.ends.iter().copied());
    let ends = boundaries.ends.iter().copied().chain([calls.len()]);
    let stretches: Vec<_> = starts.zip(ends).map(|(start, end)| start..end).collect();
    let survey = Survey::new(calls, &stretches);
    let segment = |(index, whole): (usize, &Range<usize>)| {
        let (is_first, is_rest) = (index == 0 && since.is_none(), index == boundaries.ends.len());
        let calls_kept = if is_rest {
            survey.without_tear_down(whole).filter(|_| boundaries.rest_may_be_whole)?
        } else if let Some(step) = survey.without_set_up(whole) {
            step
        } else {
            Some(whole.clone()).filter(|_| !is_first || survey.is_whole(whole))?
        };
        let since = if index == 0 { since } else { Some(calls[whole.start - 1].end()) };
        Some(Segment {
            since: since.filter(|_| calls_kept.start == whole.start),
            calls: calls_kept,
        })
    };
    stretches.iter().enumerate().filter_map(segment).collect()
}

/// What the stretches between the boundaries have in common.
struct Survey<'a> {
    calls: &'a [Call],
    /// For each site of a launch, the one stretch that has it, or `None` if several do.
    homes: FxHashMap<Site, Option<usize>>,
    /// How many stretches have each number of launches.
    lengths: FxHashMap<usize, usize>,
    /// How many start at each site.
    starts: FxHashMap<Site, usize>,
}

impl<'a> Survey<'a> {
    fn new(calls: &'a [Call], stretches: &[Range<usize>]) -> Self {
        let (homes, lengths, starts) = Default::default();
        let mut survey = Self { calls, homes, lengths, starts };
        for (index, stretch) in stretches.iter().enumerate() {
            let mut length = 0;
            for call in calls[stretch.clone()].iter().filter(|call| call.is_launch()) {
                let home = survey.homes.entry(call.site).or_insert(Some(index));
                *home = home.filter(|&home| home == index);
                if length == 0 {
                    *survey.starts.entry(call.site).or_default() += 1;
                }
                length += 1;
            }
            *survey.lengths.entry(length).or_default() += 1;
        }
        survey
    }

    fn launches(&self, range: &Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        range.clone().filter(|&index| self.calls[index].is_launch())
    }

    fn is_shared(&self, index: usize) -> bool {
        self.homes[&self.calls[index].site].is_none()
    }

    /// Whether another stretch has as many launches as this `part` of the stretch `whole`.
    fn has_usual_length(&self, part: &Range<usize>, whole: &Range<usize>) -> bool {
        let length = self.launches(part).count();
        let own = usize::from(length == self.launches(whole).count());
        length > 0 && self.lengths.get(&length).is_some_and(|&stretches| stretches > own)
    }

    /// The step at the end of a stretch that starts with launches which never recur.
    fn without_set_up(&self, whole: &Range<usize>) -> Option<Range<usize>> {
        self.launches(whole).next().filter(|&first| !self.is_shared(first))?;
        let start = self.launches(whole).rev().take_while(|&index| self.is_shared(index)).last()?;
        Some(start..whole.end).filter(|step| self.has_usual_length(step, whole))
    }

    /// The step at the start of a stretch that may end with launches which never recur.
    fn without_tear_down(&self, whole: &Range<usize>) -> Option<Range<usize>> {
        let end = self.launches(whole).find(|&index| !self.is_shared(index)).unwrap_or(whole.end);
        let last = self.launches(&(whole.start..end)).next_back()?;
        Some(whole.start..last + 1).filter(|step| self.has_usual_length(step, whole))
    }

    /// Whether a stretch starts as another does, and is not just the end of a longer step.
    fn is_whole(&self, stretch: &Range<usize>) -> bool {
        let Some(first) = self.launches(stretch).next() else { return false };
        let is_longest = self.lengths.keys().max() == Some(&self.launches(stretch).count());
        self.starts[&self.calls[first].site] > 1
            && (self.has_usual_length(stretch, stretch)
                || is_longest
                || self.launches(stretch).any(|index| !self.is_shared(index)))
    }
}
