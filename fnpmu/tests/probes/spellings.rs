//! `fnpmu list` accepts the spellings that the manual promises, and prints those of other tools.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::names::{shapes, shell};
use crate::rig::{Finished, Scratch, compile, fnpmu, run};

pub fn list(file: &str, patterns: &[&str]) -> Finished {
    let mut command = fnpmu(&["list", "--json", file]);
    run(command.args(patterns.iter().flat_map(|pattern| ["-f", pattern])))
}

/// Returns one field of each row that `list` prints.
#[track_caller]
pub fn column(listed: &Finished, field: &str) -> Vec<String> {
    let rows: Vec<Value> = serde_json::from_str(&listed.stdout).unwrap();
    let text = |row: &Value| row[field].as_str().unwrap().to_owned();
    rows.iter().map(text).collect()
}

/// Asserts that each function that `pattern` selects has a name that `nm -C` gives to its address.
/// Returns how many there are.
#[track_caller]
fn compare_with_nm(file: &str, nm_flags: &str, pattern: &str) -> usize {
    let script = format!("nm -C --defined-only --without-symbol-versions {nm_flags} {file}");
    let printed = shell(&Scratch::new(), &script);
    let mut by_address = HashMap::<_, Vec<_>>::new();
    for line in printed.lines() {
        let address = format!("0x{}", line[..16].trim_start_matches('0'));
        by_address.entry(address).or_default().push(&line[19..]);
    }
    let listed = list(file, &[&format!("{file}:{pattern}")]).success();
    let (names, addresses) = (column(&listed, "function"), column(&listed, "address"));
    for (name, address) in names.iter().zip(&addresses) {
        let name = name.trim_end_matches(" [deleting]");
        // Only a template's name starts with a return type.
        let agrees = |theirs: &&str| match theirs.strip_suffix(name) {
            Some(start) => start.is_empty() || start.ends_with(' ') && name.contains(">("),
            None => false,
        };
        let theirs = &by_address[address];
        assert!(theirs.iter().any(agrees), "{name} is none of {theirs:#?}");
    }
    names.len()
}

#[test]
#[ignore = "needs g++: run cargo xtask test"]
fn cpp_templates_are_named_as_nm_names_them() {
    let program = compile("names/templates.cc", &["-O0"]);
    assert!(compare_with_nm(program.text(), "", "*") > 20);
    let listed = list(program.text(), &["shop::Order::Order<int>"]).success();
    assert_eq!(
        column(&listed, "function"),
        [
            "shop::Order::Order<int>(char const*, int)",
            "shop::Order::Order<int>(double, int)",
            "shop::Order::Order<int>(int*)"
        ]
    );
}

#[test]
#[ignore = "needs g++: run cargo xtask test"]
fn the_cpp_library_is_named_as_nm_names_it() {
    let library = shell(&Scratch::new(), "g++ -print-file-name=libstdc++.so");
    assert!(compare_with_nm(library.trim(), "-D", "*") > 3000);
}

