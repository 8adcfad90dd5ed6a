//! Counts, in one pass over the DWARF, the places where each function was inlined.

use std::collections::HashMap;

use gimli::{AttributeValue, DebuggingInformationEntry};

use super::declared::u32_attribute;
use super::dwarf::{self, Deadline, Dwarf, Slice, Unit};
use crate::binary::elf::Elf;
use crate::binary::unusable::{Flaw, Unusable};
use crate::binary::{LinkAddress, Object, limits};

pub struct InlinedFunction {
    /// Its symbol's name where DWARF gives that, else its name in the source with its scopes.
    pub name: String,
    pub sites: u64,
    pub origin: EntryKey,
    /// Where its own copies start.
    pub bodies: Vec<LinkAddress>,
}

impl Object {
    pub(in crate::binary) fn inlined_functions(&self) -> Result<&[InlinedFunction], Unusable> {
        let found = self.debug.inlined.get_or_init(|| {
            dwarf::read(self, |dwarf, deadline| {
                let mut scan = InlineScan::new(&self.image, deadline);
                scan.add_file(dwarf, false)?;
                if let Some(shared) = dwarf.sup() {
                    scan.add_file(shared, true)?;
                }
                scan.finish()
            })
            .map_err(|flaw| flaw.of(self.path()))
        });
        found.as_deref().map_err(Unusable::clone)
    }
}

pub type Entry<'a> = DebuggingInformationEntry<Slice<'a>>;

/// Identifies an entry, in the object's own DWARF or in the file that it shares with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryKey {
    pub(super) shared: bool,
    pub(super) offset: usize,
}

impl EntryKey {
    pub(super) fn within(unit: &Unit<'_>, shared: bool, offset: gimli::UnitOffset) -> EntryKey {
        let offset = offset.0.saturating_add(unit.header.offset().0);
        EntryKey { shared, offset }
    }
}

/// The entry that an attribute refers to.
pub fn reference(
    unit: &Unit<'_>,
    shared: bool,
    entry: &Entry<'_>,
    name: gimli::DwAt,
) -> Option<EntryKey> {
    let (shared, offset) = match entry.attr_value(name)? {
        AttributeValue::UnitRef(offset) => return Some(EntryKey::within(unit, shared, offset)),
        AttributeValue::DebugInfoRef(at) => (shared, at.0),
        AttributeValue::DebugInfoRefSup(at) => (true, at.0),
        _ => return None,
    };
    Some(EntryKey { shared, offset })
}

/// A function, namespace or class.
struct Declaration<'a> {
    key: EntryKey,
    name: Option<&'a [u8]>,
    linkage_name: Option<&'a [u8]>,
    /// The declaration or abstract instance that this entry completes.
    completes: Option<EntryKey>,
    scope: Option<EntryKey>,
    position: Position,
}

/// Line and column, each 0 if unknown.
type Position = (u32, u32);

/// What an entry's children are inside of.
#[derive(Clone, Copy, Default)]
struct Context {
    scope: Option<EntryKey>,
    /// The function's code is in the file: the linker did not discard it.
    live: bool,
}

/// Chains of references and scopes are short, unless they are loops.
pub const LONGEST_CHAIN: usize = 32;

struct InlineScan<'a, 'p> {
    image: &'p Elf,
    deadline: &'p mut Deadline,
    /// Sorted by key, since they are met in that order.
    declarations: Vec<Declaration<'a>>,
    sites: Vec<(EntryKey, Position)>,
    bodies: Vec<(EntryKey, LinkAddress)>,
}

impl<'a, 'p> InlineScan<'a, 'p> {
    fn new(image: &'p Elf, deadline: &'p mut Deadline) -> Self {
        InlineScan {
            image,
            deadline,
            declarations: Vec::new(),
            sites: Vec::new(),
            bodies: Vec::new(),
        }
    }

