use std::os::fd::AsFd;

use super::*;
use crate::binary::open_regular;

/// `program` is stripped, `names` is its debug file and `other` that of another build.
pub fn split_builds(flags: &str) -> BuildDir {
    BuildDir::new(&format!(
        "{SHAPES} -g {flags} -o full; objcopy --only-keep-debug full names; strip full -o program
         {SHAPES} -g {flags} -O1 -o full2; objcopy --only-keep-debug full2 other"
    ))
}

fn id_path(dir: &BuildDir) -> String {
    let object = dir.open("program");
    let (first, rest) = object.build_id().unwrap().split_at(2);
    format!(".build-id/{first}/{rest}.debug")
}

fn inside(dir: &BuildDir, root: &str) -> DebugSearch {
    DebugSearch {
        root: Some(Arc::new(fs::File::open(dir.path(root)).unwrap().into())),
        ..DebugSearch::default()
    }
}

#[test]
fn a_debug_file_is_found_by_build_id_inside_the_targets_root_only() {
    let dir = split_builds("-Wl,--build-id");
    let place = format!("root/usr/lib/debug/{}", id_path(&dir));
    dir.run(&format!("install -D names {place}"));
    let open = || dir.open_as("program", "/bin/program".as_ref(), &inside(&dir, "root"));
    assert_eq!(only(&open(), "local"), only(&dir.open("full"), "local"));
    assert_eq!(open().missing_names_hint(), None);

    for escape in ["$PWD/names", "../../../../../../names"] {
        dir.run(&format!("ln -sf {escape} {place}"));
        assert!(find(&open(), "local").is_empty());
        assert!(
            open()
                .missing_names_hint()
                .unwrap()
                .contains(&id_path(&dir))
        );
    }
    dir.run(&format!("cp names root/kept; ln -sf /kept {place}"));
    only(&open(), "local");

    for (make, reason) in [
        ("cp other", "another build"),
        ("mkfifo", "FIFO"),
        ("head -c 3000 names >", "truncated"),
    ] {
        dir.run(&format!("rm {place}; {make} {place}"));
        assert!(find(&open(), "local").is_empty());
        let hint = open().missing_names_hint().unwrap();
        assert!(hint.contains(reason), "{hint}");
    }
    let root = fs::File::open(dir.path("root")).unwrap();
    assert!(open_regular(Some(root.as_fd()), "../names".as_ref()).is_err());
}

#[test]
fn a_debug_link_is_checked_by_its_checksum() {
    let dir = split_builds("-Wl,--build-id=none");
    dir.run("objcopy --add-gnu-debuglink=names program");
    only(&dir.open("program"), "local");
    dir.run("mkdir .debug; mv names .debug");
    only(&dir.open("program"), "local");
    dir.run("cp other .debug/names");
    let object = dir.open("program");
    assert!(find(&object, "local").is_empty());
    let hint = object.missing_names_hint().unwrap();
    assert!(
        hint.contains("checksum differs") && hint.contains("put names beside it"),
        "{hint}"
    );
}

#[test]
fn a_debug_dir_may_be_flat_or_by_build_id() {
    let dir = split_builds("-Wl,--build-id");
    let by_id = id_path(&dir);
    dir.run(&format!(
        "install -D names a/{by_id}; install -D names b/program.debug; install -D full c/program
         install -D other d/program.debug"
    ));
    for (name, found) in [("a", 1), ("b", 1), ("c", 1), ("d", 0)] {
        let search = DebugSearch {
            debug_dirs: vec![dir.path(name)],
            ..DebugSearch::default()
        };
        let object = dir.open_as("program", "/opt/program".as_ref(), &search);
        assert_eq!(find(&object, "local").len(), found, "{name}");
    }
}

#[test]
fn a_reused_build_id_does_not_pass_another_builds_names() {
    let dir = split_builds("-Wl,--build-id=0x0123456789");
    dir.run("objcopy --add-gnu-debuglink=other program");
    assert!(find(&dir.open("program"), "local").is_empty());
}

#[test]
#[ignore = "needs xz: run cargo xtask test"]
fn mini_debug_info_gives_local_names_within_a_size_cap() {
    let dir = split_builds("");
    dir.run(
        "strip --strip-debug names; xz names; objcopy --add-section .gnu_debugdata=names.xz program mini
         head -c 130M /dev/zero | xz -0 > bomb.xz; objcopy --add-section .gnu_debugdata=bomb.xz program bomb",
    );
    assert_eq!(
        only(&dir.open("mini"), "local"),
        only(&dir.open("full"), "local")
    );
    let hint = dir.open("bomb").missing_names_hint().unwrap();
    assert!(hint.contains("limit of 128 MiB"), "{hint}");
}

#[test]
#[ignore = "needs libc6-dbg: run cargo xtask test"]
fn debians_libc_has_local_names_lines_and_inlining() {
    let dir = BuildDir::new("mkdir empty; ln -s $(cc -print-file-name=libc.so.6) libc");
    let libc = Object::open_path(&dir.path("libc")).unwrap();
    let local = only(&libc, "_int_malloc");
    assert!(
        libc.source_location(local.address)
            .unwrap()
            .contains("malloc.c:")
    );
    assert_eq!(
        labels(&libc, "*malloc")
            .iter()
            .filter(|l| *l == "malloc")
            .count(),
        1
    );
    assert_eq!(only(&libc, "strlen").kind, crate::binary::MatchKind::Ifunc);
    assert!(super::dwarf::inlined(&libc, "tcache_get")[0].2);

    let bare = dir.open_as("libc", &dir.path("libc"), &inside(&dir, "empty"));
    assert!(
        bare.missing_names_hint()
            .unwrap()
            .contains("install libc6-dbg")
    );
}
