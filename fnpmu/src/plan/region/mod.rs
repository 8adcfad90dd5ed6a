//! From a region as the user wrote it to the sites where its passes begin and end.

mod ends;
mod lines;
mod listing;
mod markers;
mod messages;
mod syntax;
#[cfg(test)]
mod tests;
mod unmatched;

use std::sync::Arc;

use self::ends::EndFinder;
use self::syntax::Span;
use super::Name;
use crate::binary::{FileOffset, Object};
use crate::code::{Conditions, Crossing, GoScheduler, ObjectIndex, Planner, Site, Skip};
use crate::model::SkipKind;
pub(super) use listing::listed_end;
pub use listing::{list_markers, list_regions};
pub use syntax::Region;

/// A region in one object that has both its ends, or the inlined copies of a function.
pub struct PlannedRegion {
    pub name: Name,
    pub object: ObjectIndex,
    pub bounds: Result<RegionBounds, Skip>,
    /// Set for Go code, whose passes belong to the goroutine.
    pub go: Option<GoScheduler>,
    /// Sentences that are shown with its row.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegionBounds {
    Between {
        from: Vec<RegionSite>,
        to: Vec<RegionSite>,
    },
    /// At most 32 labels. A pass leads from any of them to whichever comes next.
    Markers(Vec<(String, Vec<RegionSite>)>),
    Copies(Vec<Crossing>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegionSite {
    pub site: Site,
    pub semaphore: Option<FileOffset>,
}

impl RegionBounds {
    /// Those of its sites that can be markers.
    pub(super) fn ends(&self) -> Vec<&RegionSite> {
        match self {
            RegionBounds::Between { from, to } => from.iter().chain(to).collect(),
            RegionBounds::Markers(labels) => labels.iter().flat_map(|(_, places)| places).collect(),
            RegionBounds::Copies(_) => Vec::new(),
        }
    }

    pub fn crossings(&self) -> &[Crossing] {
        match self {
            RegionBounds::Copies(crossings) => crossings,
            _ => &[],
        }
    }
}

impl PlannedRegion {
    pub(super) fn is_copies(&self) -> bool {
        matches!(self.bounds, Ok(RegionBounds::Copies(_)))
    }

    /// The sites at which its passes begin.
    pub(super) fn begins(&self) -> Vec<&Site> {
        match &self.bounds {
            Ok(RegionBounds::Between { from, .. }) => from.iter().map(|it| &it.site).collect(),
            Ok(RegionBounds::Copies(all)) => all
                .iter()
                .filter(|it| it.begin.is_some())
                .map(|it| &it.site)
                .collect(),
            _ => self.sites().collect(),
        }
    }

    /// Its sites. A region that is skipped has none.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.bounds.iter().flat_map(|bounds| {
            let ends = bounds.ends().into_iter().map(|it| &it.site);
            ends.chain(bounds.crossings().iter().map(|it| &it.site))
        })
    }
}

/// Why a region has no bounds in an object.
enum NotPlanned {
    /// The object has neither the file, the function nor the marker that the region names.
    Unrelated,
    /// The object has part of what the region names, but lacks an end.
    Absent(String),
    Refused(Skip),
}

impl From<Skip> for NotPlanned {
    fn from(skip: Skip) -> Self {
        NotPlanned::Refused(skip)
    }
}

impl Region {
    /// Plans the region in one object. `None` if the object lacks one of its ends.
    pub(super) fn plan(
        &self,
        planner: &mut Planner,
        indexed: (ObjectIndex, &Object),
    ) -> Option<PlannedRegion> {
        self.try_plan(planner, indexed).ok()
    }

    pub(super) fn is_in(&self, object: &Arc<Object>) -> bool {
        self.plan_alone(object).is_ok()
    }

    fn plan_alone(&self, object: &Arc<Object>) -> Result<PlannedRegion, NotPlanned> {
        let mut planner = Planner::new(vec![Arc::clone(object)], Conditions::default());
        self.try_plan(&mut planner, (ObjectIndex(0), object))
    }

    fn try_plan(
        &self,
        planner: &mut Planner,
        indexed: (ObjectIndex, &Object),
    ) -> Result<PlannedRegion, NotPlanned> {
        let (index, object) = indexed;
        let (bounds, notes) = match &self.span {
            Span::Markers(pattern) => (
                markers::pairs(planner, indexed, &markers::selected(object, pattern)?),
                Vec::new(),
            ),
            Span::Between(ends) => {
                let mut finder = EndFinder {
                    planner,
                    index,
                    object,
                    notes: Vec::new(),
                    markers: Vec::new(),
                };
                match finder.find(ends) {
                    Ok(bounds) => (Ok(bounds), finder.notes),
                    Err(NotPlanned::Refused(skip)) => (Err(skip), Vec::new()),
                    Err(miss) => return Err(miss),
                }
            }
        };
        let planned = bounds.and_then(|bounds| {
            let go = is_go(&bounds, object)?.then(|| planner.scheduler(index));
            Ok((bounds, go.transpose()?))
        });
        Ok(PlannedRegion {
            name: Name {
                function: self.name.clone(),
                object: object.label().to_owned(),
            },
            object: index,
            go: planned.as_ref().ok().and_then(|(_, go)| go.clone()),
            bounds: planned.map(|(bounds, _)| bounds),
            notes,
        })
    }
}

fn is_go(bounds: &RegionBounds, object: &Object) -> Result<bool, Skip> {
    let sites = bounds.ends();
    let in_go = |it: &&&RegionSite| object.go().is_some_and(|go| go.contains(it.site.address));
    match sites.iter().filter(in_go).count() {
        0 => Ok(false),
        count if count == sites.len() => Ok(true),
        _ => Err(SkipKind::GoRuntime.because("one end is in Go and another in C, where the goroutine is not known: keep both on one side")),
    }
}

/// Refuses the regions that have the name of a selected function.
pub(super) fn reconcile(regions: &mut [PlannedRegion], is_function: impl Fn(&Name) -> bool) {
    for region in regions {
        if is_function(&region.name) {
            region.bounds = Err(SkipKind::Ambiguous
                .because("the region has the name of a selected function: give it another"));
        }
    }
}
