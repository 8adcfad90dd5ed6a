//! Finds what `fnpmu list` shows: the plans that a request would give for files or processes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use crate::binary::{Object, Search};
use crate::code::Conditions;
use crate::collect;
use crate::error::Usage;
use crate::event::{self, Machine};
use crate::model::listing::{CostSource, ListedFunction, ListedMarker, ListedRegion};
use crate::model::{HitCosts, Skipped};
use crate::plan::{
    Bindings, Plan, Request, conditions_anywhere, conditions_in, list_functions, list_markers,
    list_regions,
};
use crate::process::{
    Objects, Process, Selector, StartedNames, libraries_of, selected_processes, typed_name,
};

pub struct Listing {
    objects: Objects,
    request: Request,
    /// Whether the functions of a program's libraries are left out.
    only_program: bool,
    plans: Vec<Plan>,
    unusable: Vec<Skipped>,
    /// The names by which programs were started or given, by path.
    started: StartedNames,
    /// What the listing leaves out, as sentences.
    pub notes: Vec<String>,
}

impl Listing {
    pub fn new(request: Request, only_program: bool, debug_dirs: Vec<PathBuf>) -> Self {
        Self {
            objects: Objects::new(debug_dirs, true),
            request,
            only_program,
            plans: Vec::new(),
            unusable: Vec::new(),
            started: StartedNames::default(),
            notes: Vec::new(),
        }
    }

    /// Plans for `file`, or else for `selector`, or else for the files that the patterns name.
    pub fn search(&mut self, file: Option<&Path>, selector: Option<Selector>) -> Result<()> {
        match (file, selector) {
            (Some(path), _) => self.add_file(path, false),
            (None, Some(Selector::Exe(path))) => self.add_file(&path, true),
            (None, Some(selector)) => self.add_processes(selector),
            (None, None) => {
                let queries = self.request.queries();
                let paths =
                    queries.map(|it| Some(it.patterns().first()?.object_path()?.to_owned()));
                let paths = paths.collect::<Option<Vec<_>>>().unwrap_or_default();
                let advice = "say where to look: a FILE, -p PID, or -f PATH:PATTERN";
                ensure!(!paths.is_empty(), Usage(advice.into()));
                paths.iter().try_for_each(|path| self.add_file(path, false))
            }
        }
    }

    fn searched_objects(&self) -> Vec<Arc<Object>> {
        let objects = self.plans.iter().flat_map(|plan| &plan.objects);
        objects.cloned().collect()
    }

    /// Explains each pattern or region that has matched nothing.
    pub fn unmatched(&self) -> Vec<String> {
        let searched = self.searched_objects();
        let queries = self.request.queries().enumerate();
        let unmatched = queries.filter(|(index, _)| !has_matched(&self.plans, *index));
        Vec::from_iter(unmatched.map(|(_, it)| it.why_unmatched(&searched, &self.unusable)))
    }

    /// Returns each function once, sorted by object and name.
    pub fn functions(&self, costs: HitCosts) -> Vec<ListedFunction> {
        let plans = self.plans.iter();
        let mut rows = Vec::from_iter(plans.flat_map(|plan| list_functions(plan, costs)));
        let mut seen = HashSet::new();
        rows.retain(|row| {
            let key = row.address.as_ref().unwrap_or(&row.function);
            seen.insert((row.object.clone(), key.clone()))
        });
        rows.iter_mut()
            .for_each(|row| self.rename(&row.object, &mut row.label));
        rows.sort_by(|a, b| (&a.object, &a.function).cmp(&(&b.object, &b.function)));
        rows
    }

    pub fn regions(&self, costs: HitCosts) -> Vec<ListedRegion> {
        let mut seen = HashSet::new();
        let mut rows = Vec::from_iter(self.plans.iter().flat_map(|plan| list_regions(plan, costs)));
        rows.retain(|row| seen.insert((row.object.clone(), row.function.clone())));
        rows.iter_mut()
            .for_each(|row| self.rename(&row.object, &mut row.label));
        rows
    }

    pub fn markers(&self) -> Vec<ListedMarker> {
        let mut rows = list_markers(&self.searched_objects());
        rows.iter_mut()
            .for_each(|row| self.rename(&row.object, &mut row.label));
        rows
    }

    /// Changes the label of the file at `path` to the name by which it was started.
    fn rename(&self, path: &str, label: &mut String) {
        if let Some(name) = self.started.other_name(path) {
            *label = name;
        }
    }

