use super::*;
use crate::binary::{MatchKind, RelocationTarget};

const VERSIONS: &str =
    "cc -O2 -shared -fPIC $SRC/versions.c -Wl,--version-script=$SRC/versions.map";

#[test]
fn every_shape_of_c_function_is_found_once() {
    let object = BuildDir::new(&format!("{SHAPES} -o shapes")).open("shapes");
    assert_eq!(labels(&object, "main"), ["main"]);
    assert_eq!(labels(&object, "main*"), ["main", "main_test"]);
    assert_eq!(labels(&object, "twin"), ["twin", "twin"]);
    assert_eq!(labels(&object, "*renamed"), ["renamed"]);
    assert_eq!(labels(&object, "__renamed"), ["__renamed"]);
    assert_eq!(only(&object, "bare_assembly").size, 0);

    let cloned = only(&object, "cloned");
    let symbol = object.symbol_at(cloned.address).unwrap();
    assert!(object.raw_name(symbol).starts_with("cloned.constprop"));
    assert_eq!(cloned.label, "cloned");

    assert_eq!(object.symbols_named("chilly.cold").len(), 1);
    assert_eq!(labels(&object, "chilly*"), ["chilly"]);

    let kinds = |pattern| -> Vec<_> { find(&object, pattern).iter().map(|m| m.kind).collect() };
    assert_eq!(kinds("split"), [MatchKind::Part, MatchKind::Function]);
    assert_eq!(kinds("picked*"), [MatchKind::Function, MatchKind::Ifunc]);
    let resolver = RelocationTarget::Irelative(only(&object, "picked").address);
    assert!(object.relocations().iter().any(|r| r.target == resolver));

    assert!(find(&object, "printf").is_empty());
    assert!(object.imports().iter().any(|name| name == "printf"));
    assert_eq!(object.variable("sink").unwrap().1, 8);
    assert_eq!(object.missing_names_hint(), None);
}

/// Compares the file offset of `local` with the one that objdump shows.
fn check_offsets(compiler: &str, objdump: &str, flags: &str) {
    let dir = BuildDir::new(&format!("{compiler} {flags} -o shapes"));
    let object = dir.open("shapes");
    let address = only(&object, "local").address;
    let offset = object.file_offset(address).unwrap();
    let listing = dir.run(&format!("{objdump} -F --disassemble=local shapes"));
    let heading = format!("{:016x} <local> (File Offset: {:#x})", address.0, offset.0);
    assert!(listing.contains(&heading), "{flags}: {heading}\n{listing}");
    assert_eq!(object.link_address(offset), Some(address));
    assert_eq!(
        object.read(address, 4).unwrap(),
        dir.read("shapes")[offset.0 as usize..][..4]
    );
    assert!(object.is_executable(), "{flags}");
}

#[test]
fn addresses_become_offsets_through_their_segment() {
    for flags in ["-pie", "-no-pie", "-static", "-static-pie"] {
        check_offsets(SHAPES, "objdump", flags);
    }
}

#[test]
#[ignore = "needs lld and arm64-gcc: run cargo xtask test"]
fn so_they_do_for_lld_and_arm64() {
    check_offsets(SHAPES, "objdump", "-B/usr/lib/llvm-22/bin -fuse-ld=lld");
    check_offsets(
        &format!("aarch64-linux-gnu-g{SHAPES}"),
        "aarch64-linux-gnu-objdump",
        "",
    );
}

#[test]
fn packed_relocations_say_the_same_as_plain_ones() {
    let dir = BuildDir::new(&format!(
        "{SHAPES} -o plain; {SHAPES} -Wl,-z,pack-relative-relocs -o packed"
    ));
    for object in ["plain", "packed"].map(|name| dir.open(name)) {
        let slot = object.variable("indirect").unwrap().0;
        let found = object.relocations().iter().find(|r| r.address == slot);
        let function = only(&object, "sometimes_inlined").address;
        assert_eq!(found.unwrap().target, RelocationTarget::Relative(function));
    }
}

