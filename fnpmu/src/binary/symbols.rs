//! The symbols of one object, from all its sources, indexed by address and by name.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;

use super::unusable::Flaw;
use super::{LinkAddress, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// The address is that of a resolver, which picks an implementation at load time.
    Ifunc,
}

/// A name for a piece of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub address: LinkAddress,
    /// 0 if unknown.
    pub size: u64,
    pub kind: SymbolKind,
    pub(super) name: NameRef,
    /// Empty if the symbol has no version.
    pub(super) version: NameRef,
    pub(super) visibility: Visibility,
}

/// Who can call a symbol by its name. The most public comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    Exported,
    /// Exported under a version that only programs linked long ago ask for.
    OldVersion,
    Global,
    Local,
}

/// Refers to a string that a [`SymbolTable`] stores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NameRef {
    start: u32,
    len: u32,
}

pub struct Variable {
    pub name: NameRef,
    pub address: LinkAddress,
    pub size: u64,
    pub visibility: Visibility,
}

/// An object's symbols. Each table is added in turn, and [`finish`](Self::finish) then sorts them.
#[derive(Default)]
pub struct SymbolTable {
    text: String,
    pub code: Vec<Symbol>,
    pub variables: Vec<Variable>,
    pub imports: Vec<String>,
    /// For each index in `code`, the index of the symbol that ends last among those up to it.
    furthest: Vec<u32>,
    /// Pairs of a name's hash and its index in `code`, sorted.
    by_name: OnceLock<Vec<(u32, u32)>>,
    hasher: RandomState,
}

impl SymbolTable {
    pub fn store(&mut self, name: &[u8]) -> Result<NameRef, Flaw> {
        let start = self.text.len();
        let end = (start + name.len()) as u64;
        Flaw::check_size("list of names", end, limits::TABLE_BYTES)?;
        match str::from_utf8(name) {
            Ok(name) => self.text.push_str(name),
            Err(_) => self.text.push_str(&String::from_utf8_lossy(name)),
        }
        Ok(NameRef {
            start: start as u32,
            len: (self.text.len() - start) as u32,
        })
    }

    pub fn text(&self, text: NameRef) -> &str {
        slice(&self.text, text)
    }

    /// Sorts the symbols by address, and merges those that several tables repeat.
    pub fn finish(&mut self) {
        let text = &self.text;
        let name = |symbol: &Symbol| slice(text, symbol.name);
        self.code.sort_unstable_by(|a, b| {
            a.address
                .cmp(&b.address)
                .then_with(|| (name(a), a.visibility).cmp(&(name(b), b.visibility)))
                .then_with(|| slice(text, a.version).cmp(slice(text, b.version)))
        });
        self.code.dedup_by(|next, kept| {
            let exported = next.visibility <= Visibility::OldVersion;
            let same = next.address == kept.address
                && name(next) == name(kept)
                && (!exported || slice(text, next.version) == slice(text, kept.version));
            if same && kept.size == 0 {
                kept.size = next.size;
            }
            same
        });
        for aliases in self.code.chunk_by_mut(|a, b| a.address == b.address) {
            aliases.sort_by_key(|symbol| alias_rank(name(symbol), symbol.visibility));
            let size = aliases.iter().map(|alias| alias.size).max().unwrap_or(0);
            for unsized_alias in aliases.iter_mut().filter(|alias| alias.size == 0) {
                unsized_alias.size = size;
            }
        }

        let mut furthest = 0;
        self.furthest = (0..self.code.len())
            .map(|index| {
                if end(&self.code[index]) > end(&self.code[furthest]) {
                    furthest = index;
                }
                furthest as u32
            })
            .collect();
        self.text.shrink_to_fit();
        self.code.shrink_to_fit();
    }

    /// Returns the symbols that start at `address`, the most public first.
    pub fn starting_at(&self, address: LinkAddress) -> &[Symbol] {
        let rest = &self.code[self.code.partition_point(|s| s.address < address)..];
        &rest[..rest.partition_point(|s| s.address == address)]
    }

    pub fn containing(&self, address: LinkAddress) -> Option<&Symbol> {
        let after = self.code.partition_point(|s| s.address <= address);
        let last = after.checked_sub(1)?;
        let nearest = self.starting_at(self.code[last].address);
        // A label without a size yields to the function around it.
        let enclosing = &self.code[self.furthest[last] as usize];
        let mut candidates = nearest.first().into_iter().chain([enclosing]);
        candidates
            .find(|symbol| address.0 < end(symbol))
            .or_else(|| nearest.first().filter(|first| first.address == address))
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Symbol> {
        let hash = |name: &str| self.hasher.hash_one(name) as u32;
        let index = self.by_name.get_or_init(|| {
            let hashes = self.code.iter().map(|symbol| hash(self.text(symbol.name)));
            let mut index: Vec<_> = hashes.zip(0..).collect();
            index.sort_unstable();
            index
        });
        let wanted = hash(name);
        index[index.partition_point(|&(hash, _)| hash < wanted)..]
            .iter()
            .take_while(move |&&(hash, _)| hash == wanted)
            .map(|&(_, at)| &self.code[at as usize])
            .filter(move |symbol| self.text(symbol.name) == name)
    }
}

fn slice(all: &str, text: NameRef) -> &str {
    let start = text.start as usize;
    all.get(start..start + text.len as usize).unwrap_or("")
}

fn end(symbol: &Symbol) -> u64 {
    symbol.address.0.saturating_add(symbol.size)
}

/// Orders aliases: `malloc` before `__libc_malloc`, `free` before `cfree`.
fn alias_rank(name: &str, visibility: Visibility) -> (Visibility, usize, usize) {
    let underscores = name.len() - name.trim_start_matches('_').len();
    (visibility, underscores, name.len())
}
