//! Finding torch_npu's sites in miniature.cpp.

use std::sync::Arc;

use npusan_elf::Arch;
use npusan_elf::instruction::Flow;
use npusan_testing::libraries::{ARCHES, Library, library, open};

use super::pools::PoolLayout;
use super::{Allocator, BlockLayout, TorchSite, TorchSites, is_torch_npu};

const ALLOC_FOUND_BLOCK: &str =
    "_ZN7c10_npu19NPUCachingAllocator17alloc_found_blockEPNS0_6DeviceEPNS0_5BlockE";
const NATIVE: &str = "N7c10_npu19NPUCachingAllocator19NpuCachingAllocator";

fn miniature(arch: Arch, flags: &[&str]) -> Arc<Library> {
    library(arch, "miniature.cpp", flags)
}

/// Asserts that every site is right, except `missing`, which must not be found.
fn check(library: &Library, stripped: &[u8], missing: &[TorchSite]) -> TorchSites {
    let elf = open(stripped);
    let sites = TorchSites::find(&elf);
    for site in TorchSite::LISTED {
        if missing.contains(&site) {
            assert_eq!(sites.get(site).unwrap_err().name(), site.name());
            continue;
        }
        let found = sites.get(site).unwrap_or_else(|why| panic!("{}: {why}", elf.arch()));
        let symbol = match site {
            TorchSite::Alloc => {
                let function = library.function(ALLOC_FOUND_BLOCK);
                assert!((function.offset..function.offset + function.size).contains(&found));
                let report = library.address("_ZN9torch_npu7toolkit8profiler6reportEPKl");
                let call = elf.effect(elf.address_of(found).unwrap()).unwrap();
                assert_eq!(call.flow, Flow::Call(Some(report)));
                assert_eq!(elf.landing(found), found);
                continue;
            }
            TorchSite::Free => "_ZN7c10_npu19NPUCachingAllocator4freeEPvPNS0_5BlockE",
            TorchSite::RecordStream => &format!("_Z{NATIVE}12recordStreamEPvS2_"),
            TorchSite::EraseStream => &format!("_Z{NATIVE}11eraseStreamEPvS2_"),
            TorchSite::Enqueue => "_ZN7c10_npu10Repository7EnqueueEPv",
            TorchSite::DequeueOpApi => "_Z13ExecFuncOpApiPl",
            TorchSite::DequeueLegacy => "_Z8ExecFuncPl",
            TorchSite::Tensor => "_Z16add_param_to_bufRKN2at6TensorE",
            TorchSite::TensorWrapper => "_Z16add_param_to_bufRK13TensorWrapper",
            TorchSite::TensorV2 => "_Z19add_param_to_buf_v2St10shared_ptrI12TensorStructE",
            _ => unreachable!("they are not listed"),
        };
        assert_eq!(found, library.offset(symbol), "{} on {}", site.name(), elf.arch());
    }
    sites
}

#[test]
fn finds_every_site_among_its_decoys() {
    for arch in ARCHES {
        let library = miniature(arch, &[]);
        let sites = check(&library, &library.stripped, &[]);
        assert_eq!(sites.block_layout(), Ok(BlockLayout { size: 40, ptr: 80 }));
        let expected = Allocator {
            global: library.address("_ZN7c10_npu19NPUCachingAllocator9allocatorE"),
            native_vtable: library.address(&format!("_ZTV{NATIVE}E")) + 16,
        };
        assert_eq!(sites.allocator(), Ok(expected));
    }
}

#[test]
fn finds_them_however_the_library_was_built() {
    let moved = "-Wl,-Ttext-segment=0x7654000";
    for (arch, flags) in [
        (Arch::X86_64, &["-DEXPORT_HOOKS", moved, "-fcf-protection"][..]),
        (Arch::X86_64, &["-Wl,-z,pack-relative-relocs,--hash-style=sysv", "-fno-plt"]),
        (Arch::Aarch64, &["-DEXPORT_HOOKS", moved, "-mbranch-protection=standard"]),
        // `adr` in place of `adrp` and `add`, as lld leaves it.
        (Arch::Aarch64, &["-mcmodel=tiny", "-freorder-blocks-and-partition"]),
    ] {
        let library = miniature(arch, flags);
        check(&library, &library.stripped, &[]);
    }
}

#[test]
fn needs_no_section_headers() {
    for arch in ARCHES {
        let library = miniature(arch, &[]);
        let mut bytes = library.stripped.clone();
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
        check(&library, &bytes, &[]);
    }
}

#[test]
fn an_overload_that_a_version_lacks_is_absent() {
    for arch in ARCHES {
        let library = miniature(arch, &["-DNO_WRAPPER"]);
        let sites = check(&library, &library.stripped, &[TorchSite::TensorWrapper]);
        assert!(sites.get(TorchSite::TensorWrapper).unwrap_err().is_absent());
    }
}

