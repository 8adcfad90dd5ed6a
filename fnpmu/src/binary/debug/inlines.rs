//! Counts, in one pass over the DWARF, the places where each function was inlined.

use std::collections::HashMap;

use super::dwarf::{self, Pass};
use super::entries::{Entry, EntryKey, LONGEST_CHAIN, Unit, u32_attribute};
use crate::binary::unusable::{Flaw, Unusable};
use crate::binary::{LinkAddress, Object, limits};

pub struct InlinedFunction {
    /// The mangled name if DWARF gives one, else the name in the source with its scopes.
    pub name: String,
    pub sites: u64,
    pub origin: EntryKey,
    /// The start of each of the function's out-of-line copies.
    pub bodies: Vec<LinkAddress>,
}

impl Object {
    pub(in crate::binary) fn inlined_functions(&self) -> Result<&[InlinedFunction], Unusable> {
        let found = self.debug.inlined.get_or_init(|| {
            dwarf::read(self, |pass| {
                let mut scan = InlineScan::default();
                for header in pass.headers() {
                    let (start, header) = header?;
                    scan.add_unit(&pass.unit(header, start.shared)?)?;
                }
                scan.finish(pass)
            })
        });
        found.as_deref().map_err(Unusable::clone)
    }
}

/// A function, namespace or class.
struct Declaration<'a> {
    key: EntryKey,
    name: Option<&'a [u8]>,
    linkage_name: Option<&'a [u8]>,
    /// The declaration or abstract instance that this entry completes.
    completes: Option<EntryKey>,
    scope: Option<EntryKey>,
    position: LineColumn,
}

/// A position in a source file. Each part is 0 if unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LineColumn {
    line: u32,
    column: u32,
}

impl LineColumn {
    fn read(entry: &Entry<'_>, line: gimli::DwAt, column: gimli::DwAt) -> LineColumn {
        let [line, column] = [line, column].map(|name| u32_attribute(entry, name).unwrap_or(0));
        LineColumn { line, column }
    }
}

/// The function, namespace or class that encloses an entry's children.
#[derive(Clone, Copy, Default)]
struct Scope {
    key: Option<EntryKey>,
    /// The scope is a function whose code the linker did not discard.
    is_live: bool,
}

#[derive(Default)]
struct InlineScan<'a> {
    /// Sorted by key, since entries are met in that order.
    declarations: Vec<Declaration<'a>>,
    /// Each inlined call: the callee's abstract instance, and the position of the call.
    sites: Vec<(EntryKey, LineColumn)>,
    /// Each out-of-line copy: its abstract instance, and its start.
    bodies: Vec<(EntryKey, LinkAddress)>,
}

impl<'a> InlineScan<'a> {
    fn add_unit(&mut self, unit: &Unit<'a>) -> Result<(), Flaw> {
        use gimli::{DW_AT_call_column, DW_AT_call_line, DW_AT_decl_column, DW_AT_decl_line};
        unit.for_each_entry(|entry, ancestors| {
            let mut scope: Scope = ancestors.last().copied().unwrap_or_default();
            let origin = unit.reference(entry, gimli::DW_AT_abstract_origin);
            match entry.tag() {
                gimli::DW_TAG_inlined_subroutine if scope.is_live => {
                    let call = LineColumn::read(entry, DW_AT_call_line, DW_AT_call_column);
                    self.sites.extend(origin.map(|origin| (origin, call)));
                }
                gimli::DW_TAG_subprogram
                | gimli::DW_TAG_namespace
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type => {
                    let text = |name| entry.attr_value(name).map_or(Ok(None), |it| unit.text(it));
                    let key = unit.key(entry.offset());
                    let specification = unit.reference(entry, gimli::DW_AT_specification);
                    self.declarations.push(Declaration {
                        key,
                        name: text(gimli::DW_AT_name)?,
                        linkage_name: text(gimli::DW_AT_linkage_name)?
                            .or(text(gimli::DW_AT_MIPS_linkage_name)?),
                        completes: origin.or(specification),
                        scope: scope.key,
                        position: LineColumn::read(entry, DW_AT_decl_line, DW_AT_decl_column),
                    });
                    let start = start_of(unit, entry).filter(|&at| unit.pass.is_live(at.0));
                    self.bodies.extend(origin.zip(start));
                    (scope.key, scope.is_live) = (Some(key), start.is_some());
                }
                _ => {}
            }
            let longest = self.declarations.len().max(self.sites.len());
            Flaw::check_count("DWARF", longest, limits::ENTRIES)?;
            Ok(scope)
        })
    }

