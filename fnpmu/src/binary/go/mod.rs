//! Go programs, which carry a table of their functions even when they are stripped.

mod locator;
pub mod pclntab;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use self::locator::Locator;
use self::pclntab::{Function, Table};
use super::elf::Elf;
use super::symbols::{NameRef, Symbol, SymbolKind, SymbolTable, Visibility};
use super::{LinkAddress, Object};

pub use pclntab::GoFrame;

impl Object {
    /// Returns the frame of each stretch of Go code, or `None` if there are more than `limit`.
    pub fn go_frames(&self, limit: usize) -> Option<Vec<(Range<u64>, GoFrame)>> {
        let read = || {
            let (bytes, text) = Locator::of(&self.image)?.function_table().ok()?;
            let table = Table::parse(&bytes).ok()?;
            let functions = table.functions(text).ok()?;
            let in_go = functions.iter().filter(|it| !it.file.is_empty());
            Some(Vec::from_iter(
                in_go.flat_map(|it| table.frames(it)).take(limit + 1),
            ))
        };
        Some(self.go().and_then(|_| read()).unwrap_or_default()).filter(|it| it.len() <= limit)
    }

    /// Returns the `file:line` of each of `addresses` that is in Go code.
    pub fn go_lines(
        &self,
        addresses: impl Iterator<Item = LinkAddress>,
    ) -> BTreeMap<LinkAddress, String> {
        let read = |_| {
            let (bytes, text) = Locator::of(&self.image)?.function_table().ok()?;
            let table = Table::parse(&bytes).ok()?;
            let functions = table.functions(text).ok()?;
            let line = |address| {
                let function =
                    functions[..functions.partition_point(|it| it.entry <= address)].last()?;
                Some((address, table.location(function, address)?))
            };
            Some(addresses.filter_map(line).collect())
        };
        self.go().and_then(read).unwrap_or_default()
    }
}

/// What the Go runtime's tables say about a file that holds Go code.
#[derive(Debug)]
pub struct GoInfo {
    minor_version: Option<u32>,
    /// The functions, or why their table cannot be used, as a clause about the file.
    code: Result<Code, &'static str>,
}

#[derive(Debug)]
struct Code {
    text: Range<LinkAddress>,
    /// Sorted by entry.
    origins: Vec<Origin>,
    forwarders: HashSet<LinkAddress>,
}

/// Where a function was written.
#[derive(Debug)]
struct Origin {
    entry: LinkAddress,
    file: Arc<str>,
    line: u32,
}

impl GoInfo {
    /// Returns `None` for a file without Go. Replaces the names of Go functions in `symbols` with
    /// those of the function table, so that stripping a program does not change its labels.
    pub(super) fn read(image: &Elf, symbols: &mut SymbolTable) -> Option<GoInfo> {
        let locator = Locator::of(image)?;
        let mut minor_version = locator.minor_version();
        let code = locator.function_table().and_then(|(bytes, text)| {
            let table = Table::parse(&bytes)?;
            minor_version.get_or_insert(table.oldest_minor_version());
            let functions = table.functions(text.clone())?;
            add_symbols(symbols, &functions)?;
            Ok(Code {
                text,
                origins: origins(&functions),
                forwarders: forwarders(&functions),
            })
        });
        Some(GoInfo {
            minor_version,
            code,
        })
    }

    /// Returns the minor version, such as 22 for Go 1.22. For a file that states none, as the
    /// plugins of older releases do, it is the oldest that fits the function table.
    pub fn minor_version(&self) -> Option<u32> {
        self.minor_version
    }

    /// Returns whether this is Go code rather than C that cgo linked in. Returns true if that is
    /// unknown, because a wrong probe does more harm to Go code.
    pub fn contains(&self, address: LinkAddress) -> bool {
        self.code.is_err() || self.names(address)
    }

    /// Returns whether the function at `address` was written in assembly, or true if unknown.
    pub fn is_assembly(&self, address: LinkAddress) -> bool {
        self.code.is_err()
            || self
                .origin(address)
                .is_some_and(|it| it.file.ends_with(".s"))
    }

    /// Returns whether the name of `address` comes from the function table.
    pub(super) fn names(&self, address: LinkAddress) -> bool {
        self.origin(address).is_some()
    }

    /// Returns whether the function at `address` only calls another of the same name.
    pub(super) fn forwards(&self, address: LinkAddress) -> bool {
        matches!(&self.code, Ok(code) if code.forwarders.contains(&address))
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        self.code.as_ref().err().copied()
    }

    /// Returns the `file:line` of the function that starts at `address`.
    pub(super) fn location_of_entry(&self, address: LinkAddress) -> Option<String> {
        let origin = self.origin(address).filter(|o| o.entry == address)?;
        Some(format!("{}:{}", origin.file, origin.line))
    }

    /// Finds the Go function at `address`. Go's linker also lists C functions, with no file.
    fn origin(&self, address: LinkAddress) -> Option<&Origin> {
        let Code { text, origins, .. } = self.code.as_ref().ok()?;
        let origin = origins[..origins.partition_point(|o| o.entry <= address)].last()?;
        (text.contains(&address) && !origin.file.is_empty()).then_some(origin)
    }
}

/// Lists where each function was written. Functions of one file share its name.
fn origins(functions: &[Function<'_>]) -> Vec<Origin> {
    let mut files = HashMap::<_, Arc<str>>::new();
    let origins = functions.iter().map(|function| {
        let name = || String::from_utf8_lossy(function.file).into();
        Origin {
            entry: function.entry,
            line: function.line,
            file: Arc::clone(files.entry(function.file).or_insert_with(name)),
        }
    });
    origins.collect()
}

/// Finds the stubs that adapt a function's calling convention or supply its type arguments. Probing
/// them as well as the function would count one call twice.
fn forwarders(functions: &[Function<'_>]) -> HashSet<LinkAddress> {
    let (stubs, written): (Vec<_>, Vec<_>) = functions.iter().partition(|f| f.is_generated());
    let written: HashSet<_> = written.iter().map(|f| f.name_without_types()).collect();
    stubs
        .iter()
        .filter(|stub| written.contains(&stub.name_without_types()))
        .map(|stub| stub.entry)
        .collect()
}

fn add_symbols(symbols: &mut SymbolTable, functions: &[Function<'_>]) -> Result<(), &'static str> {
    let mut added = Vec::with_capacity(functions.len());
    for function in functions.iter().filter(|f| !f.name.is_empty()) {
        let name = symbols.store(function.name);
        added.push(Symbol {
            address: function.entry,
            size: function.size,
            kind: SymbolKind::Function,
            name: name.or(Err("its Go function names are too long"))?,
            version: NameRef::default(),
            visibility: Visibility::Global,
        });
    }
    symbols.code.retain(|symbol| {
        let at = functions.binary_search_by_key(&symbol.address, |function| function.entry);
        symbol.visibility <= Visibility::OldVersion
            || !at.is_ok_and(|at| !functions[at].file.is_empty())
    });
    symbols.code.append(&mut added);
    Ok(())
}
