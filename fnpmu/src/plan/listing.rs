//! A plan as `list` shows it.

use std::collections::HashMap;

use serde::Serialize;

use super::{Plan, Planned, Request, Suggestion, inlined, inlining_note, suggest_region};
use crate::binary::{Inlined, Object};
use crate::code::{Execution, Exit, Probes, Site};
use crate::export::{Align, Table, shorten, units};

/// Typical prices, from the machine in `docs/performance.md`. `fnpmu overhead` gives this one's.
const EMULATED_NS: u64 = 1400;
const STEPPED_NS: u64 = 5300;
const URETPROBE_NS: u64 = 1500;

pub const NAME_COLUMNS: usize = 60;
/// Each suggestion loads the DWARF anew.
const MAX_SUGGESTIONS: usize = 16;

#[derive(Default, Serialize)]
pub struct Listing {
    pub function: String,
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entry: Option<ListedSite>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_probe: Option<&'static str>,
    returns: Vec<ListedSite>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected_cost_ns: Option<u64>,
    /// The kind of reason, if it cannot be probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<&'static str>,
    /// Why this kind of exit, or why none.
    reason: String,
    /// Places where its body stands in for a call, unseen by any probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_sites: Option<u64>,
    /// A value for `--region` that measures those too.
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<String>,
    #[serde(skip)]
    pub advice: Option<String>,
    #[serde(skip)]
    label: String,
}

#[derive(Serialize)]
struct ListedSite {
    address: String,
    instruction: String,
    emulated: bool,
    /// A tail call to unknown code, where the call is cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cut: bool,
    /// Where it is: `+N` in the function, else its address.
    #[serde(skip)]
    place: String,
}

impl Listing {
    pub fn of(plan: &Plan, request: &Request) -> Vec<Self> {
        let mut inlines = HashMap::new();
        for (pattern, index) in &plan.hits {
            let found = inlined(&plan.objects[index.0], &request.patterns[*pattern]);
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
            Self {
                inlined_sites: inlines.get(&key).map(|inline| inline.sites),
                ..Self::new(plan, planned)
            }
            .suggesting(suggestions.get(&key))
        });
        let mut rows: Vec<_> = rows.collect();
        let gone = inlines.iter().filter(|(_, inline)| inline.everywhere);
        rows.extend(gone.map(|(key, inline)| {
            Self::bodiless(&plan.objects[key.0.0], inline).suggesting(suggestions.get(key))
        }));
        rows
    }

    fn suggesting(self, suggestion: Option<&Suggestion>) -> Self {
        Self {
            region: suggestion.and_then(|it| it.region.clone()),
            advice: suggestion.map(|it| it.advice.clone()),
            ..self
        }
    }

    fn bodiless(object: &Object, inline: &Inlined) -> Self {
        Self {
            function: inline.label.clone(),
            object: object.path().to_string_lossy().into_owned(),
            skipped: Some("inlined"),
            reason: inlining_note(inline),
            inlined_sites: Some(inline.sites),
            label: object.label().to_owned(),
            ..Self::default()
        }
    }

    fn new(plan: &Plan, planned: &Planned) -> Self {
        let object = &plan.objects[planned.object.0];
        let site = |site: &Site, cut| ListedSite {
            address: site.address.to_string(),
            instruction: site.instruction.clone(),
            emulated: site.execution == Execution::Emulated,
            cut,
            place: match site.address.0.checked_sub(planned.address.0) {
                Some(offset @ ..0x4000) if site.object == planned.object => format!("+{offset}"),
                _ => site.address.to_string(),
            },
        };
        let probes = planned.probes.as_ref().ok();
        Self {
            function: planned.name.function.clone(),
            object: object.path().to_string_lossy().into_owned(),
            address: Some(planned.address.to_string()),
            source: object.source_location(planned.address),
            inlined_sites: None,
            region: None,
            advice: None,
            entry: probes.map(|probes| site(&probes.entry.site, false)),
            exit_probe: probes.map(|probes| probes.exit.name()),
            returns: match probes.map(|probes| &probes.exit) {
                Some(Exit::Returns(returns)) => returns
                    .iter()
                    .map(|exit| site(&exit.site, exit.cut))
                    .collect(),
                _ => Vec::new(),
            },
            expected_cost_ns: probes.map(expected_cost_ns),
            skipped: planned.probes.as_ref().err().map(|skip| skip.kind),
            reason: planned
                .probes
                .as_ref()
                .map_or_else(|skip| skip.reason.clone(), |probes| probes.why.clone()),
            label: planned.name.object.clone(),
        }
    }

    pub fn table(rows: &[Self]) -> Table {
        let has_source = rows.iter().any(|row| row.source.is_some());
        let mut columns = vec![
            ("function", Align::Left),
            ("object", Align::Left),
            ("address", Align::Right),
        ];
        columns.extend(has_source.then_some(("source", Align::Left)));
        columns.extend([
            ("entry", Align::Left),
            ("exit", Align::Left),
            ("cost/call", Align::Right),
            ("why", Align::Left),
        ]);
        let mut table = Table::new(columns);
        for row in rows {
            let dash = || units::DASH.to_owned();
            let mut cells = vec![
                shorten(&row.function, NAME_COLUMNS),
                row.label.clone(),
                row.address.clone().unwrap_or_else(dash),
            ];
            let source = row
                .source
                .as_deref()
                .and_then(|source| source.rsplit('/').next());
            cells.extend(has_source.then(|| source.map_or_else(dash, str::to_owned)));
            cells.push(
                row.entry
                    .as_ref()
                    .map_or_else(dash, |site| format!("{} {}", site.instruction, site.place)),
            );
            cells.push(row.exit_text());
            cells.push(show_cost(row.expected_cost_ns));
            cells.push(match row.inlined_sites.filter(|_| row.address.is_some()) {
                Some(sites) => {
                    let sites = units::counted(sites, "inlined call site");
                    format!("{}; misses {sites}", row.reason)
                }
                None => row.reason.clone(),
            });
            table.row(cells);
        }
        table
    }

    fn exit_text(&self) -> String {
        const SHOWN: usize = 3;
        let mut text = self.exit_probe.unwrap_or("skipped").to_owned();
        for site in self.returns.iter().take(SHOWN) {
            text += &format!(" {}{}", site.place, if site.cut { "(cut)" } else { "" });
        }
        if self.returns.len() > SHOWN {
            text += &format!(" and {} more", self.returns.len() - SHOWN);
        }
        text
    }
}

pub fn show_cost(ns: Option<u64>) -> String {
    ns.map_or(units::DASH.to_owned(), |ns| {
        format!("~{:.1} µs", ns as f64 / 1e3)
    })
}

pub fn hit_cost_ns(site: &Site) -> u64 {
    match site.execution {
        Execution::Emulated => EMULATED_NS,
        Execution::Stepped => STEPPED_NS,
    }
}

fn expected_cost_ns(probes: &Probes) -> u64 {
    let exit = match &probes.exit {
        Exit::Uretprobe => Some(URETPROBE_NS),
        Exit::Returns(returns) => returns.iter().map(|exit| hit_cost_ns(&exit.site)).max(),
    };
    hit_cost_ns(&probes.entry.site) + exit.unwrap_or(0)
}
