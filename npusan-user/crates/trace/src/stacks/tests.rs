//! Tests that need no probes. Those of CPython's layouts run against each interpreter in
//! `NPUSAN_PYTHONS`, a list like PATH, or else `python3`. They need its headers and `cc`.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use bytemuck::{Zeroable, bytes_of};
use npusan_common::stack::{Cursor, Layout, PAGE, Rule, THREAD_STATE_BYTES};

use super::interner::KEYS;
use super::lines::Lines;
use super::python::Unsupported;
use super::sources::{LINE_BYTES, Text};
use super::versions::{OBJECT_TYPE, TYPE_BASIC_SIZE, TYPE_DEALLOC, Version};
use super::*;

const ID: ProcessId = ProcessId(1);

fn pythons() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("NPUSAN_PYTHONS").unwrap_or("python3".into())).collect()
}

/// A process that has printed one line, and waits for its input to end.
struct Running {
    child: Child,
    line: String,
    process: Process,
    modules: Vec<Loaded>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let process = Process::open(child.id()).unwrap();
        let load = |module: Module| {
            let elf = Elf::open(&process.open_module(&module).unwrap()).unwrap();
            (module, Arc::new(elf))
        };
        let modules = process.modules().unwrap().into_iter().map(load).collect();
        Self { child, line: line.trim_end().into(), process, modules }
    }

    fn python(python: &Path, program: &str) -> Self {
        let program = format!("import sys\n{program}\nsys.stdout.flush(); sys.stdin.read()");
        Self::start(Command::new(python).args(["-c", &program]))
    }

    fn version(&self) -> Version {
        Python::find(&self.modules).unwrap().expect("it is Python").version
    }

    fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.process.read(address, &mut bytes).unwrap();
        bytes
    }

    fn word(&self, address: u64) -> u64 {
        bytemuck::pod_read_unaligned(&self.read(address, 8))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}

fn compile(source: &str, arguments: &[&OsStr]) -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let (input, output) = (directory.path().join("in.c"), directory.path().join("out"));
    fs::write(&input, source).unwrap();
    let mut cc = Command::new(env::var_os("NPUSAN_CC").unwrap_or("cc".into()));
    let result = cc.arg(input).args(arguments).arg("-o").arg(&output).output().expect("needs cc");
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    (directory, output)
}

fn payload(kind: u32, subject: u64, detail: u64, data: &[u8]) -> Vec<u8> {
    [bytes_of(&Prefix { kind, len: data.len() as u32, subject, detail }), data].concat()
}