    fn add_file(&mut self, dwarf: &Dwarf<'a>, shared: bool) -> Result<(), Flaw> {
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            self.deadline.check()?;
            self.add_unit(dwarf, &dwarf.unit(header)?, shared)?;
        }
        Ok(())
    }

    fn add_unit(&mut self, dwarf: &Dwarf<'a>, unit: &Unit<'a>, shared: bool) -> Result<(), Flaw> {
        let reference = |entry: &Entry<'a>, name| reference(unit, shared, entry, name);
        let mut entries = unit.entries_raw(None)?;
        let mut entry = Entry::null();
        let mut ancestors: Vec<Context> = Vec::new();
        while !entries.is_empty() {
            self.deadline.tick(1 + entry.attrs().len())?;
            if !entries.read_entry(&mut entry)? {
                ancestors.pop();
                continue;
            }
            let mut context = ancestors.last().copied().unwrap_or_default();
            let own = EntryKey::within(unit, shared, entry.offset());
            let origin = reference(&entry, gimli::DW_AT_abstract_origin);
            match entry.tag() {
                gimli::DW_TAG_inlined_subroutine if context.live => {
                    let call = position(&entry, gimli::DW_AT_call_line, gimli::DW_AT_call_column);
                    self.sites.extend(origin.map(|origin| (origin, call)));
                }
                gimli::DW_TAG_subprogram
                | gimli::DW_TAG_namespace
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type => {
                    let mut text = |name| match entry.attr_value(name) {
                        Some(value) => dwarf::text(dwarf, unit, value, self.deadline),
                        None => Ok(None),
                    };
                    self.declarations.push(Declaration {
                        key: own,
                        name: text(gimli::DW_AT_name)?,
                        linkage_name: text(gimli::DW_AT_linkage_name)?
                            .or(text(gimli::DW_AT_MIPS_linkage_name)?),
                        completes: origin.or(reference(&entry, gimli::DW_AT_specification)),
                        scope: context.scope,
                        position: position(
                            &entry,
                            gimli::DW_AT_decl_line,
                            gimli::DW_AT_decl_column,
                        ),
                    });
                    let start = self.start_of(dwarf, unit, &entry);
                    self.bodies.extend(origin.zip(start));
                    context = Context {
                        scope: Some(own),
                        live: start.is_some(),
                    };
                }
                _ => {}
            }
            if entry.has_children() {
                ancestors.push(context);
            }
            let longest = (self.declarations.len())
                .max(self.sites.len())
                .max(ancestors.len());
            Flaw::check_count("DWARF", longest, limits::ENTRIES)?;
        }
        Ok(())
    }

    fn start_of(
        &self,
        dwarf: &Dwarf<'a>,
        unit: &Unit<'a>,
        entry: &Entry<'a>,
    ) -> Option<LinkAddress> {
        let start = match entry.attr_value(gimli::DW_AT_low_pc) {
            Some(low) => dwarf.attr_address(unit, low).ok()??,
            None => dwarf.die_ranges(unit, entry).ok()?.next().ok()??.begin,
        };
        Some(LinkAddress(start)).filter(|&start| start.0 != 0 && self.image.is_code(start))
    }

    fn declaration(&self, key: EntryKey) -> Option<&Declaration<'a>> {
        let at = self.declarations.binary_search_by_key(&key, |d| d.key);
        self.declarations.get(at.ok()?)
    }

    /// An entry, then those that it completes.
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

    fn finish(self) -> Result<Vec<InlinedFunction>, Flaw> {
        let mut by_origin: HashMap<EntryKey, (u64, Vec<LinkAddress>)> = HashMap::new();
        for &(origin, call) in &self.sites {
            // When GCC splits a function and then joins it again, it records a call of the
            // function at the place of its own name. The source has no such call.
            if call.1 == 0 || self.chain(origin).take(2).all(|d| d.position != call) {
                by_origin.entry(origin).or_default().0 += 1;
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
            self.deadline.tick(LONGEST_CHAIN)?;
            Flaw::check_size("list of names", name_bytes, limits::TABLE_BYTES)?;
        }
        Ok(merge_units(functions))
    }
}

/// A function from a header is described again in every unit that uses it.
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

fn position(entry: &Entry<'_>, line: gimli::DwAt, column: gimli::DwAt) -> Position {
    let value = |name| u32_attribute(entry, name).unwrap_or(0);
    (value(line), value(column))
}
