//! Finds where a function is declared, following references between units and files.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, UnitHeader, UnitOffset};

use super::dwarf::{self, Deadline, Dwarf, Slice};
use super::entries::{EntryKey, LONGEST_CHAIN, reference, u32_attribute};
use super::lines::file_path;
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
        let found = dwarf::read(self, |dwarf, deadline| {
            Declarations::new(dwarf, deadline)?.of(function.origin, deadline)
        });
        found.ok()?
    }
}

pub struct Declarations<'a, 'd> {
    dwarf: &'d Dwarf<'a>,
    /// Every unit's header, sorted by the key of its first byte.
    headers: Vec<(EntryKey, UnitHeader<Slice<'a>>)>,
    units: HashMap<EntryKey, Rc<gimli::Unit<Slice<'a>>>>,
}

impl<'a, 'd> Declarations<'a, 'd> {
    pub fn new(dwarf: &'d Dwarf<'a>, deadline: &mut Deadline) -> Result<Self, Flaw> {
        let mut headers = Vec::new();
        for (file, shared) in [(Some(dwarf), false), (dwarf.sup(), true)] {
            let Some(mut units) = file.map(Dwarf::units) else {
                continue;
            };
            while let Some(header) = units.next()? {
                deadline.tick(16)?;
                let offset = header.offset().0;
                headers.push((EntryKey { shared, offset }, header));
                Flaw::check_count("DWARF", headers.len(), limits::ENTRIES)?;
            }
        }
        Ok(Self {
            dwarf,
            headers,
            units: HashMap::new(),
        })
    }

    /// Returns where the entry at `key` is declared. An entry has only the attributes that differ
    /// from those of its abstract origin or specification, so these are followed.
    pub fn of(
        &mut self,
        mut key: EntryKey,
        deadline: &mut Deadline,
    ) -> Result<Option<SourcePosition>, Flaw> {
        let (mut line, mut column) = (None, None);
        for _ in 0..LONGEST_CHAIN {
            let shared = self.dwarf.sup().filter(|_| key.shared);
            let dwarf = shared.unwrap_or(self.dwarf);
            let Some(unit) = self.unit_of(dwarf, key, deadline)? else {
                break;
            };
            let unit = unit.unit_ref(dwarf);
            let entry = unit.entry(UnitOffset(key.offset - unit.header.offset().0))?;
            deadline.tick(1 + entry.attrs().len())?;
            line = line.or(u32_attribute(&entry, gimli::DW_AT_decl_line));
            column = column.or(u32_attribute(&entry, gimli::DW_AT_decl_column));
            let file = entry.attr_value(gimli::DW_AT_decl_file);
            if let (Some(AttributeValue::FileIndex(file)), Some(line), Some(program)) =
                (file, line, &unit.line_program)
            {
                return Ok(Some(SourcePosition {
                    path: file_path(unit, program.header(), file, deadline)?,
                    line,
                    column: column.unwrap_or(0),
                }));
            }
            let mut names = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification].into_iter();
            match names.find_map(|name| reference(unit, key.shared, &entry, name)) {
                Some(next) => key = next,
                None => break,
            }
        }
        Ok(None)
    }

    fn unit_of(
        &mut self,
        dwarf: &Dwarf<'a>,
        key: EntryKey,
        deadline: &mut Deadline,
    ) -> Result<Option<Rc<gimli::Unit<Slice<'a>>>>, Flaw> {
        let before = &self.headers[..self.headers.partition_point(|(start, _)| *start <= key)];
        let last = before.last();
        let Some(&(start, header)) = last.filter(|(start, _)| start.shared == key.shared) else {
            return Ok(None);
        };
        if !self.units.contains_key(&start) {
            deadline.check()?;
            if self.units.len() == MAX_UNITS {
                self.units.clear();
            }
            self.units.insert(start, Rc::new(dwarf.unit(header)?));
        }
        Ok(self.units.get(&start).cloned())
    }
}
