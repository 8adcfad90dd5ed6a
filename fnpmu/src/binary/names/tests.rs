use std::path::Path;

use super::Pattern;
use super::glob::Glob;
use super::suffix::{Fragment, split};

fn label(pattern: &str, raw: &str) -> Option<String> {
    Pattern::parse(pattern).unwrap().label_for(raw)
}

#[test]
fn only_a_lone_colon_outside_brackets_ends_the_object() {
    for (typed, path) in [
        ("./a:ns::f(int, int)", Some("./a")),
        ("/srv/a b:c/prog:main", Some("/srv/a b:c/prog")),
        ("./a:title[abi:cxx11]()", Some("./a")),
        ("./a:type:.eq.main.T", Some("./a")),
        ("./a:net/http.(*Server).Serve", Some("./a")),
        ("net/http.(*Server).Serve", None),
        ("ns::operator/", None),
        ("libc:malloc", None),
    ] {
        let pattern = Pattern::parse(typed).unwrap();
        assert_eq!(pattern.object_path(), path.map(Path::new), "{typed}");
        assert_eq!(pattern.to_string(), typed);
    }
}

#[test]
fn bad_patterns_say_what_to_write() {
    let long = "x".repeat(20_000);
    for (typed, advice) in [
        ("", "names no function"),
        ("libc:", "names no function"),
        (":f", "nothing before"),
        ("f@", "no version"),
        ("0x1139", "./server:0x1139"),
        ("./a:0xfg", "hexadecimal"),
        (&long, "limit of 16384"),
    ] {
        let message = Pattern::parse(typed).unwrap_err().to_string();
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn stars_are_wildcards_except_where_a_name_needs_them() {
    for (glob, name, expected) in [
        ("main", "main_test", false),
        ("do_*_get", "do_item_get_get", true),
        ("?ö?", "föö", true),
        ("*a*b", "aaba", false),
        ("f(char*)", "f(char*)", true),
        ("f(char*)", "f(char*,int)", false),
        ("f(int,*)", "f(int,char)", true),
        ("f(*)", "f(int)", true),
        ("f(void(*)(int))", "f(void(A::*)(int))", false),
        ("A::operator*", "A::operator+", false),
        ("A::operator?*", "A::operator+=", true),
        ("my_operator*", "my_operator_x", true),
        ("main.(*T).Get", "main.(*BigT).Get", false),
        ("main.(*Ser*).*", "main.(*Server).Get", true),
        (r"a\*", "ab", false),
    ] {
        assert_eq!(Glob::parse(glob).matches(name), expected, "{glob} {name}");
    }
    assert!(!Glob::parse(&("*a".repeat(200) + "b")).matches(&"a".repeat(2000)));
}

#[test]
fn suffixes_tell_clones_from_parts_and_cold_blocks() {
    for (raw, base, fragment) in [
        ("f.isra.0", "f", Fragment::Whole),
        ("f.constprop.0.isra.0", "f", Fragment::Whole),
        ("f.llvm.123", "f", Fragment::Whole),
        ("f.1", "f", Fragment::Whole),
        ("f.part.0.lto_priv.1", "f", Fragment::Part),
        ("f.part.0.cold", "f", Fragment::Cold),
        ("f.cold.2", "f", Fragment::Cold),
        ("f._omp_fn.0", "f._omp_fn.0", Fragment::Whole),
        ("_ZN3a..b1fE.llvm.9", "_ZN3a..b1fE", Fragment::Whole),
        ("cold", "cold", Fragment::Whole),
    ] {
        assert_eq!(split(raw), (base, fragment), "{raw}");
    }
    assert_eq!(label("f.isra.0", "f.isra.0").unwrap(), "f.isra.0");
    assert_eq!(label("f", "_Z1fi.isra.0").unwrap(), "f(int)");
    assert_eq!(label("*", "f.cold"), None);
}

#[test]
fn globs_see_source_names_and_mangled_names_work_too() {
    assert_eq!(label("*finder*", "_Z1f6finder"), None);
    assert_eq!(label("_Z1f*", "_Z1f6finder").unwrap(), "f(finder)");
    assert!(label("std::allocator::*", "_ZNSaIcEC1Ev").is_some());
    assert!(label("operator new", "_Znwm").is_some());
    assert!(label("Box<int>::map", "_ZN3BoxIiE3mapIcEEvv").is_some());
    assert!(label("Box<char>::map", "_ZN3BoxIiE3mapIcEEvv").is_none());
}

#[test]
fn a_name_that_unfolds_without_end_stays_mangled() {
    // Each parameter is a pair of the one before it.
    let doubling: String = ('0'..='9')
        .chain('A'..='Z')
        .map(|n| format!("S_IS{n}_S{n}_E"))
        .collect();
    let raw = format!("_Z1f1pIiiE{doubling}");
    assert!(
        label("f", &raw[..40])
            .unwrap()
            .starts_with("f(p<int, int>, p<p<")
    );
    assert_eq!(label("*", &raw).unwrap(), raw);
}

#[test]
fn a_name_that_makes_the_demangler_backtrack_stays_mangled() {
    for (start, open, inner, close) in [
        ("_Z1f", "1aIL", "S9_", "1EE"),
        ("_Z1fDT", "nw", "fp_", "_S9_E"),
        ("_ZN1acv", "T_I", "i", "E"),
    ] {
        for levels in 1..40 {
            let unfinished = format!("{start}{}", open.repeat(levels));
            assert_eq!(label("*", &unfinished).unwrap(), unfinished);
        }
        let raw = format!("{start}{}{inner}{}Ev", open.repeat(15), close.repeat(15));
        assert_eq!(label("*", &raw).unwrap(), raw);
    }
    let sum = label("add", "_Z3addIiEDTplfp_fp0_ET_S1_");
    assert_eq!(sum.unwrap(), "add<int>(int, int)");
}