#[test]
fn an_ambiguous_site_is_refused_alone() {
    use TorchSite::{Alloc, DequeueLegacy, Free, Tensor, TensorWrapper};
    let twinned = [Alloc, Free, DequeueLegacy, Tensor, TensorWrapper];
    for arch in ARCHES {
        let library = miniature(arch, &["-DAMBIGUOUS"]);
        let sites = check(&library, &library.stripped, &twinned);
        for site in twinned {
            let missing = sites.get(site).unwrap_err();
            assert!(missing.reason().contains("more than one"), "{missing}");
            assert!(!missing.is_absent());
        }
    }
}

#[test]
fn a_site_without_its_clue_is_refused_alone() {
    use TorchSite::{EraseStream, Tensor, TensorWrapper};
    for arch in ARCHES {
        let library = miniature(arch, &["-DRENAMED"]);
        // The wrapper overload, now the only one that is called, must not pass for the other.
        let sites = check(&library, &library.stripped, &[EraseStream, Tensor, TensorWrapper]);
        assert_eq!(
            sites.get(EraseStream).unwrap_err().to_string(),
            "erase_stream was not found in libtorch_npu.so: there is no virtual function of the \
             allocator that is named eraseStream"
        );
        let layout = sites.block_layout().unwrap_err();
        assert_eq!(layout.reason(), "GetBlockSize does not simply return a field");
    }
}

#[test]
fn finds_the_pools_wherever_a_release_has_moved_their_fields() {
    for arch in ARCHES {
        let protected = ["-DGRAPHS", "-DPADDING=200", "-fstack-protector-all"];
        for (flags, padding) in [(&["-DGRAPHS"][..], 0), (&protected, 1600)] {
            let library = miniature(arch, flags);
            let sites = check(&library, &library.stripped, &[]);
            let expected = PoolLayout {
                devices: 16 + padding,
                active_blocks: 24 + padding,
                graph_pools: 56 + 2 * padding,
                use_count: padding,
                allocated: 88,
                graph_pool_id: 16 + padding,
            };
            assert_eq!(sites.pool_layout(), Ok(expected), "{arch}");

            let (elf, function) = (open(&library.stripped), library.function(ALLOC_FOUND_BLOCK));
            let place = sites.block_pool().unwrap_or_else(|why| panic!("{arch}: {why}"));
            let report = sites.get(TorchSite::Alloc).unwrap();
            assert!((report..function.offset + function.size).contains(&place));
            let flow = elf.effect(elf.address_of(place).unwrap()).unwrap().flow;
            assert!(matches!(flow, Flow::Return | Flow::Branch(_)), "{arch}: {flow:?}");
        }
    }
}

#[test]
fn a_pool_is_not_read_from_a_field_that_was_not_confirmed() {
    for arch in ARCHES {
        let library = miniature(arch, &["-DGRAPHS", "-DPOOL_MOVED"]);
        let sites = check(&library, &library.stripped, &[]);
        assert!(sites.block_pool().unwrap_err().reason().contains("does not reach a block's pool"));
        // The probe of `Alloc` still sees every allocation.
        assert!(sites.get(TorchSite::NewBlock).unwrap_err().is_absent());

        let without_graphs = TorchSites::find(&open(&miniature(arch, &[]).stripped));
        assert!(without_graphs.block_pool().unwrap_err().is_absent());
        assert!(without_graphs.pool_layout().unwrap_err().is_absent());
    }
}

#[test]
fn finds_the_call_that_follows_a_pageable_copy_in_the_releases_that_have_it() {
    for arch in ARCHES {
        let library = miniature(arch, &["-DUNSYNCED_DOWNLOADS"]);
        let elf = open(&library.stripped);
        let call = TorchSites::find(&elf).get(TorchSite::PageableCopy).unwrap();
        let method = library.function("_ZN6at_npu6native11recordEventEPv15aclrtMemcpyKind");
        assert!((method.offset..method.offset + method.size).contains(&call));
        let exists = library.address("_ZN6at_npu6native15condition_existEv");
        let flow = elf.effect(elf.address_of(call).unwrap()).unwrap().flow;
        assert_eq!(flow, Flow::Call(Some(exists)));

        let newer = TorchSites::find(&open(&miniature(arch, &[]).stripped));
        assert!(newer.get(TorchSite::PageableCopy).unwrap_err().is_absent());
    }
}

#[test]
fn another_library_has_no_site() {
    for arch in ARCHES {
        assert!(is_torch_npu(&open(&miniature(arch, &[]).stripped)));
        let other = library(arch, &format!("{arch}.s"), &[]);
        assert!(!is_torch_npu(&open(&other.stripped)));
        let sites = check(&other, &other.stripped, &TorchSite::LISTED);
        assert!(sites.block_layout().is_err() && sites.allocator().is_err());
    }
}
