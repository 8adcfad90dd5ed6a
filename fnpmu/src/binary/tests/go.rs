use super::*;

/// Builds with and without symbols, and checks the stripped file against the other's `nm`.
fn check(go: &str, flags: &str, linker_flags: &str, sources: &str) {
    let build = |strip, name| {
        format!(
            "{go} build -buildvcs=false {flags} -ldflags='{linker_flags} {strip}' -o {name} {sources}"
        )
    };
    let dir = BuildDir::new("cp $SRC/*.go .");
    dir.run(&format!(
        "{}; {}",
        build("", "named"),
        build("-s -w", "stripped")
    ));
    let version = dir.run(&format!("{go} env GOVERSION"));
    for name in ["named", "stripped"] {
        let context = format!("{name} {version} {flags} {linker_flags} {sources}");
        let object = dir.open(name);
        let info = object.go().unwrap();
        assert_eq!(info.problem(), None, "{context}");
        assert!(version.starts_with(&format!("go1.{}", info.minor_version().unwrap())));
        assert_eq!(object.missing_names_hint(), None);

        let handle = only(&object, "main.(*Server).Handle");
        assert!(info.contains(handle.address) && !info.is_assembly(handle.address));
        assert!(
            info.is_assembly(only(&object, "runtime.gogo").address),
            "{context}"
        );
        assert!(
            object
                .source_location(handle.address)
                .unwrap()
                .ends_with("methods.go:14")
        );
        assert_eq!(labels(&object, "main.cold"), ["main.cold"]);
        assert_eq!(find(&object, "main.Double").len(), 2, "{context}");
        assert_eq!(object.symbols_named("runtime.newproc").len(), 2);
        only(&object, "runtime.newproc");
        for c in find(&object, "from_c") {
            assert!(!info.contains(c.address), "{context}");
        }
        // An external linker lays a stripped file out alike, so one listing serves both.
        let line = format!(
            "{:016x} {:016x} t main.(*server).handle",
            handle.address.0, handle.size
        );
        let listing = dir.run("nm -S named | grep Handle").to_lowercase();
        assert!(listing.contains(&line), "{context}: {line}\n{listing}");
    }
    assert_eq!(
        labels(&dir.open("named"), "main.*"),
        labels(&dir.open("stripped"), "main.*")
    );
}

fn check_all_links(go: &str) {
    let (pure, cgo) = (
        format!("CGO_ENABLED=0 {go}"),
        format!("CGO_ENABLED=1 CC=cc {go}"),
    );
    let both = "methods.go with_c.go";
    check(&pure, "", "", "methods.go");
    check(&pure, "-buildmode=pie", "", "methods.go");
    check(&cgo, "", "", both);
    check(&cgo, "-buildmode=pie", "", both);
    check(
        &cgo,
        "-buildmode=pie",
        "-extldflags \"-B/usr/lib/llvm-22/bin -fuse-ld=lld\"",
        both,
    );
}

#[test]
#[ignore = "needs go and lld: run cargo xtask test"]
fn go_names_survive_stripping_however_it_is_linked() {
    check_all_links("go");
}

#[test]
#[ignore = "needs current-go and lld: run cargo xtask test"]
fn so_they_do_for_a_go_whose_table_lacks_the_text_start() {
    check_all_links(&std::env::var("FNPMU_TEST_CURRENT_GO").unwrap());
}

#[test]
#[ignore = "needs go: run cargo xtask test"]
fn a_damaged_go_table_gives_a_reason_and_never_wrong_addresses() {
    let dir = BuildDir::new("CGO_ENABLED=0 go build -ldflags='-s -w' -o program $SRC/methods.go");
    let object = dir.open("program");
    let section = object.section(".gopclntab").unwrap();

    let mut bytes = dir.read("program");
    let data = object
        .file_offset(object.section(".noptrdata").unwrap().address)
        .unwrap()
        .0 as usize;
    let pointer = section.address.0.to_le_bytes();
    let module = data + memchr::memmem::find(&bytes[data..], &pointer).unwrap();
    // Its first address, moved up by 16.
    bytes[module + 20 * 8] += 0x10;
    fs::write(dir.path("shifted"), bytes).unwrap();
    let shifted = dir.open("shifted");
    assert!(find(&shifted, "main.*").is_empty());
    assert!(
        shifted
            .missing_names_hint()
            .unwrap()
            .contains("does not fit its code")
    );
    assert!(
        shifted
            .go()
            .unwrap()
            .contains(only(&object, "main.main").address)
    );
}
