//! The copies of a source file's functions: their own bodies, clones and inlined calls.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;

use super::declared::{Declarations, u32_attribute};
use super::dwarf::{Deadline, Dwarf, Unit};
use super::inlines::{Entry, EntryKey, reference};
use super::source::{SourceFile, grow};
use crate::binary::elf::Elf;
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, limits};

/// How far up an instance is compared with those around it.
const MAX_NESTING: usize = 256;

/// One copy of a function's code.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Of the function's name, which is all that tells functions of one file apart here.
    pub line: u32,
    pub column: u32,
    /// With that of the calls that were inlined into it. Never empty.
    pub code: Vec<Range<u64>>,
    /// Where an inlined call begins, if the compiler says.
    pub entry: Option<u64>,
    pub is_inlined: bool,
    /// It lies within another instance of its function: GCC splits functions and joins them again.
    pub is_nested: bool,
    /// The last line from which it makes an inlined call. Such a line may have no rows.
    pub last_call: u32,
}

impl Instance {
    pub fn holds(&self, address: u64) -> bool {
        let after = self.code.partition_point(|code| code.start <= address);
        self.code[..after]
            .last()
            .is_some_and(|code| code.contains(&address))
    }
}

/// What an entry's children are inside of.
#[derive(Clone, Copy, Default)]
struct Context {
    /// The innermost function, if it is one of those that are sought.
    instance: Option<usize>,
    /// The linker did not discard the code.
    is_live: bool,
}

/// Adds the instances in `unit` to the `files` that declare them.
pub fn read<'a>(
    image: &Elf,
    (dwarf, unit): (&Dwarf<'a>, &Unit<'a>),
    declarations: &mut Declarations<'a, '_>,
    files: &mut BTreeMap<PathBuf, SourceFile>,
    size: &mut u64,
    deadline: &mut Deadline,
) -> Result<(), Flaw> {
    let mut found: Vec<(PathBuf, Instance)> = Vec::new();
    let mut known = HashMap::new();
    let mut ancestors: Vec<Context> = Vec::new();
    let (mut entries, mut entry) = (unit.entries_raw(None)?, Entry::null());
    while !entries.is_empty() {
        deadline.tick(1 + entry.attrs().len())?;
        if !entries.read_entry(&mut entry)? {
            ancestors.pop();
            continue;
        }
        let outer = ancestors.last().copied().unwrap_or_default();
        let mut context = outer;
        let is_inlined = entry.tag() == gimli::DW_TAG_inlined_subroutine;
        if entry.tag() == gimli::DW_TAG_subprogram || is_inlined && outer.is_live {
            let code = code_of(image, (dwarf, unit), &entry, deadline)?;
            context = Context {
                instance: None,
                is_live: is_inlined || !code.is_empty(),
            };
            if let Some(caller) = outer.instance.filter(|_| is_inlined) {
                let last = &mut found[caller].1.last_call;
                *last = u32_attribute(&entry, gimli::DW_AT_call_line)
                    .unwrap_or(0)
                    .max(*last);
            }
            let origin = reference(unit, false, &entry, gimli::DW_AT_abstract_origin);
            let origin = origin.unwrap_or(EntryKey::within(unit, false, entry.offset()));
            if !code.is_empty() && !known.contains_key(&origin) {
                let declared = declarations
                    .of(origin, deadline)?
                    .filter(|it| files.contains_key(&it.path));
                grow(
                    size,
                    declared.as_ref().map_or(0, |it| it.path.as_os_str().len()),
                )?;
                known.insert(origin, declared);
            }
            if let Some(Some(declared)) = known.get(&origin).filter(|_| !code.is_empty()) {
                let path_bytes = declared.path.as_os_str().len();
                grow(
                    size,
                    size_of::<Instance>() + size_of_val(&code[..]) + path_bytes,
                )?;
                let mut around = ancestors
                    .iter()
                    .rev()
                    .take(MAX_NESTING)
                    .filter_map(|it| it.instance);
                let is_same = |at: usize| {
                    (found[at].1.line, found[at].1.column) == (declared.line, declared.column)
                };
                let start = entry.attr_value(gimli::DW_AT_entry_pc);
                let instance = Instance {
                    line: declared.line,
                    column: declared.column,
                    code,
                    entry: start.and_then(|start| dwarf.attr_address(unit, start).ok()?),
                    is_inlined,
                    is_nested: is_inlined && around.any(is_same),
                    last_call: 0,
                };
                context.instance = Some(found.len());
                found.push((declared.path.clone(), instance));
            }
        }
        if entry.has_children() {
            ancestors.push(context);
        }
        Flaw::check_count("DWARF", ancestors.len().max(known.len()), limits::ENTRIES)?;
    }
    for (path, instance) in found {
        files.entry(path).or_default().instances.push(instance);
    }
    Ok(())
}

/// Sorted.
pub fn code_of<'a>(
    image: &Elf,
    (dwarf, unit): (&Dwarf<'a>, &Unit<'a>),
    entry: &Entry<'a>,
    deadline: &mut Deadline,
) -> Result<Vec<Range<u64>>, Flaw> {
    let mut code = Vec::new();
    let Ok(mut ranges) = dwarf.die_ranges(unit, entry) else {
        return Ok(code);
    };
    while let Ok(Some(range)) = ranges.next() {
        deadline.tick(1)?;
        if (1..range.end).contains(&range.begin) && image.is_code(LinkAddress(range.begin)) {
            code.push(range.begin..range.end);
            grow(&mut 0, size_of_val(&code[..]))?;
        }
    }
    code.sort_unstable_by_key(|code| code.start);
    Ok(code)
}
