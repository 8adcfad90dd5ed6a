//! One program or library, parsed once and shared.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use super::debug::{DebugFiles, DebugSearch, Debuginfod};
use super::elf::dynamic::Dynamic;
use super::elf::reader::Contents;
use super::elf::relocations::{self, Relocation};
use super::elf::{Arch, Elf, Section, symtab};
use super::symbols::{Symbol, SymbolTable, Visibility};
use super::unusable::{Flaw, Unusable};
use super::{FileOffset, GoInfo, LinkAddress, Marker, limits};

/// A file's identity on its file system, which outlasts any change of its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
}

impl Inode {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            number: metadata.ino(),
        }
    }
}

/// An ELF file with the names of its functions.
pub struct Object {
    pub(super) file: Arc<File>,
    inode: Inode,
    path: PathBuf,
    label: String,
    build_id: Option<String>,
    is_executable: bool,
    pub(super) image: Elf,
    pub(super) table: SymbolTable,
    pub(super) debug: DebugFiles,
    go: Option<GoInfo>,
    relocations: OnceLock<Vec<Relocation>>,
    pub(super) markers: OnceLock<Vec<Marker>>,
}

impl Object {
    /// Parses `file` and finds its debug files. `path` is the file's name as the target sees it.
    pub fn open(file: File, path: &Path, search: &DebugSearch) -> Result<Object, Unusable> {
        let debuginfod = Debuginfod::from_environment();
        Object::parse(Arc::new(file), path, search, &debuginfod).map_err(|flaw| flaw.of(path))
    }

    /// Opens a file of fnpmu's own file system, with the default search.
    #[cfg(test)]
    pub fn open_path(path: &Path) -> Result<Object, Unusable> {
        let file = super::open_regular(None, path).map_err(|error| Flaw::from(error).of(path))?;
        Object::open(file, path, &DebugSearch::default())
    }

