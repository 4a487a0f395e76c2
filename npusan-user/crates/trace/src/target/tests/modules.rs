use std::fs::File;
use std::io::{self, Read};

use super::*;
use crate::target::modules::{open_by_name, parse};
use crate::target::view::View;
use crate::target::{Module, mappers, procfs};

fn module(process: &Process, name: &str) -> Module {
    let modules = process.modules().unwrap();
    modules.into_iter().find(|module| module.path.ends_with(name)).expect(name)
}

fn text(file: io::Result<File>) -> String {
    io::read_to_string(file.unwrap()).unwrap()
}

/// As npusan does when it may not use `map_files`.
fn by_name(process: &Process, module: &Module) -> io::Result<File> {
    let view = View::of(&procfs::directory(process.pid())).unwrap();
    open_by_name(&view, module, &io::ErrorKind::PermissionDenied.into())
}

#[test]
fn addresses_and_offsets_agree_with_the_loader() {
    let mut puppet = Puppet::python(
        "pause(ctypes.cast(ctypes.CDLL('libc.so.6').getpid, ctypes.c_void_p).value)",
    );
    let (function, process) = (puppet.hear().parse().unwrap(), puppet.process());
    let libc = module(&process, "libc.so.6");
    let offset = libc.offset_of(function).unwrap();
    assert_eq!(libc.address_of(offset), Some(function));
    assert_eq!((libc.address_of(u64::MAX), libc.offset_of(0)), (None, None));

    let (mut file, mut memory) = (Vec::new(), [0; 16]);
    process.open_module(&libc).unwrap().read_to_end(&mut file).unwrap();
    for (address, offset) in [(function, offset as usize), (libc.base(), 0)] {
        process.read(address, &mut memory).unwrap();
        assert_eq!(memory, file[offset..offset + 16]);
    }
    let program = fs::canonicalize(&*PYTHON).unwrap();
    assert!(process.modules().unwrap().iter().any(|module| module.path == program));
}

#[test]
fn a_file_also_mapped_as_data_keeps_its_base() {
    let maps = b"\
10000-19000 r--p 00000000 fe:00 7    /lib/a b.so
19000-1b000 r-xp 00000000 fe:00 7    /lib/a b.so
1b000-2a000 ---p 00002000 fe:00 7    /lib/a b.so
2a000-2b000 rw-p 00001000 fe:00 7    /lib/a b.so
2b000-2c000 rwxp 00000000 00:00 0 
30000-31000 r--p 00000000 fe:00 8    /lib/tiny.so (deleted)
31000-32000 r-xp 00000000 fe:00 8    /lib/tiny.so (deleted)
40000-41000 r--p 00000000 fe:00 9    /weights
";
    let [large, tiny] = &parse(maps, 0x1000)[..] else { panic!("two modules expected") };
    assert_eq!((large.path.to_str(), large.base()), (Some("/lib/a b.so"), 0x19000));
    assert_eq!((large.address_of(0x1800), large.address_of(0x2000)), (Some(0x1a800), None));
    assert_eq!((tiny.path.to_str(), tiny.base()), (Some("/lib/tiny.so"), 0x30000));
    assert_eq!(tiny.address_of(0x10), Some(0x31010));
}

#[test]
fn a_replaced_library_opens_as_it_was_loaded() {
    let directory = directory_with(&[("lib.so", "old")]);
    let mut puppet = Puppet::under(&[], "code = map_code('lib.so')\npause()", directory.path());
    puppet.hear();
    let process = puppet.process();
    assert_eq!(text(by_name(&process, &module(&process, "lib.so"))), "old");

    shell(directory.path(), "echo new > new.so; mv new.so lib.so");
    let library = module(&process, "lib.so");
    assert_eq!(text(process.open_module(&library)), "old");
    assert!(by_name(&process, &library).unwrap_err().to_string().contains("has been replaced"));
    shell(directory.path(), "rm lib.so; mkfifo lib.so");
    assert!(by_name(&process, &library).unwrap_err().to_string().contains("not a regular file"));
}

#[test]
fn a_library_opens_through_a_containers_overlay_and_root() {
    let directory = directory_with(&[("lower/lib.so", "layer"), ("top/.keep", "")]);
    let script = "assert 0 == os.system('''mount -t tmpfs none top && mkdir top/u top/w top/root &&
    mount -t overlay -o lowerdir=lower,upperdir=top/u,workdir=top/w none top/root''')
code = map_code('top/root/lib.so')
os.chroot('top/root')
pause()
os.unlink('/lib.so')
pause()";
    let start = || Puppet::under(&["unshare", "--mount"], script, directory.path());
    let (mut puppet, mut twin) = (start(), start());
    puppet.hear();
    twin.hear();
    let process = puppet.process();
    let library = module(&process, "lib.so");
    assert!(!library.path.exists());
    assert_eq!(text(process.open_module(&library)), "layer");
    assert_eq!(text(by_name(&process, &library)), "layer");

    let sharing: Vec<_> = mappers(&[library.file]).into_iter().map(|(pid, _)| pid).collect();
    assert!(sharing.contains(&puppet.pid()) && sharing.contains(&twin.pid()), "{sharing:?}");
    assert!(!sharing.contains(&std::process::id()));

    puppet.step();
    assert_eq!(text(process.open_module(&library)), "layer");
}
