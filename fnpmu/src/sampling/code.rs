//! Finds the function at a sampled address, once sampling is over. Files are read as they are needed.

use std::collections::HashMap;
use std::sync::Arc;

use fnpmu_common::Rule;

use super::address_spaces::{AddressSpaces, FileIndex};
use super::pattern::pattern;
use super::perf_map::{PerfMap, is_runtime_code};
use crate::binary::{FileOffset, LinkAddress, Object, RuntimeAddress, Symbol};
use crate::code::{Symbolizer, unwind_rules};
use crate::kernel::MAX_TABLE_ROWS;
use crate::model::hunt::JIT;
use crate::plan::Name;

/// How the functions of runtimes and allocators begin, where those are linked into a program.
const RUNTIME_NAMES: [&str; 17] = [
    "runtime.",
    "runtime/",
    "internal/",
    "syscall.",
    "std::",
    "core::",
    "alloc::",
    "hashbrown::",
    "operator new",
    "operator delete",
    "__",
    "_start",
    "_int_",
    "je_",
    "tc_",
    "mi_",
    "_rjem_",
];
const RUNTIME_FUNCTIONS: [&str; 8] = [
    "memset",
    "memcpy",
    "memmove",
    "malloc",
    "calloc",
    "realloc",
    "free",
    "sysmalloc",
];
const RUNTIME_LIBRARIES: [&str; 6] = [
    "libc.",
    "libm.",
    "libstdc++.",
    "libc++.",
    "libgcc_s.",
    "ld-",
];

/// A function with its clones and cold parts, as probes count it.
#[derive(Clone)]
pub struct Function {
    pub name: Name,
    /// `None` for code that a JIT compiler has made.
    pub object: Option<Arc<Object>>,
    entry: Entry,
}

#[derive(Clone, Copy)]
enum Entry {
    Symbol(Symbol),
    /// A stripped file's unwind data bounds it.
    Address(LinkAddress),
    None,
}

impl Function {
    /// Returns a pattern that selects this function and no other, if there is one.
    pub fn pattern(&self) -> Option<String> {
        let object = self.object.as_ref()?;
        match self.entry {
            Entry::Symbol(symbol) => pattern(object, &self.name.function, &symbol),
            Entry::Address(address) => Some(format!("{}:{address}", object.label())),
            Entry::None => None,
        }
    }

    pub fn is_nameless(&self) -> bool {
        matches!(self.entry, Entry::Address(_))
    }

    /// Its name as a frame of a stack, where an address alone would not tell its file.
    pub fn frame(&self) -> String {
        let pattern = self.is_nameless().then(|| self.pattern()).flatten();
        pattern.unwrap_or_else(|| self.name.function.clone())
    }

    /// The path of its file.
    pub fn path(&self) -> String {
        (self.object.as_ref()).map_or(JIT.into(), |it| it.path().to_string_lossy().into_owned())
    }

    /// Whether it is the program's own, and not that of a system's library or a language's runtime.
    pub fn is_own(&self) -> bool {
        let name = self.name.function.trim_start_matches('<');
        let Some(object) = &self.object else {
            return !is_runtime_code(name);
        };
        let is_installed = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"]
            .iter()
            .any(|it| object.path().starts_with(it));
        !(is_installed && object.label().starts_with("lib") && object.label().contains(".so")
            || RUNTIME_LIBRARIES
                .iter()
                .any(|it| object.label().starts_with(it))
            || RUNTIME_NAMES.iter().any(|it| name.starts_with(it))
            || RUNTIME_FUNCTIONS.contains(&name))
    }
}

struct ReadFile {
    symbolizer: Symbolizer,
    rules: Option<Vec<(u64, Rule)>>,
    functions: HashMap<LinkAddress, Arc<Function>>,
}

pub struct Code<'a> {
    pub spaces: &'a AddressSpaces,
    files: HashMap<FileIndex, Option<ReadFile>>,
    maps: HashMap<u32, Option<PerfMap>>,
    pub notes: Vec<String>,
}

impl<'a> Code<'a> {
    pub fn new(spaces: &'a AddressSpaces) -> Self {
        Self {
            spaces,
            files: HashMap::new(),
            maps: HashMap::new(),
            notes: Vec::new(),
        }
    }

    fn file(&mut self, index: FileIndex) -> Option<&mut ReadFile> {
        let read = || {
            let object = self.spaces.files[index.0].read();
            let object = object.map_err(|why| self.notes.push(format!("No names: {why}.")));
            Some(ReadFile {
                symbolizer: Symbolizer::new(Arc::new(object.ok()?)),
                rules: None,
                functions: HashMap::new(),
            })
        };
        self.files.entry(index).or_insert_with(read).as_mut()
    }

    pub fn object(&mut self, index: FileIndex) -> Option<Arc<Object>> {
        Some(Arc::clone(&self.file(index)?.symbolizer.object))
    }

    /// Returns the function at a place in a file, and the place's address.
    pub fn function(
        &mut self,
        (index, offset): (FileIndex, FileOffset),
    ) -> Option<(Arc<Function>, LinkAddress)> {
        let ReadFile {
            symbolizer,
            functions,
            ..
        } = self.file(index)?;
        let object = &symbolizer.object;
        let address = object.link_address(offset)?;
        let symbol = symbolizer.symbol_at(address);
        let start = symbol
            .map(|it| it.address)
            .or_else(|| symbolizer.start_of(address))?;
        if let Some(known) = functions.get(&start) {
            return Some((Arc::clone(known), address));
        }
        let (function, entry) = match symbol {
            Some(symbol) => (object.display_name(&symbol), Entry::Symbol(symbol)),
            None => {
                // One entry of the unwind data covers all the stubs of a PLT.
                let mut plts = [".plt", ".plt.sec", ".plt.got"]
                    .into_iter()
                    .filter_map(|it| object.section(it));
                plts.all(|it| it.address != start).then_some(())?;
                (start.to_string(), Entry::Address(start))
            }
        };
        let function = Function {
            name: Name {
                function,
                object: object.label().to_owned(),
            },
            object: Some(Arc::clone(object)),
            entry,
        };
        Some((
            Arc::clone(functions.entry(start).or_insert(Arc::new(function))),
            address,
        ))
    }

    /// Returns the function that the perf map of `pid` has at `address`.
    pub fn jitted(&mut self, pid: u32, address: RuntimeAddress) -> Option<Arc<Function>> {
        let read = || {
            let map = self.spaces.read_perf_map(pid);
            map.map_err(|why| self.notes.push(format!("No names for JIT code: {why}.")))
                .ok()?
        };
        let name = self
            .maps
            .entry(pid)
            .or_insert_with(read)
            .as_ref()?
            .name_at(address)?;
        Some(Arc::new(Function {
            name: Name {
                function: name.to_string(),
                object: JIT.into(),
            },
            object: None,
            entry: Entry::None,
        }))
    }

    pub fn has_perf_map(&self) -> bool {
        self.maps.values().any(Option::is_some)
    }

    /// How to get from the frame at a place in a file to its caller's.
    pub fn rule(&mut self, (index, offset): (FileIndex, FileOffset)) -> Option<Rule> {
        let ReadFile {
            symbolizer, rules, ..
        } = self.file(index)?;
        let address = symbolizer.object.link_address(offset)?;
        let read = || unwind_rules(&symbolizer.object, MAX_TABLE_ROWS).unwrap_or_default();
        let rules = rules.get_or_insert_with(read);
        Some(
            rules[..rules.partition_point(|(start, _)| *start <= address.0)]
                .last()?
                .1,
        )
    }
}
