//! Host buffer races. Most of the host's stores are not seen, but their effect is: the same pinned
//! bytes differ between two uploads, and the first may still be pending.

use std::collections::BTreeMap;
use std::rc::Rc;

use npusan_activity::{Overflows, Piece, Span, StreamId, limit};

use crate::clock::{Clock, Epoch, Lane};
use crate::limits::size;
use crate::shape::{encloses, overlap};
use crate::usage::Use;

limit!(PIECES = "upload samples": 1 << 20, "pieces of a process's pending uploads",
    Hides("They are forgotten"));

struct Sent {
    digest: u64,
    upload: Rc<Use>,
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
    /// When `sent` holds this many, the pieces of finished uploads are dropped.
    sweep_at: usize,
    /// Covers the work that may write any host memory.
    unseen_writers: Clock,
}

impl Uploads {
    pub fn stage(&mut self, stream: StreamId, pieces: &[Piece]) {
        self.staged_on = Some(stream);
        self.staged.clear();
        self.staged.extend(pieces.iter().take(PIECES.size));
    }

    /// Whether the launch now issued on `stream` is the one sampled.
    pub fn unstage(&mut self, stream: StreamId) -> bool {
        self.staged_on.take_if(|staged| *staged == stream).is_some()
    }

    /// Until `writer` is over, any host memory may change by other means than the host's stores.
    pub fn distrust_until(&mut self, writer: Epoch) {
        self.sent.clear();
        self.unseen_writers.advance(writer);
    }

    /// Something other than the host's own stores changes `span`.
    #[inline]
    pub fn overwrite(&mut self, span: Span) {
        if self.sent.is_empty() {
            return;
        }
        let near = (span.start.saturating_sub(self.longest), 0, Lane(0))..(span.end(), 0, Lane(0));
        let changed = |&(start, len, _): &_, _: &mut _| overlap(Span { start, len }, span);
        self.sent.extract_if(near, changed).for_each(drop);
    }

    /// Gives the pending uploads that saw other bytes than the staged sample of `source`. That is
    /// kept for later uploads if `steady`: if no known and pending work can change those bytes.
    pub fn compare(
        &mut self,
        source: &Use,
        steady: bool,
        host: &Clock,
        overflows: &mut Overflows,
    ) -> Vec<Use> {
        let steady = steady && host.covers_all(&self.unseen_writers);
        let mut staged = std::mem::take(&mut self.staged);
        let (upload, mut outdated) = (Rc::new(source.clone()), Vec::<Rc<Use>>::new());
        for piece in staged.extract_if(.., |piece| encloses(source.footprint.hull, piece.span)) {
            for pending in self.take_outdated(piece).filter(|used| !host.covers(used.epoch)) {
                if !outdated.iter().any(|known| Rc::ptr_eq(known, &pending)) {
                    outdated.push(pending);
                }
            }
            if steady {
                self.remember(piece, &upload, host, overflows);
            }
        }
        self.staged = staged;
        outdated.into_iter().map(Rc::unwrap_or_clone).collect()
    }

    /// Removes the uploads that saw other bytes in the same place.
    fn take_outdated(&mut self, piece: Piece) -> impl Iterator<Item = Rc<Use>> {
        let Span { start, len } = piece.span;
        let same_place = (start, len, Lane(0))..=(start, len, Lane::HOST);
        let outdated = self.sent.extract_if(same_place, move |_, sent| sent.digest != piece.digest);
        outdated.map(|(_, sent)| sent.upload)
    }

    fn remember(
        &mut self,
        piece: Piece,
        upload: &Rc<Use>,
        host: &Clock,
        overflows: &mut Overflows,
    ) {
        if self.sent.len() >= self.sweep_at.min(size(&PIECES)) {
            self.sent.retain(|_, sent| !host.covers(sent.upload.epoch));
            self.sweep_at = 2 * self.sent.len() + 4096;
            if self.sent.len() > size(&PIECES) / 2 {
                overflows.count(&PIECES, self.sent.len());
                self.sent.clear();
            }
        }
        let Span { start, len } = piece.span;
        self.longest = len.max(self.longest);
        let latest = Sent { digest: piece.digest, upload: upload.clone() };
        self.sent.insert((start, len, upload.epoch.lane), latest);
    }
}
