//! Reading a model of the allocator's memory: at rest, while it changes, and damaged.

use std::cell::{Cell, RefCell};

use super::*;

const LAYOUT: PoolLayout = PoolLayout {
    devices: 80,
    active_blocks: 200,
    graph_pools: 300,
    use_count: 16,
    allocated: 0x50,
    graph_pool_id: 24,
};
const ALLOCATOR: Allocator = Allocator { global: 8, native_vtable: 0xabc0 };
const STREAM: u64 = 0x5500;
/// Where a pool's two halves lie in it.
const HALVES: [u64; 2] = [40, 176];

type Meddle = Box<dyn Fn(&Model, u64)>;

/// One device with one private pool. That has an allocated and a free block in one segment, and a
/// free segment besides. The common pool has one block.
struct Model {
    bytes: RefCell<Vec<u8>>,
    reads: Cell<u64>,
    /// It is called before each read, with that read's number.
    meddle: Meddle,
    device: u64,
    pool: u64,
    output: u64,
    common: u64,
    node: u64,
}

impl Model {
    fn new(meddle: impl Fn(&Model, u64) + 'static) -> Self {
        let (bytes, reads, meddle) = (RefCell::new(vec![0; 16]), Cell::new(0), Box::new(meddle));
        let mut it =
            Self { bytes, reads, meddle, device: 0, pool: 0, output: 0, common: 0, node: 0 };
        (it.device, it.pool) = (it.object(&[]), it.object(&[(LAYOUT.use_count, 1)]));
        let [large, small] = HALVES.map(|half| it.pool + half);
        it.output = it.block(small, 0x1000, true);
        it.common = it.block(it.device, 0x9000, true);
        it.node = it.object(&[(32, it.block(small, 0x1200, false))]);
        let other_node = it.object(&[(32, it.block(large, 0x4000, false))]);
        for (half, node) in [(small, it.node), (large, other_node)] {
            it.set(half, &[(16, node), (40, 1), (POOL_OWNER as u64, it.pool)]);
        }
        let empty = u64::MAX;
        let pools = it.object(&[(0, empty), (40, 5), (56, it.pool), (64, empty)]);
        it.set(it.device + LAYOUT.graph_pools, &[(0, pools), (8, 1), (17, 2)]);
        let active = it.object(&[(8, it.common), (16, empty), (40, it.output)]);
        it.set(it.device + LAYOUT.active_blocks, &[(0, active), (8, 1), (17, 2)]);
        let devices = it.object(&[(0, it.device)]);
        let native = [(0, ALLOCATOR.native_vtable), (80, devices), (88, devices + 8)];
        it.set(ALLOCATOR.global, &[(0, it.object(&native))]);
        it
    }

    fn object(&self, fields: &[(u64, u64)]) -> u64 {
        let address = self.bytes.borrow().len();
        self.bytes.borrow_mut().resize(address + 512, 0);
        self.set(address as u64, fields);
        address as u64
    }

    fn block(&self, half: u64, start: u64, allocated: bool) -> u64 {
        let flag = allocated.into();
        self.object(&[(8, STREAM), (0x30, 0x200), (0x40, half), (0x48, start), (0x50, flag)])
    }

