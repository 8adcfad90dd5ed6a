//! Builds the job that the keys of a configuration file describe.

use std::collections::HashSet;
use std::path::Path;

use strum::VariantArray;

use super::events::{EventRequest, merge_events};
use super::schema::{SharedKeys, TargetKeys, TopKeys};
use super::values::{budget, exit_probe, expiry, label_name, number, words};
use super::{Budget, Overrides};
use crate::binary::Pattern;
use crate::collect::{Job, Mode, TargetSpec};
use crate::event::{self, Machine};
use crate::model::{self, OptIn, SplitBy};
use crate::plan::{Key, Keys, Region, Request};
use crate::process::{CgroupRule, Selector};
use crate::suggest::one_of;
use crate::text::parse;
use crate::yaml::{Position, Problem, Value, boolean};

/// Targets are few because each has BPF programs and scheduler hooks of its own.
const MAX_TARGETS: usize = 64;
const MAX_PATTERNS: usize = 10_000;
const MAX_REGIONS: usize = 1000;
const NO_SELECTOR: &str =
    "say which processes this target is, with one of pid, exe, comm, cgroup, unit, container, all";

/// The parsed [`SharedKeys`] of one level, with what that level inherits.
#[derive(Clone)]
struct Settings {
    events: EventRequest,
    /// Where `events` or `presets` was set.
    events_position: Option<Position>,
    /// A target with these settings, which still lacks its name, its processes and its functions.
    target: TargetSpec,
}

pub struct JobBuilder<'a> {
    pub machine: &'a Machine,
    /// The folder at which relative paths start.
    pub folder: &'a Path,
    /// The problems found so far that do not stop the daemon.
    pub warnings: Vec<Problem>,
}

