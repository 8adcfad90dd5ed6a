//! The probes of a region, and the totals of its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{FunctionId, Probe};

use super::{File, Placement, Point, copies, goroutine_ends, hooks, no_room, open};
use crate::binary::FileOffset;
use crate::code::{ObjectIndex, Skip};
use crate::collect::totals::{Pair, TargetTotals};
use crate::kernel::{Maps, Program};
use crate::model::{ExitProbe, SkipKind};
use crate::plan::{Name, Plan, PlannedRegion, RegionBounds, RegionSite, Role};

/// The site and the probe of each probed instruction, in the order of the instructions.
type Probes<'a> = BTreeMap<(ObjectIndex, FileOffset), (&'a RegionSite, Probe)>;

/// The probes of a marker and of the next, and the id of the passes between them.
struct MarkerPair {
    from: Probe,
    to: Probe,
    id: FunctionId,
}

pub(super) fn place(
    plan: &Plan,
    region: &PlannedRegion,
    bounds: &RegionBounds,
    totals: &mut TargetTotals,
    maps: &mut Maps,
) -> Result<Placement, Skip> {
    let function = open_totals(plan, region, &region.name, totals)?;
    totals.has_regions = true;
    let base = Probe::new(function).with(Probe::GO, region.go.is_some());
    let (probes, marker_pairs) = match bounds {
        RegionBounds::Copies(_) => Default::default(),
        RegionBounds::Between { from, to } => (between(base, from, to), Vec::new()),
        RegionBounds::Markers(markers) => in_pairs(plan, region, base, markers, totals)?,
    };
    for pair in &marker_pairs {
        let named = maps.name_pair(pair.from, pair.to, pair.id);
        named.map_err(|error| no_room(&error))?;
    }
    let pairs: Vec<_> = marker_pairs.iter().map(|pair| pair.id).collect();
    if let Some(entry) = totals.get_mut(function) {
        entry.pairs.extend(&pairs);
        entry.pairs.sort();
        entry.pairs.dedup();
    }
    let role = plan.role(&region.name);
    let points = probes.into_values().map(|(region_site, probe)| {
        let is_guarded = role == Role::Inside && !plan.opens_enclosing(&region_site.site);
        let probe = probe.with(Probe::INSIDE, is_guarded);
        (
            &region_site.site,
            Point::at(plan, Program::Pass, &region_site.site, probe),
        )
    });
    let crossings = bounds.crossings().iter();
    let points = points.chain(crossings.map(|it| (&it.site, copies::point(plan, base, role, it))));
    let points = points.map(|(site, point)| match point.probe.has(Probe::BEGINS) {
        true => point.reading(plan.begin_operands(region, site), maps),
        false => Ok(point),
    });
    let mut points = points.collect::<Result<Vec<_>, _>>()?;
    points.extend(hooks(plan, region.go.as_ref()));
    points.extend(goroutine_ends(plan, &region.name, base, region.go.as_ref()));
    Ok(Placement {
        own_exits: Vec::new(),
        function,
        pairs,
        role: plan.budget_role(&region.name),
        object: File(Arc::clone(&plan.objects[region.object.0])),
        points,
    })
}

/// Opens the totals of `name`, which is the region's own or that of a pair of its markers.
fn open_totals(
    plan: &Plan,
    region: &PlannedRegion,
    name: &Name,
    totals: &mut TargetTotals,
) -> Result<FunctionId, Skip> {
    let (id, entry) = open(plan, name, region.object, totals)?;
    entry.makes_calls = true;
    entry.exit_probes.insert(match region.bounds {
        Ok(RegionBounds::Copies(_)) => ExitProbe::Inlined,
        _ => ExitProbe::Region,
    });
    entry.notes.extend(region.notes.iter().cloned());
    if *name != region.name {
        entry.pair.get_or_insert_with(|| Pair::of(&region.name));
    }
    Ok(id)
}

fn between<'a>(base: Probe, from: &'a [RegionSite], to: &'a [RegionSite]) -> Probes<'a> {
    let mut probes = Probes::new();
    // One probe does both jobs where the ends meet, since two run in no promised order.
    for (sites, flag) in [(from, Probe::BEGINS), (to, Probe::ENDS)] {
        for region_site in sites {
            let (_, probe) = probes
                .entry(key(region_site))
                .or_insert((region_site, base));
            *probe = probe.with(flag, true);
        }
    }
    probes
}

/// Gives the markers their probes, and opens the totals of each pair of them.
fn in_pairs<'a>(
    plan: &Plan,
    region: &PlannedRegion,
    base: Probe,
    markers: &'a [(String, Vec<RegionSite>)],
    totals: &mut TargetTotals,
) -> Result<(Probes<'a>, Vec<MarkerPair>), Skip> {
    // Builds can differ in their markers, and an index must mean one marker in them all.
    let known = totals.get_mut(base.function()).map(|it| &mut it.markers);
    let labels = markers.iter().map(|(label, _)| label);
    let indexes = known.and_then(|known| marker_indexes(known, labels));
    let indexes = indexes.ok_or_else(|| Skip {
        kind: SkipKind::TooMany,
        reason: format!(
            "its builds have over {} markers between them",
            Probe::MARKERS
        ),
    })?;
    // Two sets can have markers of the same names.
    let is_rival = |other: &PlannedRegion| {
        other.object == region.object
            && other.name != region.name
            && matches!(other.bounds, Ok(RegionBounds::Markers(_)))
    };
    let set = match plan.regions.iter().any(is_rival) {
        true => format!(" ({})", region.name.function),
        false => String::new(),
    };
    let with_probes = || {
        markers
            .iter()
            .zip(indexes.iter().map(|it| base.marker(*it)))
    };
    let (mut probes, mut marker_pairs) = (Probes::new(), Vec::new());
    for ((from, sites), probe) in with_probes() {
        probes.extend(sites.iter().map(|it| (key(it), (it, probe))));
        for ((to, _), next) in with_probes() {
            let name = Name {
                function: format!("{from}..{to}{set}"),
                object: region.name.object.clone(),
            };
            let id = open_totals(plan, region, &name, totals)?;
            marker_pairs.push(MarkerPair {
                from: probe,
                to: next,
                id,
            });
        }
    }
    Ok((probes, marker_pairs))
}

fn key(region_site: &RegionSite) -> (ObjectIndex, FileOffset) {
    (region_site.site.object, region_site.site.offset)
}

/// Returns each label's index in `known`, to which new labels are added while there is room.
fn marker_indexes<'a>(
    known: &mut Vec<String>,
    labels: impl Iterator<Item = &'a String>,
) -> Option<Vec<usize>> {
    let mut index_of = |label: &String| {
        if !known.contains(label) && known.len() < Probe::MARKERS {
            known.push(label.clone());
        }
        known.iter().position(|known| known == label)
    };
    labels.map(&mut index_of).collect()
}
