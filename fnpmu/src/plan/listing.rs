//! Describes the functions of a plan for `fnpmu list`.

use std::collections::{BTreeMap, HashMap};

use super::execution;
use super::{Plan, Planned, Request, Suggestion, inlined, inlining_note, suggest_region};
use crate::binary::{Inlined, Object};
use crate::code::{Execution, Exit, Probes, Site};
use crate::model::listing::{ListedFunction, ListedSite};
use crate::model::{HitCosts, SkipKind};

/// The most regions to suggest, since each suggestion loads the DWARF anew.
const MAX_SUGGESTIONS: usize = 16;

pub fn list_functions(plan: &Plan, request: &Request, costs: HitCosts) -> Vec<ListedFunction> {
    let mut inlines = BTreeMap::new();
    for (index, hits) in &plan.hits {
        let found = inlined(&plan.objects[index.0], &request.patterns_at(hits));
        inlines.extend(found.into_iter().map(|it| ((*index, it.label.clone()), it)));
    }
    let wanted = inlines.iter().filter(|_| inlines.len() <= MAX_SUGGESTIONS);
    let suggestions: HashMap<_, _> = wanted
        .filter_map(|(key, inline)| {
            Some((key.clone(), suggest_region(&plan.objects[key.0.0], inline)?))
        })
        .collect();
    let rows = plan.functions.iter().map(|planned| {
        let key = (planned.object, planned.name.function.clone());
        let row = ListedFunction {
            inlined_sites: inlines.get(&key).map(|inline| inline.sites),
            ..with_code(plan, planned, costs)
        };
        with_suggestion(row, suggestions.get(&key))
    });
    let mut rows: Vec<_> = rows.collect();
    let gone = inlines
        .iter()
        .filter(|(_, inline)| inline.is_always_inlined);
    rows.extend(gone.map(|(key, inline)| {
        with_suggestion(
            only_inlined(&plan.objects[key.0.0], inline),
            suggestions.get(key),
        )
    }));
    rows
}

fn with_suggestion(row: ListedFunction, suggestion: Option<&Suggestion>) -> ListedFunction {
    ListedFunction {
        region: suggestion.and_then(|it| it.region.clone()),
        advice: suggestion.map(|it| it.advice.clone()),
        ..row
    }
}

fn only_inlined(object: &Object, inline: &Inlined) -> ListedFunction {
    ListedFunction {
        function: inline.label.clone(),
        object: object.path().to_string_lossy().into_owned(),
        skipped: Some(SkipKind::Inlined),
        reason: inlining_note(inline),
        inlined_sites: Some(inline.sites),
        label: object.label().to_owned(),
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
        inlined_sites: None,
        region: None,
        advice: None,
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