/// Each is a C expression and the value that the tables give it.
fn facts(version: &Version) -> Vec<(String, u64)> {
    let (layout, minor) = (&version.layout, version.minor);
    let frame = if minor < 11 { "PyFrameObject" } else { "_PyInterpreterFrame" };
    let since = |changes: &[(u8, &'static str)]| changes.iter().rfind(|c| c.0 <= minor).unwrap().1;
    let mut fields = vec![
        ("_PyRuntimeState", "interpreters.main", version.main_interpreter),
        ("PyInterpreterState", since(&[(9, "tstate_head"), (11, "threads.head")]), layout.threads),
        ("PyThreadState", "next", Layout::STATE_NEXT as u16),
        ("PyThreadState", "interp", Layout::STATE_INTERPRETER as u16),
        ("PyThreadState", "thread_id", layout.state_pthread),
        ("PyThreadState", "id", layout.state_serial),
        (
            "PyThreadState",
            since(&[(9, "frame"), (11, "cframe"), (13, "current_frame")]),
            layout.state_frame,
        ),
        (frame, since(&[(9, "f_code"), (13, "f_executable")]), layout.frame_code),
        (frame, since(&[(9, "f_back"), (11, "previous")]), layout.frame_previous),
        (
            frame,
            since(&[(9, "f_lasti"), (11, "prev_instr"), (13, "instr_ptr")]),
            layout.frame_position,
        ),
        ("PyCodeObject", "co_name", layout.code_name),
        ("PyCodeObject", "co_filename", layout.code_file),
        ("PyCodeObject", since(&[(9, "co_lnotab"), (10, "co_linetable")]), layout.code_lines),
        ("PyCodeObject", "co_firstlineno", version.code_first_line),
        ("PyObject", "ob_type", OBJECT_TYPE as u16),
        ("PyTypeObject", "tp_basicsize", TYPE_BASIC_SIZE as u16),
        ("PyTypeObject", "tp_dealloc", TYPE_DEALLOC as u16),
        ("PyVarObject", "ob_size", Layout::OBJECT_LENGTH as u16),
        ("PyBytesObject", "ob_sval", Layout::BYTES_DATA as u16),
        ("PyASCIIObject", "length", Layout::OBJECT_LENGTH as u16),
        ("PyASCIIObject", "state", Layout::STRING_STATE as u16),
    ];
    let mut facts = vec![
        ("PY_MINOR_VERSION".into(), minor.into()),
        ("sizeof(PyASCIIObject)".into(), layout.ascii_data.into()),
        ("sizeof(PyCompactUnicodeObject)".into(), layout.unicode_data.into()),
        (format!("sizeof(PyThreadState) >= {THREAD_STATE_BYTES}"), 1),
        (
            format!(
                "offsetof({frame}, {}) >= {}",
                since(&[(9, "f_localsplus"), (11, "localsplus")]),
                layout.frame_size
            ),
            1,
        ),
    ];
    if let Some(at) = version.code_first_traceable {
        fields.push(("PyCodeObject", "_co_firsttraceable", at));
        fields.push(("PyCodeObject", "co_code_adaptive", layout.code_size));
    }
    if layout.cframe_frame != Layout::ABSENT {
        fields.push(("_PyCFrame", "current_frame", layout.cframe_frame));
    }
    if layout.shim_owner != Layout::ABSENT {
        fields.push((frame, "owner", layout.frame_owner));
        facts.push(("FRAME_OWNED_BY_CSTACK".into(), layout.shim_owner.into()));
    }
    let offset =
        |(of, field, at): (&str, &str, u16)| (format!("offsetof({of}, {field})"), at.into());
    facts.extend(fields.into_iter().map(offset));
    facts
}

#[test]
fn the_layouts_are_those_of_the_headers() {
    const INCLUDES: &str = "#define Py_BUILD_CORE 1
        #include <stddef.h>
        #include <Python.h>
        #include <frameobject.h>
        #include <internal/pycore_runtime.h>
        #include <internal/pycore_interp.h>
        #if PY_MINOR_VERSION >= 11
        #include <internal/pycore_frame.h>
        #endif\n";
    for python in pythons() {
        let running =
            Running::python(&python, "import sysconfig; print(sysconfig.get_path('include'))");
        let check = |(expression, value)| {
            format!("_Static_assert(({expression}) == {value}, \"{}\");\n", python.display())
        };
        let checks: String = facts(&running.version()).into_iter().map(check).collect();
        compile(&format!("{INCLUDES}{checks}"), &["-c", "-I", &running.line].map(OsStr::new));
    }
}

#[test]
fn line_tables_give_the_lines_that_python_does() {
    const PROGRAM: &str = r#"
import argparse, asyncio.tasks, dis, json, typing
def every(code):
    yield code
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            yield from every(constant)
def lines(code):
    if hasattr(code, "co_lines"):
        return [line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)]
    starts, line = dict(dis.findlinestarts(code)), 0
    return [line := starts.get(at, line) for at in range(0, len(code.co_code), 2)]
def table(code):
    return list(code.co_linetable if hasattr(code, "co_lines") else code.co_lnotab)
sources = [open(module.__file__).read() for module in (argparse, asyncio.tasks, typing)]
sources.append("f(" + "\n" * 9000 + "g(), " * 200 + ")\nwhile x:" + "\n" * 300 + " y()")
codes = [code for source in sources for code in every(compile(source, "", "exec"))]
print(json.dumps([(code.co_firstlineno, table(code), lines(code)) for code in codes]))"#;
    for python in pythons() {
        let running = Running::python(&python, PROGRAM);
        let minor = running.version().minor;
        let codes: Vec<(u32, Vec<u8>, Vec<u32>)> = serde_json::from_str(&running.line).unwrap();
        assert!(codes.len() > 200);
        for (first_line, table, expected) in codes {
            let lines = Lines::decode(minor, first_line, &table);
            let found: Vec<_> = (0..expected.len() as u32).map(|at| lines.at(2 * at)).collect();
            assert_eq!(found, expected, "3.{minor}, the code at line {first_line}");
        }
    }
}

#[test]
fn the_configuration_leads_to_the_main_thread() {
    for python in pythons() {
        let running = Running::python(&python, "print()");
        let setup = Stacks::new().inspect(ID, &running.process, &running.modules);
        let (config, layout) = (setup.config, setup.config.layout);
        let state = running.word(running.word(config.interpreter) + u64::from(layout.threads));
        let pthread = running.word(state + u64::from(layout.state_pthread));
        assert_eq!(
            running.word(pthread + u64::from(config.pthread_tid)) as u32,
            running.child.id()
        );

        let python = Python::find(&running.modules).unwrap().unwrap();
        let dealloc = running.modules[python.module].0.address_of(python.code_dealloc);
        assert_eq!(Some(running.word(python.code_types[0] + TYPE_DEALLOC)), dealloc);
        assert_eq!(setup.probes.len(), 1);
    }
}

/// Sends a code object's header, and its parts as the probe does those that it cannot read.
fn stack_in_unread_code(
    stacks: &mut Stacks,
    running: &Running,
    code: u64,
    key: u64,
) -> Box<[Frame]> {
    let version = running.version();
    let (layout, size) = (version.layout, version.layout.code_size);
    stacks.record(ID, &payload(kind::CODE, code, code, &running.read(code, size.into())));
    let parts = [layout.code_name, layout.code_file, layout.code_lines];
    for (kind, at) in [kind::NAME, kind::FILE, kind::LINES].into_iter().zip(parts) {
        stacks.record(ID, &payload(kind, code, running.word(code + u64::from(at)), &[0; 40]));
    }
    let position = if version.minor < 11 { 0 } else { code + u64::from(size) + 2 };
    stacks.record(ID, &payload(kind::PYTHON, key, 1, bytes_of(&PythonFrame { code, position })));
    stacks.resolve(ID, key).1.unwrap_or_default()
}

#[test]
fn what_the_probe_could_not_read_is_read_later() {
    const PROGRAM: &str = r#"
names = ["plain", "caf\xe9", "\u6d41", "\U00020000"]
for name in names:
    exec(compile(f"\n\ndef {name}():\n  f()", name + ".py", "exec"))
print(*[id(globals()[name].__code__) for name in names], id(names))"#;
    for python in pythons() {
        let running = Running::python(&python, PROGRAM);
        let mut stacks = Stacks::new();
        stacks.inspect(ID, &running.process, &running.modules);
        let addresses: Vec<u64> = running.line.split(' ').map(|at| at.parse().unwrap()).collect();
        for (name, &code) in ["plain", "café", "流", "\u{20000}"].into_iter().zip(&addresses) {
            let frames = stack_in_unread_code(&mut stacks, &running, code, code);
            let found = (&*frames[0].file, frames[0].line, &*frames[0].function);
            assert_eq!(found, (&*format!("{name}.py"), 4, name));
        }
        // The last address is that of a list.
        assert!(stack_in_unread_code(&mut stacks, &running, addresses[4], 1).is_empty());
    }
}

fn library(source: &str) -> Vec<Loaded> {
    let (_directory, path) = compile(source, &["-shared", "-fPIC"].map(OsStr::new));
    let elf = Arc::new(Elf::open(&File::open(&path).unwrap()).unwrap());
    let file = crate::target::FileId { device: 0, inode: 0 };
    vec![(Module { path, file, mappings: Vec::new() }, elf)]
}

#[test]
fn an_unknown_python_gets_a_reason_and_no_stacks() {
    const PYTHON: &str = "void Py_GetVersion(void) {} char _PyRuntime[999] = {1};";
    let with = |version: &str, code_size: u32| {
        library(&format!(
            "{PYTHON} const long Py_Version = {version};
             long PyCode_Type[9] = {{[4] = {code_size}, [6] = (long)Py_GetVersion}};"
        ))
    };
    let problem = |modules: Vec<Loaded>| Python::find(&modules).err();
    assert_eq!(problem(with("0x030c01f0", 192)), None);
    assert_eq!(problem(with("0x030c00c1", 192)), None);
    assert_eq!(
        problem(with("0x030c00b1", 192)),
        Some(Unsupported::Version("3.12 alpha or beta".into()))
    );
    assert_eq!(problem(with("0x030d00f0", 216)), Some(Unsupported::Build(13)));
    assert_eq!(problem(library(PYTHON)), Some(Unsupported::Version("3.8 or older".into())));

    let process = Process::open(std::process::id()).unwrap();
    let setup = Stacks::new().inspect(ID, &process, &with("0x030e00f0", 208));
    assert!(setup.problem.unwrap().contains("Python 3.14"));
    assert_eq!((setup.config, setup.probes.len()), (Config::zeroed(), 0));
}

#[test]
fn a_copied_stack_is_unwound_without_frame_pointers() {
    // `stop` gives the registers at its call, as a probe at its entry would see them in its caller.
    const PROGRAM: &str = r#"
        #include <alloca.h>
        #include <stdio.h>
        __attribute__((noinline)) int stop(void) {
            void **own = __builtin_frame_address(0);
            printf("%lu %lu %lu\n", (long)__builtin_return_address(0) - 1,
                   (long)__builtin_dwarf_cfa(), (long)own[0]);
            fflush(stdout);
            return getchar();
        }
        __attribute__((noinline)) int inner(void) { volatile char a[5000]; return a[stop() & 1]; }
        __attribute__((noinline)) int sized(int n) { volatile char *a = alloca(n); return a[inner() & 1]; }
        __attribute__((noinline)) int outer(int n) asm("_ZN5model7forwardEi");
        int outer(int n) { return sized(n * 100) + 1; }
        int main(int count, char **words) { return !outer(count); }"#;
    let (_directory, path) = compile(PROGRAM, &["-O2", "-fomit-frame-pointer"].map(OsStr::new));
    let running = Running::start(&mut Command::new(&path));
    let words: Vec<u64> = running.line.split(' ').map(|word| word.parse().unwrap()).collect();
    let &[address, stack, frame] = &words[..] else { panic!("{words:?}") };
    let mut copy = StackCopy::zeroed();
    copy.start = Cursor { address, stack, frame, link: 0, limit: stack + (16 << 10) };
    for (page, at) in copy.pages.iter_mut().zip((stack & !(PAGE as u64 - 1)..).step_by(PAGE)) {
        let _ = running.process.read(at, page);
    }

    let mut stacks = Stacks::new();
    stacks.inspect(ID, &running.process, &running.modules);
    stacks.record(ID, &payload(kind::COPY, 7, 7, bytes_of(&copy)));
    let frames = stacks.resolve(ID, 7).1.unwrap();
    let names: Vec<_> = frames.iter().map(|frame| &*frame.function).collect();
    assert_eq!(names[..4], ["inner", "sized", "model::forward", "main"]);
    assert_eq!(names.last(), Some(&"_start"));
    assert!(frames[0].native && Path::new(&*frames[0].file) == path);
    assert_eq!(stacks.symbol(ID, address).as_deref(), Some("inner"));
}

#[test]
fn a_leaf_returns_through_the_link_register_only_once() {
    let leaf = Rule { base: Rule::STACK, ..Rule::default() };
    let signed = 0x2a << 48 | 0x1004;
    let mut cursor = Cursor { address: 1, stack: 64, frame: 0, link: signed, limit: 128 };
    assert!(cursor.step(&leaf, |_| unreachable!()));
    assert_eq!((cursor.address, cursor.stack), (0x1003, 64));
    assert!(!cursor.step(&leaf, |_| unreachable!()));
}

#[test]
fn names_are_demangled_and_bounded() {
    assert_eq!(native::demangle("_ZN2at4_ops3mul4callERKNS_6TensorE"), "at::_ops::mul::call");
    assert_eq!(native::demangle("f"), "f");
    assert_eq!(native::demangle("_Z!"), "_Z!");
    let long = native::demangle(&format!("_ZN{}Ev", format!("40{}", "x".repeat(40)).repeat(30)));
    assert!(long.starts_with("xxx") && long.len() == 512, "{long}");
}

fn places(line: u32) -> Vec<BareFrame> {
    vec![BareFrame { file: "a.py".into(), function: "f".into(), line, native: false }]
}

#[test]
fn equal_stacks_share_an_id_and_ids_come_in_order() {
    let (mut interner, other) = (Interner::default(), ProcessId(2));
    for (key, line) in [((ID, 1), 10), ((ID, 2), 20), ((other, 1), 20)] {
        interner.define(key, 0, places(line), |_, _| true);
    }
    let shared = |line| places(line).into_iter().map(Arc::new).collect::<Vec<_>>();
    assert_eq!(interner.resolve(ID, 2), (StackId(1), Some(&*shared(20))));
    assert_eq!(interner.resolve(other, 1), (StackId(1), None));
    assert_eq!(interner.resolve(ID, 1), (StackId(2), Some(&*shared(10))));
    assert_eq!(interner.resolve(other, 2), (StackId::NONE, None));
    interner.forget(ID);
    assert_eq!(interner.resolve(ID, 1).0, StackId::NONE);
    assert_eq!(interner.resolve(other, 1).0, StackId(1));
}

#[test]
fn past_the_cap_a_new_stack_is_unknown_and_old_ones_stay() {
    let mut interner = Interner::default();
    let mut define = |key: u64, line| {
        let file = "a".repeat(1 << 16).into();
        let places = vec![BareFrame { file, function: "f".into(), line, native: false }];
        interner.define((ID, key), 0, places, |_, _| true);
        interner.resolve(ID, key).0
    };
    let known = (1..2000).take_while(|&line| define(line.into(), line) != StackId::NONE).count();
    assert!((1000..1024).contains(&known), "{known}");
    assert_eq!(define(5000, 7), StackId(7));
}

#[test]
fn keys_of_past_eras_make_room_and_current_ones_stay() {
    let (mut interner, quiet) = (Interner::default(), ProcessId(2));
    interner.define((quiet, 1), 0, places(1), |_, _| true);
    for key in 1..2 * KEYS.size as u64 {
        interner.define((ID, key), key, places(2), |process, _| process == quiet);
        assert_ne!(interner.resolve(ID, key.saturating_sub(100).max(1)).0, StackId::NONE);
    }
    assert_eq!(interner.resolve(ID, 1).0, StackId::NONE);
    assert_ne!(interner.resolve(quiet, 1).0, StackId::NONE);
}

#[test]
fn a_source_is_decoded_as_its_coding_line_says() {
    let last = |head: &str, line: &[u8]| {
        let text = Text::new(&[head.as_bytes(), line].concat());
        text.line(head.lines().count() as u32 + 1).unwrap().to_owned()
    };
    for head in ["# coding: gbk\n", "#!/bin/python\r\n# -*- coding=CP936 -*-\r\n"] {
        assert_eq!(last(head, b"\xd6\xd0"), "中");
    }
    assert_eq!(last("# vim: set fileencoding=latin_1 :\n", b"\xe9"), "é");
    for head in ["import os\n# coding: gbk\n", "\n\n# coding: gbk\n", "# coding: utf-8\n"] {
        assert_eq!(last(head, "中".as_bytes()), "中");
    }
}

#[test]
fn source_lines_are_numbered_as_python_numbers_them() {
    let text = Text::new(
        &format!("\u{feff}one\r\n\n  three\rfour\x0c\n{}", "é".repeat(LINE_BYTES.size))
            .into_bytes(),
    );
    let lines: Vec<_> = (0..5).map(|number| text.line(number)).collect();
    assert_eq!(lines, [None, Some("one"), Some(""), Some("  three"), Some("four\x0c")]);
    assert_eq!((text.line(5).map(str::len), text.line(6)), (Some(LINE_BYTES.size), None));
}

#[test]
fn damaged_records_cause_no_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for python in pythons() {
        let running = Running::python(&python, "def f(): pass\nprint(id(f.__code__))");
        let code: u64 = running.line.parse().unwrap();
        let header = running.read(code, running.version().layout.code_size.into());
        let mut stacks = Stacks::new();
        stacks.inspect(ID, &running.process, &running.modules);
        let mut resolved = 0;
        for key in 0..3000 {
            let mut word = || [0, 1, 0x24, 0xa8, code, u64::MAX, random.u64(..)][random.usize(..7)];
            let (detail, words): (_, Vec<_>) = (word(), (0..key % 12).map(|_| word()).collect());
            let kind = random.u32(..9);
            let mut data = bytemuck::cast_slice(&words).to_vec();
            match kind {
                kind::CODE => data = [&header[..16], &data, &header[16 + data.len()..]].concat(),
                kind::COPY => data.resize(size_of::<StackCopy>(), 0xff),
                _ => {}
            }
            let subject = if kind < kind::CODE { key } else { code };
            let record = payload(kind, subject, detail, &data);
            stacks.record(ID, &record[..random.usize(..record.len())]);
            stacks.record(ID, &record);
            resolved += usize::from(stacks.resolve(ID, key).0 != StackId::NONE);
        }
        assert!(resolved > 100);
    }
}
