//! One program or library, parsed once and shared.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use super::dynamic::Dynamic;
use super::elf::{Arch, Elf, Section};
use super::relocations::{self, Relocation};
use super::source::Source;
use super::symbols::{Reach, Symbol, SymbolTable};
use super::unusable::{Flaw, Unusable};
use super::{DebugSearch, FileOffset, GoInfo, LinkAddress, open_regular, symtab};

/// An ELF file with the names of its functions.
pub struct Object {
    file: Arc<File>,
    path: PathBuf,
    label: String,
    build_id: Option<String>,
    is_executable: bool,
    pub(super) image: Elf,
    pub(super) table: SymbolTable,
    stripped: bool,
    go: Option<GoInfo>,
    relocations: OnceLock<Vec<Relocation>>,
}

impl Object {
    /// `path` is the file's name as the target sees it.
    pub fn open(file: File, path: &Path, search: &DebugSearch) -> Result<Object, Unusable> {
        Object::parse(Arc::new(file), path, search).map_err(|flaw| flaw.of(path))
    }

    /// Opens a file of fnpmu's own file system, with the default search.
    pub fn open_path(path: &Path) -> Result<Object, Unusable> {
        let file = open_regular(None, path).map_err(|error| Flaw::from(error).of(path))?;
        Object::open(file, path, &DebugSearch::default())
    }

    fn parse(file: Arc<File>, path: &Path, _search: &DebugSearch) -> Result<Object, Flaw> {
        let image = Elf::parse(Source::file(file.clone())?)?;
        let dynamic = Dynamic::read(&image)?;
        let mut table = SymbolTable::default();
        symtab::add_dynamic(&mut table, &image)?;
        let stripped = !symtab::add_static(&mut table, &image, &image)?;
        table.finish();
        let base_name = path.file_name().unwrap_or(path.as_os_str());
        let object = Object {
            file,
            path: path.to_owned(),
            label: (dynamic.soname(&image)).unwrap_or_else(|| base_name.to_string_lossy().into()),
            build_id: image.build_id(),
            is_executable: dynamic.is_program(&image),
            go: GoInfo::read(&image),
            image,
            table,
            stripped,
            relocations: OnceLock::new(),
        };
        object.image.source.check_unchanged()?;
        Ok(object)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The SONAME, else the base name.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// In hexadecimal.
    pub fn build_id(&self) -> Option<&str> {
        self.build_id.as_deref()
    }

    pub fn arch(&self) -> Arch {
        self.image.arch
    }

    /// A program, position-independent or not, rather than a library.
    pub fn is_executable(&self) -> bool {
        self.is_executable
    }

    pub fn file_offset(&self, address: LinkAddress) -> Option<FileOffset> {
        self.image.file_offset(address)
    }

    pub fn link_address(&self, offset: FileOffset) -> Option<LinkAddress> {
        self.image.link_address(offset)
    }

    /// Exactly `len` bytes of the file, which must all lie in one loaded segment.
    pub fn read(&self, address: LinkAddress, len: usize) -> io::Result<Vec<u8>> {
        (self.image.read(address, len as u64)).map_err(|flaw| io::Error::other(flaw.of(&self.path)))
    }

    pub fn section(&self, name: &str) -> Option<Section> {
        self.image.section(name).map(|header| Section {
            address: LinkAddress(header.address),
            size: header.size,
        })
    }

    pub fn section_data(&self, name: &str) -> Option<Vec<u8>> {
        self.image.data("section", self.image.section(name)?).ok()
    }

    /// Defined code symbols of all sources, by address; the most public of aliases comes first.
    pub fn symbols(&self) -> &[Symbol] {
        &self.table.code
    }

    /// Mangled, and without a version.
    pub fn raw_name(&self, symbol: &Symbol) -> &str {
        self.table.text(symbol.name)
    }

    /// The symbol that contains `address`. One of unknown size contains only its own address.
    pub fn symbol_at(&self, address: LinkAddress) -> Option<&Symbol> {
        self.table.containing(address)
    }

    pub fn symbols_named(&self, raw: &str) -> Vec<&Symbol> {
        self.table.named(raw).collect()
    }

    /// The definitions that other objects can bind to, one for each version, the default first.
    pub fn exported(&self, raw: &str) -> Vec<&Symbol> {
        let mut found = self.symbols_named(raw);
        found.retain(|symbol| symbol.reach <= Reach::Superseded);
        found.sort_by_key(|symbol| symbol.reach);
        found
    }

    /// The names that this object expects others to define.
    pub fn imports(&self) -> &[String] {
        &self.table.imports
    }

    /// The loader's relocations, by address. Empty if they cannot be read.
    pub fn relocations(&self) -> &[Relocation] {
        self.relocations.get_or_init(|| {
            relocations::read(&self.image).unwrap_or_else(|flaw| {
                tracing::debug!("ignoring relocations: {}", flaw.of(&self.path));
                Vec::new()
            })
        })
    }

    /// The address and size of a data symbol. A global wins over a static of the same name.
    pub fn variable(&self, name: &str) -> Option<(LinkAddress, u64)> {
        (self.table.variables.iter())
            .filter(|variable| self.table.text(variable.name) == name)
            .min_by_key(|variable| variable.reach)
            .map(|variable| (variable.address, variable.size))
    }

    pub fn go(&self) -> Option<&GoInfo> {
        self.go.as_ref()
    }

    /// For a stripped file, what would supply the missing names.
    pub fn missing_names_hint(&self) -> Option<String> {
        (self.stripped).then(|| format!("{} is stripped", self.path.display()))
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.path).finish()
    }
}
