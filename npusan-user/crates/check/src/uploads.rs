//! Host buffer races. The host's stores cannot be seen, but their effect can: the same pinned
//! bytes differ between two uploads, and the first may still be pending.

use std::collections::BTreeMap;

use npusan_activity::{Piece, Span, StreamId};

use super::FindingKind;
use super::clock::{Clock, Lane, Stamp};
use super::ledger::Ledger;
use super::process::Process;
use super::shape::{encloses, overlap};
use super::usage::{Rivals, Use};
use super::verdict::{Against, Case};

const MAX_PIECES: usize = 1 << 14;

struct Sent {
    digest: u64,
    upload: Use,
}

#[derive(Default)]
pub struct Uploads {
    /// The sample that awaits its launch.
    staged_on: Option<StreamId>,
    staged: Vec<Piece>,
    /// By start, length and lane: the pieces that nothing but the host's own stores can have
    /// changed since they were sampled.
    sent: BTreeMap<(u64, u64, Lane), Sent>,
    longest: u64,
    /// Covers the work that may write any host memory.
    unseen_writers: Clock,
}

impl Uploads {
    pub fn stage(&mut self, stream: StreamId, pieces: &[Piece]) {
        self.staged_on = Some(stream);
        self.staged.clear();
        self.staged.extend(pieces.iter().take(MAX_PIECES));
    }

    /// Whether the launch now issued on `stream` is the one sampled.
    pub fn unstage(&mut self, stream: StreamId) -> bool {
        self.staged_on.take_if(|staged| *staged == stream).is_some()
    }

    pub fn distrust_until(&mut self, writer: Stamp) {
        self.sent.clear();
        self.unseen_writers.advance(writer);
    }

    /// Something other than the host's own stores changes `span`.
    pub fn overwrite(&mut self, span: Span) {
        if self.sent.is_empty() {
            return;
        }
        let near = (span.start.saturating_sub(self.longest), 0, Lane(0))..(span.end(), 0, Lane(0));
        let changed = |&(start, len, _): &_, _: &mut _| overlap(Span { start, len }, span);
        self.sent.extract_if(near, changed).for_each(drop);
    }

    /// Removes and returns the uploads that saw other bytes in the same place.
    fn take_outdated(&mut self, piece: Piece) -> Vec<Use> {
        let Span { start, len } = piece.span;
        let same_place = (start, len, Lane(0))..=(start, len, Lane::HOST);
        let outdated = self.sent.extract_if(same_place, |_, sent| sent.digest != piece.digest);
        outdated.map(|(_, sent)| sent.upload).collect()
    }
}

impl Process {
    /// `source` is a read of the launch that was sampled.
    pub(super) fn compare_sample(&mut self, source: &Use, out: &mut Ledger) {
        let mut source = source.clone();
        source.gates = self.order.gates(source.stamp.lane);
        let mut staged = std::mem::take(&mut self.uploads.staged);
        let steady = self.only_the_host_writes(&source, out);
        for piece in staged.extract_if(.., |piece| encloses(source.touch.hull, piece.span)) {
            for used in &self.uploads.take_outdated(piece) {
                if !self.order.host.covers(used.stamp) {
                    let (kind, against) = (FindingKind::HostBufferRace, Against::Refill(&source));
                    self.report(Case { kind, doubt: None, used, against }, out);
                }
            }
            if steady {
                self.remember_piece(piece, &source, out);
            }
        }
        self.uploads.staged = staged;
    }

    /// Whether nothing issued so far can still change the bytes of `source`.
    fn only_the_host_writes(&self, source: &Use, out: &mut Ledger) -> bool {
        let host = self.order.view(Lane::HOST);
        let mut writers = Rivals::default();
        self.shadow.check(source, host, &mut writers, &mut out.coverage);
        self.runs.check(source, host, &mut writers, &mut out.coverage);
        writers.is_empty()
            && self.backlog.is_empty()
            && self.order.is_known(source.stamp.lane)
            && self.order.host.covers_all(&self.uploads.unseen_writers)
            && self.order.host.covers_all(&self.shadow.forgotten)
    }

    fn remember_piece(&mut self, piece: Piece, upload: &Use, out: &mut Ledger) {
        let Uploads { sent, longest, .. } = &mut self.uploads;
        if sent.len() >= MAX_PIECES {
            sent.retain(|_, sent| !self.order.host.covers(sent.upload.stamp));
            if sent.len() > MAX_PIECES / 2 {
                out.coverage.count_dropped("upload samples", sent.len());
                sent.clear();
            }
        }
        let Span { start, len } = piece.span;
        *longest = len.max(*longest);
        let latest = Sent { digest: piece.digest, upload: upload.clone() };
        sent.insert((start, len, upload.stamp.lane), latest);
    }
}
