//! Guard sites, and the programs that are known to copy or check their code.

use std::process::Command;
use std::sync::Arc;

use fnpmu_common::guard::MemoryCall::{Protect, Remap};

use super::fixture::{ARM64_CC, Built, open, run, system_library};
use crate::binary::Object;
use crate::code::image::Image;
use crate::code::{Conditions, GuardSite, checks_own_code, guard_sites, known_copier};

const SHADOW_STACK: Conditions = Conditions {
    file_wide: true,
    seccomp_kills_uretprobe: false,
    shadow_stack: true,
};

fn build(compiler: &str, flags: &str) -> Arc<Object> {
    open(&Built::new(compiler, &format!("-O2 {flags}"), "protects.c").path)
}

/// Each site as its call, its function and its instruction, sorted.
fn describe(object: &Arc<Object>, sites: &[GuardSite]) -> Vec<String> {
    let image = Image::new(Arc::clone(object));
    let describe = |site: &GuardSite| {
        let address = object.link_address(site.offset).unwrap();
        let function = object.symbol_at(address);
        let function = function.map_or("stub", |symbol| object.raw_name(symbol));
        let instruction = image.peek(address.0)[0].mnemonic;
        format!("{:?} {function} {instruction}", site.call)
    };
    let mut all: Vec<_> = sites.iter().map(describe).collect();
    all.sort();
    all
}

fn imported(compiler: &str, flags: &str) -> Vec<String> {
    let object = build(compiler, flags);
    let sites = guard_sites(&object, Conditions::default());
    assert!(sites.imports && sites.is_complete, "{flags}: {sites:?}");
    assert_eq!(sites.defined, [], "{flags}");
    describe(&object, &sites.imported)
}

#[test]
#[cfg(target_arch = "x86_64")]
fn stubs_and_calls_through_the_got_are_guarded() {
    for flags in ["", "-no-pie -s", "-Wl,-z,now", "-Wl,-z,ibtplt"] {
        let expected = ["Protect stub jmp", "Remap stub jmp"];
        assert_eq!(imported("cc", flags), expected, "{flags}");
    }
    let expected = ["Protect executable call", "Remap moves jmp"];
    assert_eq!(imported("cc", "-fno-plt"), expected);
}

#[test]
#[ignore = "needs arm64-gcc: run cargo xtask test"]
fn arm64_stubs_and_calls_through_the_got_are_guarded() {
    let stubs = ["Protect stub br", "Remap stub br"];
    assert_eq!(imported(ARM64_CC, ""), stubs);
    assert_eq!(imported(ARM64_CC, "-Wl,-z,force-bti -w"), stubs);
    let direct = imported(ARM64_CC, "-fno-plt -DONLY_HARMLESS");
    assert_eq!(direct, [""; 0]);
    let direct = build(ARM64_CC, "-fno-plt");
    let sites = guard_sites(&direct, Conditions::default());
    let found = describe(&direct, &sites.imported);
    let is_seen = found.iter().any(|it| it.starts_with("Protect executable"));
    assert!(is_seen || !sites.is_complete, "{found:?}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn no_call_is_probed_under_a_shadow_stack() {
    let object = build("cc", "-fno-plt");
    let sites = guard_sites(&object, SHADOW_STACK);
    let found = describe(&object, &sites.imported);
    assert!(found.iter().all(|it| !it.ends_with("call")), "{found:?}");
    assert_eq!(sites.is_complete, found.len() == 2, "{found:?}");
    assert!(guard_sites(&build("cc", ""), SHADOW_STACK).is_complete);
}

#[test]
fn a_pointer_that_is_passed_on_cannot_be_guarded() {
    let sites = guard_sites(&build("cc", "-DPOINTER -fPIE -pie"), Conditions::default());
    assert!(!sites.is_complete);
}

#[test]
fn libc_and_static_programs_are_guarded_at_the_definitions() {
    let libc = open(&system_library("cc", "libc.so.6"));
    for object in [libc, build("cc", "-static")] {
        let sites = guard_sites(&object, SHADOW_STACK);
        assert!(sites.is_complete && !sites.imports, "{sites:?}");
        for (name, call) in [("mprotect", Protect), ("mremap", Remap)] {
            let offset = object.file_offset(object.symbols_named(name)[0].address);
            let offset = offset.unwrap();
            assert!(sites.defined.contains(&GuardSite { offset, call }));
        }
    }
}

#[test]
fn a_rust_program_is_complete() {
    let own = open(&Built::new("rustc", "-O", "../names/paths.rs").path);
    let sites = guard_sites(&own, SHADOW_STACK);
    assert!(sites.imports && sites.is_complete, "{sites:?}");
    if cfg!(target_arch = "x86_64") {
        assert_eq!(sites.imported, []);
    }
}

#[test]
fn copiers_and_checkers_are_known_by_a_symbol_a_section_or_a_soname() {
    let copier = |flags| known_copier(&build("cc", flags)).map(|copier| copier.name);
    assert_eq!(copier(""), None);
    let renamed = "-Dharmless=MapStaticCodeToLargePages";
    assert_eq!(copier(renamed), Some("Intel's iodlr"));
    let library = "-shared -fPIC -s -Wl,-soname,libhugetlbfs.so.0";
    assert_eq!(copier(library), Some("libhugetlbfs"));

    let built = Built::new("cc", "-s", "protects.c");
    assert_eq!(checks_own_code(&open(&built.path)), None);
    let note = built.path.with_file_name("note");
    std::fs::write(&note, "command line: llvm-bolt a -o b -hugify").unwrap();
    let mut objcopy = Command::new("objcopy");
    for section in [".note.bolt_info", ".clickhouse.hash"] {
        objcopy.arg(format!("--add-section={section}={}", note.display()));
    }
    run(objcopy.arg(&built.path));
    let object = open(&built.path);
    assert_eq!(known_copier(&object).unwrap().name, "BOLT's -hugify");
    assert_eq!(checks_own_code(&object), Some("ClickHouse"));
    let fips = build("cc", "-Dharmless=BORINGSSL_integrity_test");
    assert!(checks_own_code(&fips).unwrap().contains("FIPS"));
}
