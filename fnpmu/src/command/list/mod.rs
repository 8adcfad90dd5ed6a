//! `fnpmu list`: the functions and regions that are selected, and how each would be probed.

mod show;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};

use self::show::{Row, show_functions, show_markers, show_regions};
use super::flags::{FunctionArgs, TargetArgs};
use crate::binary::Object;
use crate::code::Conditions;
use crate::error::Usage;
use crate::kernel::seccomp;
use crate::model::Skipped;
use crate::plan::{Bindings, Plan, Request, list_functions, list_regions};
use crate::process::{Members, Objects, Process, Selector, libraries_of};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A program or library. Listing a file needs no privileges
    #[arg(value_name = "FILE", conflicts_with = "selector")]
    file: Option<PathBuf>,
    /// Show the USDT markers of the program and its libraries, for use in --region
    #[arg(long, conflicts_with_all = ["functions", "regions"])]
    markers: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    functions: FunctionArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    // With no pattern, the program's own functions are wanted, not its libraries'.
    let only_program =
        args.functions.functions.is_empty() && args.functions.regions.is_empty() && !args.markers;
    args.functions.picked_later = args.markers;
    if only_program {
        args.functions.functions.push("*".into());
    }
    let request = args.functions.request()?;
    let mut lister = Lister {
        objects: Objects::new(args.functions.debug_dirs.clone(), true),
        conditions: Conditions {
            seccomp_sees_uretprobe: seccomp::sees_uretprobe(),
            ..Conditions::default()
        },
        request: request.clone(),
        only_program,
        plans: Vec::new(),
        unusable: Vec::new(),
    };
    match (&args.file, args.target.selector()?) {
        (Some(path), _) => lister.file(path, false)?,
        (None, Some(Selector::Exe(path))) => lister.file(&path, true)?,
        (None, Some(selector)) => lister.processes(selector)?,
        (None, None) => {
            let paths: Option<Vec<&Path>> = (request.queries())
                .map(|query| query.patterns().first()?.object_path())
                .collect();
            let paths = paths.filter(|paths| !paths.is_empty()).ok_or(Usage(
                "say where to look: a FILE, -p PID, or -f PATH:PATTERN".into(),
            ))?;
            paths
                .into_iter()
                .try_for_each(|path| lister.file(path, false))?;
        }
    }

    let searched: Vec<_> = lister
        .plans
        .iter()
        .flat_map(|plan| plan.objects.clone())
        .collect();
    if args.markers {
        return show_markers(&searched, args.json);
    }
    let queries = lister.request.queries().enumerate();
    let unmatched = queries.filter(|(index, _)| {
        lister
            .plans
            .iter()
            .all(|plan| plan.matches[*index].is_empty())
    });
    let mut errors: Vec<_> = unmatched
        .map(|(_, it)| it.why_unmatched(&searched, &lister.unusable))
        .collect();

    let mut seen = HashSet::new();
    let rows = lister
        .plans
        .iter()
        .flat_map(|plan| list_functions(plan, &lister.request));
    let mut rows: Vec<_> = rows
        .filter(|row| {
            let place = row.address.as_ref().unwrap_or(&row.function);
            seen.insert((row.object.clone(), place.clone()))
        })
        .collect();
    rows.sort_by(|a, b| (&a.object, &a.function).cmp(&(&b.object, &b.function)));
    let mut seen = HashSet::new();
    let mut regions: Vec<_> = lister.plans.iter().flat_map(list_regions).collect();
    regions.retain(|row| seen.insert((row.object.clone(), row.function.clone())));
    if args.json {
        let all: Vec<_> = (rows.iter().map(Row::Function))
            .chain(regions.iter().map(Row::Region))
            .collect();
        io::stdout().write_all(crate::render::json(&all, true)?.as_bytes())?;
    } else {
        show_functions(&rows, &errors)?;
        show_regions(&regions, !rows.is_empty())?;
    }
    let refused = regions
        .iter()
        .filter_map(|row| Some((&row.function, row.reason.as_ref()?)));
    errors.extend(refused.map(|(name, why)| format!("{name} cannot be probed: {why}")));
    if !errors.is_empty() {
        bail!("{}", errors.join("\n"));
    }
    Ok(ExitCode::SUCCESS)
}

struct Lister {
    objects: Objects,
    conditions: Conditions,
    request: Request,
    only_program: bool,
    plans: Vec<Plan>,
    unusable: Vec<Skipped>,
}

impl Lister {
    /// As it would be probed in a launched command, or with `file_wide` by `--exe`.
    fn file(&mut self, path: &Path, file_wide: bool) -> Result<()> {
        let file = self
            .objects
            .at_path(path)
            .map_err(|skipped| anyhow!(skipped.reason))?;
        let mut objects = vec![Arc::clone(&file)];
        if file.is_executable() {
            objects.extend(libraries_of(&file, &mut self.objects));
        }
        let searched = if self.only_program { 1 } else { objects.len() };
        (self.objects).download_names(&mut objects[..searched], &self.request.patterns);
        let file = Arc::clone(&objects[0]);
        let is_file = |object: &Arc<Object>| Arc::ptr_eq(object, &file);
        if file_wide {
            let conditions = Conditions {
                file_wide,
                ..self.conditions
            };
            self.plans.push(Plan::new(
                &self.request,
                vec![Arc::clone(&file)],
                is_file,
                conditions,
                None,
            )?);
        }
        let wanted = |object: &Arc<Object>| {
            if is_file(object) {
                !file_wide
            } else {
                !self.only_program
            }
        };
        self.plans.push(Plan::new(
            &self.request,
            objects,
            wanted,
            self.conditions,
            None,
        )?);
        Ok(())
    }

    fn processes(&mut self, selector: Selector) -> Result<()> {
        let mut members = Members::new(selector.clone());
        members.scan(0);
        let mut pids: Vec<u32> = members.pids().collect();
        pids.sort_unstable();
        for process in pids.into_iter().filter_map(|pid| Process::open(pid).ok()) {
            let mut loaded = match self.objects.of_process(&process) {
                Err(_) if process.has_ended() => continue,
                loaded => loaded.with_context(|| {
                    format!(
                        "cannot read process {}: use sudo, or list its file",
                        process.pid
                    )
                })?,
            };
            loaded.localise(&process, &mut self.request.patterns);
            let patterns = self.request.patterns.iter().enumerate();
            let waiting = patterns.filter(|(index, _)| {
                self.plans
                    .iter()
                    .all(|plan| plan.matches[*index].is_empty())
            });
            (self.objects).download_names(&mut loaded.objects, waiting.map(|(_, pattern)| pattern));
            self.unusable.extend(loaded.unusable.iter().cloned());
            let is_listed = |object: &Arc<Object>| {
                self.plans
                    .iter()
                    .flat_map(|plan| &plan.objects)
                    .any(|old| Arc::ptr_eq(old, object))
            };
            let wanted = |object: &Arc<Object>| {
                !is_listed(object)
                    && (!self.only_program || Arc::ptr_eq(object, &loaded.objects[0]))
            };
            let conditions = Conditions {
                seccomp_filtered: process.has_seccomp_filter(),
                ..self.conditions
            };
            let bindings = Bindings {
                process: &process,
                loaded: &loaded,
            };
            let plan = Plan::new(
                &self.request,
                loaded.objects.clone(),
                wanted,
                conditions,
                Some(&bindings),
            )?;
            self.plans.push(plan);
        }
        if self.plans.is_empty() {
            bail!("no process {}", selector.describe());
        }
        Ok(())
    }
}
