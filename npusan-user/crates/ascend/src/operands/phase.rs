//! The tensors that an operator's first phase lists for libnnopbase: its inputs, then its outputs.

use npusan_activity::{Gap, NameId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{OPERANDS, Tensor, Work, work};
use crate::names;
use crate::operators::{Definition, Listing, Names, Operators, Output, READ, Roles};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Input,
    Output,
}

/// One parameter of an operator, as libnnopbase gets it: a tensor, a list of them, or nothing.
#[derive(Clone)]
pub struct Parameter {
    pub handle: u64,
    /// Each with its own handle.
    pub tensors: SmallVec<[(u64, Tensor); 1]>,
    /// Only a generated operator states it.
    pub side: Option<Side>,
}

impl Parameter {
    fn is_present(&self) -> bool {
        self.tensors.iter().any(|(_, tensor)| *tensor != Tensor::Absent)
    }
}

#[derive(Clone, Default)]
pub struct FirstPhase {
    name: NameId,
    parameters: Vec<Parameter>,
    /// See [`Listing::follows_creation`].
    follows_creation: bool,
}

impl FirstPhase {
    pub fn new(name: NameId) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn name(&self) -> NameId {
        self.name
    }

    pub fn is_empty(&self) -> bool {
        self.parameters.is_empty()
    }

    pub fn add(&mut self, parameter: Parameter) {
        if !OPERANDS.is_reached(self.parameters.len()) {
            self.parameters.push(parameter);
        }
    }

    /// Notes whether the parameters are the tensors that the caller `created`, all of them and in
    /// the same or the reverse order.
    pub fn compare_with(&mut self, created: &[(u64, Tensor)]) {
        let mut unlisted: FxHashMap<u64, usize> =
            created.iter().enumerate().map(|(rank, (handle, _))| (*handle, rank)).collect();
        let rank = |parameter: &Parameter| {
            let members = parameter.tensors.iter().filter(|(handle, _)| *handle != 0);
            members.map(|(handle, _)| unlisted.remove(handle)).min().flatten()
        };
        let present = self.parameters.iter().filter(|parameter| parameter.is_present());
        let ranks: Option<Vec<usize>> = present.map(rank).collect();
        self.follows_creation = unlisted.is_empty()
            && ranks.is_some_and(|ranks| ranks.is_sorted() || ranks.iter().rev().is_sorted());
    }

    fn tensors(&mut self) -> impl Iterator<Item = &mut (u64, Tensor)> {
        self.parameters.iter_mut().flat_map(|parameter| &mut parameter.tensors)
    }

    /// A tensor has moved, and `now` gives its handle and its new place. If that is not one of the
    /// handles here, any of them may be the one.
    pub fn moved(&mut self, now: Option<(u64, Tensor)>) {
        match now.filter(|(moved, _)| self.tensors().any(|(handle, _)| handle == moved)) {
            Some((moved, now)) => (self.tensors().filter(|(handle, _)| *handle == moved))
                .for_each(|(_, tensor)| tensor.clone_from(&now)),
            None => self.tensors().for_each(|(_, tensor)| *tensor = Tensor::Unreadable),
        }
    }

    /// Takes each tensor to be what its handle stands for now.
    pub fn refresh<'a>(&mut self, look_up: impl Fn(u64) -> Option<&'a Tensor>) {
        for (handle, tensor) in self.tensors().filter(|(_, tensor)| *tensor != Tensor::Unreadable) {
            if let Some(now) = look_up(*handle) {
                tensor.clone_from(now);
            }
        }
    }

    /// The accesses of the launch of `launched` that this phase prepared.
    pub fn resolve(
        mut self,
        launched: NameId,
        names: &names::Names,
        operators: &Operators,
    ) -> Work {
        let [launched, prepared] = [launched, self.name].map(|name| names.text(name));
        let names = Names { launched, prepared };
        let known = if self.parameters.iter().all(|parameter| parameter.side.is_some()) {
            self.parameters.sort_by_key(|parameter| parameter.side == Some(Side::Output));
            Some(operators.by_definition(names, &self.definition()))
        } else {
            operators.by_listing(names, &self.listing())
        };
        let (roles, gap) = match known {
            Some(Roles { roles, complete }) => {
                (roles, (!complete).then_some(Gap::AmbiguousArguments))
            }
            None => (vec![READ; self.parameters.len()], Some(Gap::UnknownOperator)),
        };
        let overflow = OPERANDS.is_reached(self.parameters.len()).then_some(Gap::UnseenTensors);
        let tensors = self.parameters.into_iter().zip(roles).flat_map(|(parameter, role)| {
            parameter.tensors.into_iter().map(move |(_, tensor)| (tensor, role))
        });
        work(tensors, overflow.or(gap))
    }

    fn listing(&self) -> Listing {
        let present = self.parameters.iter().map(Parameter::is_present).collect();
        Listing { present, follows_creation: self.follows_creation }
    }

    /// The parameters must be sorted by their sides.
    fn definition(&self) -> Definition {
        let first_output = self.parameters.partition_point(|it| it.side == Some(Side::Input));
        let (inputs, outputs) = self.parameters.split_at(first_output);
        let output = |output: &Parameter| {
            let input = inputs.iter().position(|input| input.handle == output.handle);
            let present = input.map_or(Output::Separate, Output::InPlace);
            if output.is_present() { present } else { Output::Absent }
        };
        Definition {
            inputs: inputs.iter().map(Parameter::is_present).collect(),
            outputs: outputs.iter().map(output).collect(),
        }
    }
}