    fn set(&self, object: u64, fields: &[(u64, u64)]) {
        for (offset, value) in fields {
            let at = (object + offset) as usize;
            self.bytes.borrow_mut()[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
    }

    fn pools(&self) -> Option<Vec<Pool>> {
        read(self, ALLOCATOR, LAYOUT)
    }
}

impl Memory for Model {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        (self.meddle)(self, self.reads.replace(self.reads.get() + 1));
        buffer.copy_from_slice(self.bytes.borrow().get(address as usize..)?.get(..buffer.len())?);
        Some(())
    }
}

fn at_rest() -> Model {
    Model::new(|_, _| {})
}

#[test]
fn a_pool_is_read_with_its_allocated_and_its_free_blocks() {
    let model = at_rest();
    let [pool] = &model.pools().unwrap()[..] else { panic!("there is one pool") };
    assert_eq!((pool.address, pool.id, pool.users), (PoolId(model.pool), MempoolId(5, 0), 1));
    let blocks = pool.blocks.iter().map(|it| (it.span.start, it.stream, it.allocated));
    let expected = [(0x1000, STREAM, true), (0x1200, STREAM, false), (0x4000, STREAM, false)];
    assert_eq!(Vec::from_iter(blocks), expected);
    let segments = [Span { start: 0x1000, len: 0x400 }, Span { start: 0x4000, len: 0x200 }];
    assert_eq!(pool.segments(), segments);
}

#[test]
fn a_pool_serves_one_graph_unless_anything_shows_another_user() {
    let alone = at_rest().pools().unwrap().remove(0);
    let named = Pool { id: MempoolId(0, 1), ..alone.clone() };
    assert!(alone.serves_one_graph() && named.serves_one_graph());
    assert!(!Pool { users: 2, ..alone.clone() }.serves_one_graph());
    let mut blocks = alone.blocks.clone();
    blocks[2].stream += 1;
    assert!(Pool { blocks: blocks.clone(), ..alone }.serves_one_graph());
    assert!(!Pool { blocks, ..named }.serves_one_graph());
}

#[test]
fn a_released_pool_is_left_out_and_another_allocator_is_not_read() {
    let model = at_rest();
    model.set(model.pool, &[(LAYOUT.use_count, 0)]);
    assert_eq!(model.pools(), Some(Vec::new()));
    assert_eq!(read(&model, Allocator { native_vtable: 1, ..ALLOCATOR }, LAYOUT), None);
}

#[test]
fn a_change_at_any_moment_gives_the_state_before_it_or_after_it() {
    let change = |model: &Model| {
        model.set(model.pool, &[(LAYOUT.use_count, 2)]);
        model.set(model.output, &[(0x30, 0x100)]);
    };
    let model = at_rest();
    let (before, reads) = (model.pools(), model.reads.get());
    change(&model);
    let after = model.pools();
    assert!(before.is_some() && after.is_some() && before != after);
    for moment in 0..reads {
        let model = Model::new(move |model, read| {
            if read == moment {
                change(model);
            }
        });
        assert!([&before, &after].contains(&&model.pools()), "at read {moment}");
    }
}

#[test]
fn only_a_private_pool_that_keeps_changing_spoils_the_read() {
    let busy = Model::new(|model, read| model.set(model.common, &[(0x30, read)]));
    assert_eq!(busy.pools(), at_rest().pools());
    let restless = Model::new(|model, read| model.set(model.output, &[(8, read)]));
    assert_eq!(restless.pools(), None);
}

#[test]
fn links_that_do_not_hold_are_refused() {
    type Damage = fn(&Model);
    let damages: [Damage; 5] = [
        |it| it.set(it.node, &[(16, it.node)]),
        |it| it.set(it.node, &[(32, it.common)]),
        |it| it.set(it.output, &[(0x30, 0x201)]),
        |it| it.set(it.pool + HALVES[1], &[(POOL_OWNER as u64, 0)]),
        |it| it.set(it.device + LAYOUT.active_blocks, &[(8, 1 << 40)]),
    ];
    for (index, damage) in damages.into_iter().enumerate() {
        let model = at_rest();
        damage(&model);
        assert_eq!(model.pools(), None, "damage {index}");
    }
}

#[test]
fn an_endless_tree_is_left_at_the_limit() {
    let model = at_rest();
    model.set(model.node, &[(16, model.node)]);
    model.set(model.pool + HALVES[1], &[(40, u64::MAX)]);
    let mut pass =
        Pass { memory: &model, layout: LAYOUT, reads: READS.size as u64 - 500, bytes: 0 };
    assert_eq!(pass.all_pools(ALLOCATOR), None);
    assert_eq!(model.reads.get(), 500);
}

#[test]
fn random_damage_causes_no_panic() {
    for seed in 0..2000 {
        let (model, mut random) = (at_rest(), fastrand::Rng::with_seed(seed));
        let words = (0..model.bytes.borrow().len() - 8).step_by(4);
        let used: Vec<_> = words.filter(|&at| word(&model.bytes.borrow(), at) != 0).collect();
        for _ in 0..random.usize(1..4) {
            let values = [0, u64::MAX, u64::MAX - 7, random.u64(..8192), random.u64(..)];
            let at = used[random.usize(..used.len())];
            model.set(at as u64, &[(0, values[random.usize(..values.len())])]);
        }
        for pool in model.pools().into_iter().flatten() {
            assert!(pool.segments().len() <= pool.blocks.len());
        }
    }
}
