//! What a target has matched, skipped and been late for, over its whole life.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::binary::{Object, Pattern};
use crate::model::{self, ObjectBuild, PatternState, SkipKind, Skipped};
use crate::plan::{Name, Plan, Request};
use crate::process::StartedNames;

/// How many objects are kept for suggesting names, while a pattern has no match.
const MAX_SEARCHED: usize = 64;
const MAX_SKIPPED: usize = 20_000;
const MAX_UNUSABLE: usize = 256;

#[derive(Default)]
pub struct History {
    pub matches: Vec<BTreeSet<Name>>,
    pub skipped: BTreeSet<Skipped>,
    pub searched: Vec<Arc<Object>>,
    pub processes_seen: u64,
    /// By [`DropReason`](fnpmu_common::DropReason): whether a call has been dropped for it.
    pub has_dropped: [bool; fnpmu_common::DropReason::ALL.len()],
    pub has_go: bool,
    pub has_fibers: bool,
    /// The first thing found that makes the request itself wrong.
    pub refusal: Option<anyhow::Error>,
    pub builds: BTreeSet<ObjectBuild>,
    /// The names by which measured programs were started, and the one in `--exe`, by label.
    pub started: StartedNames,
    pub typed: StartedNames,
    /// Whether the first probes are attached, so that the collector must not wait for downloads.
    pub is_measuring: bool,
    /// Whether any probe has been for one process alone, so that a new process starts without it.
    pub has_own_probes: bool,
    /// Whether a pattern matches in each file, by inode and path, that a process had mapped and
    /// that was gone before the process could be inspected.
    pub transient_files: HashMap<(u64, PathBuf), bool>,
    /// For each pattern, by index, one of `transient_files` in which it matches.
    pub missed_in: HashMap<usize, PathBuf>,
    pub unusable: BTreeSet<Skipped>,
    late_attaches: u64,
    max_attach_delay_ns: u64,
    /// Whether a process has died at a file-wide probe, after which no file is probed in that way.
    pub may_have_killed: bool,
    /// Whether some process has had to wait for its probes until its start was over.
    pub has_postponed: bool,
    /// How often a function has lost its probes in a process.
    pub lost_probes: u64,
}

impl History {
    pub fn new(request: &Request) -> Self {
        Self {
            matches: vec![BTreeSet::new(); request.queries().count()],
            ..Self::default()
        }
    }

    /// Keeps what is known of the patterns that stay. The caller plans again for the rest.
    pub fn change(&mut self, old: &Request, new: &Request) {
        let mut known = std::mem::take(&mut self.matches);
        let numbered = old.queries().enumerate();
        let indexes: HashMap<_, _> = numbered
            .map(|(at, it)| (it.to_string(), (at, it)))
            .collect();
        let carried = new.queries().map(|query| {
            let before = indexes
                .get(&query.to_string())
                .filter(|(_, old)| *old == query);
            before.map_or_else(BTreeSet::new, |(index, _)| {
                std::mem::take(&mut known[*index])
            })
        });
        self.matches = carried.collect();
        self.skipped.clear();
        self.transient_files.clear();
        self.missed_in.clear();
        self.refusal = None;
    }

    pub fn add_plan(&mut self, plan: &Plan) {
        for (all, more) in self.matches.iter_mut().zip(&plan.matches) {
            all.extend(more.iter().cloned());
        }
        self.has_fibers |= !plan.fibers.switches.is_empty();
        if let Some(refusal) = plan.refusal() {
            self.refuse(refusal.into());
        }
        for skipped in plan.skipped() {
            self.skip(skipped);
        }
        let functions = plan.functions.iter();
        let functions = functions.filter_map(|it| Some((it.object, &it.probes.as_ref().ok()?.go)));
        let regions = plan.passes().filter(|it| it.bounds.is_ok());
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

    /// Notes the name by which a process was started, if its program has measured functions.
    pub fn note_start(&mut self, program: &Object, name: &str) {
        if self.builds.iter().any(|it| it.object == program.label()) {
            self.started.note(program.label(), name);
        }
    }

    /// The name by which the program with this label is started, if that is another.
    pub fn started_as(&self, label: &str) -> Option<String> {
        match self.started.knows(label) {
            true => self.started.other_name(label),
            false => self.typed.other_name(label),
        }
    }

    pub fn refuse(&mut self, error: anyhow::Error) {
        self.refusal.get_or_insert(error);
    }

    pub fn skip(&mut self, skipped: Skipped) {
        if self.skipped.len() < MAX_SKIPPED && !self.skipped.contains(&skipped) {
            tracing::debug!(
                "skipping {:?} in {:?}: {}",
                skipped.function.to_string(),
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

    /// Forgets that a file was unusable, as it is when it is seen half written.
    pub fn forget_unusable(&mut self, path: &Path) {
        self.unusable.retain(|file| Path::new(&file.object) != path);
    }

    /// The patterns that have matched nothing so far.
    pub fn waiting<'a>(&self, request: &'a Request) -> impl Iterator<Item = &'a Pattern> {
        let queries = request.queries().zip(&self.matches);
        let waiting = queries.filter(|(_, names)| names.is_empty());
        waiting.flat_map(|(query, _)| query.patterns())
    }

    /// The unusable files that may hold what a pattern is after.
    fn relevant_unusable(&self, request: &Request) -> impl Iterator<Item = &Skipped> {
        self.unusable.iter().filter(|file| {
            // These are files such as the code caches of JIT compilers, and 32-bit programs.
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
        let skipped = self.skipped.iter().chain(self.relevant_unusable(request));
        model::Target {
            patterns: patterns
                .map(|(pattern, names)| PatternState {
                    pattern: pattern.to_string(),
                    matches: names.len() as u64,
                })
                .collect(),
            objects: self.builds.iter().cloned().collect(),
            skipped: skipped.cloned().collect(),
            lost_probes: self.lost_probes,
            late_attaches: self.late_attaches,
            max_attach_delay_ns: self.max_attach_delay_ns,
            ..model::Target::default()
        }
    }
}
