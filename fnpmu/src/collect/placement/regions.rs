//! The probes of a region, and the accounts of its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{Cookie, FunctionId};

use super::{File, Placement, Point, hooks, open};
use crate::binary::FileOffset;
use crate::code::{ObjectIndex, Skip};
use crate::collect::ledger::{Ledger, Pair};
use crate::kernel::{Maps, Program};
use crate::model::{ExitProbe, SkipKind};
use crate::plan::{Name, Plan, PlannedRegion, RegionBounds, RegionSite, Role};

/// One for each instruction, in their order.
type Cookies<'a> = BTreeMap<(ObjectIndex, FileOffset), (&'a RegionSite, Cookie)>;

/// The cookies of a marker and of the next, and the account of the passes between them.
type Step = (Cookie, Cookie, FunctionId);

pub(super) fn place(
    plan: &Plan,
    (region, bounds): (&PlannedRegion, &RegionBounds),
    ledger: &mut Ledger,
    maps: &Maps,
) -> Result<Result<Placement, Skip>> {
    let function = match open_account(plan, region, &region.name, ledger) {
        Ok(function) => function,
        Err(skip) => return Ok(Err(skip)),
    };
    ledger.has_regions = true;
    let base = Cookie::new(function).with(Cookie::GO, region.go.is_some());
    let (cookies, steps) = match bounds {
        RegionBounds::Between { from, to } => (between(base, from, to), Vec::new()),
        RegionBounds::Markers(markers) => match in_pairs(plan, region, base, markers, ledger) {
            Ok(paired) => paired,
            Err(skip) => return Ok(Err(skip)),
        },
    };
    for (from, to, pair) in &steps {
        maps.name_pair(*from, *to, *pair)?;
    }
    let pairs: Vec<_> = steps.iter().map(|(.., pair)| *pair).collect();
    if let Some(account) = ledger.account(function) {
        account.pairs.extend(&pairs);
        account.pairs.sort();
        account.pairs.dedup();
    }
    let role = plan.role(&region.name);
    let points = cookies.into_values().map(|(region_site, cookie)| {
        let is_guarded = role == Role::Inside && !plan.opens_enclosing(&region_site.site);
        let cookie = cookie.with(Cookie::INSIDE, is_guarded);
        Point::at(plan, Program::Pass, &region_site.site, cookie)
    });
    Ok(Ok(Placement {
        function,
        pairs,
        role,
        home: File(Arc::clone(&plan.objects[region.object.0])),
        points: points.chain(hooks(plan, region.go.as_ref())).collect(),
    }))
}

/// `name` is the region's own, or that of a pair of its markers.
fn open_account(
    plan: &Plan,
    region: &PlannedRegion,
    name: &Name,
    ledger: &mut Ledger,
) -> Result<FunctionId, Skip> {
    let (id, account) = open(plan, name, region.object, ledger)?;
    account.is_region = true;
    account.exit_probes.insert(ExitProbe::Region);
    account.notes.extend(region.notes.iter().cloned());
    if *name != region.name {
        account.pair.get_or_insert_with(|| Pair::of(&region.name));
    }
    Ok(id)
}

fn between<'a>(base: Cookie, from: &'a [RegionSite], to: &'a [RegionSite]) -> Cookies<'a> {
    let mut cookies = Cookies::new();
    // One probe does both jobs where the ends meet, since two run in no promised order.
    for (sites, flag) in [(from, Cookie::BEGINS), (to, Cookie::ENDS)] {
        for region_site in sites {
            let (_, cookie) = cookies
                .entry(key(region_site))
                .or_insert((region_site, base));
            *cookie = cookie.with(flag, true);
        }
    }
    cookies
}

/// Opens an account for each pair of the markers.
fn in_pairs<'a>(
    plan: &Plan,
    region: &PlannedRegion,
    base: Cookie,
    markers: &'a [(String, Vec<RegionSite>)],
    ledger: &mut Ledger,
) -> Result<(Cookies<'a>, Vec<Step>), Skip> {
    // Builds can differ in their markers, and a number must mean one marker in them all.
    let known = ledger.account(base.function()).map(|it| &mut it.markers);
    let labels = markers.iter().map(|(label, _)| label);
    let numbers = known.and_then(|known| number(known, labels));
    let numbers = numbers.ok_or_else(|| Skip {
        kind: SkipKind::TooMany,
        reason: format!(
            "its builds have over {} markers between them",
            Cookie::MARKERS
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
    let numbered = || {
        markers
            .iter()
            .zip(numbers.iter().map(|it| base.marker(*it)))
    };
    let (mut cookies, mut steps) = (Cookies::new(), Vec::new());
    for ((from, sites), cookie) in numbered() {
        cookies.extend(sites.iter().map(|it| (key(it), (it, cookie))));
        for ((to, _), next) in numbered() {
            let name = Name {
                function: format!("{from}..{to}{set}"),
                object: region.name.object.clone(),
            };
            steps.push((cookie, next, open_account(plan, region, &name, ledger)?));
        }
    }
    Ok((cookies, steps))
}

fn key(region_site: &RegionSite) -> (ObjectIndex, FileOffset) {
    (region_site.site.object, region_site.site.offset)
}

/// Each label's place in `known`, to which new ones are added while there is room.
fn number<'a>(
    known: &mut Vec<String>,
    labels: impl Iterator<Item = &'a String>,
) -> Option<Vec<usize>> {
    let mut place = |label: &String| {
        if !known.contains(label) && known.len() < Cookie::MARKERS {
            known.push(label.clone());
        }
        known.iter().position(|known| known == label)
    };
    labels.map(&mut place).collect()
}
