//! What the picker of `top` sees of a local target, and does to it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::binary::Pattern;
use crate::collect::Job;
use crate::command::daemon::Remote;
use crate::process::{Members, Objects, Process, Selector};
use crate::top::{Candidate, Probing};

/// With these, the list is of a size that can still be searched at each key.
const MOST_PROCESSES: usize = 256;
const MOST_CANDIDATES: usize = 1_000_000;

pub struct LocalTarget {
    selector: Selector,
    patterns: Vec<String>,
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
