//! From markers' names to their sites and semaphores.

use std::collections::BTreeMap;

use super::syntax::MarkerPattern;
use super::{Miss, RegionBounds, RegionSite};
use crate::binary::{Marker, Object};
use crate::code::{ObjectIndex, Scope, Skip};
use crate::model::SkipKind;

/// The kernel side numbers the markers of one region in five bits.
const MAX_LABELS: usize = 32;
/// Each place costs a sweep of its function.
const MAX_PLACES: usize = 1024;

pub fn selected<'a>(object: &'a Object, pattern: &MarkerPattern) -> Result<Vec<&'a Marker>, Miss> {
    let found: Vec<_> = object
        .markers()
        .iter()
        .filter(|it| pattern.selects(it))
        .collect();
    if found.is_empty() {
        Err(Miss::Nowhere)
    } else {
        Ok(found)
    }
}

pub fn region_site(
    scope: &Scope,
    (index, object): (ObjectIndex, &Object),
    marker: &Marker,
) -> Result<RegionSite, Skip> {
    let semaphore = marker.semaphore.map(|address| {
        object.semaphore_offset(address).ok_or_else(|| Skip {
            kind: SkipKind::UnsafeSite,
            reason: format!("its semaphore at {address} is not in the file's writable data"),
        })
    });
    Ok(RegionSite {
        site: scope.marker_site(index, marker.address)?,
        semaphore: semaphore.transpose()?,
    })
}

pub fn sites(
    scope: &Scope,
    home: (ObjectIndex, &Object),
    markers: &[&Marker],
) -> Result<Vec<RegionSite>, Skip> {
    check_count(markers.len(), MAX_PLACES, "places of markers")?;
    let placed = markers.iter().map(|marker| {
        region_site(scope, home, marker).map_err(|skip| Skip {
            reason: format!("{marker}: {}", skip.reason),
            ..skip
        })
    });
    placed.collect()
}

/// A marker goes by its name, and by its provider too if there are several.
pub fn pairs(
    scope: &Scope,
    home: (ObjectIndex, &Object),
    markers: &[&Marker],
) -> Result<RegionBounds, Skip> {
    let one_provider = markers
        .windows(2)
        .all(|it| it[0].provider == it[1].provider);
    let label = |marker: &Marker| match one_provider {
        true => marker.name.clone(),
        false => format!("{}:{}", marker.provider, marker.name),
    };
    let names = markers.chunk_by(|a, b| label(a) == label(b));
    check_count(names.count(), MAX_LABELS, "markers")?;
    let mut labelled = BTreeMap::<String, Vec<RegionSite>>::new();
    for (marker, region_site) in markers.iter().zip(sites(scope, home, markers)?) {
        labelled.entry(label(marker)).or_default().push(region_site);
    }
    Ok(RegionBounds::Markers(labelled.into_iter().collect()))
}

pub fn check_count(count: usize, limit: usize, what: &str) -> Result<(), Skip> {
    if count <= limit {
        return Ok(());
    }
    Err(Skip {
        kind: SkipKind::TooMany,
        reason: format!("it selects {count} {what}, and the limit is {limit}: narrow it"),
    })
}

/// The kernel raises a semaphore in the first writable mapping of its page. While a file is being
/// loaded that can be the wrong one, and the probe could then not be taken off again.
pub fn check_semaphores(
    bounds: &RegionBounds,
    object: &Object,
    is_loading: impl Fn() -> bool,
) -> Result<(), Skip> {
    let mut semaphores = bounds.sites().into_iter().filter_map(|it| it.semaphore);
    if semaphores.any(|it| object.maps_semaphore_twice(it)) && is_loading() {
        return Err(Skip {
            kind: SkipKind::Semaphore,
            reason: "its linker has put a semaphore where the kernel cannot raise it before the file is fully loaded: select running processes with -p or --comm, without --file-wide".into(),
        });
    }
    Ok(())
}
