//! A catalog of names, processes and streams, for observers that show no stacks.

use crate::activity::{Activity, Catalog, Kind};
use crate::report::safe;

/// All of its text is fit for a terminal.
#[derive(Default)]
pub struct Names(Catalog);

impl Names {
    pub fn observe(&mut self, activity: &Activity) {
        if !matches!(activity.kind, Kind::Stack { .. }) {
            self.0.observe(safe::activity(activity).as_ref().unwrap_or(activity));
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.0
    }
}