    fn declaration(&self, key: EntryKey) -> Option<&Declaration<'a>> {
        let at = self.declarations.binary_search_by_key(&key, |d| d.key);
        self.declarations.get(at.ok()?)
    }

    /// Yields the entry at `key`, and then those that it completes.
    fn chain(&self, key: EntryKey) -> impl Iterator<Item = &Declaration<'a>> {
        std::iter::successors(self.declaration(key), |d| self.declaration(d.completes?))
            .take(LONGEST_CHAIN)
    }

    fn name(&self, key: EntryKey) -> Option<String> {
        if let Some(name) = self.chain(key).find_map(|d| d.linkage_name) {
            return Some(String::from_utf8_lossy(name).into_owned());
        }
        let own = self.chain(key).find_map(|d| d.name)?;
        let scope_of = |key| self.chain(key).last()?.scope;
        let mut parts: Vec<&[u8]> = std::iter::successors(scope_of(key), |&key| scope_of(key))
            .take(LONGEST_CHAIN)
            .filter_map(|scope| self.chain(scope).find_map(|d| d.name))
            .collect();
        parts.reverse();
        parts.push(own);
        Some(String::from_utf8_lossy(&parts.join(&b"::"[..])).into_owned())
    }

    fn finish(self, pass: &Pass<'_>) -> Result<Vec<InlinedFunction>, Flaw> {
        let mut by_origin: HashMap<EntryKey, (u64, Vec<LinkAddress>)> = HashMap::new();
        for &(origin, call) in &self.sites {
            // When GCC splits a function and then joins it again, it records a call of the
            // function at the place of its own name. The source has no such call.
            if call.column == 0 || self.chain(origin).take(2).all(|d| d.position != call) {
                let (sites, _) = by_origin.entry(origin).or_default();
                *sites += 1;
            }
        }
        for (origin, start) in &self.bodies {
            if let Some((_, bodies)) = by_origin.get_mut(origin) {
                bodies.push(*start);
            }
        }
        let (mut functions, mut name_bytes) = (Vec::new(), 0);
        for (origin, (sites, bodies)) in by_origin {
            if let Some(name) = self.name(origin) {
                name_bytes += name.len() as u64;
                functions.push(InlinedFunction {
                    name,
                    sites,
                    origin,
                    bodies,
                });
            }
            pass.tick(LONGEST_CHAIN)?;
            Flaw::check_size("list of names", name_bytes, limits::TABLE_BYTES)?;
        }
        Ok(merge_units(functions))
    }
}

/// Merges duplicates: a function from a header is described again in every unit that uses it.
fn merge_units(mut functions: Vec<InlinedFunction>) -> Vec<InlinedFunction> {
    functions.sort_unstable_by(|a, b| (&a.name, &a.bodies).cmp(&(&b.name, &b.bodies)));
    functions.dedup_by(|next, kept| {
        let same = next.name == kept.name && next.bodies == kept.bodies;
        if same {
            kept.sites += next.sites;
        }
        same
    });
    functions.shrink_to_fit();
    functions
}

fn start_of<'a>(unit: &Unit<'a>, entry: &Entry<'a>) -> Option<LinkAddress> {
    if let Some(low) = entry.attr_value(gimli::DW_AT_low_pc) {
        return unit.address(low).map(LinkAddress);
    }
    let mut ranges = unit.file.die_ranges(&unit.parsed, entry).ok()?;
    Some(LinkAddress(ranges.next().ok()??.begin))
}
