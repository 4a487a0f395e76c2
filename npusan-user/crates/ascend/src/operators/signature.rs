//! An operator's tensor parameters, and what several readings of one launch agree on.

use super::{Effect, Role, Roles};

pub const READ: Role = Role { effect: Effect::Read, indexed: false };
pub const WRITE: Role = Role { effect: Effect::Write, indexed: false };
pub const UNTOUCHED: Role = Role { effect: Effect::Untouched, indexed: false };

#[derive(Clone, Debug)]
pub struct Signature {
    /// In argument order.
    pub parameters: Vec<Parameter>,
    /// Other lengths that its lists can have, where one pattern would be too loose.
    pub variants: Vec<Vec<Parameter>>,
    pub declared: Option<Declared>,
}

/// The names in the operator's own `DFX_IN` and `DFX_OUT` lists.
#[derive(Clone, Debug)]
pub struct Declared {
    pub inputs: Vec<&'static str>,
    pub outputs: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// Empty in the user's file, where nothing refers to a parameter.
    pub name: &'static str,
    /// Its place among the operator's tensor parameters.
    pub position: usize,
    pub length: Length,
    /// It may leave no trace at all: an empty `optional`, a `nullptr` or an empty list.
    pub optional: bool,
    /// What a single tensor must hold, where the table says so.
    pub items: Option<Items>,
    pub role: Role,
    /// False for a read that may really be a write.
    pub certain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    One,
    /// A list of one or more.
    Any,
    /// A list as long as the operator's other `Shared` lists.
    Shared,
    /// A list that callers always leave empty.
    Empty,
}

/// The kinds of element that tell one parameter from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Items {
    /// Integers of 32 or 64 bits.
    Indices,
    /// Floating-point numbers of 16 bits or more.
    Floats,
    Other,
}

impl Parameter {
    /// One tensor, which is always passed.
    pub fn new(position: usize, role: Role) -> Parameter {
        Parameter {
            name: "",
            position,
            length: Length::One,
            optional: false,
            items: None,
            role,
            certain: true,
        }
    }

    /// The parameter as libnnopbase gets it, where a whole list is one entry.
    pub fn as_one_entry(&self) -> Parameter {
        let optional = self.optional || self.length == Length::Empty;
        Parameter { length: Length::One, optional, ..*self }
    }
}

impl Signature {
    pub fn new(parameters: Vec<Parameter>) -> Signature {
        Signature { parameters, variants: Vec::new(), declared: None }
    }

    pub fn has_indexed_parameter(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.role.indexed)
    }

    /// The role of a tensor that could be any of the parameters. Even a whole read would claim
    /// too much if one of them is indexed or untouched.
    fn safest_role(&self) -> Role {
        Role { effect: Effect::Read, indexed: self.parameters.iter().any(|p| is_partial(p.role)) }
    }

    /// The answer for a launch that fits no reading.
    pub fn unresolved(&self, count: usize) -> Roles {
        Roles { roles: vec![self.safest_role(); count], complete: false }
    }
}

fn is_partial(role: Role) -> bool {
    role.indexed || role.effect == Effect::Untouched
}

/// What all the parameters proposed for one tensor have in common.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    role: Option<Role>,
    doubted: bool,
}

impl Agreement {
    pub fn propose(&mut self, parameter: &Parameter) {
        let new = parameter.role;
        let old = self.role.unwrap_or(new);
        let indexed = is_partial(old) || is_partial(new);
        let agreed = if old.effect == new.effect {
            Some(Role { effect: new.effect, indexed: old.indexed || new.indexed })
        } else if old.effect.writes() && new.effect.writes() {
            Some(Role { effect: Effect::MaybeWrite, indexed })
        } else {
            None
        };
        self.doubted |= agreed.is_none() || !parameter.certain;
        self.role = agreed.or(Some(Role { effect: Effect::Read, indexed }));
    }

    /// The tensor's role is beyond doubt.
    pub fn settled(role: Role) -> Agreement {
        Agreement { role: Some(role), doubted: false }
    }

    /// The operator lists the tensor among its outputs, which overrules a plain read.
    pub fn confirm_write(&mut self) {
        if let Some(role @ Role { effect: Effect::Read, .. }) = &mut self.role
            && !self.doubted
        {
            role.effect = Effect::Write;
        }
    }

    pub fn roles(agreements: &[Agreement]) -> Roles {
        Roles {
            roles: agreements.iter().map(|a| a.role.unwrap_or(READ)).collect(),
            complete: agreements.iter().all(|a| !a.doubted),
        }
    }
}
