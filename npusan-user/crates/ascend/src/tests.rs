//! The decoder on records that no healthy target gives: failed reads, unknown layouts, and noise.

use bytemuck::{bytes_of, cast_slice};
use npusan_activity::limit::Cost;
use npusan_activity::{Activity, Cut, Dim, Dtype, Kind, Needs, ProcessId, Region};
use npusan_common::plan::MAX_STEPS;
use npusan_common::record::{Call, ENTRY, Header, RETURN, UNREADABLE, role, word};

use super::cann::aclnn::RUN;
use super::operators::Operators;
use super::{Decoder, SiteTable};

const ID: ProcessId = ProcessId(1);
/// A read that failed.
const FAILED: Option<&[u8]> = None;

/// Stands in for the probes of one process.
struct Ring(Decoder);

impl Ring {
    fn new() -> Self {
        let [checks, stacks, ranges, downloads, live_blocks] = [true; 5];
        let needs = Needs { checks, stacks, ranges, downloads, live_blocks, ..Needs::default() };
        let mut decoder = Decoder::new(
            SiteTable::new(needs, crate::Mode::Attach),
            Operators::load(None).unwrap(),
        );
        decoder.start(ID, 1);
        Self(decoder)
    }

    /// A call whose arguments are all 0, or its return with 0, and what its plan read.
    fn hit(&mut self, kind: u8, site: &str, reads: &[Option<&[u8]>]) {
        let (site, _) = self.0.table().numbered().find(|(_, own)| own.name == site).unwrap();
        let header = Header { kind, site, process: ID.0, thread: 1, ..Header::default() };
        self.send(header, [0; word::COUNT], reads);
    }

    fn send(&mut self, header: Header, words: [u64; word::COUNT], reads: &[Option<&[u8]>]) {
        let mut call = Call { header, chunks: reads.len() as u16 + 1, ..Call::default() };
        let mut data = Vec::new();
        for (len, read) in call.lens.iter_mut().zip([Some(cast_slice(&words))].iter().chain(reads))
        {
            *len = read.map_or(UNREADABLE, |bytes| bytes.len() as u16);
            data.extend(read.unwrap_or_default());
            data.resize(data.len().next_multiple_of(8), 0);
        }
        self.0.record(&[bytes_of(&call), &data].concat());
    }

    fn end(mut self) -> Vec<Kind> {
        let mut activities: Vec<Activity> = Vec::new();
        self.0.end(ID, 0, true);
        self.0.deliver(&mut activities);
        activities.into_iter().map(|activity| activity.kind).collect()
    }
}

#[test]
fn an_ordering_record_that_cannot_be_read_is_a_loss_at_its_place() {
    let at_entry = ["enqueue", "dequeue_op_api", "dequeue_legacy", "alloc", "free"];
    let at_return = ["aclrtCreateEventWithFlag", "aclrtQueryEventStatus", "aclrtStreamQuery"];
    for site in at_entry.into_iter().chain(at_return) {
        let mut ring = Ring::new();
        ring.hit(ENTRY, site, &[FAILED]);
        if at_return.contains(&site) {
            ring.hit(RETURN, site, &[FAILED]);
        }
        ring.call("aclrtMemsetAsync", &[0x1000, 8, 0, 8, 1], &[], &[]);
        let kinds = ring.end();
        let loss = kinds.iter().position(|kind| *kind == Kind::Cut(Cut::Loss(1)));
        let launch = kinds.iter().position(|kind| matches!(kind, Kind::Launch(_)));
        assert!(loss.is_some() && loss < launch, "{site}: {kinds:?}");
    }
}

impl Ring {
    /// A whole call of `site` that succeeds. `out` is what is read at its return.
    fn call(
        &mut self,
        site: &str,
        arguments: &[u64],
        reads: &[Option<&[u8]>],
        out: &[Option<&[u8]>],
    ) {
        let (site, _) = self.0.table().numbered().find(|(_, own)| own.name == site).unwrap();
        let mut words = [0; word::COUNT];
        words[word::ARGUMENTS..][..arguments.len()].copy_from_slice(arguments);
        let header = Header { site, process: ID.0, thread: 1, ..Header::default() };
        self.send(Header { kind: ENTRY, ..header }, words, reads);
        self.send(Header { kind: RETURN, ..header }, [0; word::COUNT], out);
    }
}

/// Makes `calls` calls, and gives the limits that are then reported to have hidden something.
fn hidden_by(calls: u64, call: impl Fn(&mut Ring, u64)) -> Vec<(String, u64)> {
    let mut ring = Ring::new();
    (1..=calls).for_each(|number| call(&mut ring, number));
    let overflows = ring.end().into_iter().filter_map(|kind| match kind {
        Kind::Overflow(it) if it.cost == Cost::Hides => Some((it.limit.into_owned(), it.count)),
        _ => None,
    });
    overflows.collect()
}

