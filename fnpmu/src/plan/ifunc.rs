//! IFUNCs: symbols whose address is a resolver, which picks an implementation for this CPU.

use std::sync::Arc;

use crate::binary::{LinkAddress, Match, Object, RelocationTarget};
use crate::code::{ObjectIndex, Planner, Skip};
use crate::model::SkipKind;
use crate::process::{Loaded, Process};

/// A running process, whose relocated pointers show what its resolvers have picked.
pub struct Bindings<'a> {
    pub process: &'a Process,
    pub loaded: &'a Loaded,
}

/// A relocated pointer, and the implementation that it holds. Each is an object's index and an
/// address.
#[derive(Clone, Copy)]
pub struct Choice {
    slot: (usize, LinkAddress),
    target: (usize, LinkAddress),
}

/// glibc's resolvers for these return the kernel's code, and mention only a fallback.
const IN_VDSO: [&str; 2] = ["time", "gettimeofday"];

impl Bindings<'_> {
    /// Whether this process has made the same choice. `GLIBC_TUNABLES` can make it differ.
    pub fn agrees(&self, choice: &Choice) -> bool {
        let at = |(index, address)| self.loaded.runtime_address(index, address);
        let held = at(choice.slot).and_then(|slot| self.process.read_word(slot));
        held.is_some() && held == at(choice.target).map(|target| target.0)
    }

    /// Those of `candidates` that some pointer to the IFUNC holds.
    fn in_use(
        &self,
        object_index: ObjectIndex,
        ifunc: &Match,
        candidates: &[LinkAddress],
    ) -> Vec<Choice> {
        let objects = &self.loaded.objects;
        let is_alias = |name: &str| {
            objects[object_index.0]
                .exported(name)
                .iter()
                .any(|symbol| symbol.address == ifunc.address)
        };
        let mut pointers = Vec::new();
        for (index, object) in objects.iter().enumerate() {
            let slots = object
                .relocations()
                .iter()
                .filter(|relocation| match &relocation.target {
                    RelocationTarget::Irelative(resolver) => {
                        index == object_index.0 && *resolver == ifunc.address
                    }
                    RelocationTarget::Symbol(name) => is_alias(name),
                    RelocationTarget::Relative(_) => false,
                });
            pointers.extend(slots.filter_map(|slot| {
                let address = self.loaded.runtime_address(index, slot.address)?;
                Some(((index, slot.address), self.process.read_word(address)?))
            }));
        }
        let held = |candidate: &LinkAddress| {
            let address = self.loaded.runtime_address(object_index.0, *candidate)?;
            let (slot, _) = pointers.iter().find(|(_, value)| *value == address.0)?;
            Some(Choice {
                slot: *slot,
                target: (object_index.0, *candidate),
            })
        };
        candidates.iter().filter_map(held).collect()
    }
}

/// The addresses and sizes of an IFUNC's implementations. Until the process has chosen one, all are
/// probed.
pub(super) fn implementations(
    planner: &mut Planner,
    objects: &[Arc<Object>],
    object_index: ObjectIndex,
    ifunc: &Match,
    bindings: Option<&Bindings>,
    choices: &mut Vec<Choice>,
) -> Result<Vec<(LinkAddress, u64)>, Skip> {
    let candidates = planner.ifunc_candidates(object_index, ifunc.address);
    let in_use = bindings.map_or(Vec::new(), |it| it.in_use(object_index, ifunc, &candidates));
    let mut clocks = IN_VDSO
        .iter()
        .flat_map(|name| objects[object_index.0].exported(name));
    if in_use.is_empty() && clocks.any(|symbol| symbol.address == ifunc.address) {
        return Err(SkipKind::Vdso
            .because("its code is in the kernel's vDSO, which takes no probes: measure a caller"));
    }
    if candidates.is_empty() {
        let reason = "it is an IFUNC, and its resolver does not show which code it picks";
        return Err(SkipKind::Ifunc.because(reason));
    }
    let chosen = match &in_use[..] {
        [] => candidates,
        in_use => in_use.iter().map(|choice| choice.target.1).collect(),
    };
    choices.extend(in_use);
    let size = |address| {
        let symbol = objects[object_index.0]
            .symbol_at(address)
            .filter(|symbol| symbol.address == address);
        symbol.map_or(0, |symbol| symbol.size)
    };
    Ok(chosen
        .into_iter()
        .map(|address| (address, size(address)))
        .collect())
}