#[test]
fn rust_patterns_select_the_same_under_both_manglings() {
    // Each function is known by the line on which it starts.
    let expected: [(&str, &[u32]); 13] = [
        ("generics::find", &[51, 51]),
        ("generics::find::{{closure}}", &[52, 52]),
        ("generics::Shelf::weigh", &[14]),
        ("generics::Shelf::count", &[45]),
        ("<* as generics::Weigh>::weigh", &[14, 28, 39]),
        ("<* as generics::Weigh>::tare", &[6, 32]),
        ("<u8 as generics::Weigh>::weigh", &[39]),
        ("<generics::Cache<Key> as generics::Weigh>::weigh", &[28]),
        ("generics::Weigh::tare", &[6]),
        ("generics::Cache::get", &[22, 22]),
        ("generics::Cache<Key>::get", &[22, 22]),
        ("generics::Cache<K>::get", &[22, 22]),
        ("generics::Cache<K>::get::{{closure}}", &[23, 23]),
    ];
    for version in ["legacy", "v0"] {
        let scratch = Scratch::new();
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/programs/names/generics.rs"
        );
        let flags =
            format!("-g -Cstrip=none -Zunstable-options -Csymbol-mangling-version={version}");
        let build = format!("RUSTC_BOOTSTRAP=1 rustc {flags} -Cprefer-dynamic {source}");
        shell(&scratch, &build);
        let program = scratch.file("generics");
        for (pattern, lines) in expected {
            let listed = list(&program, &[&format!("generics:{pattern}")]).success();
            let line = |source: &String| source.rsplit(':').next().unwrap().parse().unwrap();
            let mut found: Vec<u32> = column(&listed, "source").iter().map(line).collect();
            found.sort_unstable();
            assert_eq!(found, lines, "{pattern} under {version}");
        }
        for pattern in ["generics::Weigh::weigh", "generics::Cache<u64>::get"] {
            let refused = list(&program, &[&format!("generics:{pattern}")]);
            refused.exited_with(1).said("no function matches");
        }
    }
}

#[test]
#[ignore = "needs go: run cargo xtask test"]
fn a_go_name_may_leave_out_the_start_of_its_import_path() {
    let program = compile("names/packages.go", &["CGO_ENABLED=0", "-ldflags=-w"]);
    for (pattern, name) in [
        ("rand.Perm", "math/rand.Perm"),
        ("rand.(*Rand).Shuffle", "math/rand.(*Rand).Shuffle"),
        ("rand.(*Rand).Shuf*", "math/rand.(*Rand).Shuffle"),
        ("math/rand.Int", "math/rand.Int"),
    ] {
        let listed = list(program.text(), &[pattern]).success();
        assert_eq!(column(&listed, "function"), [name]);
    }
    let refused = list(program.text(), &["scanner.(*Scanner).Scan"]).exited_with(1);
    let refused = refused.said("matches in 2 Go packages");
    let named = refused.stderr.lines().skip(1).map(str::trim);
    assert_eq!(
        BTreeSet::from_iter(named),
        ["go/scanner.(*Scanner).Scan", "text/scanner.(*Scanner).Scan"].into()
    );
    for pattern in ["and.Perm", "rand*Perm"] {
        let refused = list(program.text(), &[pattern]).exited_with(1);
        refused.said("no function matches");
    }
}

#[test]
fn a_pattern_that_matches_in_the_listed_file_stays_out_of_its_libraries() {
    let program = shapes(&[]);
    let mut few = fnpmu(&["list", "--json", "--max-functions", "100", "-f", "*"]);
    let listed = run(few.arg(&program))
        .success()
        .said("also matches in libraries");
    let whole = list(program.text(), &[]);
    assert_eq!(column(&listed, "function"), column(&whole, "function"));

    let listed = list(program.text(), &["local", "malloc", "libc:free"]).success();
    let functions = BTreeSet::from_iter(column(&listed, "function"));
    assert_eq!(Vec::from_iter(functions), ["free", "local", "malloc"]);
    assert!(!listed.stderr.contains("also matches"), "{listed}");
}

#[test]
fn an_address_inside_a_named_function_is_refused_with_its_start() {
    let program = shapes(&[]);
    let symbols = shell(&program.scratch, "nm shapes");
    let address_of = |name: &str| {
        let line = symbols.lines().find(|line| line[19..] == *name).unwrap();
        u64::from_str_radix(&line[..16], 16).unwrap()
    };
    let cold = symbols
        .lines()
        .find_map(|it| it[19..].strip_suffix(".cold"));
    let cold = cold.unwrap();
    for (address, name) in [
        (address_of("local") + 1, "local"),
        (address_of(&format!("{cold}.cold")), cold),
    ] {
        let listed = list(program.text(), &[&format!("shapes:{address:#x}")]);
        let start = address_of(name);
        assert_eq!(
            column(&listed, "reason"),
            [format!(
                "it is inside the function at {start:#x} ({name}): give that address"
            )]
        );
    }
}