    pub(super) fn parse(
        file: Arc<File>,
        path: &Path,
        search: &DebugSearch,
        debuginfod: &Debuginfod,
    ) -> Result<Object, Flaw> {
        let mut image = Elf::parse(Contents::file(file.clone())?)?;
        image.check_loadable()?;
        let dynamic = Dynamic::read(&image)?;
        dynamic.recover_sections(&mut image);

        let mut table = SymbolTable::default();
        symtab::add_dynamic(&mut table, &image)?;
        symtab::add_static(&mut table, &image, &image)?;
        let mut debug = DebugFiles::find(&image, path, search, debuginfod);
        debug.add_names(&mut table, &image);
        let go = GoInfo::read(&image, &mut table);
        table.finish();
        image.contents.check_unchanged()?;

        let base_name = path.file_name().unwrap_or(path.as_os_str());
        let base_name = base_name.to_string_lossy();
        let base_name = base_name.trim_end_matches(" (deleted)").to_owned();
        Ok(Object {
            inode: Inode::of(&file.metadata()?),
            file,
            path: path.to_owned(),
            label: dynamic.soname(&image).unwrap_or(base_name),
            build_id: image.build_id(),
            is_executable: dynamic.is_program(&image),
            image,
            table,
            debug,
            go,
            relocations: OnceLock::new(),
            markers: OnceLock::new(),
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn inode(&self) -> Inode {
        self.inode
    }

    /// Returns whether the file has been written to since it was parsed.
    pub fn has_changed(&self) -> bool {
        self.image.contents.check_unchanged().is_err()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether `path`, in fnpmu's own file system, leads to this very file.
    pub(super) fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|it| Inode::of(&it) == self.inode)
    }

    /// Returns the name for reports: the SONAME, else the base name.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Returns the GNU build-id in hexadecimal.
    pub fn build_id(&self) -> Option<&str> {
        self.build_id.as_deref()
    }

    pub fn arch(&self) -> Arch {
        self.image.arch
    }

    /// Returns whether this is a program, position-independent or not, rather than a library.
    pub fn is_executable(&self) -> bool {
        self.is_executable
    }

    pub fn file_offset(&self, address: LinkAddress) -> Option<FileOffset> {
        self.image.file_offset(address)
    }

    pub fn link_address(&self, offset: FileOffset) -> Option<LinkAddress> {
        self.image.link_address(offset)
    }

    /// Returns the addresses of the executable segments, as far as the file holds them.
    pub fn code_segments(&self) -> impl Iterator<Item = Range<LinkAddress>> {
        let code = self.image.loads.iter().filter(|load| load.executable);
        code.map(|load| LinkAddress(load.address)..LinkAddress(load.address + load.size))
    }

    /// Returns the addresses at which a mapping that starts at `offset` may have been linked. Two
    /// segments can share a page of the file.
    pub fn addresses_of_page(&self, offset: FileOffset, page: u64) -> Vec<LinkAddress> {
        let loads = self.image.loads.iter();
        loads
            .filter(|it| (it.offset - it.offset % page..it.offset + it.size).contains(&offset.0))
            .map(|it| LinkAddress(it.address.wrapping_sub(it.offset).wrapping_add(offset.0)))
            .collect()
    }

    /// Returns whether this is a program that is loaded at the addresses it was linked for.
    pub fn has_fixed_address(&self) -> bool {
        self.image.fixed_address
    }

    /// Reads exactly `len` bytes, which must lie in one loaded segment. Fails once the file has
    /// been written to, because its symbols then describe other code.
    pub fn read(&self, address: LinkAddress, len: usize) -> io::Result<Vec<u8>> {
        let read = self.image.read(address, len as u64);
        read.and_then(|bytes| self.image.contents.check_unchanged().map(|()| bytes))
            .map_err(|flaw| io::Error::other(flaw.of(&self.path)))
    }

    pub fn section(&self, name: &str) -> Option<Section> {
        self.image.section_bounds(name)
    }

    pub fn section_data(&self, name: &str) -> Option<Vec<u8>> {
        let section = self.image.section(name)?;
        self.image
            .data("section", section, limits::TABLE_BYTES)
            .ok()
    }

    /// Returns the paths in the dynamic section's entries that have one of `tags`.
    pub fn dynamic_paths(&self, tags: &[i64]) -> Vec<PathBuf> {
        let dynamic = Dynamic::read(&self.image).unwrap_or_default();
        let paths = dynamic
            .strings(&self.image, tags, libc::PATH_MAX as u64)
            .into_iter();
        paths.map(|path| OsString::from_vec(path).into()).collect()
    }

    /// Returns the code symbols of all tables, by address. Of aliases, the most public comes first.
    pub fn symbols(&self) -> &[Symbol] {
        &self.table.code
    }

    /// Returns a symbol's name as it is in the file: mangled, but without its version.
    pub fn raw_name(&self, symbol: &Symbol) -> &str {
        self.table.text(symbol.name)
    }

    /// Returns the symbol that contains `address`. A symbol of unknown size holds only its start.
    pub fn symbol_at(&self, address: LinkAddress) -> Option<&Symbol> {
        self.table.containing(address)
    }

    pub fn symbols_named(&self, raw: &str) -> Vec<&Symbol> {
        self.table.named(raw).collect()
    }

    /// Returns the definitions that other objects can bind to, the default version first.
    pub fn exported(&self, raw: &str) -> Vec<&Symbol> {
        let mut found = self.symbols_named(raw);
        found.retain(|symbol| symbol.visibility <= Visibility::OldVersion);
        found.sort_by_key(|symbol| symbol.visibility);
        found
    }

    /// Returns the names that this object expects other objects to define.
    pub fn imports(&self) -> &[String] {
        &self.table.imports
    }

    /// Returns the loader's relocations by address, or none if they cannot be read.
    pub fn relocations(&self) -> &[Relocation] {
        self.relocations.get_or_init(|| {
            relocations::read(&self.image).unwrap_or_else(|flaw| {
                tracing::debug!("ignoring relocations: {}", flaw.of(&self.path));
                Vec::new()
            })
        })
    }

    /// Returns a variable's address and size. A global wins over a static of the same name.
    pub fn variable(&self, name: &str) -> Option<(LinkAddress, u64)> {
        let variables = self.table.variables.iter();
        variables
            .filter(|variable| self.table.text(variable.name) == name)
            .min_by_key(|variable| variable.visibility)
            .map(|variable| (variable.address, variable.size))
    }

    pub fn go(&self) -> Option<&GoInfo> {
        self.go.as_ref()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.path).finish()
    }
}
