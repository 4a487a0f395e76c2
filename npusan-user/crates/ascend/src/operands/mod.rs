//! An operator's tensors, as they are seen one by one before its launch, and what it does to each.

mod accesses;
mod phase;

pub use accesses::{Work, work};
use npusan_activity::{Dtype, Gap, NameId, Region, limit};
pub use phase::{FirstPhase, Parameter, Side};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::names::Names;
use super::operators::{Argument, Items, Operators, READ, Roles};

limit!(OPERANDS = "operands": 16384, "tensors of one operator",
    Refuses("The rest are not seen, and the launch is not checked"));
limit!(CACHED_ROLES = "cached roles": 16384, "combinations of an operator and kinds of arguments",
    Detail("Their roles are worked out anew"));

#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    Absent,
    /// Present, but none of the program's device memory: a scalar that is uploaded to a temporary.
    Host,
    Unreadable,
    Device(Region),
    /// The address of a word that is written with a value that may already be there. Such writes
    /// do not conflict with each other, and a conflict with any other write cannot be proved.
    Refilled(u64),
}

impl Tensor {
    fn as_argument(&self) -> Argument {
        let dtype = match self {
            Tensor::Absent => return Argument::Absent,
            // An empty tensor can stand for an absent one, whatever its type.
            Tensor::Device(region) if region.hull().len > 0 => region.dtype,
            _ => Dtype::Unknown,
        };
        match dtype {
            Dtype::Unknown => Argument::Untyped,
            Dtype::Int32 | Dtype::Int64 => Argument::Of(Items::Indices),
            Dtype::Float16 | Dtype::Bfloat16 | Dtype::Float32 | Dtype::Float64 => {
                Argument::Of(Items::Floats)
            }
            _ => Argument::Of(Items::Other),
        }
    }
}

#[derive(Clone, Default)]
pub struct Operands {
    /// From torch_npu, in the order of the call, lists flattened.
    arguments: SmallVec<[Tensor; 4]>,
    /// The thread has done something else since its last argument, so the next starts a new list.
    sealed: bool,
    /// The first arguments may have come before the cut.
    maybe_partial: bool,
    /// From `aclCreateTensor`, each with its handle.
    created: Vec<(u64, Tensor)>,
    phase: FirstPhase,
    /// Set once the first phase has begun.
    pub name: NameId,
}

impl From<FirstPhase> for Operands {
    fn from(phase: FirstPhase) -> Self {
        Self { name: phase.name(), phase, ..Self::default() }
    }
}

impl Operands {
    pub fn seal(&mut self) {
        self.sealed = true;
    }

    /// An operator that throws leaves its tensors behind, and they must not count for the next.
    /// `follows_cut` says that this is the thread's first record after a recent cut.
    pub fn argument(&mut self, tensor: Tensor, follows_cut: bool) {
        if self.sealed {
            *self = Self::default();
        }
        if self.arguments.is_empty() {
            self.maybe_partial = follows_cut;
        }
        if !OPERANDS.is_reached(self.arguments.len()) {
            self.arguments.push(tensor);
        }
    }

    pub fn created(&mut self, handle: u64, tensor: Tensor) {
        if self.name != NameId::NONE {
            *self = Self::default();
        }
        if !OPERANDS.is_reached(self.created.len()) {
            self.created.push((handle, tensor));
        }
    }

    /// A first phase begins. One that another forwards to gives the parameters anew.
    pub fn begin(&mut self, name: NameId) {
        (self.name, self.phase) = (name, FirstPhase::new(name));
    }

    pub fn parameter(&mut self, parameter: Parameter) {
        self.phase.add(parameter);
    }

    /// The first phase has listed its tensors. `from_macro` says that the caller is taken to have
    /// made them in one expression, as the macros of torch_npu and of its extensions do.
    pub fn end_first_phase(&mut self, from_macro: bool) -> FirstPhase {
        if from_macro {
            self.phase.compare_with(&self.created);
        }
        self.phase.clone()
    }

    pub fn first_phase(&mut self) -> &mut FirstPhase {
        &mut self.phase
    }

    pub fn has_arguments(&self) -> bool {
        !self.arguments.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty() && self.created.is_empty() && self.phase.is_empty()
    }

    /// Takes the best of what was seen. No tensor is ever guessed to be written.
    pub fn resolve(self, name: NameId, names: &Names, table: &mut RoleTable) -> Work {
        if !self.arguments.is_empty() {
            self.resolve_arguments(name, names, table)
        } else if !self.phase.is_empty() {
            self.phase.resolve(name, names, table.operators())
        } else {
            reads(self.created.into_iter().map(|(_, tensor)| tensor), Gap::UnseenTensors)
        }
    }

    fn resolve_arguments(self, name: NameId, names: &Names, table: &mut RoleTable) -> Work {
        let pattern: Pattern = self.arguments.iter().map(Tensor::as_argument).collect();
        let cut_short = self.maybe_partial && table.could_be_longer(name, names, pattern.clone());
        if cut_short || OPERANDS.is_reached(pattern.len()) {
            return reads(self.arguments, Gap::UnseenTensors);
        }
        let known = table.roles(name, names, &pattern);
        if let Some(known) = known.filter(|known| known.complete) {
            return work(self.arguments.into_iter().zip(known.roles.iter().copied()), None);
        }
        let known = known.map(|known| known.roles.clone());
        // After a miss in torch_npu's cache, the operator itself may have said more.
        if !self.phase.is_empty() {
            let work = self.phase.resolve(name, names, table.operators());
            if matches!(work.gap, None | Some(Gap::Indexed)) {
                return work;
            }
        }
        match known {
            Some(roles) => {
                work(self.arguments.into_iter().zip(roles), Some(Gap::AmbiguousArguments))
            }
            None => reads(self.arguments, Gap::UnknownOperator),
        }
    }
}

fn reads(tensors: impl IntoIterator<Item = Tensor>, gap: Gap) -> Work {
    work(tensors.into_iter().map(|tensor| (tensor, READ)), Some(gap))
}

/// All that the roles of an operator's arguments depend on.
type Pattern = SmallVec<[Argument; 16]>;

/// The operator table, with a cache of its answers by operator and by pattern of arguments.
pub struct RoleTable {
    operators: Operators,
    cache: FxHashMap<(NameId, Pattern), Option<Roles>>,
}

impl RoleTable {
    pub fn new(operators: Operators) -> Self {
        Self { operators, cache: FxHashMap::default() }
    }

    pub fn operators(&self) -> &Operators {
        &self.operators
    }

    fn roles(&mut self, name: NameId, names: &Names, pattern: &[Argument]) -> Option<&Roles> {
        CACHED_ROLES.clear_if_full(&mut self.cache);
        let look_up = || self.operators.by_arguments(names.text(name), pattern);
        self.cache.entry((name, SmallVec::from_slice(pattern))).or_insert_with(look_up).as_ref()
    }

    /// Whether the arguments would also fit the operator with a few more before them.
    fn could_be_longer(&mut self, name: NameId, names: &Names, mut pattern: Pattern) -> bool {
        (0..4).any(|_| {
            pattern.insert(0, Argument::Untyped);
            self.roles(name, names, &pattern).is_some_and(|roles| roles.complete)
        })
    }
}
