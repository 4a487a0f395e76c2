//! `npusan doctor --library` for one of CANN's libraries, with those that it loads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use npusan_activity::{Needs, limit};
use npusan_ascend::{Inspection, Library, Mode, SiteTable};
use npusan_elf::Elf;
use npusan_observe::units::counted;
use npusan_report::safe;
use serde::Serialize;

limit!(DEPENDENCIES = "library dependencies": 256, "libraries that `doctor --library` opens",
    Detail("A jump into a further one is reported as not followed"));

pub const CURE: &str = "use another release of CANN, or an npusan newer than this one";

#[derive(Debug, Serialize)]
pub struct CannReport {
    /// The entry of each probed function that the library itself defines.
    file_offsets: BTreeMap<&'static str, u64>,
    /// Why the return of a function, here or in a dependency, may not be seen.
    missing: BTreeMap<&'static str, String>,
    /// A call of one of these is a doubt.
    unknown_functions: BTreeSet<String>,
    /// How many probed functions it and each of its dependencies define, where they define any.
    libraries: BTreeMap<String, usize>,
    /// The dependencies that lie neither beside it nor on `LD_LIBRARY_PATH`, such as libc.
    not_found: BTreeSet<String>,
    arch: &'static str,
    build_id: Option<String>,
}

/// Gives `None` if neither the library nor a dependency is one of CANN's.
pub fn inspect(path: &Path, elf: Elf) -> Option<CannReport> {
    let needs = Needs { checks: true, ranges: true, ..Needs::default() };
    let table = SiteTable::new(needs, Mode::Attach);
    let (arch, build_id) = (elf.arch().name(), elf.build_id());
    let (files, not_found) = with_dependencies(path, elf);
    let (names, libraries): (Vec<_>, Vec<_>) =
        files.into_iter().map(|(name, elf)| (name, Library::analyse(elf, &table))).unzip();
    if !libraries.iter().any(Library::is_part_of_cann) {
        return None;
    }
    let Inspection { entries, unseen_returns, unknown } =
        Inspection::of(&table, &Vec::from_iter(&libraries));
    let counts = names.into_iter().zip(entries.iter().map(BTreeMap::len));
    Some(CannReport {
        libraries: counts.filter(|(_, count)| *count > 0).collect(),
        file_offsets: entries.into_iter().next()?,
        missing: unseen_returns,
        unknown_functions: unknown,
        not_found,
        arch,
        build_id,
    })
}

/// The library and all that it needs, each with its name, and the names that were not found.
fn with_dependencies(path: &Path, elf: Elf) -> (Vec<(String, Elf)>, BTreeSet<String>) {
    let beside = [Some(path.to_owned()), path.canonicalize().ok()];
    let mut folders: Vec<PathBuf> =
        beside.iter().flatten().filter_map(|path| Some(path.parent()?.to_owned())).collect();
    let search_path = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    folders.extend(search_path.iter().flat_map(env::split_paths));
    let arch = elf.arch();
    let open = |name: &str| {
        // Only a regular file is opened, since a FIFO would wait for a writer.
        let paths = folders.iter().map(|folder| folder.join(name)).filter(|path| path.is_file());
        let mut elves = paths.filter_map(|path| Elf::open(&File::open(path).ok()?).ok());
        elves.find(|elf| elf.arch() == arch)
    };

    let name = path.file_name().unwrap_or_default().display().to_string();
    let (mut files, mut not_found) = (vec![(name, elf)], BTreeSet::new());
    let mut next = 0;
    while let Some((_, elf)) = files.get(next) {
        next += 1;
        for name in elf.needed().map(str::to_owned).collect::<Vec<_>>() {
            if files.iter().any(|(known, _)| *known == name) {
                continue;
            }
            match (!DEPENDENCIES.is_reached(files.len())).then(|| open(&name)).flatten() {
                Some(elf) => files.push((name, elf)),
                None => _ = not_found.insert(name),
            }
        }
    }
    (files, not_found)
}

/// What both forms of `doctor` say of the functions that npusan does not know.
pub fn describe_unknown(names: &BTreeSet<String>) -> String {
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    format!("npusan does not know what these do, so a call of one is a doubt: {}", names.join(", "))
}

impl CannReport {
    pub fn is_complete(&self) -> bool {
        self.missing.is_empty()
    }
}

impl fmt::Display for CannReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let build_id = self.build_id.as_deref().unwrap_or("none");
        writeln!(out, "CANN for {}, build id {build_id}", self.arch)?;
        for (name, count) in &self.libraries {
            writeln!(out, "  {}: {}", safe::text(name), counted(*count as u64, "probe site"))?;
        }
        for (name, why) in &self.missing {
            writeln!(out, "  {name}: its return can be MISSED: {}", safe::text(why))?;
        }
        if !self.unknown_functions.is_empty() {
            writeln!(out, "{}.", safe::text(&describe_unknown(&self.unknown_functions)))?;
        }
        if self.is_complete() {
            return write!(out, "Every return of every probed function was found.");
        }
        for name in &self.not_found {
            writeln!(out, "{} was not found beside it or on LD_LIBRARY_PATH.", safe::text(name))?;
        }
        write!(out, "A missed return counts as a lost record. If no library is lacking, {CURE}.")
    }
}
