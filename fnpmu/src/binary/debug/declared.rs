//! Finds where a function is declared, following references between units and files.

use std::collections::HashMap;
use std::path::PathBuf;

use gimli::{UnitHeader, UnitOffset};

use super::dwarf::{self, Pass, Slice};
use super::entries::{EntryKey, LONGEST_CHAIN, Unit, u32_attribute};
use crate::binary::unusable::Flaw;
use crate::binary::{Inlined, Object, limits};

/// The most units that are kept parsed. Nearly all references stay within one or two.
const MAX_UNITS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourcePosition {
    pub path: PathBuf,
    pub line: u32,
    /// 0 if unknown.
    pub column: u32,
}

impl Object {
    /// Returns where an inlined function is declared. Each call loads the DWARF anew.
    pub fn declaration_of(&self, function: &Inlined) -> Option<SourcePosition> {
        dwarf::read(self, |pass| Declarations::new(pass)?.of(function.origin)).ok()?
    }
}

pub struct Declarations<'a> {
    pass: &'a Pass<'a>,
    /// Every unit's header, sorted by the key of its first byte.
    headers: Vec<(EntryKey, UnitHeader<Slice<'a>>)>,
    units: HashMap<EntryKey, Unit<'a>>,
}

impl<'a> Declarations<'a> {
    pub fn new(pass: &'a Pass<'a>) -> Result<Self, Flaw> {
        let mut headers = Vec::new();
        for header in pass.headers() {
            headers.push(header?);
            pass.tick(16)?;
            Flaw::check_count("DWARF", headers.len(), limits::ENTRIES)?;
        }
        Ok(Self {
            pass,
            headers,
            units: HashMap::new(),
        })
    }

    /// Returns where the entry at `key` is declared. An entry has only the attributes that differ
    /// from those of its abstract origin or specification, so these are followed.
    pub fn of(&mut self, mut key: EntryKey) -> Result<Option<SourcePosition>, Flaw> {
        let (mut line, mut column) = (None, None);
        for _ in 0..LONGEST_CHAIN {
            let Some(unit) = self.unit_of(key)? else {
                break;
            };
            let offset = UnitOffset(key.offset - unit.parsed.header.offset().0);
            let entry = unit.parsed.entry(offset)?;
            unit.pass.tick(1 + entry.attrs().len())?;
            line = line.or(u32_attribute(&entry, gimli::DW_AT_decl_line));
            column = column.or(u32_attribute(&entry, gimli::DW_AT_decl_column));
            if let Some(line) = line
                && let Some(path) = unit.source_file(&entry, gimli::DW_AT_decl_file)?
            {
                let column = column.unwrap_or(0);
                return Ok(Some(SourcePosition { path, line, column }));
            }
            let origin = unit.reference(&entry, gimli::DW_AT_abstract_origin);
            match origin.or(unit.reference(&entry, gimli::DW_AT_specification)) {
                Some(next) => key = next,
                None => break,
            }
        }
        Ok(None)
    }

    fn unit_of(&mut self, key: EntryKey) -> Result<Option<&Unit<'a>>, Flaw> {
        let before = &self.headers[..self.headers.partition_point(|(start, _)| *start <= key)];
        let last = before.last();
        let Some(&(start, header)) = last.filter(|(start, _)| start.shared == key.shared) else {
            return Ok(None);
        };
        if !self.units.contains_key(&start) {
            if self.units.len() == MAX_UNITS {
                self.units.clear();
            }
            let unit = self.pass.unit(header, key.shared)?;
            self.units.insert(start, unit);
        }
        Ok(self.units.get(&start))
    }
}
