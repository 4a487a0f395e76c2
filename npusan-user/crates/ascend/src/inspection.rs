//! What can be said of CANN's libraries from their files alone.

use std::collections::{BTreeMap, BTreeSet};

use super::cann::unknown;
use super::exits::Exits;
use super::library::Library;
use super::site::{Lookup, SiteTable};

#[derive(Default)]
pub struct Inspection {
    /// For each library, the entry of each function that has a site.
    pub entries: Vec<BTreeMap<&'static str, u64>>,
    /// Why each of these functions can return unseen.
    pub unseen_returns: BTreeMap<&'static str, String>,
    /// The functions that take a stream, or are named as if they did, and that have no site.
    pub unknown: BTreeSet<String>,
}

impl Inspection {
    pub fn of(table: &SiteTable, libraries: &[&Library]) -> Self {
        let mut inspection = Self::default();
        for (index, library) in libraries.iter().enumerate() {
            let mut entries = BTreeMap::new();
            if library.has_cann_names {
                let unknown = unknown::functions(&library.elf, table);
                inspection.unknown.extend(unknown.map(|(name, _)| name.to_owned()));
            }
            for &(number, function) in &library.functions {
                let site = table.get(number).filter(|site| site.lookup != Lookup::Unknown);
                let Some(site) = site else { continue };
                entries.insert(site.name, function.offset);
                if site.on_return.is_some() {
                    let problem = match Exits::of(libraries, index, function) {
                        Ok(exits) => problem(&exits),
                        Err(error) => Some(error.to_string()),
                    };
                    inspection.unseen_returns.extend(problem.map(|why| (site.name, why)));
                }
            }
            inspection.entries.push(entries);
        }
        inspection
    }
}

fn problem(exits: &Exits) -> Option<String> {
    match (exits.unresolved.first(), exits.escapes.first()) {
        (Some(symbol), _) => Some(format!("it jumps to {symbol}, whose library was not found")),
        (None, Some(_)) => Some("it can leave by a jump through a pointer".into()),
        (None, None) => None,
    }
}
