use super::*;

#[test]
#[ignore = "needs g++: run cargo xtask test"]
fn a_bare_cpp_name_means_all_overloads_and_a_signature_one() {
    let object = Arc::new(BuildDir::new("g++ -O2 $SRC/overloads.cc -o program").open("program"));
    assert_eq!(find(&object, "shop::add").len(), 4);
    assert_eq!(
        labels(&object, "shop::twice"),
        ["shop::twice<double>(double)", "shop::twice<int>(int)"]
    );
    assert_eq!(
        labels(&object, "shop::Till::~Till"),
        ["shop::Till::~Till()", "shop::Till::~Till() [deleting]"]
    );
    for (pattern, label) in [
        ("shop::add(int)", "shop::add(int)"),
        ("shop::add(char *)", "shop::add(char*)"),
        ("shop::add(const char*)", "shop::add(char const*)"),
        ("shop::add(char*,int)", "shop::add(char*, int)"),
        ("shop::title", "shop::title[abi:cxx11]()"),
        ("shop::twice<int>", "shop::twice<int>(int)"),
        ("shop::twice(double)", "shop::twice<double>(double)"),
        ("shop::Box::get()", "shop::Box<int>::get()"),
        ("shop::Box<int>::get() const", "shop::Box<int>::get() const"),
        (
            "shop::Box::operator()",
            "shop::Box<int>::operator()(int) const",
        ),
        (
            "shop::Box::operator()(int)",
            "shop::Box<int>::operator()(int) const",
        ),
        ("shop::Box::operator*", "shop::Box<int>::operator*() const"),
        (
            "*::operator<",
            "shop::Box<int>::operator<(shop::Box<int> const&) const",
        ),
        ("shop::hidden", "shop::(anonymous namespace)::hidden()"),
        ("_ZN4shop3addEi", "shop::add(int)"),
    ] {
        assert_eq!(only(&object, pattern).label, label);
    }
    for found in find(&object, "*") {
        assert_eq!(only(&object, &found.label), found);
    }
    assert!(find(&object, "add").is_empty());
    assert_eq!(nearest(&object, "add"), ["shop::add"]);
    assert_eq!(nearest(&object, "shop::twcie")[0], "shop::twice");
    assert_eq!(
        nearest(&object, "shop::add(long)")[0],
        "shop::add(char const*)"
    );
}

#[test]
fn rust_labels_hold_no_hash_in_either_mangling() {
    for mangling in [
        "-Zunstable-options -Csymbol-mangling-version=legacy",
        "-Csymbol-mangling-version=v0",
    ] {
        let rustc = format!("RUSTC_BOOTSTRAP=1 rustc --edition 2021 {mangling} $SRC/paths.rs");
        let dir = BuildDir::new(&format!(
            "{rustc} -Cmetadata=1 -o old; {rustc} -Cmetadata=2 -o new"
        ));
        let (old, new) = (dir.open("old"), dir.open("new"));
        for (pattern, label) in [
            ("paths::store::find", "paths::store::find"),
            ("paths::store::Shelf::count", "paths::store::Shelf::count"),
            ("<paths::store::Shelf>::count", "paths::store::Shelf::count"),
            (
                "paths::store::Shelf::weigh",
                "<paths::store::Shelf as paths::store::Weigh>::weigh",
            ),
            (
                "<* as *::Weigh>::weigh",
                "<paths::store::Shelf as paths::store::Weigh>::weigh",
            ),
        ] {
            assert_eq!(only(&old, pattern).label, label, "{mangling}");
        }
        assert_eq!(find(&old, "paths::store::keep").len(), 2);
        assert_eq!(labels(&old, "paths::*"), labels(&new, "paths::*"));
        let symbol = old
            .symbol_at(only(&old, "paths::store::find").address)
            .unwrap();
        assert!(new.symbols_named(old.raw_name(symbol)).is_empty());
    }
}

#[test]
#[ignore = "needs g++: run cargo xtask test"]
fn labels_of_the_cpp_library_select_their_own_functions() {
    let object =
        BuildDir::new("ln -s $(g++ -print-file-name=libstdc++.so) library").open("library");
    let all = find(&object, "*");
    assert!(all.len() > 3000);
    for found in all.iter().step_by(23) {
        assert!(!found.label.starts_with("_Z"), "{}", found.label);
        assert!(
            find(&object, &found.label).contains(found),
            "{}",
            found.label
        );
    }
}
