//! From an address in inlined code to the line that it was called from.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::AttributeValue;

use super::declared::u32_attribute;
use super::dwarf::{self, Deadline, Dwarf, Unit};
use super::inlines::Entry;
use super::instances::code_of;
use super::lines::{file_path, for_each_unit};
use crate::binary::elf::Elf;
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, Object, limits};

/// An address has `None` until an inlined call is found to hold it.
type Callers = BTreeMap<LinkAddress, Option<String>>;

impl Object {
    /// For those of `addresses` that are in inlined code, the `file:line` of the outermost call,
    /// which is in the function that holds the code. Each use loads the DWARF.
    pub fn inlined_from(
        &self,
        addresses: impl IntoIterator<Item = LinkAddress>,
    ) -> BTreeMap<LinkAddress, String> {
        let mut callers: Callers = addresses.into_iter().map(|at| (at, None)).collect();
        let read = dwarf::read(self, |dwarf, deadline| {
            for_each_unit(dwarf, deadline, |unit, deadline| {
                add_unit(&self.image, (dwarf, unit), &mut callers, deadline)
            })
        });
        if let Err(flaw) = read {
            tracing::warn!("no callers of inlined code: {}", flaw.of(self.path()));
        }
        let callers = callers.into_iter();
        callers.filter_map(|(at, line)| Some((at, line?))).collect()
    }
}

fn add_unit<'a>(
    image: &Elf,
    (dwarf, unit): (&Dwarf<'a>, &Unit<'a>),
    callers: &mut Callers,
    deadline: &mut Deadline,
) -> Result<(), Flaw> {
    let (mut entries, mut entry) = (unit.entries_raw(None)?, Entry::null());
    // For each entry around this one: whether it is in a function that holds a sought address.
    let mut ancestors: Vec<bool> = Vec::new();
    while !entries.is_empty() {
        deadline.tick(1 + entry.attrs().len())?;
        if !entries.read_entry(&mut entry)? {
            ancestors.pop();
            continue;
        }
        if entry.tag() == gimli::DW_TAG_compile_unit {
            let code = code_of(image, (dwarf, unit), &entry, deadline)?;
            let is_apart = |code| callers.range(addresses(code)).next().is_none();
            // A unit need not say where its code is.
            if !code.is_empty() && code.into_iter().all(is_apart) {
                break;
            }
        }
        let mut is_sought = ancestors.last() == Some(&true);
        let is_call = entry.tag() == gimli::DW_TAG_inlined_subroutine && is_sought;
        if is_call || entry.tag() == gimli::DW_TAG_subprogram {
            let mut held = Vec::new();
            for code in code_of(image, (dwarf, unit), &entry, deadline)? {
                let within = callers.range(addresses(code));
                held.extend(within.map(|(address, _)| *address));
                Flaw::check_count("DWARF", held.len(), limits::ENTRIES)?;
            }
            deadline.tick(held.len())?;
            // The calls within a call are not the function's own.
            is_sought = !is_call && !held.is_empty();
            if is_call && !held.is_empty() {
                let line = call_line((dwarf, unit), &entry, deadline)?;
                callers.extend(held.into_iter().map(|address| (address, line.clone())));
            }
        }
        if entry.has_children() {
            ancestors.push(is_sought);
            Flaw::check_count("DWARF", ancestors.len(), limits::ENTRIES)?;
        }
    }
    Ok(())
}

fn addresses(code: Range<u64>) -> Range<LinkAddress> {
    LinkAddress(code.start)..LinkAddress(code.end)
}

fn call_line<'a>(
    (dwarf, unit): (&Dwarf<'a>, &Unit<'a>),
    call: &Entry<'a>,
    deadline: &mut Deadline,
) -> Result<Option<String>, Flaw> {
    let line = u32_attribute(call, gimli::DW_AT_call_line).filter(|line| *line != 0);
    let file = call.attr_value(gimli::DW_AT_call_file);
    let (Some(program), Some(AttributeValue::FileIndex(file)), Some(line)) =
        (&unit.line_program, file, line)
    else {
        return Ok(None);
    };
    let path = file_path(dwarf, unit, program.header(), file, deadline)?;
    Ok(Some(format!("{}:{line}", path.display())))
}
