//! Finds the source line from which the inlined code at an address was called.

use std::collections::BTreeMap;
use std::ops::Range;

use super::declared::Declarations;
use super::dwarf;
use super::entries::{Unit, u32_attribute};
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
        let read = dwarf::read(self, |pass| {
            let mut declarations = Declarations::new(pass)?;
            pass.for_each_unit(|unit| match is_apart(unit, &callers)? {
                true => Ok(()),
                false => unit.with_entries(&mut declarations, |it, _| add_unit(it, &mut callers)),
            })
        });
        if let Err(error) = read {
            tracing::warn!("no callers of inlined code: {error}");
        }
        let callers = callers.into_iter();
        callers.filter_map(|(at, line)| Some((at, line?))).collect()
    }
}

/// Whether the unit is known to have none of the queried addresses. It need not say where its code is.
fn is_apart(unit: &Unit<'_>, callers: &Callers) -> Result<bool, Flaw> {
    let mut entries = unit.parsed.entries();
    let code = entries
        .next_dfs()?
        .map_or(Ok(Vec::new()), |root| unit.code_of(root))?;
    let is_apart = |code| callers.range(addresses(code)).next().is_none();
    Ok(!code.is_empty() && code.into_iter().all(is_apart))
}

fn add_unit(unit: &Unit<'_>, callers: &mut Callers) -> Result<(), Flaw> {
    // The context says whether an entry's children are in a function with a queried address.
    unit.for_each_function(|entry, ancestors| {
        let is_queried = ancestors.last() == Some(&true);
        let is_call = entry.tag() == gimli::DW_TAG_inlined_subroutine && is_queried;
        if !is_call && entry.tag() != gimli::DW_TAG_subprogram {
            return Ok(is_queried);
        }
        let mut held = Vec::new();
        for code in unit.code_of(entry)? {
            held.extend(callers.range(addresses(code)).map(|(address, _)| *address));
            Flaw::check_count("DWARF", held.len(), limits::ENTRIES)?;
        }
        unit.pass.tick(held.len())?;
        if is_call && !held.is_empty() {
            let line = u32_attribute(entry, gimli::DW_AT_call_line).filter(|line| *line != 0);
            let call = unit.source_file(entry, gimli::DW_AT_call_file)?.zip(line);
            let call = call.map(|(path, line)| format!("{}:{line}", path.display()));
            callers.extend(held.iter().map(|&address| (address, call.clone())));
        }
        // Calls nested in an inlined call are not the function's own.
        Ok(!is_call && !held.is_empty())
    })
}

fn addresses(code: Range<u64>) -> Range<LinkAddress> {
    LinkAddress(code.start)..LinkAddress(code.end)
}
