//! How many series a job will export, from the code that its targets run now.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::binary::Object;
use crate::code::Conditions;
use crate::collect::{Job, TargetSpec};
use crate::plan::{Name, Plan, RegionBounds};
use crate::process::{Members, Objects, Process, Selector, libraries_of};
use crate::text::printable;
use crate::text::units::counted;

/// Different sets of objects that are searched for one target.
const MAX_PROGRAMS: usize = 16;
/// Those of the host, the build, the last drain and the last reload, and fnpmu's own `process_*`.
const DAEMON_SERIES: usize = 4 + 7;
/// Its processes, overhead, allowance, late attaches, dropped series and one object.
const TARGET_SERIES: usize = 6;

/// A line for each target, and one for the sum. It needs no privileges, and probes nothing.
pub fn forecast(job: &Job) -> Result<String> {
    let mut objects = Objects::new(job.debug_dirs.clone(), false);
    let mut text = String::new();
    let mut total = DAEMON_SERIES + job.events.events.len() + job.unknown_events.len();
    for target in &job.targets {
        let name = printable(&target.name);
        let (found, unmatched) =
            functions(target, &mut objects).context(format!("target {name}"))?;
        let events = target
            .events
            .as_ref()
            .map_or(job.events.events.len(), Vec::len);
        let (functions, export) = (found + unmatched.len(), &target.export);
        let wanted = functions * export.function_series(events);
        let series =
            wanted.min(export.max_series) + TARGET_SERIES + target.request.queries().count();
        total += series;
        writeln!(
            text,
            "target {name}: {}, {}, {series} series",
            counted(functions as u64, "function"),
            counted(events as u64, "event"),
        )?;
        if !unmatched.is_empty() {
            let patterns = unmatched.join(", ");
            writeln!(
                text,
                "  no match here and now, so taken as one function each: {}",
                printable(&patterns)
            )?;
        }
        if wanted > export.max_series {
            writeln!(
                text,
                "  max_series leaves out {} more",
                wanted - export.max_series
            )?;
        } else if !export.split_by.is_empty() {
            let more = functions * export.split_series(events);
            let most = (more * export.max_splits).min(export.max_series - wanted);
            writeln!(
                text,
                "  each further value of split_by adds {more}, up to {most} more"
            )?;
        }
    }
    writeln!(
        text,
        "expected series: {total}, once every function has been called"
    )?;
    Ok(text)
}

/// How many functions would be probed, and the patterns that match none.
fn functions(target: &TargetSpec, objects: &mut Objects) -> Result<(usize, Vec<String>)> {
    let patterns: Vec<_> = target.request.queries().collect();
    let (mut names, mut matched) = (BTreeSet::new(), vec![false; patterns.len()]);
    for program in programs(target, objects) {
        let plan = Plan::new(
            &target.request,
            program,
            |_| true,
            Conditions::default(),
            None,
        )?;
        for (matched, names) in matched.iter_mut().zip(&plan.matches) {
            *matched |= !names.is_empty();
        }
        let probed = plan.functions.into_iter().filter(|it| it.probes.is_ok());
        names.extend(probed.map(|planned| planned.name));
        for region in plan.regions {
            match region.bounds {
                Ok(RegionBounds::Between { .. }) => _ = names.insert(region.name),
                // Each marker is followed by some other, and often by just one.
                Ok(RegionBounds::Markers(labels)) => {
                    names.extend(labels.into_iter().map(|(function, _)| Name {
                        function,
                        object: region.name.object.clone(),
                    }))
                }
                Err(_) => {}
            }
        }
    }
    let unmatched = patterns.iter().zip(matched).filter(|(_, matched)| !matched);
    Ok((
        names.len(),
        unmatched.map(|(pattern, _)| pattern.to_string()).collect(),
    ))
}

fn programs(target: &TargetSpec, objects: &mut Objects) -> Vec<Vec<Arc<Object>>> {
    let mut programs = Vec::new();
    if let Selector::Exe(path) = &target.selector
        && let Ok(program) = objects.at_path(path)
    {
        let libraries = libraries_of(&program, objects);
        programs.push([vec![program], libraries].concat());
    }
    let named = target
        .request
        .patterns
        .iter()
        .filter_map(|it| it.object_path());
    let named: BTreeSet<_> = named.collect();
    programs.extend(
        named
            .into_iter()
            .filter_map(|path| Some(vec![objects.at_path(path).ok()?])),
    );

    let mut members = Members::new(target.selector.clone());
    members.scan(0);
    let mut seen = HashSet::new();
    let running = (members.pids())
        .filter_map(|pid| Some(objects.of_process(&Process::open(pid).ok()?).ok()?.objects))
        .filter(|loaded| {
            loaded
                .first()
                .is_some_and(|program| seen.insert(Arc::as_ptr(program)))
        });
    programs.extend(running.take(MAX_PROGRAMS));
    programs
}
