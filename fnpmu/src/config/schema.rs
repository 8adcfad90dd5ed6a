//! The keys of the file, and the job that they describe.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;

use super::events::{Wish, unite};
use super::values::{boolean, budget, choices, lifetime, number, one_of};
use super::{Budget, DEFAULT_EXPIRY, Overrides};
use crate::binary::Pattern;
use crate::code::ExitChoice;
use crate::collect::{Job, TargetSpec};
use crate::event::{self, Machine};
use crate::model::{Export, OptIn, SplitBy};
use crate::plan::{DEFAULT_MAX_FUNCTIONS, Region, Request};
use crate::process::{CgroupRule, Selector};
use crate::yaml::{Node, Problem};

/// Each has BPF maps and scheduler hooks of its own.
const MAX_TARGETS: usize = 64;
const MAX_PATTERNS: usize = 10_000;
const MAX_REGIONS: usize = 1000;

const TOP_KEYS: [&str; 3] = ["targets", "max_host_overhead", "debug_dirs"];
const TARGET_KEYS: [&str; 6] = [
    "name",
    "functions",
    "regions",
    "inside",
    "children",
    "file_wide",
];
const SELECTORS: [&str; 7] = ["pid", "exe", "comm", "cgroup", "unit", "container", "all"];
const SHARED_KEYS: [&str; 12] = [
    "events",
    "presets",
    "max_overhead",
    "exit_probe",
    "max_functions",
    "slowest",
    "labels",
    "split_by",
    "metrics",
    "max_series",
    "max_splits",
    "expire_after",
];
/// Labels that fnpmu's own series have, beside those of `split_by`.
const OWN_LABELS: [&str; 7] = [
    "target", "object", "function", "event", "reason", "pattern", "le",
];

/// What the top of the file sets for every target, and a target can set for itself.
#[derive(Clone)]
struct Shared {
    wish: Wish,
    budget: Budget,
    exit: ExitChoice,
    max_functions: usize,
    slowest: bool,
    export: Export,
    expire_after: Option<Duration>,
}

pub struct Reader<'a> {
    pub machine: &'a Machine,
    /// Relative paths start here.
    pub folder: &'a Path,
    /// What does not stop the daemon.
    pub warnings: Vec<Problem>,
}

