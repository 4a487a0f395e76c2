//! Seeded damage to good libraries: nothing may panic or hang, or give an offset outside the file.
//! `NPUSAN_FUZZ_ROUNDS` makes the run longer.

use std::env;

use fastrand::Rng;
use npusan_elf::Elf;
use npusan_testing::libraries::{ARCHES, library, try_open};

use super::{TorchSite, TorchSites, is_torch_npu};

const QUICK_ROUNDS: u64 = 1000;

#[test]
fn damaged_files_cause_no_panic() {
    let rounds = env::var("NPUSAN_FUZZ_ROUNDS").map_or(QUICK_ROUNDS, |text| text.parse().unwrap());
    let mut seeds = Vec::new();
    for arch in ARCHES {
        seeds.push(library(arch, "miniature.cpp", &["-DGRAPHS"]).stripped.clone());
        seeds.push(library(arch, &format!("{arch}.s"), &[]).full.clone());
    }
    let packed = ["-Wl,-z,pack-relative-relocs,--hash-style=sysv", "-fno-plt"];
    seeds.push(library(ARCHES[0], "miniature.cpp", &packed).stripped.clone());

    let mut opened = 0;
    for round in 0..rounds {
        let mut random = Rng::with_seed(round);
        let mut bytes = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..1 << random.u32(..7) {
            damage(&mut bytes, &mut random);
        }
        if random.u8(..20) == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        let run = || try_open(&bytes).map(|elf| exercise(&elf, bytes.len() as u64)).is_ok();
        let survived = std::panic::catch_unwind(run);
        opened += u64::from(survived.unwrap_or_else(|_| panic!("round {round} panicked")));
    }
    assert!(opened > rounds / 2, "only {opened} damaged files reached the analysis");
}

fn damage(bytes: &mut [u8], random: &mut Rng) {
    // Most of a small library is padding, so aim at a word that holds something.
    let words = bytes.len() / 4 - 1;
    let tries = std::iter::repeat_with(|| 4 * random.usize(..words));
    let at = tries.take(20).find(|&at| bytes[at..at + 4] != [0; 4]).unwrap_or(0);
    let old = u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    let extremes = [0, 1, 0x7fff_ffff, 0x8000_0000, 1 << 55, 1 << 63, u64::MAX - 7, u64::MAX];
    let elsewhere = 4 * random.usize(..words);
    let new = match random.u8(..5) {
        0 => old ^ 1 << random.u32(..64),
        1 => old.wrapping_add_signed(random.i64(-64..64)),
        2 => extremes[random.usize(..extremes.len())],
        3 => u64::from_le_bytes(bytes[elsewhere..elsewhere + 8].try_into().unwrap()),
        _ => random.u64(..),
    };
    let width = 1 << random.u32(..4);
    bytes[at..at + width].copy_from_slice(&new.to_le_bytes()[..width]);
}

fn exercise(elf: &Elf, size: u64) {
    let _ = (elf.build_id(), elf.object("datum"), is_torch_npu(elf));
    let sites = TorchSites::find(elf);
    let mut entries: Vec<_> = TorchSite::LISTED.iter().flat_map(|&site| sites.get(site)).collect();
    entries.extend(sites.block_pool());
    for (name, function) in elf.functions().take(64) {
        let _ = (elf.function(name), elf.symbol_at(function.offset));
        assert!(elf.returns(function).into_iter().flatten().all(|it| it.offset < size));
        entries.push(function.offset);
    }
    for entry in entries {
        assert!((entry..size).contains(&elf.landing(entry)));
        assert!((entry..size).contains(&elf.landing_with_frame(entry)));
    }
}
