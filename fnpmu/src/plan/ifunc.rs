//! IFUNCs: symbols whose address is a resolver, which picks an implementation for this CPU.

use std::sync::Arc;

use crate::binary::{LinkAddress, Match, Object, RelocationTarget};
use crate::code::{ObjectIndex, Scope, Skip};
use crate::process::{Loaded, Process};

/// A running process, whose relocated pointers show what its resolvers have picked.
pub struct Bindings<'a> {
    pub process: &'a Process,
    pub loaded: &'a Loaded,
}

impl Bindings<'_> {
    /// Those of `candidates` that some pointer to the IFUNC holds.
    fn in_use(
        &self,
        home: ObjectIndex,
        ifunc: &Match,
        candidates: &[LinkAddress],
    ) -> Vec<LinkAddress> {
        let objects = &self.loaded.objects;
        let is_alias = |name: &str| {
            objects[home.0]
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
                        index == home.0 && *resolver == ifunc.address
                    }
                    RelocationTarget::Symbol(name) => is_alias(name),
                    RelocationTarget::Relative(_) => false,
                });
            let slots = slots.filter_map(|slot| self.loaded.runtime_address(index, slot.address));
            pointers.extend(slots.filter_map(|slot| self.process.read_word(slot)));
        }
        let is_held = |candidate: &LinkAddress| {
            self.loaded
                .runtime_address(home.0, *candidate)
                .is_some_and(|address| pointers.contains(&address.0))
        };
        candidates.iter().copied().filter(is_held).collect()
    }
}

/// Addresses and sizes. While the choice is not known, all are probed: only one will be called.
pub(super) fn implementations(
    scope: &mut Scope,
    objects: &[Arc<Object>],
    home: ObjectIndex,
    ifunc: &Match,
    bindings: Option<&Bindings>,
) -> Result<Vec<(LinkAddress, u64)>, Skip> {
    let candidates = scope.ifunc_candidates(home, ifunc.address);
    if candidates.is_empty() {
        let reason = "it is an IFUNC, and its resolver does not show which code it picks";
        return Err(Skip {
            kind: "ifunc",
            reason: reason.into(),
        });
    }
    let in_use = bindings.map(|bindings| bindings.in_use(home, ifunc, &candidates));
    let chosen = in_use
        .filter(|in_use| !in_use.is_empty())
        .unwrap_or(candidates);
    let size = |address| {
        let symbol = objects[home.0]
            .symbol_at(address)
            .filter(|symbol| symbol.address == address);
        symbol.map_or(0, |symbol| symbol.size)
    };
    Ok(chosen
        .into_iter()
        .map(|address| (address, size(address)))
        .collect())
}
