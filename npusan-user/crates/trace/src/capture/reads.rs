//! Spells out, for the probes, what to copy at a site.

use std::ops::{Range, RangeInclusive};

use npusan_common::plan::{self, Field, MAX_READ, MAX_STEPS, Plan, Sources, Step, Value};
use npusan_common::record::word;

/// The bytes that one read gave.
#[derive(Clone, Copy)]
pub struct Chunk(pub(super) u8);

impl Chunk {
    pub fn u64(self, offset: u16) -> Number {
        Number::field(Field { chunk: self.0, offset, bytes: 8 })
    }

    pub fn u32(self, offset: u16) -> Number {
        Number::field(Field { chunk: self.0, offset, bytes: 4 })
    }
}

/// A number that the probe works out at each hit.
#[derive(Clone, Copy)]
pub struct Number(Value);

/// The call's integer argument at `position`.
pub fn arg(position: usize) -> Number {
    Chunk(0).u64(((word::ARGUMENTS + position) * 8) as u16)
}

impl Number {
    fn field(base: Field) -> Self {
        Self(Value { base, ..Value::default() })
    }

    /// The low half of an argument whose register may hold rubbish above it.
    pub fn narrow(mut self) -> Self {
        self.0.base.bytes = 4;
        self
    }

    pub fn times(self, scale: i16) -> Self {
        Self(Value { index: self.0.base, scale, ..Value::default() })
    }

    pub fn plus(mut self, constant: i32) -> Self {
        self.0.constant += constant;
        self
    }

    /// Adds `other × scale >> shift`.
    pub fn plus_scaled(self, other: Self, scale: i16, shift: u16) -> Self {
        Self(Value { index: other.0.base, scale, shift, ..self.0 })
    }

    fn fields(self) -> [Field; 2] {
        [self.0.base, self.0.index]
    }
}

impl From<i32> for Number {
    fn from(constant: i32) -> Self {
        Self(Value { constant, ..Value::default() })
    }
}

#[derive(Clone, Copy)]
pub struct Read {
    address: Number,
    len: Number,
    max_len: u16,
    guard: (Number, u64, u64),
    after: Chunk,
}

impl Read {
    pub fn new(address: Number, len: impl Into<Number>) -> Self {
        let guard = (0.into(), 0, 0);
        Self { address, len: len.into(), max_len: MAX_READ, guard, after: Chunk(0) }
    }

    pub fn at_most(self, max_len: u16) -> Self {
        Self { max_len: max_len.min(MAX_READ), ..self }
    }

    pub fn when(self, number: Number, range: RangeInclusive<u64>) -> Self {
        Self { guard: (number, *range.start(), *range.end()), ..self }
    }

    /// Only if that chunk was read.
    pub fn after(self, after: Chunk) -> Self {
        Self { after, ..self }
    }
}

/// How the memory that a call uploads is laid out, given the `Read` of its first piece.
#[derive(Clone, Copy)]
pub enum Spread {
    /// One piece, which is sent only if it is longer than this.
    LongerThan(u16),
    /// This many rows, each as long as the read.
    Rows(Number),
    /// This many pieces. The read's address and length are each the first word of an array.
    List(Number),
}

/// A plan in the making.
#[derive(Clone, Copy)]
pub struct Reads(Plan);

impl Reads {
    /// Sends the first `count` arguments.
    pub fn arguments(count: usize) -> Self {
        let words = (word::ARGUMENTS + count).min(word::COUNT) as u8;
        // Six is the fewest that an architecture passes in registers.
        let flags = if count > 6 { plan::FRAME } else { 0 };
        Self(Plan { words, flags, ..Plan::default() })
    }

    pub fn read(&mut self, read: Read) -> Chunk {
        let index = usize::from(self.0.step_count);
        assert!(index < MAX_STEPS, "a site reads more than the probes allow");
        self.0.steps[index] = self.step(read);
        self.0.step_count += 1;
        Chunk(index as u8 + 1)
    }

    /// Reads a C string.
    pub fn text(&mut self, address: Number) -> [Chunk; 2] {
        self.unbounded(address, 256)
    }

    /// Reads up to `len` bytes of something whose end is not known. A read that runs off its
    /// mapping fails whole, so a second one stops at a multiple of 256, which no page crosses.
    pub fn unbounded(&mut self, address: Number, len: i32) -> [Chunk; 2] {
        let low_byte = Number::field(Field { bytes: 1, ..address.0.base });
        let within_page = Number::from(256).plus_scaled(low_byte, -1, 0);
        [self.read(Read::new(address, len)), self.read(Read::new(address, within_page))]
    }

    /// Reads far more than a step can, at a return.
    pub fn bulk(&mut self, read: Read) {
        self.0.bulk = self.step(read);
        self.0.flags |= plan::BULK;
    }

    /// Sends the memory that the call uploads, unless it lies in `skipped`.
    pub fn sources(&mut self, first: Read, spread: Spread, skipped: Range<u64>) {
        let mut sources = Sources {
            first: self.step(first),
            skipped_start: skipped.start,
            skipped_len: skipped.end - skipped.start,
            ..Sources::default()
        };
        match spread {
            Spread::LongerThan(len) => sources.longer_than = len.into(),
            Spread::Rows(rows) => sources.rows = rows.0.base,
            Spread::List(count) => sources.count = count.0.base,
        }
        self.0.sources = sources;
    }

    /// Makes the hidden pointer to the function's result its first argument.
    pub fn returns_object(&mut self) {
        self.0.returns_object = 1;
    }

    /// A probe cannot read a page that the kernel has unmapped to move it, until the program has
    /// touched it. So if a read fails, this repeats it and those after it at the thread's next hit.
    /// A read that fails again gives the bytes up to the end of its first page.
    ///
    /// The function must touch the memory, and must leave it unchanged until a hit that soon follows.
    pub fn retry_at_next_hit(&mut self) {
        self.0.retries = 1;
    }

    /// Stops the thread for `run`'s supervisor, unless `address` is probed.
    pub fn hold_unless_probed(&mut self, address: Number) {
        self.0.hold = address.0.base;
        self.0.flags |= plan::HOLD;
    }

    /// Starts a Python stack with the C++ function that made the call, if that is an extension's.
    pub fn native_callees(&mut self) {
        self.0.native_callees = 1;
    }

    pub fn flag(&mut self, flag: u8) {
        self.0.flags |= flag;
    }

    pub fn has(&self, flag: u8) -> bool {
        self.0.flags & flag != 0
    }

    pub fn plan(&self) -> Plan {
        self.0
    }

    fn step(&self, read: Read) -> Step {
        let (guard, low, high) = read.guard;
        let fields = [read.address, read.len, guard].into_iter().flat_map(Number::fields);
        let mut needs = 1 << read.after.0;
        for field in fields {
            let sent = field.chunk != 0 || field.offset < u16::from(self.0.words) * 8;
            assert!(sent, "a read depends on an argument that the site does not take");
            needs |= 1 << field.chunk;
        }
        let Read { address, len, max_len, .. } = read;
        Step { low, high, guard: guard.0.base, needs, max_len, address: address.0, len: len.0 }
    }
}