impl JobBuilder<'_> {
    pub fn job(&mut self, root: &Value<TopKeys>, overrides: &Overrides) -> Result<Job, Problem> {
        let Some(top) = root.mapping()? else {
            return Err(root.problem("the file is empty: it needs a list of `targets`"));
        };
        let defaults = Settings {
            events: EventRequest::default(),
            events_position: None,
            target: TargetSpec::new(
                Mode::Serve,
                String::new(),
                Selector::All,
                Request::default(),
            ),
        };
        let mut inherited = self.settings(&top.shared(), defaults)?;
        if let Some(Budget(budget)) = overrides.budget {
            inherited.target.budget = budget;
        }
        let items = top.targets.items();
        if !(1..=MAX_TARGETS).contains(&items.len()) {
            let excess = items.get(MAX_TARGETS);
            let position = excess.map_or(root.position, |item| item.position);
            return Err(position.problem(format!("`targets` must list 1 to {MAX_TARGETS} targets")));
        }

        let mut targets = Vec::<TargetSpec>::new();
        let (mut events, mut events_positions) = (Vec::new(), Vec::new());
        for item in items {
            let keys = item.mapping()?.ok_or_else(|| item.problem(NO_SELECTOR))?;
            let settings = self.settings(&keys.shared(), inherited.clone())?;
            events.push(settings.events.clone());
            events_positions.push(settings.events_position.unwrap_or(item.position));
            let target = self.target(keys, item.position, settings.target)?;
            if let Some(twin) = targets.iter().position(|other| other.name == target.name) {
                let position = keys.name.given().map_or(item.position, |it| it.position);
                return Err(position.problem(format!(
                    "the target on line {} is called `{}` too: give each its own `name`",
                    items[twin].position.line, target.name
                )));
            }
            targets.push(target);
        }
        let merged = merge_events(&events, self.machine).map_err(|error| {
            // The error points at the first target whose events no longer fit.
            let fits = |last: &usize| merge_events(&events[..=*last], self.machine).is_ok();
            let fitting = (0..items.len() - 1).take_while(fits).count();
            events_positions[fitting].problem(error)
        })?;
        for (target, names) in targets.iter_mut().zip(merged.names) {
            target.events = names;
        }

        let mut job = Job::new(Mode::Serve, merged.selection, targets);
        let last_events = events_positions[events_positions.len() - 1];
        (job.with_waits(&job.events.events)).map_err(|error| last_events.problem(error))?;
        job.unknown_events = merged.unknown;
        job.default_events = merged.is_default;
        job.spare_event_slots = true;
        job.threads = overrides.threads;
        let host_budget = top.max_host_overhead.optional(budget)?;
        if let Some(Budget(budget)) = overrides.host_budget.or(host_budget) {
            job.host_budget = budget;
        }
        for item in top.debug_dirs.items() {
            let folder = self.folder.join(item.text()?);
            if !folder.is_dir() {
                let why = format!("there is no folder {folder:?} yet");
                self.warnings.push(item.problem(why));
            }
            job.debug_dirs.push(folder);
        }
        Ok(job)
    }

    fn target(
        &self,
        keys: &TargetKeys,
        position: Position,
        mut target: TargetSpec,
    ) -> Result<TargetSpec, Problem> {
        let selector = self.selector(keys, position)?;
        let name = match (keys.name.given(), &selector) {
            (Some(name), _) => name.text()?.to_owned(),
            // A name taken from the process would change when the process ends.
            (None, Selector::Pids { .. }) => {
                return Err(position.problem("a target that is chosen by `pid` needs a `name`"));
            }
            (None, _) => selector.name(),
        };
        (target.name, target.selector) = (name, selector);
        target.request.inside = keys.inside.optional(Pattern::parse)?;
        target.request.regions = keys.regions.given().map_or(Ok(Vec::new()), regions)?;
        target.request.keys = Keys {
            by: key_list("`by`", &keys.by)?,
            show: key_list("`show`", &keys.show)?,
        };
        target.request = target.request.with_patterns(patterns(keys, position)?);
        target
            .request
            .check()
            .map_err(|why| position.problem(why))?;
        target.slowest |= !target.request.keys.show.is_empty();
        let mut labels = target
            .request
            .keys
            .by
            .iter()
            .map(|key| model::label_name(&key.typed));
        if let Some(label) = labels.find(|it| target.export.labels.contains_key(it)) {
            return Err(keys
                .by
                .problem(format!("`{label}` is in `labels` too: rename it there")));
        }
        set(&mut target.file_wide, &keys.file_wide, boolean)?;
        target.event_histograms = target.export.metrics.contains(&OptIn::CallEvents);
        Ok(target)
    }

    fn selector(&self, keys: &TargetKeys, position: Position) -> Result<Selector, Problem> {
        let mut found = Vec::new();
        if let Some(list) = keys.pid.given() {
            let lists = list.items().iter().map(|it| it.parse(parse::pids));
            let pids = lists.collect::<Result<Vec<_>, _>>()?.concat();
            if pids.is_empty() {
                return Err(list.problem("`pid` is empty"));
            }
            let children = keys.children.optional(boolean)?.unwrap_or(true);
            found.push(("pid", list, Selector::Pids { pids, children }));
        }
        let mut add = |key, value, parse: &dyn Fn(&str) -> Selector| {
            if let Some(value) = Value::given(value) {
                found.push((key, value, parse(value.text()?)));
            }
            Ok(())
        };
        add("exe", &keys.exe, &|it| Selector::Exe(self.folder.join(it)))?;
        add("comm", &keys.comm, &|it| Selector::Comm(it.into()))?;
        add("cgroup", &keys.cgroup, &|it| {
            Selector::Cgroup(CgroupRule::path(it))
        })?;
        add("unit", &keys.unit, &|it| {
            Selector::Cgroup(CgroupRule::unit(it))
        })?;
        if let Some(rule) = keys.container.optional(CgroupRule::container)? {
            found.push(("container", &keys.container, Selector::Cgroup(rule)));
        }
        if keys.all.optional(boolean)? == Some(true) {
            found.push(("all", &keys.all, Selector::All));
        }
        found.sort_by_key(|(_, value, _)| value.position);
        match &found[..] {
            [] => Err(position.problem(NO_SELECTOR)),
            [(first, ..), (_, second, _), ..] => Err(second.problem(format!(
                "this target is already chosen by `{first}`: keep one of the two"
            ))),
            _ if keys.children.given().is_some() && keys.pid.given().is_none() => {
                Err(keys.children.problem("`children` goes only with `pid`"))
            }
            [(.., selector)] => Ok(selector.clone()),
        }
    }

    /// Returns the inherited `settings` with the changes that `keys` make.
    fn settings(&mut self, keys: &SharedKeys, mut settings: Settings) -> Result<Settings, Problem> {
        // A level that sets either of these keys inherits neither.
        if let Some(value) = keys.events.given().or(keys.presets.given()) {
            let preset = |word: &str| one_of(word, &event::preset_names(), |name| name);
            settings.events_position = Some(value.position);
            settings.events = EventRequest {
                lists: self.event_lists(keys.events)?,
                presets: words(keys.presets, |word| preset(word).map(String::from))?,
            };
        }
        let count = |range| move |text: &str| number(text, range);
        let target = &mut settings.target;
        let export = &mut target.export;
        set(
            &mut target.budget,
            keys.max_overhead,
            |it| Ok(budget(it)?.0),
        )?;
        set(&mut target.request.exit, keys.exit_probe, exit_probe)?;
        set(
            &mut target.request.max_functions,
            keys.max_functions,
            count(1..=60_000),
        )?;
        set(&mut target.request.inlined, keys.inlined, boolean)?;
        set(&mut target.slowest, keys.slowest, boolean)?;
        set(&mut target.off_cpu, keys.off_cpu, boolean)?;
        set(&mut target.expire_after, keys.expire_after, |text| {
            expiry(text, |why| {
                self.warnings.push(keys.expire_after.problem(why))
            })
        })?;
        set(
            &mut export.max_series,
            keys.max_series,
            count(1..=10_000_000),
        )?;
        set(&mut export.max_splits, keys.max_splits, count(1..=10_000))?;
        set(
            &mut target.max_groups,
            keys.max_groups,
            count(1..=TargetSpec::MOST_GROUPS),
        )?;
        for (name, value) in keys.labels.mapping()?.into_iter().flatten() {
            let name = name.parse(label_name)?;
            export.labels.insert(name, value.text()?.into());
        }
        if let Some(list) = keys.split_by.given() {
            let wanted = words(list, |word| one_of(word, SplitBy::VARIANTS, Into::into))?;
            export.split_by = SplitBy::VARIANTS.into();
            export.split_by.retain(|by| wanted.contains(by));
        }
        if let Some(list) = keys.metrics.given() {
            let wanted = words(list, |word| one_of(word, OptIn::VARIANTS, Into::into))?;
            export.metrics = wanted.into_iter().collect();
        }
        Ok(settings)
    }

    /// Checks the syntax of each list of events, and warns of the events that this machine lacks.
    fn event_lists(&mut self, value: &Value) -> Result<Vec<String>, Problem> {
        let mut lists = Vec::new();
        for item in value.items() {
            let list = [item.text()?.to_owned()];
            let (_, unknown) =
                event::describe_known(&list, &[], self.machine).map_err(|error| {
                    // YAML splits `[cpu/a=1,b=2/]` at the comma, which leaves one slash in each half.
                    let hint = match list[0].matches('/').count() {
                        1 => " (in [ ], put quotes around an event with commas)",
                        _ => "",
                    };
                    item.problem(format!("{error}{hint}"))
                })?;
            for (name, why) in unknown {
                let warning = item.problem(format!("cannot count {name} here: {why}"));
                self.warnings.push(warning);
            }
            lists.extend(list);
        }
        Ok(lists)
    }
}

