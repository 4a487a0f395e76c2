//! An operator's tensors, as they are seen one by one before its launch, and what it does to each.

use npusan_activity::{Access, Extent, Gap, Mode, NameId, Region};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::context::{Shared, Work};
use super::operators::{Effect, Role, Roles};

/// Tensors to one operator. The rest are not seen.
const MAX_OPERANDS: usize = 16384;
const MAX_CACHED_ROLES: usize = 16384;
/// An operator that starts this soon after a cut may have started before it.
const CUT_SHADOW_NS: u64 = 100_000_000;

pub const READ: Role = Role { effect: Effect::Read, indexed: false };
pub const WRITE: Role = Role { effect: Effect::Write, indexed: false };

#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    Absent,
    /// Present, but none of the program's device memory: a scalar that is uploaded to a temporary.
    Host,
    Unreadable,
    Device(Region),
}

/// One parameter of an operator, as libnnopbase gets it: a tensor, a list of them, or nothing.
#[derive(Clone)]
pub struct Parameter {
    /// Each with its handle.
    pub tensors: SmallVec<[(u64, Tensor); 1]>,
    /// Known for generated operators.
    pub role: Option<Role>,
}

#[derive(Clone, Default)]
pub struct Operands {
    /// From torch_npu, in the order of the call, lists flattened.
    arguments: SmallVec<[Tensor; 4]>,
    /// The thread has done something else since its last argument, so the next starts a new list.
    sealed: bool,
    /// The first arguments may have come before the cut.
    maybe_partial: bool,
    /// From `aclCreateTensor`, in no useful order.
    created: Vec<Tensor>,
    /// From the operator's first phase: inputs, then outputs.
    pub parameters: Vec<Parameter>,
    /// Set once the first phase has begun.
    pub name: NameId,
}

impl Operands {
    pub fn seal(&mut self) {
        self.sealed = true;
    }

    /// An operator that throws leaves its tensors behind, and they must not count for the next.
    /// `since_cut` is given for the thread's first record after a cut.
    pub fn argument(&mut self, tensor: Tensor, since_cut: Option<u64>) {
        if self.sealed {
            *self = Self::default();
        }
        if self.arguments.is_empty() {
            self.maybe_partial = since_cut.is_some_and(|time| time < CUT_SHADOW_NS);
        }
        if self.arguments.len() < MAX_OPERANDS {
            self.arguments.push(tensor);
        }
    }

    pub fn created(&mut self, tensor: Tensor) {
        if self.name != NameId::NONE {
            *self = Self::default();
        }
        if self.created.len() < MAX_OPERANDS {
            self.created.push(tensor);
        }
    }

    /// A first phase begins. One that another forwards to gives the parameters anew.
    pub fn begin(&mut self, name: NameId) {
        self.name = name;
        self.parameters.clear();
    }

    pub fn parameter(&mut self, parameter: Parameter) {
        if self.parameters.len() < MAX_OPERANDS {
            self.parameters.push(parameter);
        }
    }

    pub fn first_phase(&self) -> Self {
        Self { name: self.name, parameters: self.parameters.clone(), ..Self::default() }
    }

    pub fn has_arguments(&self) -> bool {
        !self.arguments.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty() && self.created.is_empty() && self.parameters.is_empty()
    }

    /// Takes the best of what was seen. No tensor is ever guessed to be written.
    pub fn resolve(self, name: NameId, shared: &mut Shared) -> Work {
        let mut known = None;
        if !self.arguments.is_empty() {
            let mut present: SmallVec<[bool; 16]> =
                self.arguments.iter().map(|tensor| *tensor != Tensor::Absent).collect();
            let cut_short = self.maybe_partial
                && (0..4).any(|_| {
                    present.insert(0, true);
                    roles(shared, name, &present).is_some_and(|roles| roles.complete)
                });
            if cut_short {
                return work(
                    self.arguments.into_iter().zip([READ].into_iter().cycle()),
                    Some(Gap::UnseenTensors),
                );
            }
            known = roles(shared, name, &present[present.len() - self.arguments.len()..]);
            if let Some(roles) = known.filter(|roles| roles.complete) {
                return work(self.arguments.into_iter().zip(roles.roles.iter().copied()), None);
            }
        }
        let known = known.map(|roles| roles.roles.clone());
        let by_parameters = self.parameter_roles(shared);
        if self.arguments.is_empty() && !self.parameters.is_empty() || by_parameters.1.is_none() {
            let (roles, gap) = by_parameters;
            let tensors = self.parameters.into_iter().zip(roles).flat_map(|(parameter, role)| {
                parameter.tensors.into_iter().map(move |(_, tensor)| (tensor, role))
            });
            return work(tensors, gap);
        }
        let reads = std::iter::repeat(READ);
        match known {
            Some(roles) => {
                work(self.arguments.into_iter().zip(roles), Some(Gap::AmbiguousArguments))
            }
            None if self.arguments.is_empty() => {
                work(self.created.into_iter().zip(reads), Some(Gap::UnseenTensors))
            }
            None => work(self.arguments.into_iter().zip(reads), Some(Gap::UnknownOperator)),
        }
    }

    fn parameter_roles(&self, shared: &Shared) -> (Vec<Role>, Option<Gap>) {
        let (name, count) = (shared.names.text(self.name), self.parameters.len());
        if count == 0 {
            return (Vec::new(), Some(Gap::UnseenTensors));
        }
        let declared: Option<Vec<Role>> = self.parameters.iter().map(|one| one.role).collect();
        if let Some(roles) = declared {
            let indexed = shared.operators.indexed(name);
            return (roles.into_iter().map(|role| Role { indexed, ..role }).collect(), None);
        }
        match shared.operators.by_parameters(name, count) {
            Some(Roles { roles, complete }) => {
                (roles, (!complete).then_some(Gap::AmbiguousArguments))
            }
            None => (vec![READ; count], Some(Gap::UnknownOperator)),
        }
    }
}

/// The operator table's answers, by operator and by which arguments were present.
#[derive(Default)]
pub struct RoleCache(FxHashMap<(NameId, SmallVec<[bool; 16]>), Option<Roles>>);

fn roles<'a>(shared: &'a mut Shared, name: NameId, present: &[bool]) -> Option<&'a Roles> {
    let cache = &mut shared.roles.0;
    if cache.len() >= MAX_CACHED_ROLES {
        cache.clear();
    }
    let look_up = || shared.operators.by_arguments(shared.names.text(name), present);
    cache.entry((name, SmallVec::from_slice(present))).or_insert_with(look_up).as_ref()
}

/// The accesses of tensors in their roles.
pub fn work(tensors: impl IntoIterator<Item = (Tensor, Role)>, gap: Option<Gap>) -> Work {
    let mut work = Work { gap, ..Work::default() };
    for (tensor, role) in tensors {
        let mode = match role.effect {
            Effect::Read => Mode::Read,
            Effect::Write => Mode::Write,
            Effect::Untouched => continue,
        };
        match tensor {
            Tensor::Absent | Tensor::Host => {}
            Tensor::Unreadable => work.miss(Gap::UnreadableTensor),
            Tensor::Device(region) if role.indexed => {
                work.miss(Gap::Indexed);
                work.accesses.push(Access { mode, extent: Extent::Indexed, region });
            }
            Tensor::Device(region) => {
                work.accesses.push(Access { mode, extent: Extent::Exact, region })
            }
        }
    }
    work
}
