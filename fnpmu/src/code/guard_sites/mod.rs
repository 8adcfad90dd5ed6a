//! Finds the instructions at which a guard sees the arguments of `mprotect` and `mremap`.

mod calls;
mod references;

use std::sync::{Arc, Mutex, PoisonError, Weak};

use fnpmu_common::guard::MemoryCall;

use super::Conditions;
use super::image::Image;
use crate::binary::{FileOffset, LinkAddress, Object, RelocationTarget, SymbolKind};
use calls::Calls;

const FUNCTIONS: [(&str, MemoryCall); 5] = [
    ("mprotect", MemoryCall::Protect),
    ("__mprotect", MemoryCall::Protect),
    ("pkey_mprotect", MemoryCall::Protect),
    ("mremap", MemoryCall::Remap),
    ("__mremap", MemoryCall::Remap),
];

/// An instruction that is safe to probe, at which the arguments of `call` are in their registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GuardSite {
    pub offset: FileOffset,
    pub call: MemoryCall,
}

/// The guard sites of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardSites {
    /// The entries of the object's own definitions, as libc and static programs have.
    pub defined: Vec<GuardSite>,
    /// PLT stubs, and calls through the GOT. A call whose flags are a harmless constant has none.
    pub imported: Vec<GuardSite>,
    /// The object imports one of the functions.
    pub imports: bool,
    /// These sites see each of the object's calls that could put a copy of code in place.
    pub is_complete: bool,
}

/// Returns the guard sites of `object`. The result is kept for as long as the object lives.
pub fn guard_sites(object: &Arc<Object>, conditions: Conditions) -> GuardSites {
    struct Known {
        object: Weak<Object>,
        shadow_stack: bool,
        sites: GuardSites,
    }
    static KNOWN: Mutex<Vec<Known>> = Mutex::new(Vec::new());

    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let Conditions { shadow_stack, .. } = conditions;
    let is_same =
        |it: &&Known| it.object.as_ptr() == Arc::as_ptr(object) && it.shadow_stack == shadow_stack;
    if let Some(found) = known.iter().find(is_same) {
        return found.sites.clone();
    }
    let sites = find(&Image::new(Arc::clone(object)), shadow_stack);
    known.retain(|it| it.object.strong_count() > 0);
    known.push(Known {
        object: Arc::downgrade(object),
        shadow_stack,
        sites: sites.clone(),
    });
    sites
}

fn find(image: &Image, shadow_stack: bool) -> GuardSites {
    let object = &image.object;
    let mut found = GuardSites {
        defined: Vec::new(),
        imported: Vec::new(),
        imports: false,
        is_complete: true,
    };
    for (name, call) in FUNCTIONS {
        let calls = Calls {
            image,
            call,
            shadow_stack,
        };
        let mut add = |sites: &mut Vec<GuardSite>, address: Option<u64>| {
            let offset = address.and_then(|at| object.file_offset(LinkAddress(at)));
            found.is_complete &= offset.is_some();
            sites.extend(offset.map(|offset| GuardSite { offset, call }));
        };
        let definitions = object.symbols_named(name);
        for symbol in &definitions {
            let is_plain = symbol.kind == SymbolKind::Function;
            let entry = calls.entry(symbol.address.0).filter(|_| is_plain);
            add(&mut found.defined, entry);
        }
        if !object.imports().iter().any(|import| import == name) {
            continue;
        }
        found.imports = true;
        let slots = object.relocations().iter().filter(
            |slot| matches!(&slot.target, RelocationTarget::Symbol(symbol) if symbol == name),
        );
        for slot in slots {
            for address in calls.through(slot.address.0) {
                add(&mut found.imported, address);
            }
        }
    }
    // Without relocations, nothing is known of the calls.
    found.is_complete &= !found.imports || !object.relocations().is_empty();
    for sites in [&mut found.defined, &mut found.imported] {
        sites.sort_unstable();
        sites.dedup();
    }
    found
}
