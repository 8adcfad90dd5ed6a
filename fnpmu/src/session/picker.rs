//! The side of `top`'s function picker that lists, ranks and probes a local target's functions.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::daemon::DaemonHandle;
use crate::binary::Pattern;
use crate::collect::Job;
use crate::plan::Key;
use crate::process::{Objects, Selector, StartedNames, selected_processes};
use crate::sampling::{Profiler, SampledEvent, TargetState};
use crate::top::{Candidate, Probing, Shares};

/// These limits keep the list small enough to be searched at each key press.
const MAX_PROCESSES: usize = 256;
const MAX_CANDIDATES: usize = 1_000_000;

/// How long ranking samples. A choice made meanwhile waits, so the probes stay the same throughout.
const SAMPLING_TIME: Duration = Duration::from_secs(1);

pub struct LocalTarget {
    /// The job, with the patterns that it had at the start. It has one target.
    job: Job,
    /// The patterns that are in use now.
    patterns: Vec<String>,
    objects: Objects,
    daemon: DaemonHandle,
}

impl LocalTarget {
    pub fn new(job: Job, daemon: DaemonHandle) -> Self {
        let request = &job.targets[0].request;
        Self {
            patterns: Vec::from_iter(request.patterns.iter().map(Pattern::to_string)),
            // A download would draw its progress over the screen.
            objects: Objects::new(job.debug_dirs.clone(), false),
            job,
            daemon,
        }
    }
}

impl Probing for LocalTarget {
    fn patterns(&self) -> Vec<String> {
        self.patterns.clone()
    }

    fn candidates(&mut self) -> Result<Vec<Candidate>> {
        let selector = &self.job.targets[0].selector;
        let processes = selected_processes(selector);
        let loaded = processes.filter_map(|process| self.objects.of_process(&process).ok());
        let (mut objects, mut started) = (Vec::new(), StartedNames::default());
        for loaded in loaded.take(MAX_PROCESSES) {
            if let Some(name) = &loaded.started_as {
                started.note(loaded.objects[0].label(), name);
            }
            objects.extend(loaded.objects);
        }
        if let Selector::Exe(path) = selector {
            objects.extend(self.objects.at_path(path).ok());
        }
        ensure!(!objects.is_empty(), "no process {}", selector.describe());
        let mut seen = HashSet::new();
        objects.retain(|object| seen.insert(Arc::as_ptr(object)));

        // The program's functions sort before the libraries', and names with `_` in front last.
        let (everything, mut sorted) = (Pattern::parse("*")?, BTreeSet::new());
        for object in objects {
            let in_library = !object.is_executable() || object.label().contains(".so");
            let room = MAX_CANDIDATES - sorted.len();
            for found in everything.find(&object).into_iter().take(room) {
                let is_internal = found.label.starts_with('_');
                sorted.insert((
                    in_library,
                    is_internal,
                    found.label,
                    object.label().to_owned(),
                ));
            }
        }
        let candidate = |(in_library, _, function, object): (_, _, _, String)| Candidate {
            function,
            started_as: started.other_name(&object),
            object,
            in_library,
        };
        Ok(sorted.into_iter().map(candidate).collect())
    }

    fn rank(&mut self) -> Result<Shares> {
        let (job, target) = (&self.job, &self.job.targets[0]);
        let event = SampledEvent::choose(&job.events.events, job.default_events, false)?;
        let mut profiler = Profiler::start(
            &target.selector,
            event,
            &job.debug_dirs,
            TargetState::Running,
            crate::sampling::Detail::Functions,
        )?;
        let end = Instant::now() + SAMPLING_TIME;
        while Instant::now() < end && !profiler.is_at_limit() {
            thread::sleep(Profiler::TICK);
            profiler.step()?;
        }
        let ranking = profiler.finish();
        let mut shares = Shares {
            event: ranking.sampled.event.name,
            with_probes: !target.request.regions.is_empty() || !self.patterns.is_empty(),
            ..Shares::default()
        };
        for ranked in ranking.functions {
            let name = ranked.function.name.clone();
            let objects = shares.functions.entry(name.function).or_default();
            objects.insert(name.object, ranked.share);
        }
        Ok(shares)
    }

    fn split_by_caller(&mut self) -> Result<()> {
        let keys = &mut self.job.targets[0].request.keys;
        if keys.by.is_empty() {
            let by = vec![Key::parse("caller")?];
            let wanted = by.clone();
            self.daemon.edit(move |job| {
                job.targets[0].request.keys.by = wanted;
                Ok(())
            })?;
            keys.by = by;
        }
        Ok(())
    }

    fn select(&mut self, patterns: Vec<String>) -> Result<()> {
        let parsed = super::request(&patterns)?.patterns;
        self.daemon.edit(move |job| {
            let request = &mut job.targets[0].request;
            *request = request.clone().with_patterns(parsed);
            Ok(())
        })?;
        self.patterns = patterns;
        Ok(())
    }
}
