use super::*;

/// The label and call sites of each inlined function, and whether it has no code of its own.
pub fn inlined(object: &Object, pattern: &str) -> Vec<(String, u64, bool)> {
    let pattern = Pattern::parse(pattern).unwrap();
    let search = crate::binary::InlinedSearch::new(object, [&pattern].into_iter()).unwrap();
    assert_eq!(search.gap(), None);
    let matches = pattern.find(object);
    let found = search.find(&pattern, &matches).into_iter();
    let is_gone = |label: &String| matches.iter().all(|it| it.label != *label);
    found
        .map(|it| (it.label.clone(), it.sites, is_gone(&it.label)))
        .collect()
}

fn check_shapes(object: &Object, context: &str) {
    let location = object
        .source_location(only(object, "local").address)
        .unwrap();
    assert!(
        location.ends_with("/names/shapes.c:10"),
        "{context}: {location}"
    );
    let expected = [
        ("always_inlined".into(), 3, true),
        ("sometimes_inlined".into(), 2, false),
    ];
    assert_eq!(inlined(object, "*_inlined"), expected, "{context}");
    assert_eq!(inlined(object, "local"), [], "{context}");
}

#[test]
fn lines_and_inlined_sites_come_from_any_form_of_dwarf() {
    let dir = BuildDir::new(&format!("{SHAPES} -g -o program"));
    assert_eq!(
        inlined(&dir.open("program"), "split"),
        [("split".into(), 2, false)]
    );
    for format in ["none", "zlib", "zlib-gnu", "zstd"] {
        dir.run(&format!(
            "objcopy --compress-debug-sections={format} program packed"
        ));
        check_shapes(&dir.open("packed"), format);
    }
    for flags in ["-gdwarf-4", "-g -flto -rdynamic"] {
        dir.run(&format!("{SHAPES} {flags} -o program"));
        check_shapes(&dir.open("program"), flags);
    }
    dir.run("strip --strip-debug program");
    let plain = dir.open("program");
    assert_eq!(plain.source_location(only(&plain, "local").address), None);
    assert_eq!(inlined(&plain, "*"), []);
}

#[test]
#[ignore = "needs dwz: run cargo xtask test"]
fn names_that_dwz_moved_to_a_shared_file_are_followed() {
    let script = format!(
        "{SHAPES} -g -o one; cp one two; dwz -m shared one two; ! grep -q always_inlined one"
    );
    check_shapes(&BuildDir::new(&script).open("one"), "dwz");
}

#[test]
#[ignore = "needs g++: run cargo xtask test"]
fn inlined_cpp_functions_go_by_their_qualified_names() {
    let object = BuildDir::new("g++ -O2 -g $SRC/overloads.cc -o program").open("program");
    assert_eq!(
        inlined(&object, "shop::Box::peek"),
        [("shop::Box<int>::peek() const".into(), 2, true)]
    );
    assert_eq!(
        inlined(&object, "shop::melted"),
        [("shop::melted".into(), 1, true)]
    );
}
