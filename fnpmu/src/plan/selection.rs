//! What the patterns select: a function's own code, what was moved out of it, and its inlined copies.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::Request;
use crate::binary::{
    FunctionKind, Inlined, InlinedSearch, LinkAddress, Match, MatchKind, Object, Pattern, Relation,
    Search,
};
use crate::code::{ObjectIndex, Planner};
use crate::error::Usage;

/// What a piece of out-of-line code is to its row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Function,
    /// The body of a Rust future.
    Polled,
    /// The part of a C++ coroutine that its callers call.
    Ramp,
    /// The part that runs when it is resumed.
    Resumed,
    /// An OpenMP body, which has a row of its own, under the one with this label.
    Outlined(String),
}

pub struct Selected {
    /// The index of its pattern.
    pub pattern: usize,
    pub object: ObjectIndex,
    pub found: Match,
    pub piece: Piece,
}

/// The inlined functions that are selected in one object.
pub struct SelectedInlines<'a> {
    /// The reason, if its DWARF cannot be read.
    pub search: Result<InlinedSearch<'a>, String>,
    /// Each function by its label, with the indexes of its patterns.
    pub functions: BTreeMap<String, (Inlined, BTreeSet<usize>)>,
    /// The entries that belong to a function already. Of two labels for one the first wins.
    taken: HashSet<usize>,
}

#[derive(Default)]
pub struct Selection<'a> {
    pub code: Vec<Selected>,
    pub inlined: BTreeMap<ObjectIndex, SelectedInlines<'a>>,
}

/// Whether the DWARF is searched even for a pattern that matches no symbol. The separate debug
/// files of libraries are slow to read, and seldom what was meant.
pub fn may_be_only_inlined(pattern: &Pattern, object: &Object) -> bool {
    pattern.has_object() || object.is_executable() || object.section(".debug_info").is_some()
}

impl<'a> Selection<'a> {
    pub fn of(
        request: &'a Request,
        objects: &'a [Arc<Object>],
        wanted: impl Fn(&Arc<Object>) -> bool,
        planner: &mut Planner,
    ) -> Result<Self, Usage> {
        let mut selection = Self::default();
        let mut searches = HashMap::new();
        for (number, pattern) in request.patterns.iter().enumerate() {
            let rest = || request.patterns[number..].iter();
            let mut found = Vec::new();
            for (index, object) in objects.iter().enumerate() {
                if wanted(object) && pattern.applies_to(object) {
                    let search = searches
                        .entry(index)
                        .or_insert_with(|| Search::new(object, rest()));
                    found.push((
                        ObjectIndex(index),
                        search.find(pattern),
                        search.moved(pattern),
                    ));
                }
            }
            let count = found.iter().map(|(_, matches, _)| matches.len());
            check_count(
                request,
                pattern,
                selection.code.len() + count.sum::<usize>(),
            )?;
            for (index, matches, moved) in found {
                let object = &*objects[index.0];
                let is_searched = !(matches.is_empty() && moved.is_empty())
                    || may_be_only_inlined(pattern, object);
                let inlined =
                    (request.inlined && is_searched && object.has_line_tables()).then(|| {
                        let known = selection.inlined.entry(index);
                        known.or_insert_with(|| SelectedInlines::new(object, rest()))
                    });
                let mut finder = PieceFinder {
                    planner,
                    index,
                    object,
                    dwarf: inlined.as_ref().and_then(|it| it.search.as_ref().ok()),
                };
                let pieces = finder.pieces(matches, moved);
                if let Some(inlined) = inlined {
                    let matches = Vec::from_iter(pieces.iter().map(|(found, _)| found.clone()));
                    inlined.add(number, pattern, &matches);
                }
                selection
                    .code
                    .extend(pieces.into_iter().map(|(found, piece)| Selected {
                        pattern: number,
                        object: index,
                        found,
                        piece,
                    }));
            }
        }
        Ok(selection)
    }
}

fn check_count(request: &Request, pattern: &Pattern, count: usize) -> Result<(), Usage> {
    if count <= request.max_functions {
        return Ok(());
    }
    Err(Usage(format!(
        "{:?} brings the number of functions to {count}, and the limit is {}: name an object \
         (OBJECT:PATTERN), narrow the pattern, or raise --max-functions",
        pattern.to_string(),
        request.max_functions
    )))
}

