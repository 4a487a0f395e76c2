//! An operator's tensor parameters, and what several readings of one launch agree on.

use super::{Effect, Role, Roles};

pub const READ: Role = Role { effect: Effect::Read, indexed: false };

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
    pub length: Length,
    /// It may leave no trace at all: an empty `optional`, a `nullptr` or an empty list.
    pub optional: bool,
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

impl Signature {
    pub fn new(parameters: Vec<Parameter>) -> Signature {
        Signature { parameters, variants: Vec::new(), declared: None }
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
        self.doubted |= old.effect != new.effect || !parameter.certain;
        self.role = Some(if old.effect == new.effect {
            Role { effect: new.effect, indexed: old.indexed || new.indexed }
        } else {
            Role { effect: Effect::Read, indexed: is_partial(old) || is_partial(new) }
        });
    }

    pub fn untouched() -> Agreement {
        Agreement { role: Some(Role { effect: Effect::Untouched, indexed: false }), doubted: false }
    }

    pub fn roles(agreements: &[Agreement]) -> Roles {
        Roles {
            roles: agreements.iter().map(|a| a.role.unwrap_or(READ)).collect(),
            complete: agreements.iter().all(|a| !a.doubted),
        }
    }
}
