//! Keeps the nodes of a part packed while nothing looks at them.
//!
//! One machine has thousands of graphs. A replay needs a graph's nodes only when other work
//! is not ordered with it, so most are not looked at after their capture.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use npusan_activity::limit;

use super::nodes::Indexed;
use super::packing::Packed;

limit!(OPEN = "unpacked graphs": 1 << 20, "nodes and accesses, of all processes",
    Detail("The others are unpacked when they are needed, which takes time"));

thread_local! {
    static OPENED: RefCell<Opened> = RefCell::default();
}

/// The parts that are unpacked, oldest first, each with its size.
#[derive(Default)]
struct Opened {
    queue: VecDeque<(Weak<Storage>, usize)>,
    size: usize,
}

/// At least one of the two forms is always there.
pub struct Storage {
    open: RefCell<Option<Rc<Indexed>>>,
    /// The same nodes, for as long as anyone holds them.
    held: RefCell<Weak<Indexed>>,
    packed: OnceCell<Packed>,
}

impl Storage {
    pub(super) fn new(nodes: Indexed) -> Rc<Self> {
        let storage = Rc::new(Self {
            open: RefCell::new(None),
            held: RefCell::default(),
            packed: OnceCell::new(),
        });
        storage.keep_open(nodes);
        storage
    }

    #[inline]
    pub(super) fn open(self: &Rc<Self>) -> Rc<Indexed> {
        let open = self.held.borrow().upgrade();
        open.unwrap_or_else(|| {
            let packed = self.packed.get().expect("a part is packed before it is closed");
            self.keep_open(Indexed::new(packed.unpack()))
        })
    }

    /// Closes the oldest of the others to make room.
    fn keep_open(self: &Rc<Self>, nodes: Indexed) -> Rc<Indexed> {
        /// A part's own fields take as much room as this many nodes.
        const OVERHEAD: usize = 4;
        // The tests keep one part open, so that all of them exercise the packing.
        let room = if cfg!(test) { 0 } else { OPEN.size };
        let size = nodes.content.size() + OVERHEAD;
        OPENED.with_borrow_mut(|opened| {
            while opened.size + size > room
                && let Some((oldest, size)) = opened.queue.pop_front()
            {
                opened.size -= size;
                oldest.upgrade().inspect(|oldest| oldest.close());
            }
            opened.queue.push_back((Rc::downgrade(self), size));
            opened.size += size;
        });
        let nodes = Rc::new(nodes);
        self.held.replace(Rc::downgrade(&nodes));
        self.open.borrow_mut().insert(nodes).clone()
    }

    fn close(&self) {
        if let Some(nodes) = self.open.take() {
            self.packed.get_or_init(|| Packed::new(&nodes.content));
        }
    }
}
