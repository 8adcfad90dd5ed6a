//! Predicts how many series a job will export, from the code that its targets run now.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::binary::Object;
use crate::collect::{Job, TargetSpec};
use crate::plan::{Name, RegionBounds};
use crate::process::{Objects, Selector, libraries_of, selected_processes};
use crate::render::metrics::count;
use crate::text::printable;
use crate::text::units::counted;

/// The most programs, each with its libraries, that are searched for one target.
const MAX_PROGRAMS: usize = 16;

/// Writes a line for each target, and one for the sum. This needs no privileges and probes nothing.
pub fn forecast(job: &Job) -> Result<String> {
    let mut objects = Objects::new(job.debug_dirs.clone(), false);
    let mut text = String::new();
    let mut total = count::daemon_series(job.events.events.len() + job.unknown_events.len());
    for target in &job.targets {
        let name = printable(&target.name);
        let Matches { found, unmatched } =
            find_functions(job, target, &mut objects).context(format!("target {name}"))?;
        let own_events = target.events.as_ref();
        let events = own_events.map_or(job.events.events.len(), Vec::len)
            + usize::from(target.off_cpu) * crate::text::units::WAITS.len();
        let (functions, export) = (found + unmatched.len(), &target.export);
        let wanted = functions * count::function_series(export, events);
        let budget = target.budget.or(job.host_budget);
        let own = count::target_series(export, budget, target.request.queries().count());
        let series = wanted.min(export.max_series) + own;
        total += series;
        let function_count = counted(functions as u64, "function");
        let event_count = counted(events as u64, "event");
        text += &format!("target {name}: {function_count}, {event_count}, {series} series\n");
        if !unmatched.is_empty() {
            let patterns = unmatched.iter().map(|it| printable(it)).join(", ");
            text +=
                &format!("  no match here and now, so taken as one function each: {patterns}\n");
        }
        if wanted > export.max_series {
            let excess = wanted - export.max_series;
            text += &format!("  max_series leaves out {excess} more\n");
        } else if !target.request.keys.by.is_empty() {
            let more = count::group_series(export, events);
            let most = (more * functions * target.max_groups).min(export.max_series - wanted);
            text += &format!("  each further group of a function adds {more}, up to {most} more\n");
        } else if !export.split_by.is_empty() {
            let more = functions * count::group_series(export, events);
            let most = (more * export.max_splits).min(export.max_series - wanted);
            text += &format!("  each further value of split_by adds {more}, up to {most} more\n");
        }
    }
    text += &format!("expected series: {total}, once every function has been called\n");
    Ok(text)
}

struct Matches {
    /// How many functions and regions would be probed.
    found: usize,
    /// The patterns that match none.
    unmatched: Vec<String>,
}