#[test]
fn a_bare_name_covers_all_versions_even_without_section_headers() {
    for hash in ["gnu", "sysv"] {
        let dir = BuildDir::new(&format!(
            "{VERSIONS} -Wl,-soname,libanswer.so.2,--hash-style={hash} -o libanswer.so.2.1"
        ));
        let mut bytes = dir.read("libanswer.so.2.1");
        bytes[0x28..0x30].fill(0);
        fs::write(dir.path("headless"), bytes).unwrap();
        for name in ["libanswer.so.2.1", "headless"] {
            let object = Arc::new(dir.open(name));
            assert_eq!(labels(&object, "answer"), ["answer", "answer"]);
            assert_eq!(only(&object, "answer@V1").label, "answer@V1");
            assert_eq!(
                only(&object, "answer@@V2").address,
                object.exported("answer")[0].address
            );
            assert_eq!(nearest(&object, "answer@V3"), ["answer@V1", "answer@V2"]);
            assert_eq!(object.label(), "libanswer.so.2");
            assert!(!object.is_executable());
        }
    }
}

#[test]
fn needed_libraries_and_their_paths_are_read_even_without_section_headers() {
    use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
    let dir = BuildDir::new(&format!("{SHAPES} -Wl,-rpath,/opt/a:/opt/b -o program"));
    let mut bytes = dir.read("program");
    bytes[0x28..0x30].fill(0);
    fs::write(dir.path("headless"), bytes).unwrap();
    let [program, headless] = ["program", "headless"].map(|name| dir.open(name));
    for object in [&program, &headless] {
        assert!(
            object
                .dynamic_paths(&[DT_NEEDED])
                .contains(&"libc.so.6".into())
        );
        assert_eq!(
            object.dynamic_paths(&[DT_RUNPATH, DT_RPATH]),
            [Path::new("/opt/a:/opt/b")]
        );
    }
    assert_eq!(headless.imports(), program.imports());
    assert_eq!(headless.relocations(), program.relocations());
}

#[test]
fn an_object_goes_by_its_path_or_a_short_name() {
    let dir = BuildDir::new(&format!(
        "{VERSIONS} -Wl,-soname,libanswer.so.2 -o libanswer-2.1.so; ln -s libanswer-2.1.so link"
    ));
    let object = dir.open("libanswer-2.1.so");
    let applies = |name: &str| {
        Pattern::parse(&format!("{name}:f"))
            .unwrap()
            .applies_to(&object)
    };
    let link = dir.path("link").display().to_string();
    for name in [
        "libanswer",
        "answer",
        "libanswer.so",
        "libanswer.so.2",
        "libanswer-2.1.so",
        &link,
    ] {
        assert!(applies(name), "{name}");
    }
    for name in ["libans", "lib", "libanswer.so.3", "/lib/libanswer.so.2"] {
        assert!(!applies(name), "{name}");
    }
}

#[test]
fn an_address_must_be_code_and_has_a_name_only_at_the_start_of_a_function() {
    let dir = BuildDir::new(&format!("{SHAPES} -o shapes; strip shapes -o stripped"));
    let (named, stripped) = (Arc::new(dir.open("shapes")), dir.open("stripped"));
    let address = only(&named, "local").address;
    let pattern = format!("shapes:{address}");
    assert_eq!(only(&named, &pattern).label, "local");
    assert_eq!(only(&stripped, &pattern).label, address.to_string());

    let middle = format!("shapes:{:#x}", address.0 + 1);
    assert_eq!(
        only(&named, &middle).kind,
        crate::binary::MatchKind::Nameless
    );
    let data = named.variable("indirect").unwrap().0;
    assert!(find(&stripped, &format!("stripped:{data}")).is_empty());

    assert_eq!(nearest(&named, "main_tset"), ["main_test"]);
    assert_eq!(nearest(&named, "libc:local"), ["shapes:local"]);
}
