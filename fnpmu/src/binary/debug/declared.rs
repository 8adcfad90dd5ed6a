//! Finds what a function is called and where it is declared, following references between units
//! and files.

use std::collections::HashMap;
use std::path::PathBuf;

use gimli::{AttributeValue, DwLang, UnitHeader, UnitOffset};

use super::copies::Position;
use super::dwarf::{Pass, Slice};
use super::entries::{Entry, EntryKey, LONGEST_CHAIN, Unit, u32_attribute};
use crate::binary::limits;
use crate::binary::unusable::Flaw;

/// The most units that are kept parsed. Nearly all references stay within one or two.
const MAX_UNITS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourcePosition {
    pub path: PathBuf,
    pub line: u32,
    /// 0 if unknown.
    pub column: u32,
}

/// What an entry says of a function, a namespace or a class, with what it leaves to other entries.
pub struct Description<'a> {
    pub name: Option<&'a [u8]>,
    linkage_name: Option<&'a [u8]>,
    pub position: Position,
    /// The base name of its source file.
    pub file: Option<&'a [u8]>,
    /// The entry that first declares it, and so lies in its scope.
    first: EntryKey,
}

impl Description<'_> {
    /// When GCC splits a function and then joins it again, it records a call of the function at the
    /// place of its own name. The source has no such call.
    pub fn is_rejoined(&self, call: Position) -> bool {
        call[1] != 0 && call == self.position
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

    /// Returns where the entry at `key` is declared.
    pub fn of(&mut self, key: EntryKey) -> Result<Option<SourcePosition>, Flaw> {
        let mut path = None;
        self.for_each_in_chain(key, |unit, entry| {
            if path.is_none() {
                path = unit.source_file(entry, gimli::DW_AT_decl_file)?;
            }
            Ok(())
        })?;
        let [line, column] = self.describe(key)?.position;
        let path = path.filter(|_| line != 0);
        Ok(path.map(|path| SourcePosition { path, line, column }))
    }

    pub fn describe(&mut self, key: EntryKey) -> Result<Description<'a>, Flaw> {
        let mut found = Description {
            name: None,
            linkage_name: None,
            position: [0; 2],
            file: None,
            first: key,
        };
        self.for_each_in_chain(key, |unit, entry| {
            let text = |name| entry.attr_value(name).map_or(Ok(None), |it| unit.text(it));
            found.name = found.name.or(text(gimli::DW_AT_name)?);
            for name in [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name] {
                found.linkage_name = found.linkage_name.or(text(name)?);
            }
            let names = [gimli::DW_AT_decl_line, gimli::DW_AT_decl_column];
            for (known, name) in found.position.iter_mut().zip(names).filter(|it| *it.0 == 0) {
                *known = u32_attribute(entry, name).unwrap_or(0);
            }
            let file = entry.attr_value(gimli::DW_AT_decl_file);
            if let (None, Some(AttributeValue::FileIndex(index))) = (found.file, file) {
                found.file = unit.file_name(index)?;
            }
            found.first = unit.key(entry.offset());
            Ok(())
        })?;
        Ok(found)
    }

    /// Returns the mangled name if there is one, and else the name with its scopes.
    pub fn full_name(
        &mut self,
        function: &Description<'a>,
        language: Option<DwLang>,
    ) -> Result<Option<String>, Flaw> {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99, DW_LANG_Go};
        let flat = [
            DW_LANG_C,
            DW_LANG_C89,
            DW_LANG_C99,
            DW_LANG_C11,
            DW_LANG_C17,
            DW_LANG_Go,
        ];
        let Some(own) = function.linkage_name.or(function.name) else {
            return Ok(None);
        };
        let (mut parts, mut key) = (vec![own], function.first);
        if function.linkage_name.is_none() && language.is_none_or(|it| !flat.contains(&it)) {
            for _ in 0..LONGEST_CHAIN {
                let unit = self.unit_of(key)?;
                let Some(scope) = unit.map_or(Ok(None), |unit| unit.scope_of(key))? else {
                    break;
                };
                let scope = self.describe(scope)?;
                parts.extend(scope.name);
                key = scope.first;
            }
        }
        parts.reverse();
        Ok(Some(
            String::from_utf8_lossy(&parts.join(&b"::"[..])).into(),
        ))
    }

    /// Visits the entry at `key`, and then those that it completes. An entry has only the attributes
    /// that differ from those of its abstract origin or specification.
    fn for_each_in_chain(
        &mut self,
        mut key: EntryKey,
        mut visit: impl FnMut(&Unit<'a>, &Entry<'a>) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        for _ in 0..LONGEST_CHAIN {
            let Some(unit) = self.unit_of(key)? else {
                break;
            };
            let offset = UnitOffset(key.offset - unit.parsed.header.offset().0);
            let entry = unit.parsed.entry(offset)?;
            unit.pass.tick(1 + entry.attrs().len())?;
            visit(unit, &entry)?;
            let origin = unit.reference(&entry, gimli::DW_AT_abstract_origin);
            match origin.or(unit.reference(&entry, gimli::DW_AT_specification)) {
                Some(next) => key = next,
                None => break,
            }
        }
        Ok(())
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
