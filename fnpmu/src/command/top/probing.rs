//! What the picker of `top` sees of a local target, and does to it.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::binary::Pattern;
use crate::collect::Job;
use crate::command::daemon::Remote;
use crate::event::Event;
use crate::hunt::{Start, Subject, Survey};
use crate::process::{Members, Objects, Process, Selector};
use crate::top::{Candidate, Probing, Shares};

/// With these, the list is of a size that can still be searched at each key.
const MOST_PROCESSES: usize = 256;
const MOST_CANDIDATES: usize = 1_000_000;

/// A choice that is made meanwhile waits for this, so no probe comes or goes while sampling.
const SAMPLING: Duration = Duration::from_secs(1);

pub struct LocalTarget {
    selector: Selector,
    patterns: Vec<String>,
    has_regions: bool,
    events: Vec<Event>,
    default_events: bool,
    debug_dirs: Vec<PathBuf>,
    objects: Objects,
    collector: Remote,
}

impl LocalTarget {
    /// For a job with one target.
    pub fn of(job: &Job, collector: Remote) -> Option<Self> {
        let [target] = &job.targets[..] else {
            return None;
        };
        Some(Self {
            selector: target.selector.clone(),
            patterns: target
                .request
                .patterns
                .iter()
                .map(Pattern::to_string)
                .collect(),
            has_regions: !target.request.regions.is_empty(),
            events: job.events.events.clone(),
            default_events: job.default_events,
            debug_dirs: job.debug_dirs.clone(),
            // A download would draw its progress over the screen.
            objects: Objects::new(job.debug_dirs.clone(), false),
            collector,
        })
    }
}

impl Probing for LocalTarget {
    fn patterns(&self) -> Vec<String> {
        self.patterns.clone()
    }

    fn candidates(&mut self) -> Result<Vec<Candidate>> {
        let mut members = Members::new(self.selector.clone());
        members.scan(0);
        let processes = (members.pids().filter_map(|pid| Process::open(pid).ok()))
            .filter_map(|process| self.objects.of_process(&process).ok())
            .take(MOST_PROCESSES);
        let mut objects: Vec<_> = processes
            .flat_map(|loaded| loaded.objects.clone())
            .collect();
        if let Selector::Exe(path) = &self.selector {
            objects.extend(self.objects.at_path(path).ok());
        }
        ensure!(
            !objects.is_empty(),
            "no process {}",
            self.selector.describe()
        );
        let mut seen = HashSet::new();
        objects.retain(|object| seen.insert(Arc::as_ptr(object)));

        let (everything, mut found) = (Pattern::parse("*")?, BTreeSet::new());
        for object in objects {
            let is_library = !object.is_executable() || object.label().contains(".so");
            let matches = everything.find(&object).into_iter();
            let room = MOST_CANDIDATES - found.len();
            found.extend(matches.take(room).map(|one| {
                (
                    is_library,
                    one.label.starts_with('_'),
                    one.label,
                    object.label().to_owned(),
                )
            }));
        }
        let found = found.into_iter();
        Ok(found
            .map(|(in_library, _, function, object)| Candidate {
                function,
                object,
                in_library,
            })
            .collect())
    }

    fn rank(&mut self) -> Result<Shares> {
        let subject = Subject::among(&self.events, self.default_events, false)?;
        let mut survey = Survey::start(&self.selector, subject, &self.debug_dirs, Start::Running)?;
        let end = Instant::now() + SAMPLING;
        while Instant::now() < end && !survey.is_spent() {
            thread::sleep(Survey::TICK);
            survey.step()?;
        }
        let ranking = survey.finish();
        let mut shares = Shares {
            event: ranking.subject.event.name,
            with_probes: self.has_regions || !self.patterns.is_empty(),
            ..Shares::default()
        };
        for ranked in ranking.functions {
            let objects = shares.functions.entry(ranked.name.function).or_default();
            objects.insert(ranked.name.object, ranked.share);
        }
        Ok(shares)
    }

    fn select(&mut self, patterns: Vec<String>) -> Result<()> {
        let parsed = patterns.iter().map(|pattern| Pattern::parse(pattern));
        let parsed: Vec<Pattern> = parsed.collect::<Result<_, _>>()?;
        self.collector.edit(move |job| {
            for target in &mut job.targets {
                target.request = target.request.clone().with_patterns(parsed.clone());
            }
        })?;
        self.patterns = patterns;
        Ok(())
    }
}
