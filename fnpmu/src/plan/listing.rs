//! Describes the functions of a plan for `fnpmu list`.

use std::collections::{HashMap, HashSet};

use super::region::listed_end;
use super::{Plan, Planned, PlannedRegion, RegionBounds, execution};
use crate::code::{Execution, Exit, Probes, Site};
use crate::model::listing::{ListedEnd, ListedFunction, ListedSite};
use crate::model::{ExitProbe, HitCosts};

pub fn list_functions(plan: &Plan, costs: HitCosts) -> Vec<ListedFunction> {
    let own_code: HashSet<_> = plan.functions.iter().map(|it| &it.name).collect();
    let gone = plan.copies.iter().filter(|it| !own_code.contains(&it.name));
    let with_code = plan
        .functions
        .iter()
        .map(|it| (&it.name, with_code(plan, it, costs)));
    let rows = with_code.chain(gone.map(|it| (&it.name, only_inlined(plan, it, costs))));
    let mut copies: HashMap<_, _> = plan.copies.iter().map(|it| (&it.name, it)).collect();
    let rows = rows.map(|(name, listed)| {
        let row = plan.rows.get(name);
        let code = row.map(|it| it.code.clone()).unwrap_or_default();
        let sites = code.inlined_copies + code.unprobed_copies;
        ListedFunction {
            inlined_sites: Some(sites).filter(|sites| *sites > 0),
            notes: row.iter().flat_map(|it| it.notes.clone()).collect(),
            sites: copies
                .remove(name)
                .map_or(Vec::new(), |it| copy_ends(plan, it)),
            code,
            ..listed
        }
    });
    rows.collect()
}

fn copy_ends(plan: &Plan, copies: &PlannedRegion) -> Vec<ListedEnd> {
    let crossings = copies.bounds.iter().flat_map(RegionBounds::crossings);
    let ends = crossings.flat_map(|it| {
        let ends = it
            .end
            .map(|_| "to")
            .into_iter()
            .chain(it.begin.map(|_| "from"));
        ends.map(|end| listed_end(plan, end, &it.site, false))
    });
    ends.collect()
}

fn only_inlined(plan: &Plan, copies: &PlannedRegion, costs: HitCosts) -> ListedFunction {
    let skip = copies.bounds.as_ref().err();
    let crossings = copies
        .bounds
        .as_ref()
        .map_or(&[][..], RegionBounds::crossings);
    let dearest = |is_begin| {
        let sites = crossings.iter().filter(|it| it.begin.is_some() == is_begin);
        sites.map(|it| hit_cost_ns(&it.site, costs)).max()
    };
    ListedFunction {
        function: copies.name.function.clone(),
        object: plan.objects[copies.object.0]
            .path()
            .to_string_lossy()
            .into_owned(),
        exit_probe: skip.is_none().then_some(ExitProbe::Inlined),
        expected_cost_ns: dearest(true).map(|begin| begin + dearest(false).unwrap_or(0)),
        skipped: skip.map(|skip| skip.kind.clone()),
        reason: skip.map_or("it is inlined everywhere".into(), |skip| {
            skip.reason.clone()
        }),
        label: copies.name.object.clone(),
        ..ListedFunction::default()
    }
}

fn with_code(plan: &Plan, planned: &Planned, costs: HitCosts) -> ListedFunction {
    let object = &plan.objects[planned.object.0];
    let site = |site: &Site, cut| {
        let other = (site.object != planned.object).then(|| &plan.objects[site.object.0]);
        ListedSite {
            address: site.address.to_string(),
            instruction: site.instruction.clone(),
            emulated: execution(site) == Execution::Emulated,
            cut,
            object: other.map(|it| it.path().to_string_lossy().into_owned()),
            place: match (other, site.address.0.checked_sub(planned.address.0)) {
                (Some(other), _) => format!("{}:{}", other.label(), site.address),
                (None, Some(offset @ ..0x4000)) => format!("+{offset}"),
                (None, _) => site.address.to_string(),
            },
        }
    };
    let probes = planned.probes.as_ref().ok();
    let returns = probes.iter().flat_map(|probes| probes.exit.returns());
    ListedFunction {
        function: planned.name.function.clone(),
        object: object.path().to_string_lossy().into_owned(),
        address: Some(planned.address.to_string()),
        source: object.source_location(planned.address),
        entry: probes.map(|probes| site(&probes.entry.site, false)),
        exit_probe: probes.map(|probes| probes.exit.kind()),
        returns: returns.map(|exit| site(&exit.site, exit.cut)).collect(),
        expected_cost_ns: probes.map(|probes| expected_cost_ns(probes, costs)),
        skipped: planned.probes.as_ref().err().map(|skip| skip.kind.clone()),
        reason: planned
            .probes
            .as_ref()
            .map_or_else(|skip| skip.reason.clone(), |probes| probes.why.clone()),
        label: planned.name.object.clone(),
        ..ListedFunction::default()
    }
}

pub fn hit_cost_ns(site: &Site, costs: HitCosts) -> u64 {
    match execution(site) {
        Execution::Emulated => costs.emulated,
        Execution::Stepped => costs.stepped,
    }
}

/// The cost of the entry probe and of the dearest exit.
fn expected_cost_ns(probes: &Probes, costs: HitCosts) -> u64 {
    let mut hits = probes.sites().map(|site| hit_cost_ns(site, costs));
    let entry = hits.next().unwrap_or(0);
    let uretprobe = (probes.exit == Exit::Uretprobe).then_some(costs.uretprobe);
    entry + hits.chain(uretprobe).max().unwrap_or(0)
}
