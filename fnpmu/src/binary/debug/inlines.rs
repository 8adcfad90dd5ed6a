//! Lists, in one pass over the DWARF, the functions that were inlined, and the units that did so.

use std::collections::{HashMap, HashSet};

use gimli::AttributeValue;

use super::declared::Declarations;
use super::dwarf;
use super::entries::{Entry, EntryKey, Unit, u32_attribute};
use crate::binary::unusable::{Flaw, Unusable};
use crate::binary::{LinkAddress, Object, limits};

/// An object's inlined functions and `async` bodies, by name.
#[derive(Default)]
pub struct InlineIndex {
    pub functions: Vec<InlinedFunction>,
    /// Why some may be missing, worded to follow "the file has".
    pub gap: Option<String>,
    /// The functions from which LLVM has removed arguments or the result, without renaming them.
    changed_signatures: HashSet<LinkAddress>,
}

pub struct InlinedFunction {
    /// The mangled name if DWARF gives one, else the name in the source with its scopes.
    pub name: Box<str>,
    pub kind: FunctionKind,
    /// How many inlined calls of it there are.
    pub sites: u64,
    /// The start of each of the function's out-of-line copies.
    pub bodies: Box<[LinkAddress]>,
    /// The number of each unit that inlines it, and the entry that describes it there.
    pub(super) origins: Vec<(u32, EntryKey)>,
}

/// Whether a function is the body of a Rust future, and so is run by polling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Plain,
    AsyncBlock,
    AsyncFn,
}

impl FunctionKind {
    fn of(name: &[u8]) -> Self {
        match name {
            _ if name.starts_with(b"{async_fn#") => Self::AsyncFn,
            _ if name.starts_with(b"{async_block#") => Self::AsyncBlock,
            _ => Self::Plain,
        }
    }
}

impl Object {
    /// Whether the DWARF says that the function at `address` is not called as it is declared.
    pub fn has_changed_signature(&self, address: LinkAddress) -> bool {
        (self.inline_index()).is_ok_and(|it| it.changed_signatures.contains(&address))
    }

    pub(in crate::binary) fn inline_index(&self) -> Result<&InlineIndex, Unusable> {
        let found = self.debug.inlined.get_or_init(|| {
            dwarf::read(self, |pass| {
                let mut scan = InlineScan::default();
                let mut declarations = Declarations::new(pass)?;
                pass.for_units(
                    |_| true,
                    |number, unit| {
                        unit.with_entries(&mut declarations, |unit, declarations| {
                            scan.add_unit(number, unit, declarations)
                        })
                    },
                )?;
                let missing = pass.missing().or(self.debug.missing_shared.clone());
                let gap = missing.map(|path| {
                    format!(
                        "part of its DWARF in {}, which is missing or of another build: \
                         put that file back, or in a --debug-dir",
                        path.display()
                    )
                });
                let damage = || "damaged names in its DWARF".to_owned();
                Ok(InlineIndex {
                    changed_signatures: std::mem::take(&mut scan.changed_signatures),
                    functions: scan.finish(),
                    gap: gap.or(pass.has_bad_text.get().then(damage)),
                })
            })
        });
        found.as_ref().map_err(Unusable::clone)
    }
}

/// What one unit has of one function.
#[derive(Default)]
struct Uses {
    /// The line and column of each inlined call.
    calls: Vec<[u32; 2]>,
    bodies: Vec<LinkAddress>,
}

#[derive(Default)]
struct InlineScan {
    /// A function from a header is described again in every unit that uses it. Namesakes that have
    /// code of their own are told apart by that.
    functions: HashMap<(Box<str>, Box<[LinkAddress]>), InlinedFunction>,
    changed_signatures: HashSet<LinkAddress>,
    bytes: u64,
}