impl<'a> SelectedInlines<'a> {
    fn new(object: &'a Object, patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        Self {
            search: InlinedSearch::new(object, patterns).map_err(|error| error.to_string()),
            functions: BTreeMap::new(),
            taken: HashSet::new(),
        }
    }

    fn add(&mut self, number: usize, pattern: &Pattern, matches: &[Match]) {
        for found in self.search.iter().flat_map(|it| it.find(pattern, matches)) {
            let is_new = found.entries.iter().all(|it| !self.taken.contains(it));
            if let Some((known, patterns)) = self.functions.get_mut(&found.label) {
                known
                    .entries
                    .extend(found.entries.iter().filter(|it| self.taken.insert(**it)));
                patterns.insert(number);
            } else if is_new {
                self.taken.extend(&found.entries);
                self.functions
                    .insert(found.label.clone(), (found, [number].into()));
            }
        }
    }
}

struct PieceFinder<'a> {
    planner: &'a mut Planner,
    index: ObjectIndex,
    object: &'a Object,
    dwarf: Option<&'a InlinedSearch<'a>>,
}

impl PieceFinder<'_> {
    /// Joins the symbols that a pattern matches with the code that was moved out of them, in the
    /// order of their addresses.
    fn pieces(
        &mut self,
        matches: Vec<Match>,
        moved: Vec<(Match, Relation)>,
    ) -> Vec<(Match, Piece)> {
        let by_label = matches
            .iter()
            .map(|it| (&it.label, it.address))
            .into_group_map();
        let mut pieces = BTreeMap::new();
        let (mut futures, mut coroutines) = (HashSet::new(), HashSet::new());
        for (mut found, relation) in moved {
            let piece = match relation {
                Relation::Closure => {
                    let makers = by_label.get(&found.label).map_or(&[][..], Vec::as_slice);
                    if !self.is_body_of_async_fn(found.address, makers) {
                        continue;
                    }
                    futures.insert(found.label.clone());
                    Piece::Polled
                }
                Relation::Actor | Relation::Resume => {
                    if relation == Relation::Actor {
                        found.kind = MatchKind::Part;
                    }
                    coroutines.insert(found.label.clone());
                    Piece::Resumed
                }
                Relation::Outlined => {
                    let symbol = self.object.symbol_at(found.address);
                    let label = symbol
                        .map(|it| self.object.display_name(it))
                        .unwrap_or_default();
                    Piece::Outlined(std::mem::replace(&mut found.label, label))
                }
            };
            pieces.entry(found.address).or_insert((found, piece));
        }
        let has_nameless_bodies = !self.object.symbols_named(".omp_outlined.").is_empty();
        for found in matches.iter().filter(|_| has_nameless_bodies) {
            pieces.extend(self.nameless_bodies(found));
        }
        for found in matches
            .into_iter()
            .filter(|it| !futures.contains(&it.label))
        {
            let piece = if coroutines.contains(&found.label) {
                Piece::Ramp
            } else if found.is_closure() && self.future_at(found.address).is_some() {
                Piece::Polled
            } else {
                Piece::Function
            };
            pieces.entry(found.address).or_insert((found, piece));
        }
        pieces.into_values().collect()
    }

    /// Whether the code is a future's body. Without DWARF, its kind is not known.
    fn future_at(&mut self, address: LinkAddress) -> Option<Option<FunctionKind>> {
        match self.dwarf.and_then(|it| it.future_at(address)) {
            None => self
                .planner
                .is_future_body(self.index, address)
                .then_some(None),
            known => Some(known),
        }
    }

    /// Whether the closure at `address` is all there is to its function, whose own code is at
    /// `makers`. That also holds for a function that only returns an `async` block.
    fn is_body_of_async_fn(&mut self, address: LinkAddress, makers: &[LinkAddress]) -> bool {
        match self.future_at(address) {
            None => false,
            Some(Some(FunctionKind::AsyncFn)) => true,
            Some(Some(_)) if makers.is_empty() => false,
            Some(_) => (makers.iter()).all(|it| self.planner.only_makes_future(self.index, *it)),
        }
    }

    fn nameless_bodies(&mut self, function: &Match) -> Vec<(LinkAddress, (Match, Piece))> {
        if function.label.starts_with(".omp_") {
            return Vec::new();
        }
        let bodies = self.planner.outlined_bodies(self.index, function.address);
        let body = |(number, address)| {
            let found = Match {
                label: format!("{}.omp_outlined.{number}", function.label),
                address,
                size: 0,
                kind: MatchKind::Function,
            };
            (address, (found, Piece::Outlined(function.label.clone())))
        };
        bodies.into_iter().enumerate().map(body).collect()
    }
}
