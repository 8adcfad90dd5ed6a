//! Plans the inlined copies of the selected functions. Those of one function are a region that has
//! the function's name, and so its row.

use std::collections::{BTreeSet, HashMap};

use super::selection::SelectedInlines;
use super::{Name, PlannedRegion, RegionBounds, Row};
use crate::binary::{Inlined, InlinedCopies, LinkAddress, Object};
use crate::code::{CopyProbes, CopyRequest, ObjectIndex, Planner, Skip};
use crate::model::{CallKind, SkipKind};
use crate::text::units::{count, counted};

/// The most copies of one function, and of all in one process. Each has about three probes.
const MAX_COPIES: u64 = 2_000;
const MAX_ALL_COPIES: u64 = 50_000;

/// What may still be planned for one process.
pub struct Room {
    /// Functions that have no code but copies.
    functions: usize,
    copies: u64,
}

impl Room {
    pub fn new(functions: usize) -> Self {
        let copies = MAX_ALL_COPIES;
        Self { functions, copies }
    }

    fn take(&mut self, function: &Inlined, has_own_code: bool) -> Result<(), Skip> {
        let limit = if function.sites > MAX_COPIES {
            format!(
                "one function can have {} probed: measure a caller",
                count(MAX_COPIES)
            )
        } else if function.sites > self.copies {
            format!(
                "one process can have {} probed: select less",
                count(MAX_ALL_COPIES)
            )
        } else if !has_own_code && self.functions == 0 {
            "--max-functions has no room for it: select less, or raise that".to_owned()
        } else {
            self.copies -= function.sites;
            self.functions -= usize::from(!has_own_code);
            return Ok(());
        };
        let copies = counted(function.sites, "inlined call site");
        Err(SkipKind::TooMany.because(format!("it has {copies}, and {limit}")))
    }
}

/// The copies of one function.
pub struct PlannedCopies {
    pub name: Name,
    /// The indexes of the patterns that select it.
    pub patterns: BTreeSet<usize>,
    pub row: Row,
    /// `None` if none can be probed, and the function's own code has a row that says so.
    pub region: Option<PlannedRegion>,
}

/// Plans the copies in one object. `own_code` has the out-of-line code of its functions, by
/// label. Also returns why some copies may be unknown.
pub fn plan(
    planner: &mut Planner,
    (index, object): (ObjectIndex, &Object),
    selected: SelectedInlines,
    own_code: &HashMap<&str, Vec<LinkAddress>>,
    room: &mut Room,
) -> (Vec<PlannedCopies>, Option<String>) {
    let search = match selected.search {
        Ok(search) => search,
        Err(why) => return (Vec::new(), Some(why)),
    };
    let has_own_code = |function: &Inlined| own_code.contains_key(function.label.as_str());
    let mut functions = Vec::from_iter(selected.functions.into_values());
    functions.sort_by_key(|(it, _)| (!has_own_code(it), it.sites));
    let admitted = Vec::from_iter(
        functions
            .iter()
            .map(|(it, _)| room.take(it, has_own_code(it))),
    );
    let wanted = functions.iter().zip(&admitted).filter(|(_, it)| it.is_ok());
    let wanted = Vec::from_iter(wanted.map(|((function, _), _)| function));
    let copies: Vec<InlinedCopies> = match search.copies(&wanted) {
        Ok(copies) => copies,
        Err(error) => return (Vec::new(), Some(error.to_string())),
    };
    let requests = wanted
        .iter()
        .zip(&copies)
        .map(|(function, copies)| CopyRequest {
            copies,
            own_code: own_code.get(&*function.label).map_or(&[], Vec::as_slice),
            is_polled: function.is_polled,
        });
    let mut planned = planner.copies(index, &Vec::from_iter(requests)).into_iter();
    let all = functions
        .iter()
        .zip(admitted)
        .map(|((function, patterns), admitted)| {
            let mut probes = CopyProbes::default();
            match admitted {
                Ok(()) => probes = planned.next().unwrap_or_default(),
                Err(skip) => probes.miss(function.sites, || skip),
            }
            let name = Name {
                function: function.label.clone(),
                object: object.label().to_owned(),
            };
            let row = row_of(function, &probes);
            let region = region_of(planner, (index, object), name.clone(), probes);
            PlannedCopies {
                name,
                patterns: patterns.clone(),
                row,
                region: region.filter(|it| it.bounds.is_ok() || !has_own_code(function)),
            }
        });
    let gap = search
        .gap()
        .map(|gap| format!("{} has {gap}", object.path().display()));
    (all.collect(), gap)
}

fn row_of(function: &Inlined, probes: &CopyProbes) -> Row {
    let mut row = Row::default();
    let code = &mut row.code;
    if function.is_polled {
        code.calls_are = CallKind::Polls;
    }
    (code.inlined_copies, code.unprobed_copies) = (probes.probed, probes.missing);
    (code.mixed, code.inferred_calls) = (probes.is_mixed, probes.is_inferred);
    code.lacks_calls = probes.missing > 0;
    row.starts.clone_from(&probes.starts);
    row.lacks_start = probes.lacks_start || !function.is_polled && probes.probed > 0;
    row.notes.extend(
        probes
            .why_missing
            .iter()
            .map(|why| format!("Not every inlined copy of it is probed: {}.", why.reason)),
    );
    row
}

fn region_of(
    planner: &mut Planner,
    (index, object): (ObjectIndex, &Object),
    name: Name,
    probes: CopyProbes,
) -> Option<PlannedRegion> {
    let crossings = Vec::from_iter(probes.crossings.into_values());
    let is_go = |address| object.go().is_some_and(|go| go.contains(address));
    let first = crossings.iter().find(|it| it.begin.is_some());
    let go = match first {
        Some(first) => is_go(first.site.address)
            .then(|| planner.scheduler(index))
            .transpose(),
        None => Err(probes.why_missing?),
    };
    Some(PlannedRegion {
        name,
        object: index,
        go: go.clone().ok().flatten(),
        bounds: go.map(|_| RegionBounds::Copies(crossings)),
        notes: Vec::new(),
    })
}