impl Reader<'_> {
    pub fn job(&mut self, root: &Node, overrides: &Overrides) -> Result<Job, Problem> {
        let defaults = Shared {
            wish: Wish::default(),
            budget: Budget::DEFAULT,
            exit: ExitChoice::default(),
            max_functions: DEFAULT_MAX_FUNCTIONS,
            slowest: false,
            export: Export::default(),
            expire_after: Some(DEFAULT_EXPIRY),
        };
        check_keys(
            root,
            &TOP_KEYS,
            &[&TARGET_KEYS[..], &SELECTORS].concat(),
            "in a target",
        )?;
        let mut shared = self.shared(root, defaults)?;
        shared.budget = overrides.budget.unwrap_or(shared.budget);
        let nodes = root.get("targets").map_or(&[][..], Node::items);
        if !(1..=MAX_TARGETS).contains(&nodes.len()) {
            let place = nodes.get(MAX_TARGETS).unwrap_or(root).place;
            return Err(place.problem(format!("`targets` must list 1 to {MAX_TARGETS} targets")));
        }

        let (mut targets, mut wishes) = (Vec::<TargetSpec>::new(), Vec::new());
        for node in nodes {
            let (target, wish) = self.target(node, &shared)?;
            if let Some(twin) = targets.iter().position(|other| other.name == target.name) {
                return Err(node.get("name").unwrap_or(node).place.problem(format!(
                    "the target on line {} is called `{}` too: give each its own `name`",
                    nodes[twin].place.line, target.name
                )));
            }
            targets.push(target);
            wishes.push(wish);
        }
        let union = unite(&wishes, self.machine).map_err(|error| {
            // The first target with which they no longer fit.
            let fits = |last: &usize| unite(&wishes[..=*last], self.machine).is_ok();
            let node = &nodes[(0..nodes.len() - 1).take_while(fits).count()];
            let keys = [node, root].map(|node| node.get("events").or(node.get("presets")));
            keys[0].or(keys[1]).unwrap_or(node).place.problem(error)
        })?;
        for (target, share) in targets.iter_mut().zip(union.shares) {
            target.events = share;
        }

        let host_budget = root
            .get("max_host_overhead")
            .map(|node| node.parsed(budget));
        let by_default = Budget::for_host(targets.iter().map(|target| target.budget));
        let debug_dirs = root.get("debug_dirs").map_or(&[][..], Node::items);
        Ok(Job {
            events: union.selection,
            unknown_events: union.unknown,
            default_events: union.is_default,
            strict_events: false,
            spare_lanes: true,
            targets,
            host_budget: (overrides.host_budget.or(host_budget.transpose()?))
                .unwrap_or(by_default)
                .0,
            ends_with_targets: false,
            threads: overrides.threads,
            debug_dirs: (debug_dirs.iter().map(|node| self.path(node)))
                .collect::<Result<_, _>>()?,
            download: false,
        })
    }

    fn target(&mut self, node: &Node, inherited: &Shared) -> Result<(TargetSpec, Wish), Problem> {
        check_keys(
            node,
            &[&TARGET_KEYS[..], &SELECTORS].concat(),
            &TOP_KEYS,
            "at the top",
        )?;
        let shared = self.shared(node, inherited.clone())?;
        let selector = self.selector(node)?;
        let name = match node.get("name") {
            Some(name) => name.text()?.to_owned(),
            // A process's name would change the target's when the process ends.
            None if node.get("pid").is_some() => {
                return Err(node
                    .place
                    .problem("a target that is chosen by `pid` needs a `name`"));
            }
            None => selector.name(),
        };
        let target = TargetSpec {
            name,
            selector,
            request: Request {
                patterns: Vec::new(),
                inside: (node.get("inside").map(|it| it.parsed(Pattern::parse))).transpose()?,
                regions: regions(node)?,
                exit: shared.exit,
                max_functions: shared.max_functions,
            }
            .with_patterns(patterns(node)?),
            slowest: shared.slowest,
            file_wide: node
                .get("file_wide")
                .map_or(Ok(false), |it| it.parsed(boolean))?,
            events: None,
            budget: shared.budget.0,
            event_histograms: shared.export.metrics.contains(&OptIn::CallEvents),
            export: shared.export,
            expire_after: shared.expire_after,
        };
        Ok((target, shared.wish))
    }

    fn selector(&self, target: &Node) -> Result<Selector, Problem> {
        let children = target.get("children");
        let mut found = None;
        for (key, value) in target.entries()? {
            let selector = match key.text()? {
                "pid" if value.items().is_empty() => {
                    return Err(key.place.problem("`pid` is empty"));
                }
                "pid" => Selector::Pids {
                    pids: value.words(|pid| Ok(number(pid, 1..=1 << 22)? as u32))?,
                    children: children.map_or(Ok(true), |it| it.parsed(boolean))?,
                },
                "exe" => Selector::Exe(self.path(value)?),
                "comm" => Selector::Comm(value.text()?.into()),
                "cgroup" => Selector::Cgroup(CgroupRule::path(value.text()?)),
                "unit" => Selector::Cgroup(CgroupRule::unit(value.text()?)),
                "container" => Selector::Cgroup(value.parsed(CgroupRule::container)?),
                "all" if value.parsed(boolean)? => Selector::All,
                _ => continue,
            };
            if let Some((first, _)) = found.replace((key.text()?, selector)) {
                let why =
                    format!("this target is already chosen by `{first}`: keep one of the two");
                return Err(key.place.problem(why));
            }
        }
        match (found, children) {
            (None, _) => Err(target.place.problem(format!(
                "say which processes this target is, with one of {}",
                SELECTORS.join(", ")
            ))),
            (Some((key, _)), Some(node)) if key != "pid" => {
                Err(node.place.problem("`children` goes only with `pid`"))
            }
            (Some((_, selector)), _) => Ok(selector),
        }
    }

    fn path(&self, node: &Node) -> Result<PathBuf, Problem> {
        Ok(self.folder.join(node.text()?))
    }

    fn shared(&mut self, map: &Node, mut shared: Shared) -> Result<Shared, Problem> {
        if map.get("events").or(map.get("presets")).is_some() {
            shared.wish = Wish::default();
        }
        let export = &mut shared.export;
        for (key, value) in map.entries()? {
            let count = |range| value.parsed(|text| number(text, range));
            match key.text()? {
                "events" => shared.wish.lists = self.events(value)?,
                "presets" => {
                    let preset = |word: &str| one_of(word, &event::preset_names(), |name| name);
                    shared.wish.presets = value.words(|word| preset(word).map(String::from))?;
                }
                "max_overhead" => shared.budget = value.parsed(budget)?,
                "exit_probe" => {
                    shared.exit = value.parsed(|text| {
                        ExitChoice::from_str(text, true)
                            .map_err(|_| "choose auto, uretprobe or ret")
                    })?;
                }
                "max_functions" => shared.max_functions = count(1..=60_000)?,
                "slowest" => shared.slowest = value.parsed(boolean)?,
                "labels" => {
                    for (name, value) in value.entries()? {
                        export
                            .labels
                            .insert(name.parsed(label_name)?, value.text()?.into());
                    }
                }
                "split_by" => {
                    let wanted = value.words(|word| one_of(word, &SplitBy::ALL, SplitBy::label))?;
                    export.split_by = SplitBy::ALL
                        .into_iter()
                        .filter(|by| wanted.contains(by))
                        .collect();
                }
                "metrics" => {
                    let wanted = value.words(|word| one_of(word, &OptIn::ALL, OptIn::metric))?;
                    export.metrics = wanted.into_iter().collect();
                }
                "max_series" => export.max_series = count(1..=10_000_000)?,
                "max_splits" => export.max_splits = count(1..=10_000)?,
                "expire_after" => shared.expire_after = value.parsed(lifetime)?,
                _ => {}
            }
        }
        Ok(shared)
    }

    fn events(&mut self, node: &Node) -> Result<Vec<String>, Problem> {
        let mut lists = Vec::new();
        for item in node.items() {
            let list = [item.text()?.to_owned()];
            let (_, unknown) =
                event::describe_known(&list, &[], self.machine).map_err(|error| {
                    let cut = list[0].matches('/').count() == 1;
                    let hint = if cut {
                        " (in [ ], put quotes around an event with commas)"
                    } else {
                        ""
                    };
                    item.place.problem(format!("{error}{hint}"))
                })?;
            for (name, why) in unknown {
                self.warnings.push(
                    item.place
                        .problem(format!("cannot count {name} here: {why}")),
                );
            }
            lists.extend(list);
        }
        Ok(lists)
    }
}

