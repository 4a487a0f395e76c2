//! A mapped ELF file: its segments, its dynamic section and checked reads by virtual address.
//!
//! Like the loader, this relies on the program headers. Section headers only add `.symtab` and
//! narrow the search for strings.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use npusan_activity::limit;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable};

use super::bytes::string_at;
use super::mapping::Mapping;
use super::symbols::{Function, SymbolTables, Symbols};
use super::{Arch, Error};

type Header = FileHeader64<LE>;

// Linkers write about a dozen program headers and forty dynamic entries.
limit!(PROGRAM_HEADERS = "program headers": 128, "program headers of a file",
    Refuses("The file counts as damaged"));
limit!(DYNAMIC_ENTRIES = "dynamic entries": 4096, "entries of a file's dynamic section",
    Refuses("Further ones are taken for damage, and are not read"));
limit!(CONSTANT_SECTIONS = "constant sections": 32, "`.rodata` sections of a file",
    Detail("Its read-only segments are searched instead"));
/// The part of a loadable segment that the file holds. It lies inside the file, and its
/// addresses are far from overflowing.
struct Segment {
    address: u64,
    offset: u64,
    size: u64,
    executable: bool,
    writable: bool,
}

/// A memory-mapped executable or shared library.
pub struct Elf {
    map: Mapping,
    arch: Arch,
    segments: Vec<Segment>,
    dynamic: Vec<(i64, u64)>,
    /// The address of `.eh_frame_hdr`.
    unwind_table: Option<u64>,
    symbols: SymbolTables,
    /// Every function with a size, and where its name starts, in file order.
    by_offset: OnceLock<Vec<(Function, usize)>>,
}

