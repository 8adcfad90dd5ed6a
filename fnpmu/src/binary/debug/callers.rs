//! Finds the source line from which the inlined code at an address was called.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::AttributeValue;

use super::dwarf::{self, Deadline, Unit};
use super::entries::{Entry, code_of, for_each_entry, for_each_unit, u32_attribute};
use super::lines::file_path;
use crate::binary::elf::Elf;
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, Object, limits};

/// The `file:line` for each queried address: `None` until an inlined call is found to hold it.
type Callers = BTreeMap<LinkAddress, Option<String>>;

impl Object {
    /// Returns, for each of `addresses` that is in inlined code, the `file:line` of the outermost
    /// inlined call. Each use loads the DWARF anew.
    pub fn inlined_from(
        &self,
        addresses: impl IntoIterator<Item = LinkAddress>,
    ) -> BTreeMap<LinkAddress, String> {
        let mut callers: Callers = addresses.into_iter().map(|at| (at, None)).collect();
        let read = dwarf::read(self, |dwarf, deadline| {
            for_each_unit(dwarf, deadline, |unit, deadline| {
                add_unit(&self.image, unit, &mut callers, deadline)
            })
        });
        if let Err(flaw) = read {
            tracing::warn!("no callers of inlined code: {}", flaw.of(self.path()));
        }
        let callers = callers.into_iter();
        callers.filter_map(|(at, line)| Some((at, line?))).collect()
    }
}

fn add_unit(
    image: &Elf,
    unit: Unit<'_, '_>,
    callers: &mut Callers,
    deadline: &mut Deadline,
) -> Result<(), Flaw> {
    if let Some(root) = unit.entries().next_dfs()? {
        let code = code_of(image, unit, root, deadline)?;
        let is_apart = |code| callers.range(addresses(code)).next().is_none();
        // A unit need not say where its code is.
        if !code.is_empty() && code.into_iter().all(is_apart) {
            return Ok(());
        }
    }
    // The context says whether an entry's children are in a function with a queried address.
    for_each_entry(unit, deadline, |entry, ancestors, deadline| {
        let is_queried = ancestors.last() == Some(&true);
        let is_call = entry.tag() == gimli::DW_TAG_inlined_subroutine && is_queried;
        if !is_call && entry.tag() != gimli::DW_TAG_subprogram {
            return Ok(is_queried);
        }
        let mut held = Vec::new();
        for code in code_of(image, unit, entry, deadline)? {
            held.extend(callers.range(addresses(code)).map(|(address, _)| *address));
            Flaw::check_count("DWARF", held.len(), limits::ENTRIES)?;
        }
        deadline.tick(held.len())?;
        if is_call && !held.is_empty() {
            let line = call_line(unit, entry, deadline)?;
            callers.extend(held.iter().map(|&address| (address, line.clone())));
        }
        // Calls nested in an inlined call are not the function's own.
        Ok(!is_call && !held.is_empty())
    })
}

fn addresses(code: Range<u64>) -> Range<LinkAddress> {
    LinkAddress(code.start)..LinkAddress(code.end)
}

fn call_line<'a>(
    unit: Unit<'a, '_>,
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
    let path = file_path(unit, program.header(), file, deadline)?;
    Ok(Some(format!("{}:{line}", path.display())))
}
