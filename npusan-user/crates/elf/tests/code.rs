//! Landings, returns and references. x86_64.s and aarch64.s label the expected places.

use npusan_elf::instruction::Reference;
use npusan_elf::{Arch, Error, Function, Return, Way};
use npusan_testing::libraries::{ARCHES, Library, library, open};

/// The offsets of the labels that start with `prefix`, in order.
fn labelled(library: &Library, prefix: &str) -> Vec<u64> {
    let names = library.symbols().into_iter().filter(|symbol| symbol.0.starts_with(prefix));
    let mut offsets: Vec<_> = names.map(|symbol| library.offset(&symbol.0)).collect();
    offsets.sort_unstable();
    offsets
}

#[test]
fn a_probe_moves_only_while_the_arguments_stand() {
    for arch in ARCHES {
        let library = library(arch, &format!("{arch}.s"), &[]);
        let elf = open(&library.stripped);
        assert!(elf.functions().count() > 15);
        for (name, Function { offset, .. }) in elf.functions() {
            let expected = |label| labelled(&library, &format!("{name}.{label}")).pop();
            let (landing, framed) = (expected("landing"), expected("framed"));
            assert_eq!(elf.landing(offset), landing.unwrap_or(offset), "{name} on {arch}");
            assert_eq!(
                elf.landing_with_frame(offset),
                framed.unwrap_or(offset),
                "{name} on {arch}"
            );
        }
        assert_eq!(elf.landing(u64::MAX), u64::MAX);
    }
}

#[test]
fn every_way_out_is_found_or_the_function_is_refused() {
    let import = |name: &str| Way::Import(name.into());
    // Without binding at load, with it, and with a PLT whose entries are marked and checked.
    for (arch, flag) in [
        (Arch::X86_64, "-Wl,-z,lazy"),
        (Arch::X86_64, "-Wl,-z,now,-z,ibtplt"),
        (Arch::Aarch64, "-Wl,-z,lazy"),
        (Arch::Aarch64, "-Wl,-z,now,-z,force-bti,-z,pac-plt"),
    ] {
        let library = library(arch, &format!("{arch}.s"), &[flag]);
        let elf = open(&library.stripped);
        for (name, function) in elf.functions() {
            let found = elf.returns(function);
            if name == "escapes_by_nonsense" {
                assert!(matches!(found, Err(Error::Undecodable(_))));
                continue;
            }
            let found = found.unwrap();
            assert_eq!(elf.returns(Function { size: 0, ..function }).unwrap(), found);
            let (rets, jumps): (Vec<_>, Vec<_>) =
                found.into_iter().partition(|it| matches!(it.way, Way::Ret(_)));
            let offsets: Vec<_> = rets.iter().map(|it| it.offset).collect();
            assert_eq!(offsets, labelled(&library, &format!("{name}.ret")), "{name}");
            let expected = match name {
                "escapes_by_plt" => vec![import("cheap_entry")],
                "escapes_by_got" | "escapes_or_returns" => vec![import("elsewhere")],
                "escapes_by_pointer" | "escapes_by_variable" => vec![Way::Pointer],
                "changes_stack_argument" | "loops_from_cold_part" | "tail_calls" => {
                    vec![Way::Local]
                }
                _ => vec![],
            };
            let ways: Vec<_> = jumps.into_iter().map(|it| it.way).collect();
            assert_eq!(ways, expected, "{name} on {arch} with {flag}");
        }
    }
}

#[test]
fn the_stack_check_stands_in_for_a_return_that_only_drops_the_frame() {
    let library = library(Arch::X86_64, "epilogues.s", &[]);
    let elf = open(&library.stripped);
    assert_eq!(elf.functions().count(), 10);
    for (name, function) in elf.functions() {
        let [Return { offset, way: Way::Ret(epilogue) }] = elf.returns(function).unwrap()[..]
        else {
            panic!("{name}")
        };
        let expected = match name {
            "pops" => Some((12, 0, 0x128)),
            "leaves" => Some((0, 1, 8)),
            "moves_twice" => Some((3, 1, 8)),
            "as_llvm_does" => Some((0, 0, 24)),
            _ => None,
        };
        let summary = epilogue.map(|it| (it.result, it.from_frame_pointer, it.distance));
        assert_eq!(summary, expected, "{name}");
        match labelled(&library, &format!("{name}.check")).pop() {
            Some(check) => assert_eq!(offset, check, "{name}"),
            None => assert_eq!(library.stripped[offset as usize], 0xc3, "{name}"),
        }
    }
}

#[test]
fn a_cold_part_is_told_from_a_function() {
    for arch in ARCHES {
        let library = library(arch, &format!("{arch}.s"), &[]);
        let elf = open(&library.stripped);
        for (name, cold) in [("loops_from_cold_part.cold", true), ("loops_from_cold_part", false)] {
            let (address, size) = library.symbol(name);
            let extent = elf.extent(address + size - 1).unwrap();
            assert_eq!((extent.start, extent.end, extent.cold), (address, address + size, cold));
        }
    }
}

/// The scan works in chunks and in windows of 64 KiB, so calls are planted across their edges.
#[test]
fn the_x86_scan_misses_no_call() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let address = random.u64(1 << 20..1 << 30);
        let to = random.u64(..1 << 30);
        let mut code = vec![0x90; 600_000];
        let window = (to.wrapping_sub(address + 4) & 0xffff) as usize;
        let edges = [window + (2 << 16), 256 << 10, 512 << 10];
        let mut places = edges.map(|edge| edge + random.usize(..9) - 4).to_vec();
        places.extend([1, code.len() - 4]);
        places.sort_unstable();
        for &place in &places {
            let distance = to.wrapping_sub(address + place as u64 + 4) as u32;
            code[place - 1] = 0xe8;
            code[place..place + 4].copy_from_slice(&distance.to_le_bytes());
        }
        let mut found = Vec::new();
        Arch::X86_64.scan(&code, address, &[to], &mut |reference| found.push(reference));
        let call = |&place: &usize| Reference { from: address + place as u64, to, call: true };
        assert_eq!(found, places.iter().map(call).collect::<Vec<_>>());
    }
}

#[test]
fn an_aarch64_page_is_followed_only_while_its_register_keeps_it() {
    const ADRP_X1: u32 = 0x9000_0001;
    const ADD_X2_X1_16: u32 = 0x9100_4022;
    const SKIP_ONE: u32 = 0x1400_0002;
    const MOV_X1_0: u32 = 0xd280_0001;
    const CALL: u32 = 0x9400_0100;
    const NOP: u32 = 0xd503_201f;
    for (between, expected) in
        [(&[NOP; 40][..], 1), (&[SKIP_ONE, MOV_X1_0], 1), (&[MOV_X1_0], 0), (&[CALL], 0)]
    {
        let words = [&[ADRP_X1], between, &[ADD_X2_X1_16]].concat();
        let code: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let mut found = 0;
        Arch::Aarch64.scan(&code, 0x5100, &[0x5010], &mut |_| found += 1);
        assert_eq!(found, expected, "{between:x?}");
    }
}
