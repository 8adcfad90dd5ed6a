//! Split DWARF: a skeleton unit keeps its lines, and its entries are in a `.dwo` file or a package.
//!
//! A `.dwp` package is looked for beside the debug file or the program, with its name, and then in
//! each `--debug-dir`. A `.dwo` file is looked for where it was compiled, beside the program, and then
//! in each `--debug-dir`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{Dwarf, DwarfPackage, DwarfPackageSections, DwarfSections, LittleEndian};

use super::declared::Declarations;
use super::dwarf::{Sections, Slice};
use super::entries::Unit;
use super::files::parse;
use super::search::Candidate;
use crate::binary::Object;
use crate::binary::elf::Elf;
use crate::binary::unusable::Flaw;

/// Loads the object's `.dwp` package, if it has one.
pub fn load_package(object: &Object) -> Result<Option<DwarfPackageSections<Vec<u8>>>, Flaw> {
    let separate = object.debug.separate.iter().map(|(path, _)| &**path);
    let paths = separate.chain([object.path()]);
    let names = paths.map(|path| path.with_added_extension("dwp"));
    let Some(file) = names.flat_map(|name| files_named(object, &name)).next() else {
        return Ok(None);
    };
    let mut sections = Sections::new();
    DwarfPackageSections::load(|id| sections.load_split(&file, id)).map(Some)
}

/// Opens each ELF file that is at `path`, or has its name and is beside the object or in a
/// `--debug-dir`.
fn files_named<'a>(object: &'a Object, path: &Path) -> impl Iterator<Item = Elf> + use<'a> {
    let (search, name) = (&object.debug.search, path.file_name().unwrap_or_default());
    let in_target = [path.to_owned(), object.path().with_file_name(name)];
    let mut candidates = Vec::from(in_target.map(Candidate::Target));
    let dirs = search.debug_dirs.iter();
    candidates.extend(dirs.map(|dir| Candidate::Own(dir.join(name))));
    let open = |candidate: Candidate| parse(candidate.open(search).ok()?).ok();
    candidates.into_iter().filter_map(open)
}

impl<'a> Unit<'a> {
    /// Runs `visit` on the unit that has this one's entries. If that is a split unit which cannot
    /// be found, `visit` gets the skeleton, and the pass notes what is missing.
    pub fn with_entries<T>(
        &self,
        declarations: &mut Declarations<'a>,
        mut visit: impl for<'b> FnMut(&Unit<'b>, &mut Declarations<'b>) -> Result<T, Flaw>,
    ) -> Result<T, Flaw> {
        let Some(id) = self.parsed.dwo_id else {
            return visit(self, declarations);
        };
        let mut visit_split = |dwarf: Dwarf<Slice<'_>>| {
            let dwarf = Dwarf {
                debug_line_str: self.file.debug_line_str,
                ..dwarf
            };
            let pass = self.pass.of_split(dwarf, &self.parsed);
            for header in pass.dwarf.units() {
                let unit = pass.unit(header?, false)?;
                if unit.parsed.dwo_id == Some(id) {
                    return visit(&unit, &mut Declarations::new(&pass)?).map(Some);
                }
            }
            Ok(None)
        };
        let package: Option<&DwarfPackage<_>> = self.pass.package;
        let packaged = package.map(|it| it.find_cu(id, self.file)).transpose()?;
        if let Some(found) = packaged.flatten().map_or(Ok(None), &mut visit_split)? {
            return Ok(found);
        }
        let path = self.split_path()?;
        for file in files_named(self.pass.object, &path) {
            let mut sections = Sections::new();
            let sections = DwarfSections::load(|id| sections.load_split(&file, id))?;
            let mut dwarf = sections.borrow(|bytes| Slice::new(bytes, LittleEndian));
            dwarf.make_dwo(self.file);
            if let Some(found) = visit_split(dwarf)? {
                return Ok(found);
            }
        }
        self.pass.note_missing(path);
        visit(self, declarations)
    }

    fn split_path(&self) -> Result<PathBuf, Flaw> {
        let dir = self.parsed.comp_dir.map(|dir| dir.slice());
        let name = self.parsed.dwo_name()?.map(|it| self.text(it));
        let parts = [dir, name.transpose()?.flatten()];
        Ok(parts.into_iter().flatten().map(OsStr::from_bytes).collect())
    }
}