#[test]
fn each_limit_that_can_hide_a_finding_is_reported_once_it_is_passed() {
    type Call = fn(&mut Ring, u64);
    let limits: [(&str, u64, u64, Call); 8] = [
        ("callback functions", 64, 1, |ring, n| {
            ring.call("aclrtLaunchHostFunc", &[8, n], &[], &[])
        }),
        ("pending callbacks", 1024, 1, |ring, n| {
            ring.call("aclrtLaunchHostFunc", &[8, 1, n], &[], &[])
        }),
        ("address granules", 4096, 1, |ring, n| ring.call("aclrtMapMem", &[n << 32, 8], &[], &[])),
        ("runtime allocations", 1 << 18, 1, |ring, n| {
            ring.call("aclrtMapMem", &[n * 8, 8], &[], &[])
        }),
        ("lasting handles", 32768, 16384, |ring, n| {
            ring.call("aclrtIpcGetEventHandle", &[n], &[], &[])
        }),
        ("dataset buffers", 4096, 1, |ring, n| {
            if n == 1 {
                ring.call("aclmdlCreateDataset", &[], &[], &[]);
            }
            ring.call("aclmdlAddDatasetBuffer", &[0, n], &[], &[]);
        }),
        ("appended kernel arguments", 512, 1, |ring, n| {
            let zero = [Some(&[0; 8][..])];
            if n == 1 {
                ring.call("aclrtKernelArgsInit", &[], &[], &zero);
            }
            ring.call("aclrtKernelArgsAppend", &[], &zero, &zero);
        }),
        ("kernel arguments", 510, 1, |ring, n| {
            ring.call("rtKernelLaunch", &[], &[Some(&vec![0; n as usize * 8])], &[])
        }),
    ];
    for (name, fit, excess, call) in limits {
        assert_eq!(hidden_by(fit + 1, call), [(name.to_owned(), excess)]);
    }
}

#[test]
fn a_forgotten_thread_is_reported_only_if_it_was_inside_a_call() {
    let mut ring = Ring::new();
    for thread in 0..3000 {
        let name = if thread < 2 { "aclrtSynchronizeStream" } else { "aclCreateDataBuffer" };
        let (site, _) = ring.0.table().numbered().find(|(_, own)| own.name == name).unwrap();
        for kind in [ENTRY, RETURN].into_iter().take(if thread < 2 { 1 } else { 2 }) {
            ring.send(
                Header { kind, site, process: ID.0, thread, ..Header::default() },
                [0; word::COUNT],
                &[],
            );
        }
    }
    ring.0.tick();
    let is_two_threads =
        |kind: &Kind| matches!(kind, Kind::Overflow(it) if it.limit == "threads" && it.count == 2);
    assert!(ring.end().iter().any(is_two_threads));
}

const DATA: u64 = 0x7000;

/// The `TensorImpl` of `x[1:, ::2]`, for a float32 `x` of 4 by 8, with its rank at word `at`.
fn tensor(at: usize) -> [u64; 24] {
    let mut words = [0; 24];
    words[2] = 0x5000;
    words[at..][..3].copy_from_slice(&[2, 3, 4]);
    words[at + 6..][..2].copy_from_slice(&[8, 2]);
    words[at + 11..][..3].copy_from_slice(&[8, 12, u64::from_le_bytes([6, 0, 20, 0, 1, 0, 0, 0])]);
    words
}

/// What a launch is said to touch, when its one tensor has this body and a storage of `bytes`.
fn touched(body: &[u64; 24], bytes: u64) -> Vec<Region> {
    let mut storage = [0u64; 38];
    (storage[2], storage[6]) = (DATA, bytes);
    let mut ring = Ring::new();
    let reads = [&[1u64][..], &body[..22], &storage].map(|words| Some(cast_slice(words)));
    ring.hit(ENTRY, "tensor", &reads);
    ring.hit(ENTRY, RUN, &[]);
    let accesses = ring.end().into_iter().find_map(|kind| match kind {
        Kind::Launch(launch) => Some(launch.accesses),
        _ => None,
    });
    accesses.unwrap().into_iter().map(|access| access.region).collect()
}

#[test]
fn each_known_layout_gives_the_view() {
    let dims = [Dim { size: 3, stride: 8 }, Dim { size: 4, stride: 2 }].into_iter().collect();
    let view = [Region { start: DATA + 32, item_size: 4, dtype: Dtype::Float32, dims }];
    assert_eq!(touched(&tensor(8), 128), view);
    assert_eq!(touched(&tensor(7), 128), view);
}

#[test]
fn another_layout_gives_no_access() {
    for at in [3, 4, 5, 6, 9, 10] {
        assert_eq!(touched(&tensor(at), 128), [], "the rank at word {at}");
    }
    // A size, the count of items and the type, each at odds with the rest.
    for word in [9, 20, 21] {
        let mut body = tensor(8);
        body[word] += 0x100;
        assert_eq!(touched(&body, 128), [], "word {word}");
    }
    assert_eq!(touched(&tensor(8), 120), [], "it reaches past its storage");
}

#[test]
fn no_record_makes_the_decoder_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let number = |rng: &mut fastrand::Rng| match rng.u8(..8) {
        0 => u64::MAX - rng.u64(..4),
        1 => rng.u64(..),
        2 | 3 => 0,
        _ => rng.u64(..12),
    };
    let mut ring = Ring::new();
    let sites = ring.0.table().len() as u16;
    for time in 0..10_000 {
        let (site, thread) = (2 * rng.u16(..sites), rng.u32(..3));
        let roles = [role::QUEUE, role::WATCHDOG, 0][thread as usize];
        for kind in [ENTRY, RETURN] {
            let header =
                Header { kind, roles, site, process: ID.0, thread, time, ..Header::default() };
            let mut words = [(); word::COUNT].map(|()| number(&mut rng));
            words[word::FRAME] = 8;
            let reads = [(); MAX_STEPS].map(|()| {
                let len = (rng.u8(..8) > 0).then(|| rng.usize(..40));
                len.map(|len| (0..len).map(|_| number(&mut rng)).collect::<Vec<_>>())
            });
            ring.send(header, words, &reads.each_ref().map(|read| read.as_deref().map(cast_slice)));
        }
    }
    assert!(ring.end().iter().any(|kind| matches!(kind, Kind::Launch(_))));
}
