//! Describes regions and markers for `fnpmu list`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{RegionBounds, RegionSite, markers};
use crate::binary::{LinkAddress, Object};
use crate::code::{Conditions, ObjectIndex, Planner, Site};
use crate::model::HitCosts;
use crate::model::listing::{ListedEnd, ListedMarker, ListedRegion, NAME_COLUMNS};
use crate::plan::Plan;
use crate::plan::listing::hit_cost_ns;
use crate::text::shorten;

pub fn list_regions(plan: &Plan, hit_costs: HitCosts) -> impl Iterator<Item = ListedRegion> {
    plan.regions.iter().map(move |region| {
        let object = &plan.objects[region.object.0];
        let (ends, hits): (Vec<(&str, &[RegionSite])>, _) = match &region.bounds {
            Ok(RegionBounds::Between { from, to }) => (vec![("from", from), ("to", to)], 2),
            Ok(RegionBounds::Markers(labels)) => (
                labels.iter().map(|(name, it)| (&**name, &**it)).collect(),
                1,
            ),
            Ok(RegionBounds::Copies(_)) | Err(_) => (Vec::new(), 0),
        };
        let cost = |it: &RegionSite| hit_cost_ns(&it.site, hit_costs);
        let dearest = |sites: &[RegionSite]| sites.iter().map(cost).max();
        let mut costs: Vec<_> = ends.iter().filter_map(|(_, it)| dearest(it)).collect();
        costs.sort_unstable();
        let sites = ends.iter().flat_map(|(end, sites)| {
            (sites.iter()).map(|it| listed_end(plan, end, &it.site, it.semaphore.is_some()))
        });
        let skip = region.bounds.as_ref().err();
        ListedRegion {
            function: region.name.function.clone(),
            object: object.path().to_string_lossy().into_owned(),
            sites: sites.collect(),
            expected_cost_ns: skip.is_none().then(|| costs.iter().rev().take(hits).sum()),
            skipped: skip.map(|skip| skip.kind.clone()),
            reason: skip.map(|skip| skip.reason.clone()),
            notes: region.notes.clone(),
            label: region.name.object.clone(),
        }
    })
}

pub fn listed_end(plan: &Plan, end: &str, site: &Site, semaphore: bool) -> ListedEnd {
    ListedEnd {
        end: end.to_owned(),
        address: site.address.to_string(),
        place: place(&plan.objects[site.object.0], site.address),
        instruction: site.instruction.clone(),
        semaphore,
    }
}

/// Gives one row for each site of each marker.
pub fn list_markers(objects: &[Arc<Object>]) -> Vec<ListedMarker> {
    let planner = Planner::new(objects.to_vec(), Conditions::default());
    let (mut rows, mut seen) = (Vec::new(), BTreeSet::new());
    let all = objects.iter().enumerate();
    for (index, object) in all.filter(|(_, it)| seen.insert(Arc::as_ptr(it))) {
        for marker in object.markers() {
            let site = markers::region_site(&planner, (ObjectIndex(index), object), marker);
            rows.push(ListedMarker {
                marker: marker.to_string(),
                object: object.path().to_string_lossy().into_owned(),
                address: marker.address.to_string(),
                place: place(object, marker.address),
                source: object.source_location(marker.address),
                semaphore: marker.semaphore.is_some(),
                reason: site.err().map(|skip| skip.reason),
                label: object.label().to_owned(),
            });
        }
    }
    rows
}

/// `FUNCTION+OFFSET` where there is a symbol.
fn place(object: &Object, address: LinkAddress) -> String {
    let Some(symbol) = object.symbol_at(address) else {
        return address.to_string();
    };
    // A clone has offsets of its own, so its suffix stays.
    let name = match object.raw_name(symbol) {
        raw if raw.starts_with("_Z") || raw.starts_with("_R") => object.display_name(symbol),
        raw => raw.to_owned(),
    };
    let offset = address.0 - symbol.address.0;
    format!("{}+{offset}", shorten(&name, NAME_COLUMNS))
}
