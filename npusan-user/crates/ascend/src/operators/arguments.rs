//! Matches the tensors that torch_npu hashes to an operator's parameters.
//!
//! Each tensor is one hit, in argument order. Lists have no boundary. An undefined `Tensor` is an
//! absent hit. An empty `optional<Tensor>` is an absent hit in queue mode 2 and no hit otherwise,
//! and a `nullptr` or an empty list never is one. So several assignments may fit, and a hit's role
//! is what they all agree on. They are never listed: two sweeps find every hit that a parameter
//! takes in at least one of them.

use std::ops::RangeInclusive;

use super::Roles;
use super::signature::{Agreement, Items, Length, Parameter, Signature, UNTOUCHED};

/// As much of one tensor as tells parameters apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Absent,
    /// It is present, and its type says nothing.
    Untyped,
    Of(Items),
}

impl Argument {
    /// For a tensor of which only its presence is known.
    pub fn untyped(present: bool) -> Argument {
        if present { Argument::Untyped } else { Argument::Absent }
    }
}

pub fn resolve(signature: &Signature, hits: &[Argument]) -> Roles {
    let mut agreements = vec![Agreement::default(); hits.len()];
    let mut fitted = false;
    for form in [&signature.parameters].into_iter().chain(&signature.variants) {
        fitted |= propose(form, hits, &mut agreements);
    }
    if !fitted {
        return signature.unresolved(hits.len());
    }
    for (agreement, _) in
        agreements.iter_mut().zip(hits).filter(|(_, hit)| **hit == Argument::Absent)
    {
        *agreement = Agreement::settled(UNTOUCHED);
    }
    Agreement::roles(&agreements)
}

/// Proposes each parameter of `form` for every hit that it can take. False if nothing fits.
pub fn propose(form: &[Parameter], hits: &[Argument], agreements: &mut [Agreement]) -> bool {
    let next_absent = next_absent(hits);
    let mut fitted = false;
    for shared in shared_lengths(form, hits.len()) {
        fitted |=
            Fit { form, shared, arguments: hits, next_absent: &next_absent }.propose(agreements);
    }
    fitted
}

/// For each position up to and including the end, where the next absent hit or the end is.
fn next_absent(hits: &[Argument]) -> Vec<usize> {
    let mut next = vec![hits.len(); hits.len() + 1];
    for hit in (0..hits.len()).rev() {
        next[hit] = if hits[hit] == Argument::Absent { hit } else { next[hit + 1] };
    }
    next
}

/// The lengths that the form's equally long lists could have.
fn shared_lengths(form: &[Parameter], hits: usize) -> RangeInclusive<usize> {
    let count = |length| form.iter().filter(|p| p.length == length).count();
    let required = form.iter().filter(|p| p.length == Length::Shared && !p.optional).count();
    match (count(Length::Shared), count(Length::Any)) {
        (0, _) => 1..=1,
        (lists, 0) => {
            let shortest = hits.saturating_sub(count(Length::One)) / lists;
            shortest.max(1)..=(hits / required.max(1)).max(1)
        }
        _ => 1..=(hits / required.max(1)).max(1),
    }
}

struct Fit<'a> {
    form: &'a [Parameter],
    shared: usize,
    arguments: &'a [Argument],
    next_absent: &'a [usize],
}

impl Fit<'_> {
    fn hits(&self) -> usize {
        self.arguments.len()
    }

    /// Where a parameter that takes the hit at `start` can end. Both bounds grow with `start`.
    fn ends(&self, parameter: &Parameter, start: usize) -> RangeInclusive<usize> {
        // CANN refuses a list with a null member, so an absent hit ends a list.
        let list_end = self.next_absent[start];
        let wrong_type = matches!(
            (parameter.items, self.arguments.get(start)),
            (Some(wanted), Some(Argument::Of(found))) if wanted != *found
        );
        match parameter.length {
            Length::One if wrong_type => start + 1..=start,
            Length::One => start + 1..=self.hits().min(start + 1),
            Length::Any => start + 1..=list_end,
            Length::Shared => start + self.shared..=list_end.min(start + self.shared),
            Length::Empty => start + 1..=start,
        }
    }

    /// `[p][hit]`: whether the parameters from `p` on can take exactly the hits from `hit` on.
    fn finishes(&self) -> Vec<Vec<bool>> {
        let hits = self.hits();
        let mut rows = vec![vec![false; hits + 1]; self.form.len() + 1];
        rows[self.form.len()][hits] = true;
        for (p, parameter) in self.form.iter().enumerate().rev() {
            let mut before = vec![0; hits + 2];
            for hit in 0..=hits {
                before[hit + 1] = before[hit] + usize::from(rows[p + 1][hit]);
            }
            let finishes = |start| {
                let ends = self.ends(parameter, start);
                let takes = !ends.is_empty() && before[ends.end() + 1] > before[*ends.start()];
                takes || (may_vanish(parameter) && rows[p + 1][start])
            };
            rows[p] = (0..=hits).map(finishes).collect();
        }
        rows
    }

    /// Proposes each parameter for every hit that it can take. False if nothing fits.
    fn propose(&self, agreements: &mut [Agreement]) -> bool {
        let finishes = self.finishes();
        let mut starts = if finishes[0][0] { vec![0] } else { return false };
        for (parameter, rest) in self.form.iter().zip(&finishes[1..]) {
            let mut next = Vec::new();
            // Ends up to `tried` and hits before `covered` were dealt with from an earlier start.
            let (mut tried, mut covered) = (0, 0);
            for &start in &starts {
                if may_vanish(parameter) && rest[start] {
                    next.push(start);
                }
                let (first, last) = self.ends(parameter, start).into_inner();
                for end in (first.max(tried + 1)..=last).filter(|&end| rest[end]) {
                    let taken = &mut agreements[start.max(covered)..end];
                    taken.iter_mut().for_each(|agreement| agreement.propose(parameter));
                    covered = end;
                    next.push(end);
                }
                if first <= last {
                    tried = last;
                }
            }
            next.sort_unstable();
            next.dedup();
            starts = next;
        }
        true
    }
}

fn may_vanish(parameter: &Parameter) -> bool {
    parameter.optional || parameter.length == Length::Empty
}

#[cfg(test)]
mod tests;