impl Elf {
    pub fn open(file: &File) -> Result<Self, Error> {
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file").into());
        }
        let map = Mapping::new(file)?;
        if !map.starts_with(&elf::ELFMAG) {
            return Err(Error::NotElf);
        }
        let header = Header::parse(&*map).map_err(|_| Error::Unsupported)?;
        let arch = match (header.endian(), header.e_machine(LE)) {
            (Ok(LE), elf::EM_X86_64) => Arch::X86_64,
            (Ok(LE), elf::EM_AARCH64) => Arch::Aarch64,
            _ => return Err(Error::Unsupported),
        };
        let headers = (header.program_headers(LE, &*map).ok())
            .filter(|headers| headers.len() <= PROGRAM_HEADERS.size)
            .ok_or(Error::Damaged("its program headers are unreadable"))?;
        let of_type = |kind| headers.iter().filter(move |header| header.p_type(LE) == kind);
        let segments = of_type(elf::PT_LOAD)
            .map(|header| segment(header, map.len() as u64))
            .collect::<Result<Vec<_>, _>>()?;
        // Neighbours may share a page. More than that would multiply the work of every search.
        if segments.iter().map(|segment| segment.size).sum::<u64>() > 2 * map.len() as u64 {
            return Err(Error::Damaged("its segments overlap"));
        }
        let dynamic = of_type(elf::PT_DYNAMIC)
            .find_map(|header| header.dynamic(LE, &*map).ok()?)
            .unwrap_or_default()
            .iter()
            .map(|entry| (entry.d_tag(LE), entry.d_val(LE)))
            .take_while(|&(tag, _)| tag != elf::DT_NULL)
            .take(DYNAMIC_ENTRIES.size)
            .collect();
        let unwind_table = of_type(elf::PT_GNU_EH_FRAME).next().map(|header| header.p_vaddr(LE));
        let (symbols, by_offset) = Default::default();
        let mut elf = Self { map, arch, segments, dynamic, unwind_table, symbols, by_offset };
        elf.symbols = SymbolTables::new(|tag| elf.range_from(elf.dynamic(tag)?));
        Ok(elf)
    }

    /// Gives back the pages that have been read, which for torch's libraries is 100 MB. They come
    /// back from the page cache if they are read again.
    pub fn release_pages(&self) {
        self.map.release_pages();
    }

    /// Whether the file has shrunk under a read, which then gave zeros. Whatever was learnt from
    /// the file may be wrong.
    pub fn was_truncated(&self) -> bool {
        self.map.was_truncated()
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The address of `.eh_frame_hdr`.
    pub(super) fn unwind_table(&self) -> Option<u64> {
        self.unwind_table
    }

    /// The GNU build id, in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        let headers = Header::parse(self.bytes()).ok()?.program_headers(LE, self.bytes()).ok()?;
        let note = headers
            .iter()
            .filter_map(|header| header.notes(LE, self.bytes()).ok()?)
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            })?;
        Some(note.desc().iter().take(64).map(|byte| format!("{byte:02x}")).collect())
    }

    /// The file offset of a virtual address. There is none for `.bss`.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segment_at(address).map(|segment| segment.offset + (address - segment.address))
    }

    /// The virtual address of a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let holds = |segment: &&Segment| offset.wrapping_sub(segment.offset) < segment.size;
        self.segments.iter().find(holds).map(|segment| segment.address + (offset - segment.offset))
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub(super) fn symbols(&self) -> Symbols<'_> {
        self.symbols.in_file(&self.map)
    }

    /// The index of functions by offset, which `build` makes at its first use.
    pub(super) fn function_index(
        &self,
        build: impl FnOnce() -> Vec<(Function, usize)>,
    ) -> &[(Function, usize)] {
        self.by_offset.get_or_init(build)
    }

    pub(super) fn dynamic(&self, tag: i64) -> Option<u64> {
        self.dynamics(tag).next()
    }

    pub(super) fn dynamics(&self, tag: i64) -> impl Iterator<Item = u64> {
        self.dynamic.iter().filter(move |entry| entry.0 == tag).map(|entry| entry.1)
    }

    pub(super) fn sections(&self) -> Option<SectionTable<'_, Header>> {
        Header::parse(self.bytes()).ok()?.sections(LE, self.bytes()).ok()
    }

    /// Where in the file the bytes from `address` to the end of its segment lie.
    pub(super) fn range_from(&self, address: u64) -> Option<Range<usize>> {
        let segment = self.segment_at(address)?;
        let start = segment.offset + (address - segment.address);
        Some(start as usize..(segment.offset + segment.size) as usize)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.map.get(self.range_from(address)?)
    }

    pub(super) fn read(&self, address: u64, size: u64) -> Option<&[u8]> {
        self.bytes_from(address)?.get(..size as usize)
    }

    pub fn string(&self, address: u64) -> Option<&[u8]> {
        string_at(self.bytes_from(address)?, 0)
    }

    pub fn is_executable(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.executable)
    }

    /// Each executable segment's address and bytes.
    pub(super) fn executable(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let segments = self.segments.iter().filter(|segment| segment.executable);
        segments.filter_map(|segment| Some((segment.address, self.bytes_from(segment.address)?)))
    }

    /// The address of each constant string equal to `text`. Linkers merge tails, so it may be the
    /// end of a longer one.
    pub fn find_strings(&self, text: &str) -> impl Iterator<Item = u64> {
        self.constants().into_iter().flat_map(move |(address, bytes)| {
            let needle = [text.as_bytes(), b"\0"].concat();
            memchr::memmem::find_iter(bytes, &needle)
                .into_owned()
                .map(move |at| address + at as u64)
        })
    }

    /// The `.rodata*` sections or, failing those, the read-only segments.
    fn constants(&self) -> Vec<(u64, &[u8])> {
        let sections = self.sections().unwrap_or_default();
        let mut ranges: Vec<_> = (sections.iter())
            .filter(|s| sections.section_name(LE, s).is_ok_and(|name| name.starts_with(b".rodata")))
            .map(|section| (section.sh_addr(LE), section.sh_size(LE)))
            .collect();
        if ranges.is_empty() || ranges.len() > CONSTANT_SECTIONS.size {
            let read_only = self.segments.iter().filter(|segment| !segment.writable);
            ranges = read_only.map(|segment| (segment.address, segment.size)).collect();
        }
        ranges
            .into_iter()
            .filter_map(|(start, size)| Some((start, self.read(start, size)?)))
            .collect()
    }
}

fn segment(header: &elf::ProgramHeader64<LE>, file_size: u64) -> Result<Segment, Error> {
    let (address, offset, size) = (header.p_vaddr(LE), header.p_offset(LE), header.p_filesz(LE));
    if size > 0 && offset.saturating_add(size) > file_size {
        return Err(Error::Damaged("it ends before its segments do"));
    }
    if address >= 1 << 56 {
        return Err(Error::Damaged("a segment lies outside the address space"));
    }
    let has = |flag| header.p_flags(LE) & flag != 0;
    Ok(Segment { address, offset, size, executable: has(elf::PF_X), writable: has(elf::PF_W) })
}