fn find_functions(job: &Job, target: &TargetSpec, objects: &mut Objects) -> Result<Matches> {
    let target = &mut target.clone();
    let programs = programs(target, objects);
    let patterns: Vec<_> = target.request.queries().collect();
    let (mut names, mut matched) = (BTreeSet::new(), vec![false; patterns.len()]);
    for program in programs {
        let plan = job.check(target, program)?;
        for (matched, names) in matched.iter_mut().zip(&plan.matches) {
            *matched |= !names.is_empty();
        }
        let probed = plan.functions.into_iter().filter(|it| it.probes.is_ok());
        names.extend(probed.map(|planned| planned.name));
        for region in plan.regions.into_iter().chain(plan.copies) {
            match region.bounds {
                Ok(RegionBounds::Between { .. } | RegionBounds::Copies(_)) => {
                    _ = names.insert(region.name)
                }
                // A row is a pair of markers. This assumes one successor for each marker.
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
    Ok(Matches {
        found: names.len(),
        unmatched: unmatched.map(|(pattern, _)| pattern.to_string()).collect(),
    })
}

/// Finds the programs that `target` names or runs now, each with its libraries. It tells the
/// patterns which files their objects mean.
fn programs(target: &mut TargetSpec, objects: &mut Objects) -> Vec<Vec<Arc<Object>>> {
    let mut programs = Vec::new();
    if let Selector::Exe(path) = &target.selector
        && let Ok(program) = objects.at_path(path)
    {
        let patterns = target.request.patterns.iter_mut();
        patterns.for_each(|pattern| pattern.add_link(path, &program));
        let libraries = libraries_of(&program, objects);
        programs.push([vec![program], libraries].concat());
    }
    let patterns = target.request.patterns.iter();
    for path in BTreeSet::from_iter(patterns.filter_map(|it| it.object_path())) {
        programs.extend(objects.at_path(path).map(|object| vec![object]));
    }

    let running = selected_processes(&target.selector)
        .filter_map(|process| {
            let loaded = objects.of_process(&process).ok()?;
            loaded.resolve_pattern_paths(&process, &mut target.request.patterns);
            Some(loaded.objects)
        })
        .filter(|loaded| !loaded.is_empty())
        .unique_by(|loaded| Arc::as_ptr(&loaded[0]));
    programs.extend(running.take(MAX_PROGRAMS));
    programs
}

#[cfg(test)]
mod tests {
    use fnpmu_common::DropReason;

    use super::*;
    use crate::config::{Overrides, load};
    use crate::model::{ObjectBuild, PatternState, TargetSeries, sample};
    use crate::render::metrics;

    /// Counts the series of a daemon that runs `job`, once its one target has called `f` and `g`.
    fn rendered_series(job: &Job) -> usize {
        let events = [("page-faults", 3), ("cpu-clock", 500)];
        let names = events.map(|(name, _)| name);
        let functions = ["f", "g"].map(|name| {
            let mut function = sample::function(name, 5, 900, &events);
            function.dropped = DropReason::ALL.map(|it| (it.name().into(), 0)).into();
            function.event_histograms = names.map(|name| (name.into(), Vec::new())).into();
            function
        });
        let mut snapshot = sample::snapshot(1, &names, functions.into());
        let (target, spec) = (&mut snapshot.targets[0], &job.targets[0]);
        target.budget = spec.budget;
        target.objects = vec![ObjectBuild::default()];
        for pattern in ["f", "g"].map(String::from) {
            target.patterns.push(PatternState {
                pattern,
                matches: 1,
            });
        }
        let series = TargetSeries {
            export: spec.export.clone(),
            ..TargetSeries::default()
        };
        snapshot.exposition.targets.insert("cache".into(), series);
        let text = metrics::render(&snapshot).unwrap();
        text.lines().filter(|line| !line.starts_with('#')).count()
    }

    #[test]
    fn no_label_of_a_targets_series_can_be_set_by_the_user() {
        let text = metrics::render(&sample::server(2)).unwrap();
        let series = text.lines().filter(|line| line.contains("{target="));
        let before_values = series.flat_map(|line| line.rsplit("=\"").skip(1));
        let names = before_values.filter_map(|text| text.rsplit(['{', ',']).next());
        let names: Vec<_> = names.unique().collect();
        assert!(names.contains(&"event"), "{names:?}");
        for name in names {
            let refusal = crate::config::values::label_name(name);
            assert!(refusal.is_err(), "add `{name}` to OWN_LABELS");
        }
    }

    #[test]
    fn the_forecast_is_what_a_scrape_has() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fnpmu.yml");
        let overrides = Overrides {
            budget: None,
            host_budget: None,
            threads: crate::collect::Threads::None,
        };
        for settings in [
            "",
            "max_overhead: off",
            "split_by: [comm]",
            "metrics: [fnpmu_probed_events_total, fnpmu_call_duration_seconds]",
            "metrics: [fnpmu_event_bias, fnpmu_call_events]",
        ] {
            let target = "{name: cache, comm: runs-nowhere, functions: [f, g]}";
            let text = format!("events: [page-faults, cpu-clock]\ntargets: [{target}]\n{settings}");
            std::fs::write(&path, text).unwrap();
            let job = load(&path, &overrides).unwrap();
            let expected = format!("expected series: {},", rendered_series(&job));
            let text = forecast(&job).unwrap();
            assert!(
                text.contains(&expected),
                "{settings}: no {expected} in {text}"
            );
        }
    }
}
