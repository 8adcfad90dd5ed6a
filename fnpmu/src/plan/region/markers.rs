//! From markers' names to their sites and semaphores.

use std::collections::BTreeMap;

use super::syntax::MarkerPattern;
use super::{NotPlanned, RegionBounds, RegionSite};
use crate::binary::{Marker, Object};
use crate::code::{ObjectIndex, Planner, Skip};
use crate::model::SkipKind;

/// The most markers in one region. A probe numbers them in five bits.
const MAX_LABELS: usize = 32;
/// The most marker sites in one region. Each costs a linear sweep of its function.
const MAX_PLACES: usize = 1024;

pub fn selected<'a>(
    object: &'a Object,
    pattern: &MarkerPattern,
) -> Result<Vec<&'a Marker>, NotPlanned> {
    let all = object.markers().iter();
    let found: Vec<_> = all.filter(|it| pattern.selects(it)).collect();
    if found.is_empty() {
        return Err(NotPlanned::Unrelated);
    }
    Ok(found)
}

pub fn region_site(
    planner: &Planner,
    (index, object): (ObjectIndex, &Object),
    marker: &Marker,
) -> Result<RegionSite, Skip> {
    let semaphore = marker.semaphore.map(|address| {
        let why = format!("its semaphore at {address} is not in the file's writable data");
        let offset = object.semaphore_offset(address);
        offset.ok_or(SkipKind::UnsafeSite.because(why))
    });
    Ok(RegionSite {
        site: planner.marker_site(index, marker.address)?,
        semaphore: semaphore.transpose()?,
    })
}

pub fn sites(
    planner: &Planner,
    indexed: (ObjectIndex, &Object),
    markers: &[&Marker],
) -> Result<Vec<RegionSite>, Skip> {
    check_count(markers.len(), MAX_PLACES, "places of markers")?;
    let placed = markers.iter().map(|marker| {
        region_site(planner, indexed, marker).map_err(|skip| Skip {
            reason: format!("{marker}: {}", skip.reason),
            ..skip
        })
    });
    placed.collect()
}

/// Groups the sites of markers by label: the name, with the provider if there are several
/// providers.
pub fn pairs(
    planner: &Planner,
    indexed: (ObjectIndex, &Object),
    markers: &[&Marker],
) -> Result<RegionBounds, Skip> {
    let one_provider = markers.iter().all(|it| it.provider == markers[0].provider);
    let label = |marker: &Marker| match one_provider {
        true => marker.name.clone(),
        false => format!("{}:{}", marker.provider, marker.name),
    };
    let names = markers.chunk_by(|a, b| label(a) == label(b));
    check_count(names.count(), MAX_LABELS, "markers")?;
    let mut labelled = BTreeMap::<String, Vec<RegionSite>>::new();
    for (marker, region_site) in markers.iter().zip(sites(planner, indexed, markers)?) {
        labelled.entry(label(marker)).or_default().push(region_site);
    }
    Ok(RegionBounds::Markers(labelled.into_iter().collect()))
}

pub fn check_count(count: usize, limit: usize, what: &str) -> Result<(), Skip> {
    if count <= limit {
        return Ok(());
    }
    Err(SkipKind::TooMany.because(format!(
        "it selects {count} {what}, and the limit is {limit}: narrow it"
    )))
}
