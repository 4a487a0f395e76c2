//! The programs and libraries that a process has mapped, and the way to the files behind them.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::MmapOptions;
use nix::unistd::{SysconfVar, sysconf};
use rustc_hash::{FxHashMap, FxHashSet};

use super::procfs;
use super::view::View;

/// A file as `maps` names it, which on overlayfs and btrfs is not as `stat` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
}

/// One loaded copy of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The name that it was loaded by, which may since have gone to another file.
    pub path: PathBuf,
    pub file: FileId,
    /// By address.
    pub mappings: Vec<Mapping>,
}

impl Module {
    /// A page that two segments share is mapped twice; this gives its address as code.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        let places = self.mappings.iter().filter_map(|mapping| {
            let within = file_offset.checked_sub(mapping.offset)?;
            let address = mapping.start.checked_add(within).filter(|&at| at < mapping.end)?;
            Some((!mapping.executable, address))
        });
        places.min().map(|(_, address)| address)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let mapping = self.mappings.iter().find(|it| (it.start..it.end).contains(&address))?;
        mapping.offset.checked_add(address - mapping.start)
    }

    /// Where file offset 0 is mapped.
    pub fn base(&self) -> u64 {
        self.mappings.first().map_or(0, |first| first.start.wrapping_sub(first.offset))
    }

    /// Whether `next` is a further segment, rather than the start of another copy of the file.
    fn continues_with(&self, next: &Mapping, page: u64) -> bool {
        // Several segments can start in the file's first page, but only if all so far end in it.
        next.offset != 0
            || self.mappings.iter().all(|it| it.offset == 0 && it.end - it.start <= page)
    }
}

impl FileId {
    /// Whether the two differ, and yet may be one file, whose probes would fire in both.
    pub fn is_twin_of(self, other: FileId) -> bool {
        self != other && self.may_be(other)
    }

    /// From Linux 6.8, each overlay shows its own device for a file of a layer that they share.
    fn may_be(self, other: FileId) -> bool {
        let virtual_device = |file: FileId| libc::major(file.device) == 0;
        self.inode == other.inode
            && (self.device == other.device || virtual_device(self) || virtual_device(other))
    }
}

/// Every process that has one of `files`, or a twin, mapped as code. It is listed once for each such
/// file, with its own id for that.
pub fn mappers(files: &[FileId]) -> Vec<(u32, FileId)> {
    let mapped = |(pid, _)| {
        let maps = procfs::bytes(procfs::directory(pid).join("maps")).unwrap_or_default();
        let code = lines(&maps).filter(|line| line.mapping.executable).map(|line| line.file);
        let found = code.filter(|id| files.iter().any(|file| file.may_be(*id)));
        found.collect::<FxHashSet<_>>().into_iter().map(move |id| (pid, id))
    };
    procfs::processes().flat_map(mapped).collect()
}

/// `process` is a directory of /proc.
pub(super) fn of(process: &Path) -> io::Result<Vec<Module>> {
    let page = sysconf(SysconfVar::PAGE_SIZE)?.map_or(4096, i64::cast_unsigned);
    Ok(parse(&procfs::bytes(process.join("maps"))?, page))
}

pub(super) fn parse(maps: &[u8], page: u64) -> Vec<Module> {
    let mut modules: Vec<Module> = Vec::new();
    let mut latest: FxHashMap<FileId, usize> = FxHashMap::default();
    for Line { mapping, file, path } in lines(maps) {
        match latest.get(&file).map(|&index| &mut modules[index]) {
            Some(module) if module.continues_with(&mapping, page) => module.mappings.push(mapping),
            _ => {
                latest.insert(file, modules.len());
                modules.push(Module { path: path.to_owned(), file, mappings: vec![mapping] });
            }
        }
    }
    modules.retain(|module| module.mappings.iter().any(|mapping| mapping.executable));
    modules
}

/// Opens `module` through `map_files`, which needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
pub(super) fn open_mapped(process: &Path, module: &Module) -> io::Result<File> {
    // The loader splits data mappings as it relocates them, but leaves the code's range alone.
    let code = module.mappings.iter().find(|it| it.executable).ok_or(io::ErrorKind::NotFound)?;
    let link = process.join(format!("map_files/{:x}-{:x}", code.start, code.end));
    open_verified(&procfs::handle(link)?, module.file)
}

/// Opens `module` by its name in the target's root, after `open_mapped` failed with `first`.
pub(super) fn open_by_name(view: &View, module: &Module, first: &io::Error) -> io::Result<File> {
    let handle = view.resolve(&view.inside(&module.path));
    handle.and_then(|handle| open_verified(&handle, module.file)).map_err(|second| {
        if procfs::is_exhaustion(&second) {
            return second;
        }
        let both = format!("through map_files: {first}; by name: {second}");
        io::Error::new(second.kind(), both)
    })
}

/// Maps the file here to learn what `maps` calls it, since `stat` may call it something else.
fn open_verified(handle: &File, expected: FileId) -> io::Result<File> {
    let file = procfs::open_regular(handle)?;
    let map = MmapOptions::new().len(1).map_raw_read_only(&file)?;
    let (address, maps) = (map.as_ptr() as u64, procfs::bytes("/proc/self/maps")?);
    let ours = lines(&maps).find(|it| (it.mapping.start..it.mapping.end).contains(&address));
    match ours {
        Some(line) if line.file == expected => Ok(file),
        _ => Err(io::Error::other("the file has been replaced since it was loaded")),
    }
}

struct Line<'a> {
    mapping: Mapping,
    file: FileId,
    path: &'a Path,
}

/// The mappings of files, without the inaccessible padding between segments.
fn lines(maps: &[u8]) -> impl Iterator<Item = Line<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(line)
}

fn line(line: &[u8]) -> Option<Line<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let rights = field().filter(|rights| !rights.starts_with("---"))?;
    let offset = hex(field()?)?;
    let (major, minor) = field()?.split_once(':')?;
    let inode = field()?.parse().ok().filter(|&inode| inode != 0)?;
    let path = fields.next()?.trim_ascii_start();
    let executable = rights.contains('x');
    Some(Line {
        mapping: Mapping { start: hex(start)?, end: hex(end)?, offset, executable },
        file: FileId { device: libc::makedev(hex(major)? as u32, hex(minor)? as u32), inode },
        path: Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path))),
    })
}