impl Node {
    fn get(&self, name: &str) -> Option<&Node> {
        let mut entries = self.entries().ok()?.iter();
        let (_, value) = entries.find(|(key, _)| key.text().is_ok_and(|key| key == name))?;
        Some(value)
    }
}

/// `foreign` keys are known, but belong `elsewhere`.
fn check_keys(map: &Node, own: &[&str], foreign: &[&str], elsewhere: &str) -> Result<(), Problem> {
    let known = [own, &SHARED_KEYS].concat();
    for (key, _) in map.entries()? {
        let name = key.text()?;
        if foreign.contains(&name) {
            return Err(key.place.problem(format!(
                "`{name}` belongs {elsewhere}: check its indentation"
            )));
        } else if !known.contains(&name) {
            return Err(key
                .place
                .problem(format!("unknown key `{name}`: {}", choices(name, &known))));
        }
    }
    Ok(())
}

fn patterns(target: &Node) -> Result<Vec<Pattern>, Problem> {
    let items = target.get("functions").map_or(&[][..], Node::items);
    let fewest = usize::from(target.get("regions").is_none());
    if !(fewest..=MAX_PATTERNS).contains(&items.len()) {
        let place = target.get("functions").unwrap_or(target).place;
        return Err(place.problem(format!(
            "`functions` must list 1 to {MAX_PATTERNS} patterns"
        )));
    }
    let (mut patterns, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for item in items {
        let text = item.text()?;
        // A name has commas only among its parameters and type arguments.
        if text.contains(',') && !text.contains(['<', '(', '[', '{']) && !text.contains("operator")
        {
            return Err(item
                .place
                .problem(format!("a pattern is not split at commas: write [{text}]")));
        }
        if seen.insert(text) {
            patterns.push(item.parsed(Pattern::parse)?);
        }
    }
    Ok(patterns)
}

fn regions(target: &Node) -> Result<Vec<Region>, Problem> {
    let mut regions = Vec::new();
    let Some(list) = target.get("regions") else {
        return Ok(regions);
    };
    if list.entries().is_ok() || !(1..=MAX_REGIONS).contains(&list.items().len()) {
        return Err(list.place.problem(format!(
            "`regions` must list 1 to {MAX_REGIONS} regions, each as NAME=FROM..TO"
        )));
    }
    for item in list.items() {
        let added = item.parsed(Region::parse)?.add_to(&mut regions);
        added.map_err(|error| item.place.problem(error))?;
    }
    Ok(regions)
}

fn label_name(name: &str) -> Result<String, String> {
    let is_word = name
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || it == '_');
    if !is_word || name.starts_with("__") || name.starts_with(|it: char| it.is_ascii_digit()) {
        Err(format!(
            "`{name}` cannot name a label: use letters, digits and _, and start with a letter"
        ))
    } else if OWN_LABELS.contains(&name) || SplitBy::ALL.iter().any(|by| by.label() == name) {
        Err(format!(
            "fnpmu sets the label `{name}` itself: choose another name"
        ))
    } else {
        Ok(name.to_owned())
    }
}
