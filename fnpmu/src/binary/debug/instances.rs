//! The copies of a source file's functions: their own bodies, clones and inlined calls.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;

use super::declared::Declarations;
use super::entries::{Unit, u32_attribute};
use super::source::{SourceFile, charge};
use crate::binary::limits;
use crate::binary::unusable::Flaw;

/// The most ancestors that an instance is compared with, to find whether it is nested.
const MAX_NESTING: usize = 256;

/// One copy of a function's code.
#[derive(Clone, Debug)]
pub struct Instance {
    /// The line of the function's name. With the column, it identifies a function within its file.
    pub line: u32,
    pub column: u32,
    /// The address ranges, including the calls that were inlined into this copy. Never empty.
    pub code: Vec<Range<u64>>,
    /// Where an inlined call begins, if the compiler says.
    pub entry: Option<u64>,
    pub is_inlined: bool,
    /// This copy lies within another of the same function, which GCC split and inlined again.
    pub is_nested: bool,
    /// The last line from which this copy makes an inlined call. Such a line may have no rows.
    pub last_call: u32,
}

impl Instance {
    pub fn holds(&self, address: u64) -> bool {
        let after = self.code.partition_point(|code| code.start <= address);
        after > 0 && self.code[after - 1].contains(&address)
    }
}

/// The function that encloses an entry's children.
#[derive(Clone, Copy, Default)]
struct Enclosing {
    /// Its index among the instances found, if it is declared in one of the queried files.
    instance: Option<usize>,
    /// The linker did not discard its code.
    is_live: bool,
}

/// Adds the instances in `unit` to the `files` that declare them, and their memory to `size`.
pub fn read<'a>(
    unit: &Unit<'a>,
    declarations: &mut Declarations<'a>,
    files: &mut BTreeMap<PathBuf, SourceFile>,
    size: &mut u64,
) -> Result<(), Flaw> {
    let (mut found, mut paths) = (Vec::<Instance>::new(), Vec::new());
    let mut known = HashMap::new();
    unit.for_each_function(|entry, ancestors| {
        let outer: Enclosing = ancestors.last().copied().unwrap_or_default();
        let is_inlined = entry.tag() == gimli::DW_TAG_inlined_subroutine;
        if is_inlined && !outer.is_live {
            return Ok(outer);
        }
        if let Some(caller) = outer.instance.filter(|_| is_inlined) {
            let line = u32_attribute(entry, gimli::DW_AT_call_line).unwrap_or(0);
            found[caller].last_call = found[caller].last_call.max(line);
        }
        let code = unit.code_of(entry)?;
        let mut own = Enclosing {
            instance: None,
            is_live: is_inlined || !code.is_empty(),
        };
        let origin = unit.reference(entry, gimli::DW_AT_abstract_origin);
        let origin = origin.unwrap_or(unit.key(entry.offset()));
        if !code.is_empty() && !known.contains_key(&origin) {
            let declared = declarations.of(origin)?;
            let declared = declared.filter(|it| files.contains_key(&it.path));
            let path_bytes = declared.as_ref().map_or(0, |it| it.path.as_os_str().len());
            charge(size, path_bytes)?;
            known.insert(origin, declared);
            Flaw::check_count("DWARF", known.len(), limits::ENTRIES)?;
        }
        if let Some(Some(declared)) = known.get(&origin).filter(|_| !code.is_empty()) {
            let heap_bytes = size_of_val(&code[..]) + declared.path.as_os_str().len();
            charge(size, size_of::<Instance>() + heap_bytes)?;
            let (line, column) = (declared.line, declared.column);
            let around = ancestors.iter().rev().take(MAX_NESTING);
            let mut around = around.filter_map(|it| found.get(it.instance?));
            let is_nested = is_inlined && around.any(|it| (it.line, it.column) == (line, column));
            let start = entry.attr_value(gimli::DW_AT_entry_pc);
            own.instance = Some(found.len());
            paths.push(declared.path.clone());
            found.push(Instance {
                line,
                column,
                code,
                entry: start.and_then(|start| unit.address(start)),
                is_inlined,
                is_nested,
                last_call: 0,
            });
        }
        Ok(own)
    })?;
    for (path, instance) in paths.into_iter().zip(found) {
        files.entry(path).or_default().instances.push(instance);
    }
    Ok(())
}
