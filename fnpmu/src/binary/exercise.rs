//! Drives every parser with arbitrary bytes, for the mutation tests and the fuzz targets.
//! Each function panics if a promise to the rest of fnpmu is broken.
//!
//! `fnpmu/fuzz/run elf|pclntab|pattern [SECONDS]` runs a fuzz target, and needs `cargo-fuzz`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use super::debug::Debuginfod;
use super::go::pclntab::Table;
use super::{DebugSearch, LinkAddress, Object, Pattern, nearest_names};

/// Opens `bytes` as a program and runs every query on it. Returns false if it is refused.
pub fn elf(bytes: &[u8]) -> bool {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).expect("a memfd"));
    file.write_all(bytes).expect("room in a memfd");
    let (path, search) = (Path::new("/nonexistent/input"), DebugSearch::default());
    let Ok(object) = Object::parse(Arc::new(file), path, &search, &Debuginfod::default()) else {
        return false;
    };
    let all = Pattern::parse("*").expect("a valid pattern");
    let matches = all.find(&object);
    assert!(matches.is_sorted_by(|a, b| a.address < b.address));
    for found in matches.iter().take(64) {
        let offset = object.file_offset(found.address).expect("a file offset");
        assert!(offset.0 < bytes.len() as u64);
        assert!(object.link_address(offset).is_some());
        assert!(object.symbol_at(found.address).is_some());
        _ = object.read(found.address, found.size as usize);
        _ = object.source_location(found.address);
        _ = object.go().map(|go| go.is_assembly(found.address));
    }
    let first = matches.iter().take(64);
    let middles = first.map(|it| it.address.0.saturating_add(it.size / 2));
    _ = object.inlined_from(middles.map(LinkAddress));
    for symbol in object.symbols().iter().take(64) {
        let named = object.symbols_named(object.raw_name(symbol));
        assert!(named.contains(&symbol));
    }
    assert!(object.relocations().is_sorted_by_key(|slot| slot.address));
    if let Ok(search) = super::InlinedSearch::new(&object, [&all].into_iter()) {
        _ = search.copies(&Vec::from_iter(&search.find(&all, &matches)));
    }
    for marker in object.markers() {
        assert!(object.file_offset(marker.address).is_some());
        let semaphore = marker.semaphore.and_then(|it| object.semaphore_offset(it));
        assert!(semaphore.is_none_or(|offset| offset.0 + 2 <= bytes.len() as u64));
    }
    for name in ["shapes.c", "markers.c"] {
        let found = object.source_files(Path::new(name));
        for file in found.iter().flat_map(|found| &found.files) {
            assert!(file.rows.is_sorted_by_key(|row| row.code.start));
            assert!(file.instances.iter().all(|it| !it.code.is_empty()));
        }
    }
    _ = object.missing_names_hint();
    _ = object.dynamic_paths(&[object::elf::DT_NEEDED]);
    nearest_names(&all, &[Arc::new(object)]);
    true
}

/// Reads `bytes` as a Go function table, after 4 bytes with the length of its code.
/// False if it was refused.
pub fn pclntab(bytes: &[u8]) -> bool {
    let Some((length, bytes)) = bytes.split_first_chunk() else {
        return false;
    };
    let text = LinkAddress(0x1000)..LinkAddress(0x1000 + u64::from(u32::from_le_bytes(*length)));
    let Ok(functions) = Table::parse(bytes).and_then(|table| table.functions(text.clone())) else {
        return false;
    };
    assert!(functions.is_sorted_by(|a, b| a.entry < b.entry && a.entry.0 + a.size <= b.entry.0));
    for function in functions {
        assert!(text.contains(&function.entry) && function.entry.0 + function.size <= text.end.0);
        _ = (function.is_generated(), function.name_without_types());
    }
    true
}

/// Takes the first line of `bytes` as a pattern and the others as symbols' names.
/// False if the pattern was refused.
pub fn pattern(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.lines();
    let typed = lines.next().unwrap_or_default();
    let Ok(pattern) = Pattern::parse(typed) else {
        return false;
    };
    assert_eq!(pattern.to_string(), typed);
    for raw in lines {
        _ = pattern.label_for(raw);
    }
    true
}
