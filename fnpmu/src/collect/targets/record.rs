//! What a target has matched, skipped and been late for, over its whole life.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::binary::{Object, Pattern};
use crate::collect::ledger::Ledger;
use crate::error::Usage;
use crate::model::{self, ObjectBuild, PatternState, SkipKind, Skipped, SkippedCode};
use crate::plan::{Name, Plan, Request, inlined, inlining_note};

/// Objects that are kept for suggesting names, while a pattern has no match.
const MAX_SEARCHED: usize = 64;
const MAX_SKIPPED: usize = 20_000;
const MAX_UNUSABLE: usize = 256;

pub struct Record {
    pub matches: Vec<BTreeSet<Name>>,
    pub skipped: BTreeSet<Skipped>,
    pub searched: Vec<Arc<Object>>,
    pub processes_seen: u64,
    pub has_go: bool,
    /// The first thing found that makes the request itself wrong.
    pub refusal: Option<anyhow::Error>,
    pub builds: BTreeSet<ObjectBuild>,
    /// The first probes are in place, so the collector must not wait for downloads any more.
    pub is_measuring: bool,
    /// Some probes have been for one process alone, so a new process starts without them.
    pub has_own_probes: bool,
    /// Files that processes had mapped before they could be inspected, by inode and path: whether
    /// a pattern matches in each.
    pub passing_files: HashMap<(u64, PathBuf), bool>,
    /// By pattern, such a file in which it matches.
    pub escaped: HashMap<usize, PathBuf>,
    pub unusable: BTreeSet<Skipped>,
    /// Patterns, and objects in which they have matched, whose inlining is still to be read.
    unsurveyed: Vec<(usize, Arc<Object>)>,
    late_attaches: u64,
    max_attach_delay_ns: u64,
}

impl Record {
    pub fn new(request: &Request) -> Self {
        Self {
            matches: vec![BTreeSet::new(); request.queries().count()],
            skipped: BTreeSet::new(),
            searched: Vec::new(),
            processes_seen: 0,
            has_go: false,
            refusal: None,
            is_measuring: false,
            has_own_probes: false,
            passing_files: HashMap::new(),
            escaped: HashMap::new(),
            unusable: BTreeSet::new(),
            unsurveyed: Vec::new(),
            builds: BTreeSet::new(),
            late_attaches: 0,
            max_attach_delay_ns: 0,
        }
    }

    /// Keeps what is known of the patterns that stay. The caller plans again for the rest.
    pub fn change(&mut self, old: &Request, new: &Request) {
        let mut known = std::mem::take(&mut self.matches);
        let carried = new.queries().map(|pattern| {
            let before = old.queries().position(|old| old == pattern);
            before.map_or_else(BTreeSet::new, |index| std::mem::take(&mut known[index]))
        });
        self.matches = carried.collect();
        self.skipped.clear();
        self.passing_files.clear();
        self.escaped.clear();
        self.unsurveyed.clear();
        self.refusal = None;
    }

    pub fn add_plan(&mut self, plan: &Plan) {
        for (all, more) in self.matches.iter_mut().zip(&plan.matches) {
            all.extend(more.iter().cloned());
        }
        for (pattern, index) in &plan.hits {
            (self.unsurveyed).push((*pattern, Arc::clone(&plan.objects[index.0])));
        }
        for skipped in plan.skipped() {
            if skipped.kind == SkipKind::UretprobeOnGo {
                self.refuse(
                    Usage(format!("{}: use --exit-probe auto or ret", skipped.reason)).into(),
                );
            }
            self.skip(skipped);
        }
        let functions = (plan.functions.iter())
            .filter_map(|it| Some((it.object, &it.probes.as_ref().ok()?.go)));
        let regions = plan.regions.iter().filter(|it| it.bounds.is_ok());
        for (index, go) in functions.chain(regions.map(|it| (it.object, &it.go))) {
            let object = &plan.objects[index.0];
            self.has_go |= go.is_some();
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

    pub fn add_unusable(&mut self, file: Skipped) {
        if self.unusable.len() < MAX_UNUSABLE && !self.unusable.contains(&file) {
            tracing::debug!("skipping a file: {}", file.reason);
            self.unusable.insert(file);
        }
    }

    /// For a file that was seen half written.
    pub fn forget_unusable(&mut self, path: &Path) {
        self.unusable.retain(|file| Path::new(&file.object) != path);
    }

    /// The patterns that have matched nothing so far.
    pub fn waiting<'a>(&self, request: &'a Request) -> impl Iterator<Item = &'a Pattern> {
        let waiting = (request.queries().zip(&self.matches)).filter(|(_, names)| names.is_empty());
        waiting.flat_map(|(query, _)| query.patterns())
    }

    /// DWARF is slow to read, so this comes once the probes are in place.
    pub fn note_inlining(&mut self, request: &Request, ledger: &mut Ledger) {
        for (pattern, object) in std::mem::take(&mut self.unsurveyed) {
            let mut notes = HashMap::new();
            for function in inlined(&object, &request.patterns[pattern]) {
                let note = inlining_note(&function);
                if function.everywhere {
                    self.skip(Skipped {
                        function: SkippedCode::Named(function.label),
                        object: object.path().to_string_lossy().into_owned(),
                        kind: SkipKind::Inlined,
                        reason: note,
                    });
                } else {
                    notes.insert(function.label, note);
                }
            }
            let accounts = ledger.accounts().map(|(_, account)| account);
            for account in accounts.filter(|account| account.name.object == object.label()) {
                account.notes.extend(notes.remove(&account.name.function));
            }
        }
    }

    /// The unusable files that may hold what a pattern is after.
    fn relevant_unusable(&self, request: &Request) -> impl Iterator<Item = &Skipped> {
        self.unusable.iter().filter(|file| {
            // Such as the code caches of JIT compilers, and 32-bit programs.
            let is_alien = matches!(file.kind, SkipKind::NotElf | SkipKind::UnsupportedFile);
            let mut patterns = request.queries().zip(&self.matches);
            patterns.any(|(pattern, names)| {
                pattern.may_apply_to(file.object.as_ref())
                    && (pattern.has_object() || names.is_empty() || !is_alien)
            })
        })
    }

    pub fn was_late(&mut self, delay_ns: u64) {
        self.late_attaches += 1;
        self.max_attach_delay_ns = self.max_attach_delay_ns.max(delay_ns);
    }

    pub fn describe(&self, request: &Request) -> model::Target {
        let patterns = request.queries().zip(&self.matches);
        model::Target {
            patterns: patterns
                .map(|(pattern, names)| PatternState {
                    pattern: pattern.to_string(),
                    matches: names.len() as u64,
                })
                .collect(),
            objects: self.builds.iter().cloned().collect(),
            skipped: (self.skipped.iter().chain(self.relevant_unusable(request)))
                .cloned()
                .collect(),
            late_attaches: self.late_attaches,
            max_attach_delay_ns: self.max_attach_delay_ns,
            ..model::Target::default()
        }
    }
}