/// Overwrites `setting` with the parsed `value`, unless its key is absent.
fn set<T>(
    setting: &mut T,
    value: &Value,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<(), Problem> {
    if let Some(parsed) = value.optional(parse)? {
        *setting = parsed;
    }
    Ok(())
}

fn patterns(keys: &TargetKeys, target: Position) -> Result<Vec<Pattern>, Problem> {
    let items = keys.functions.items();
    let fewest = usize::from(keys.regions.given().is_none());
    if !(fewest..=MAX_PATTERNS).contains(&items.len()) {
        let position = keys.functions.given().map_or(target, |it| it.position);
        return Err(position.problem(format!(
            "`functions` must list 1 to {MAX_PATTERNS} patterns"
        )));
    }
    let (mut patterns, mut seen) = (Vec::new(), HashSet::new());
    for item in items {
        let text = item.text()?;
        // A name has commas only among its parameters and type arguments.
        if text.contains(',') && !text.contains(['<', '(', '[', '{']) && !text.contains("operator")
        {
            return Err(item.problem(format!("a pattern is not split at commas: write [{text}]")));
        }
        if seen.insert(text) {
            patterns.push(item.parse(Pattern::parse)?);
        }
    }
    Ok(patterns)
}

fn key_list(name: &str, list: &Value) -> Result<Vec<Key>, Problem> {
    let texts = list.items().iter().map(|item| {
        item.parse(|text| {
            // YAML splits `[str(arg0,24)]` at the comma.
            let is_half = text.matches('(').count() > text.matches(')').count();
            let hint = if is_half {
                " (in [ ], put quotes around a key with a comma)"
            } else {
                ""
            };
            Key::parse(text).map_err(|why| format!("{why}{hint}"))
        })?;
        item.text()
    });
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    Keys::list(name, texts).map_err(|why| list.problem(why))
}

fn regions(list: &Value) -> Result<Vec<Region>, Problem> {
    if list.mapping().is_ok() || !(1..=MAX_REGIONS).contains(&list.items().len()) {
        return Err(list.problem(format!(
            "`regions` must list 1 to {MAX_REGIONS} regions, each as NAME=FROM..TO"
        )));
    }
    let mut regions = Vec::new();
    for item in list.items() {
        let added = item.parse(Region::parse)?.add_to(&mut regions);
        added.map_err(|error| item.problem(error))?;
    }
    Ok(regions)
}
