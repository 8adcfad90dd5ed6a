//! What a target has matched, skipped and been late for, over its whole life.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::binary::Object;
use crate::error::Usage;
use crate::model::{self, ObjectBuild, PatternState, Skipped};
use crate::plan::{Name, Plan, Request};

/// Objects that are kept for suggesting names, while a pattern has no match.
const MAX_SEARCHED: usize = 64;
const MAX_SKIPPED: usize = 20_000;

pub struct Record {
    pub matches: Vec<BTreeSet<Name>>,
    pub skipped: BTreeSet<Skipped>,
    pub searched: Vec<Arc<Object>>,
    pub processes_seen: u64,
    pub has_go: bool,
    /// The first thing found that makes the request itself wrong.
    pub refusal: Option<anyhow::Error>,
    pub builds: BTreeSet<ObjectBuild>,
    late_attaches: u64,
    max_attach_delay_ns: u64,
}

impl Record {
    pub fn new(request: &Request) -> Self {
        Self {
            matches: vec![BTreeSet::new(); request.patterns.len()],
            skipped: BTreeSet::new(),
            searched: Vec::new(),
            processes_seen: 0,
            has_go: false,
            refusal: None,
            builds: BTreeSet::new(),
            late_attaches: 0,
            max_attach_delay_ns: 0,
        }
    }

    /// Keeps what is known of the patterns that stay. The caller plans again for the rest.
    pub fn change(&mut self, old: &Request, new: &Request) {
        let mut known = std::mem::take(&mut self.matches);
        let carried = new.patterns.iter().map(|pattern| {
            let before = old.patterns.iter().position(|old| old == pattern);
            before.map_or_else(BTreeSet::new, |index| std::mem::take(&mut known[index]))
        });
        self.matches = carried.collect();
        self.skipped.clear();
        self.refusal = None;
    }

    pub fn add_plan(&mut self, plan: &Plan) {
        for (all, more) in self.matches.iter_mut().zip(&plan.matches) {
            all.extend(more.iter().cloned());
        }
        for skipped in plan.skipped() {
            if skipped.kind == "uretprobe_on_go" {
                self.refuse(
                    Usage(format!("{}: use --exit-probe auto or ret", skipped.reason)).into(),
                );
            }
            self.skip(skipped);
        }
        for planned in &plan.functions {
            let Ok(probes) = &planned.probes else {
                continue;
            };
            let object = &plan.objects[planned.object.0];
            self.has_go |= probes.go.is_some();
            self.builds.insert(ObjectBuild {
                object: object.label().to_owned(),
                build_id: object.build_id().map(str::to_owned),
            });
        }
        for object in &plan.objects {
            if self.searched.len() < MAX_SEARCHED
                && !self.searched.iter().any(|old| Arc::ptr_eq(old, object))
            {
                self.searched.push(Arc::clone(object));
            }
        }
        if self.matches.iter().all(|names| !names.is_empty()) {
            self.searched.clear();
        }
    }

    pub fn refuse(&mut self, error: anyhow::Error) {
        self.refusal.get_or_insert(error);
    }

    pub fn skip(&mut self, skipped: Skipped) {
        if self.skipped.len() < MAX_SKIPPED && !self.skipped.contains(&skipped) {
            tracing::debug!(
                "skipping {:?} in {:?}: {}",
                skipped.function,
                skipped.object,
                skipped.reason
            );
            self.skipped.insert(skipped);
        }
    }

    pub fn has_functions(&self) -> bool {
        !self.builds.is_empty()
    }

    pub fn was_late(&mut self, delay_ns: u64) {
        self.late_attaches += 1;
        self.max_attach_delay_ns = self.max_attach_delay_ns.max(delay_ns);
    }

    pub fn describe(&self, request: &Request) -> model::Target {
        let patterns = request.patterns.iter().zip(&self.matches);
        model::Target {
            patterns: patterns
                .map(|(pattern, names)| PatternState {
                    pattern: pattern.to_string(),
                    matches: names.len() as u64,
                })
                .collect(),
            objects: self.builds.iter().cloned().collect(),
            skipped: self.skipped.iter().cloned().collect(),
            late_attaches: self.late_attaches,
            max_attach_delay_ns: self.max_attach_delay_ns,
            ..model::Target::default()
        }
    }
}