    /// Plans for a file as a launched command would have it, or with `file_wide` as `--exe` would.
    fn add_file(&mut self, path: &Path, file_wide: bool) -> Result<()> {
        let opened = self.objects.at_path(path);
        let file = opened.map_err(|skipped| anyhow!(skipped.reason))?;
        if let Some(name) = typed_name(path, &file) {
            self.started.note(&file.path().to_string_lossy(), name);
            let patterns = self.request.patterns.iter_mut();
            patterns.for_each(|pattern| pattern.add_link(path, &file));
        }
        let mut objects = vec![Arc::clone(&file)];
        if file.is_executable() {
            objects.extend(libraries_of(&file, &mut self.objects));
        }
        let searched = if self.only_program { 1 } else { objects.len() };
        self.objects
            .download_names(&mut objects[..searched], &self.request.patterns);
        let file = Arc::clone(&objects[0]);
        let is_file = |object: &Arc<Object>| Arc::ptr_eq(object, &file);
        if !(file_wide || self.only_program) {
            self.prefer_file(&file, &objects[1..]);
        }
        if file_wide {
            let conditions = conditions_anywhere();
            let alone = vec![Arc::clone(&file)];
            let plan = Plan::new(&self.request, alone, is_file, conditions, None)?;
            self.plans.push(plan);
        }
        let wanted = |object: &Arc<Object>| match is_file(object) {
            true => !file_wide,
            false => !self.only_program,
        };
        let plan = Plan::new(&self.request, objects, wanted, Conditions::default(), None)?;
        self.plans.push(plan);
        Ok(())
    }

    /// Keeps each pattern that matches in `file` out of its libraries.
    fn prefer_file(&mut self, file: &Object, libraries: &[Arc<Object>]) {
        let patterns = self.request.patterns.clone();
        let search = |object| (object, Search::new(object, patterns.iter()));
        let (_, in_file) = search(file);
        let in_libraries = Vec::from_iter(libraries.iter().map(|it| search(it)));
        for pattern in &mut self.request.patterns {
            if pattern.has_object() || in_file.find(pattern).is_empty() {
                continue;
            }
            let mut matching = in_libraries
                .iter()
                .filter(|(_, it)| !it.find(pattern).is_empty());
            self.notes.extend(matching.next().map(|(library, _)| {
                let (name, typed) = (library.label(), pattern.to_string());
                format!(
                    "{typed:?} also matches in libraries, which `stat` would measure too: \
                     to list one, name it as in {:?}",
                    format!("{name}:{typed}")
                )
            }));
            *pattern = pattern.only_in(file);
        }
    }

    fn add_processes(&mut self, selector: Selector) -> Result<()> {
        selected_processes(&selector).try_for_each(|process| self.add_process(&process))?;
        ensure!(!self.plans.is_empty(), "no process {}", selector.describe());
        Ok(())
    }

    /// Plans for those of the process's objects that no earlier plan has.
    fn add_process(&mut self, process: &Process) -> Result<()> {
        let pid = process.pid;
        let failure = || format!("cannot read process {pid}: use sudo, or list its file");
        let mut loaded = match self.objects.of_process(process) {
            Err(_) if process.has_ended() => return Ok(()),
            loaded => loaded.with_context(failure)?,
        };
        if let Some(name) = &loaded.started_as {
            self.started
                .note(&loaded.objects[0].path().to_string_lossy(), name);
        }
        loaded.resolve_pattern_paths(process, &mut self.request.patterns);
        let patterns = self.request.patterns.iter().enumerate();
        let unmatched = patterns.filter(|(index, _)| !has_matched(&self.plans, *index));
        self.objects
            .download_names(&mut loaded.objects, unmatched.map(|(_, pattern)| pattern));
        self.unusable.extend(loaded.unusable.iter().cloned());
        let wanted = |object: &Arc<Object>| {
            let mut planned = self.plans.iter().flat_map(|plan| &plan.objects);
            !planned.any(|old| Arc::ptr_eq(old, object))
                && (!self.only_program || Arc::ptr_eq(object, &loaded.objects[0]))
        };
        let conditions = conditions_in(process);
        let bindings = Bindings {
            process,
            loaded: &loaded,
        };
        let objects = loaded.objects.clone();
        let plan = Plan::new(&self.request, objects, wanted, conditions, Some(&bindings))?;
        self.plans.push(plan);
        Ok(())
    }
}

/// Calibrates the probes, if this user may. Otherwise it returns typical costs.
pub fn hit_costs() -> (HitCosts, CostSource) {
    let lists = ["page-faults,context-switches".to_owned()];
    let events = event::select(&lists, &[], &Machine::discover());
    match events
        .map_err(Into::into)
        .and_then(|it| collect::hit_costs(&it.events))
    {
        Ok(costs) => (costs, CostSource::Calibrated),
        Err(error) => {
            tracing::debug!("cannot calibrate the probes: {error:#}");
            (HitCosts::TYPICAL, CostSource::Typical)
        }
    }
}

/// Whether the request's query at `index` has selected anything in one of `plans`.
fn has_matched(plans: &[Plan], index: usize) -> bool {
    plans.iter().any(|plan| !plan.matches[index].is_empty())
}
