//! Finds the source lines at which a function's samples fell.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::binary::{LinkAddress, Object, readable};
use crate::model::hunt::Line;

const MAX_LINES: usize = 10;

pub struct SampledAddress {
    pub object: Arc<Object>,
    pub address: LinkAddress,
    pub events: u64,
}

/// What takes one pass over a file for all its addresses.
struct Found {
    /// The lines from which its code was inlined.
    callers: BTreeMap<LinkAddress, String>,
    of_go: BTreeMap<LinkAddress, String>,
}

/// Returns the lines of each function, given its addresses. This reads DWARF, which can take seconds.
pub fn source_lines(functions: &[&[SampledAddress]]) -> Vec<Vec<Line>> {
    let addresses = || functions.iter().copied().flatten();
    let mut found = HashMap::new();
    for SampledAddress { object, .. } in addresses() {
        let own = || {
            addresses()
                .filter(|it| Arc::ptr_eq(object, &it.object))
                .map(|it| it.address)
        };
        found.entry(Arc::as_ptr(object)).or_insert_with(|| Found {
            callers: object.inlined_from(own()),
            of_go: object.go_lines(own()),
        });
    }
    functions.iter().map(|it| lines_of(it, &found)).collect()
}

fn lines_of(addresses: &[SampledAddress], found: &HashMap<*const Object, Found>) -> Vec<Line> {
    let mut lines = BTreeMap::<_, u64>::new();
    for SampledAddress {
        object,
        address,
        events,
    } in addresses
    {
        let Found { callers, of_go } = &found[&Arc::as_ptr(object)];
        let line = of_go
            .get(address)
            .cloned()
            .or_else(|| object.instruction_location(*address));
        let location = line.unwrap_or_else(|| match object.symbol_at(*address) {
            Some(at) => format!(
                "{}+{:#x}",
                readable(object.raw_name(at)),
                address.0 - at.address.0
            ),
            None => format!("{}:{address}", object.label()),
        });
        // The caller is left out where it is the same line, as within a macro.
        let caller = callers
            .get(address)
            .filter(|caller| **caller != location)
            .cloned();
        *lines.entry((location, caller)).or_default() += events;
    }
    let all = lines.values().sum::<u64>() as f64;
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|(_, events)| Reverse(*events));
    let line = |((location, inlined_from), events)| Line {
        location,
        inlined_from,
        share: events as f64 / all,
    };
    lines.into_iter().take(MAX_LINES).map(line).collect()
}
