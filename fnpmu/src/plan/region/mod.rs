//! From a region as the user wrote it to the sites where its passes begin and end.

mod ends;
mod lines;
mod listing;
mod markers;
mod messages;
mod suggestion;
mod syntax;
#[cfg(test)]
mod tests;
mod unmatched;

use std::collections::HashMap;
use std::sync::Arc;

use self::ends::EndFinder;
use self::syntax::Span;
use super::Name;
use crate::binary::{FileOffset, Object};
use crate::code::{Conditions, GoScheduler, ObjectIndex, Planner, Site, Skip};
use crate::model::SkipKind;
pub use listing::{list_markers, list_regions};
pub use suggestion::{Suggestion, suggest_region};
pub use syntax::Region;

/// A region in one object that has both its ends.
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegionSite {
    pub site: Site,
    pub semaphore: Option<FileOffset>,
}

impl RegionBounds {
    pub fn sites(&self) -> Vec<&RegionSite> {
        match self {
            RegionBounds::Between { from, to } => from.iter().chain(to).collect(),
            RegionBounds::Markers(labels) => labels.iter().flat_map(|(_, places)| places).collect(),
        }
    }
}

impl PlannedRegion {
    /// Its sites. A region that is skipped has none.
    pub fn sites(&self) -> impl Iterator<Item = &RegionSite> {
        self.bounds.iter().flat_map(RegionBounds::sites)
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
    let sites = bounds.sites();
    let in_go = |it: &&&RegionSite| object.go().is_some_and(|go| go.contains(it.site.address));
    match sites.iter().filter(in_go).count() {
        0 => Ok(false),
        count if count == sites.len() => Ok(true),
        _ => Err(SkipKind::GoRuntime.because("one end is in Go and another in C, where the goroutine is not known: keep both on one side")),
    }
}

/// Resolves clashes between the regions of one plan, and between a region and a function.
pub(super) fn reconcile(regions: &mut [PlannedRegion], is_function: impl Fn(&Name) -> bool) {
    let bounds = regions
        .iter()
        .filter_map(|region| region.bounds.as_ref().ok());
    let semaphores: HashMap<_, _> = bounds
        .flat_map(RegionBounds::sites)
        .filter_map(|it| Some(((it.site.object, it.site.address), it.semaphore?)))
        .collect();
    for region in regions {
        if is_function(&region.name) {
            region.bounds = Err(SkipKind::Ambiguous
                .because("the region has the name of a selected function: give it another"));
        }
        // The kernel refuses two probes on one instruction unless they have the same semaphore
        // (`alloc_uprobe` in kernel/events/uprobes.c).
        if let Ok(RegionBounds::Between { from, to }) = &mut region.bounds {
            for region_site in from.iter_mut().chain(to) {
                region_site.semaphore = semaphores
                    .get(&(region_site.site.object, region_site.site.address))
                    .copied();
            }
        }
    }
}
