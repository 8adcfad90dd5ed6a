use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use super::*;
use crate::binary::elf::reader::Contents;
use crate::binary::unusable::Flaw;
use crate::binary::{Unusable, exercise};

#[test]
fn an_unusable_file_says_what_it_is() {
    let dir = BuildDir::new(&format!(
        r"{SHAPES} -g -o good; cc -c $SRC/twin.c -o unlinked; objcopy --only-keep-debug good debug
          printf '#!/bin/sh\033[2J\n' > script; : > empty; head -c 5000 good > cut; mkfifo fifo
          (printf '\177ELF\001'; tail -c +6 good) > narrow; cp good huge; truncate -s 17G huge"
    ));
    for (name, kind, words) in [
        ("script", "not_elf", r"a script run by `/bin/sh\x1b[2J`"),
        ("empty", "not_elf", "is empty"),
        ("narrow", "unsupported_file", "32-bit"),
        ("unlinked", "unsupported_file", "not been linked"),
        ("debug", "unsupported_file", "--debug-dir"),
        ("cut", "truncated", "is truncated"),
        ("huge", "too_large", "limit of 16 GiB"),
        ("fifo", "unreadable", "FIFO"),
        (".", "unreadable", "directory"),
        ("absent", "unreadable", "No such file"),
    ] {
        let error = Object::open_path(&dir.path(name)).unwrap_err();
        assert_eq!(error.kind().as_ref(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_deleted_file_stays_readable_and_a_rewritten_one_does_not() {
    let dir = BuildDir::new(&format!(
        "{SHAPES} -g -o a; cp a b; cp a c; touch -d @1 a b c"
    ));
    let [deleted, cut, rewritten] = ["a", "b", "c"].map(|name| dir.open(name));
    dir.run("cat a > c; rm a; truncate -s 100 b");
    let address = only(&deleted, "local").address;
    assert!(deleted.read(address, 4).is_ok());
    for object in [cut, rewritten] {
        assert!(
            object
                .read(address, 4)
                .unwrap_err()
                .to_string()
                .contains("changed")
        );
        let inlined = object.inline_index().map(drop);
        assert_eq!(inlined.unwrap_err().kind().as_ref(), "changed");
    }
}

/// Offsets in the ELF header and in a section header.
const E_PHENTSIZE: usize = 0x36;
const E_PHNUM: usize = 0x38;
const E_SHOFF: usize = 0x28;
const E_SHNUM: usize = 0x3c;
const E_SHSTRNDX: usize = 0x3e;
const SH_SIZE: usize = 0x20;
const SH_LINK: usize = 0x28;
const SH_INFO: usize = 0x2c;

/// Opens a copy of `program` with `edits` written over it, and 8 MiB of zeros after it.
fn open_edited(dir: &BuildDir, edits: &[(usize, &[u8])]) -> Result<Object, Unusable> {
    let mut bytes = dir.read("program");
    for (at, value) in edits {
        bytes[*at..][..value.len()].copy_from_slice(value);
    }
    bytes.resize(bytes.len() + (8 << 20), 0);
    fs::write(dir.path("edited"), bytes).unwrap();
    Object::open_path(&dir.path("edited"))
}

#[test]
fn counts_in_section_0_are_followed_within_the_limits() {
    let dir = BuildDir::new(&format!("{SHAPES} -rdynamic -o program"));
    let bytes = dir.read("program");
    let first = usize::from_le_bytes(*bytes[E_SHOFF..].first_chunk().unwrap());
    let extended: [(usize, &[u8]); 6] = [
        (E_PHNUM, &[0xff; 2]),
        (E_SHNUM, &[0; 2]),
        (E_SHSTRNDX, &[0xff; 2]),
        (first + SH_INFO, &bytes[E_PHNUM..][..2]),
        (first + SH_SIZE, &bytes[E_SHNUM..][..2]),
        (first + SH_LINK, &bytes[E_SHSTRNDX..][..2]),
    ];
    let with = |edit| open_edited(&dir, &[&extended[..], &[edit]].concat());
    let object = open_edited(&dir, &extended).unwrap();
    assert_eq!(labels(&object, "*"), labels(&dir.open("program"), "*"));
    assert!(object.section(".text").is_some());

    let too_many = 70_000u64.to_le_bytes();
    let error = with((first + SH_INFO, &too_many[..4])).unwrap_err();
    assert!(
        error.to_string().contains("limit of 256 entries"),
        "{error}"
    );
    let exported_only = with((first + SH_SIZE, &too_many)).unwrap();
    only(&exported_only, "main");
    assert!(find(&exported_only, "local").is_empty());
}

#[test]
fn a_table_that_cannot_be_read_is_refused_with_the_cause() {
    let dir = BuildDir::new(&format!("{SHAPES} -o program"));
    let bytes = dir.read("program");
    let first = usize::from_le_bytes(*bytes[E_SHOFF..].first_chunk().unwrap());
    let names = first + 64 * usize::from(bytes[E_SHSTRNDX]);
    for (at, value, kind, words) in [
        (E_SHOFF, &[0xff; 4][..], "truncated", "its list of sections"),
        (E_PHENTSIZE, &[1], "malformed", "program header"),
        (
            names + SH_SIZE,
            &[0, 0, 0x50],
            "too_large",
            "limit of 4 MiB",
        ),
    ] {
        let error = open_edited(&dir, &[(at, value)]).unwrap_err();
        assert_eq!(error.kind().as_ref(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_reader_bounds_the_size_and_the_number_of_its_reads() {
    use object::ReadRef;
    let contents = Contents::Memory((0..100).collect());
    let read = |offset, size| {
        let copied = contents.parse("table", 10, |reader| {
            let bytes = reader.read_bytes_at(offset, size);
            Ok(bytes.or(Err(Flaw::Changed))?.to_vec())
        });
        copied.map_err(|flaw| flaw.to_string())
    };
    assert_eq!(read(98, 2).unwrap(), [98, 99]);
    assert!(
        read(0, 11)
            .unwrap_err()
            .contains("table exceeds the limit of 10 bytes")
    );
    assert!(read(98, 3).unwrap_err().contains("ends inside its table"));
    let reads = contents.parse("table", 10, |reader| {
        Ok((0..100)
            .map_while(|at| reader.read_bytes_at(at, 1).ok())
            .count())
    });
    assert_eq!(reads.unwrap(), 3);
}

/// Feeds `parse` damaged copies of `seed`. Some must pass and some fail, or they reached nothing.
fn mutate(seed: &[u8], cases: u32, values: &'static [&[u8]], parse: fn(&[u8]) -> bool) {
    assert!(parse(seed));
    // Runs of zeros are mostly padding.
    let places: Vec<usize> = (0..seed.len())
        .filter(|&at| {
            seed[at.saturating_sub(7)..=at]
                .iter()
                .any(|&byte| byte != 0)
        })
        .collect();
    let value = prop_oneof![
        any::<u8>().prop_map(|byte| vec![byte]),
        proptest::sample::select(values).prop_map(<[u8]>::to_vec)
    ];
    let edits = proptest::collection::vec((any::<Index>(), value), 1..6);
    let cut = proptest::option::weighted(0.1, any::<Index>());
    let mut runner = TestRunner::new(crate::seeded::config(cases));
    let cases = runner.config().cases;
    let accepted = std::cell::Cell::new(0);
    let result = runner.run(&(edits, cut), |(edits, cut)| {
        let mut bytes = seed.to_vec();
        for (at, value) in edits {
            for (byte, new) in bytes[*at.get(&places)..].iter_mut().zip(value) {
                *byte = new;
            }
        }
        bytes.truncate(cut.map_or(seed.len(), |cut| cut.index(seed.len())));
        accepted.set(accepted.get() + u32::from(parse(&bytes)));
        Ok(())
    });
    result.unwrap();
    assert!(
        (cases / 20..cases).contains(&accepted.get()),
        "{accepted:?}"
    );
}

const EXTREMES: &[&[u8]] = &[
    &[0; 8],
    &[0xff; 8],
    &[0xff; 4],
    &[0xff, 0xff, 0xff, 0x7f],
    &[0x80],
];

#[test]
fn mutated_elf_files_never_panic() {
    let dir = BuildDir::new(&format!(
        "{SHAPES} -g -rdynamic -Wl,-z,pack-relative-relocs -o program"
    ));
    dir.run("cc -O2 -g -I$SRC/.. $SRC/../regions/markers.c -o markers");
    mutate(&dir.read("markers"), 300, EXTREMES, exercise::elf);
    let mut bytes = dir.read("program");
    mutate(&bytes, 1000, EXTREMES, exercise::elf);
    bytes[0x28..0x30].fill(0);
    mutate(&bytes, 500, EXTREMES, exercise::elf);
}

/// A table of two functions of 16 bytes, after the length of their code.
fn go_table(magic: u8) -> Vec<u8> {
    let (entry_bytes, header) = if magic == 0xfa { (8, 64) } else { (4, 72) };
    let mut bytes = vec![32, 0, 0, 0, magic, 0xff, 0xff, 0xff, 0, 0, 1, 8];
    let mut put = |size: usize, values: &[u64]| {
        bytes.extend(
            values
                .iter()
                .flat_map(|v| v.to_le_bytes().into_iter().take(size)),
        );
    };
    put(8, &[2, 1, 0][..(header - 48) / 8]);
    put(8, &[0, 4, 8, 12, 16].map(|offset| header as u64 + offset));
    put(1, &b"f\0g\0\0\0\0\0a.s\0\0\x02\x0c\0".map(u64::from));
    let records = 6 * entry_bytes as u64;
    put(
        entry_bytes,
        &[0, records, 16, records + entry_bytes as u64 + 32, 32, 0],
    );
    for (entry, name) in [(0, 0), (16, 2)] {
        put(entry_bytes, &[entry]);
        put(4, &[name, 0, 0, 1, 1, 1, 0, 0]);
    }
    bytes
}

#[test]
fn mutated_go_tables_never_panic() {
    use crate::binary::{LinkAddress, go::pclntab::Table};
    for magic in [0xfa, 0xf0, 0xf1] {
        let bytes = go_table(magic);
        let table = Table::parse(&bytes[4..]).unwrap();
        let g = &table.functions(LinkAddress(64)..LinkAddress(96)).unwrap()[1];
        assert_eq!(
            (g.name, g.entry.0, g.size, g.file),
            (&b"g"[..], 80, 12, &b"a.s"[..])
        );
        mutate(&bytes, 2000, EXTREMES, exercise::pclntab);
    }
}

#[test]
fn mutated_patterns_and_names_never_panic() {
    const PIECES: &[&[u8]] = &[
        b"*",
        b"?",
        b"\\",
        b":",
        b"::",
        b"@",
        b"<",
        b">",
        b"(",
        b")",
        b"[abi:",
        b"operator",
        b"const ",
        b" as ",
        b"\n",
        b".cold",
        b"\xc3\xa9",
    ];
    let names =
        "_ZNK4shop3BoxIiEltERKS1_.isra.0\n_RNvXNtCs1_5paths5storeNtB2_5ShelfNtB2_5Weigh5weigh";
    for pattern in [
        "a:*::Box<*>::operator<(const *&)@V",
        "<* as *>::*",
        "./a:0x10",
        "*",
    ] {
        mutate(
            format!("{pattern}\n{names}").as_bytes(),
            1500,
            PIECES,
            exercise::pattern,
        );
    }
}