impl InlineScan {
    fn add_unit<'a>(
        &mut self,
        number: u32,
        unit: &Unit<'a>,
        declarations: &mut Declarations<'a>,
    ) -> Result<(), Flaw> {
        let language = unit.language()?;
        let has_futures = language == Some(gimli::DW_LANG_Rust);
        let mut uses = HashMap::<EntryKey, Uses>::new();
        let mut uncallable = Vec::new();
        // The context says whether the linker has kept the function around an entry's children.
        unit.for_each_function(|entry, ancestors| {
            let origin = unit.reference(entry, gimli::DW_AT_abstract_origin);
            if entry.tag() == gimli::DW_TAG_subprogram {
                let start = start_of(unit, entry).filter(|at| unit.pass.is_live(at.0));
                let no_call = AttributeValue::CallingConvention(gimli::DW_CC_nocall);
                if entry.attr_value(gimli::DW_AT_calling_convention) == Some(no_call) {
                    uncallable.push(unit.key(entry.offset()));
                    self.changed_signatures.extend(start);
                }
                let key = origin.or(has_futures.then(|| unit.key(entry.offset())));
                if let Some((key, start)) = key.zip(start) {
                    uses.entry(key).or_default().bodies.push(start);
                }
                return Ok(start.is_some());
            }
            let is_live = ancestors.last() == Some(&true);
            if let Some(origin) = origin.filter(|_| is_live) {
                uses.entry(origin).or_default().calls.push(call_of(entry));
            }
            Flaw::check_count("DWARF", uses.len(), limits::ENTRIES)?;
            Ok(is_live)
        })?;
        let changed = uncallable.iter().filter_map(|key| uses.get(key));
        (self.changed_signatures).extend(changed.flat_map(|it| &it.bodies));
        for (origin, Uses { calls, bodies }) in uses {
            if calls.is_empty() && !has_futures {
                continue;
            }
            let declared = declarations.describe(origin)?;
            let kind = declared.name.map_or(FunctionKind::Plain, FunctionKind::of);
            let sites = calls
                .iter()
                .filter(|it| !declared.is_rejoined(**it))
                .count();
            if sites == 0 && kind == FunctionKind::Plain {
                continue;
            }
            let Some(name) = declarations.full_name(&declared, language)? else {
                continue;
            };
            let entry = self.functions.entry((name.into(), bodies.into()));
            let function = entry.or_insert_with_key(|(name, _)| {
                self.bytes += (name.len() + size_of::<InlinedFunction>()) as u64;
                InlinedFunction {
                    name: Box::default(),
                    kind,
                    sites: 0,
                    bodies: Box::default(),
                    origins: Vec::new(),
                }
            });
            function.sites += sites as u64;
            function.origins.push((number, origin));
            self.bytes += size_of::<(u32, EntryKey)>() as u64;
            Flaw::check_size("list of names", self.bytes, limits::TABLE_BYTES)?;
        }
        Ok(())
    }

    fn finish(self) -> Vec<InlinedFunction> {
        let named = |((name, bodies), function)| InlinedFunction {
            name,
            bodies,
            ..function
        };
        let mut functions = Vec::from_iter(self.functions.into_iter().map(named));
        functions.sort_unstable_by(|a, b| (&a.name, &a.bodies).cmp(&(&b.name, &b.bodies)));
        functions
    }
}

/// The line and column of an inlined call. Each is 0 if unknown.
pub(super) fn call_of(entry: &Entry<'_>) -> [u32; 2] {
    [gimli::DW_AT_call_line, gimli::DW_AT_call_column]
        .map(|name| u32_attribute(entry, name).unwrap_or(0))
}

fn start_of<'a>(unit: &Unit<'a>, entry: &Entry<'a>) -> Option<LinkAddress> {
    if let Some(low) = entry.attr_value(gimli::DW_AT_low_pc) {
        return unit.address(low).map(LinkAddress);
    }
    let mut ranges = unit.file.die_ranges(&unit.parsed, entry).ok()?;
    Some(LinkAddress(ranges.next().ok()??.begin))
}
