//! Library functions that a process does not call, since the loader finds another of that name
//! first, as it finds jemalloc's `malloc` before libc's.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::DT_NEEDED;

use super::{Bindings, Planned};
use crate::binary::Object;

impl Planned {
    pub fn interposition_note(&self) -> Option<String> {
        let (other, name) = (self.interposed_by.as_ref()?, &self.name.function);
        Some(format!(
            "The process uses the {name} of {other} instead. To count that, select {other}:{name}."
        ))
    }
}

/// Marks each of `functions` whose name binds to a function that is not among them.
pub(super) fn mark(functions: &mut [Planned], bindings: &Bindings) {
    let objects = &bindings.loaded.objects;
    if functions.iter().all(|it| it.object.0 == 0) {
        return;
    }
    let order = lookup_order(bindings);
    let selected: HashSet<_> = functions
        .iter()
        .map(|it| (it.object.0, it.address))
        .collect();
    for planned in functions {
        let object = &objects[planned.object.0];
        let name = object.symbol_at(planned.address);
        let Some(name) = name.map(|symbol| object.raw_name(symbol)) else {
            continue;
        };
        let definition =
            |index: &usize| Some((*index, objects[*index].exported(name).first()?.address));
        if definition(&planned.object.0).is_some() && order.contains(&planned.object.0) {
            let first = order.iter().find_map(definition);
            let other = first.filter(|it| it.0 != planned.object.0 && !selected.contains(it));
            planned.interposed_by = other.map(|(index, _)| objects[index].label().to_owned());
        }
    }
}

/// Returns the indexes of the objects in which the loader looks for a name, in its order: the
/// program, `LD_PRELOAD`, and then what they need, breadth first.
fn lookup_order(bindings: &Bindings) -> Vec<usize> {
    let objects = &bindings.loaded.objects;
    let environment = bindings.process.environment();
    let preloads = environment
        .iter()
        .filter_map(|it| it.to_str()?.strip_prefix("LD_PRELOAD="))
        .flat_map(|list| list.split([':', ' ']).map(PathBuf::from));
    let mut names = Vec::from_iter(preloads);
    let (mut order, mut next) = (vec![0], 0);
    while let Some(user) = order.get(next) {
        names.extend(objects[*user].dynamic_paths(&[DT_NEEDED]));
        for name in names.drain(..) {
            let found = objects.iter().position(|object| goes_by(object, &name));
            order.extend(found.filter(|index| !order.contains(index)));
        }
        next += 1;
    }
    order
}

/// Whether `path` may name `object`. A link such as `libx.so` has the start of its target's name.
fn goes_by(object: &Object, path: &Path) -> bool {
    let file = object.path().file_name().unwrap_or_default();
    path.file_name()
        .is_some_and(|name| name == object.label() || file.as_bytes().starts_with(name.as_bytes()))
}
