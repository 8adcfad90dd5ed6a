use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use proptest::prelude::Rng;
use proptest::test_runner::TestRunner;

use super::Region;
use super::syntax::Span;
use crate::binary::{Object, Pattern};

#[test]
fn ends_are_told_apart_whatever_their_names_hold() {
    for (typed, name, from, to) in [
        ("r=a.c:1..b.c:2", "r", "a.c:1", "b.c:2"),
        ("r=../a.c:1..../a.c:2", "r", "../a.c:1", "../a.c:2"),
        ("c++/a.cc:7..9", "c++/a.cc:7..9", "c++/a.cc:7", "c++/a.cc:9"),
        ("r = a.c:7 .. end", "r", "a.c:7", "end"),
        (
            "r=libc:f+0x10..n::operator++0",
            "r",
            "libc:f+16",
            "n::operator++0",
        ),
        ("r=usdt:a:1..f+3", "r", "usdt:a:1", "f+3"),
    ] {
        let region = Region::parse(typed).unwrap();
        let Span::Between(ends) = &region.span else {
            panic!("{typed}");
        };
        let found = (&*region.name, ends[0].to_string(), ends[1].to_string());
        assert_eq!(found, (name, from.into(), to.into()));
    }
    assert!(matches!(
        Region::parse("usdt:app:*").unwrap().span,
        Span::Markers(_)
    ));
}

#[test]
fn a_bad_region_says_what_to_write() {
    for (typed, words) in [
        ("", "has no name"),
        ("=a.c:1..2", "has no name"),
        ("r=a.c:1", "needs two ends"),
        ("usdt:app:one", "needs two ends"),
        ("r=f..g", "FUNCTION+OFFSET"),
        ("r=f+0..end", "FUNCTION+OFFSET"),
        ("r=a.c:0..2", "lines go from 1"),
        ("r=a.c:1..99999999999", "lines go from 1"),
        ("r=f+x..f+1", "offset in bytes"),
        ("r=usdt:app..f+1", "usdt:PROVIDER:NAME"),
        ("r=+1..é", "names no function"),
    ] {
        let error = Region::parse(typed).unwrap_err().0;
        assert!(error.contains(words), "{typed}: {error}");
    }
}

#[test]
fn damaged_code_dwarf_and_notes_give_a_plan_or_a_reason() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    let mut runner = TestRunner::new(crate::seeded::config(150));
    let (mut random, rounds) = (runner.new_rng(), runner.config().cases);
    for (source, regions) in [
        (
            "lines.c",
            ["lines.c:26..30", "lines.c:37..37", "lines.c:46..end"],
        ),
        (
            "markers.c",
            [
                "usdt:*:*",
                "usdt:app:begin..markers.c:24",
                "work+0..usdt:guarded:s*",
            ],
        ),
    ] {
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-g", "-o"])
            .arg(&path)
            .arg("-I")
            .arg(&programs);
        assert!(
            cc.arg(programs.join("regions").join(source))
                .status()
                .unwrap()
                .success()
        );
        let original = std::fs::read(&path).unwrap();
        let object = Object::open_path(&path).unwrap();
        let sections = [
            ".text",
            ".debug_line",
            ".debug_info",
            ".debug_rnglists",
            ".note.stapsdt",
        ];
        let sections = sections.iter().filter_map(|name| object.section_data(name));
        let sections: Vec<_> = sections
            .map(|data| (memchr::memmem::find(&original, &data).unwrap(), data.len()))
            .collect();
        let (mut planned, mut missed) = (0, 0);
        for _ in 0..rounds {
            let mut bytes = original.clone();
            for _ in 0..random.next_u64() % 12 {
                let (start, size) = sections[random.next_u64() as usize % sections.len()];
                bytes[start + random.next_u64() as usize % size] = random.next_u64() as u8;
            }
            std::fs::write(&path, bytes).unwrap();
            let object = Arc::new(Object::open_path(&path).unwrap());
            for region in regions.map(|typed| Region::parse(typed).unwrap()) {
                match region.plan_alone(&object) {
                    Ok(found) if found.bounds.is_ok() => planned += 1,
                    _ => missed += 1,
                }
            }
            let request = crate::plan::Request::default();
            let request = request.with_patterns(vec![Pattern::parse("touch_pages").unwrap()]);
            crate::plan::Plan::new(&request, vec![object], |_| true, Default::default(), None)
                .unwrap();
        }
        assert!(planned > 50 && missed > 0, "{planned} {missed}");
    }
}
