//! The probes of one process, or of one file for all processes, in link sets.
//!
//! A link can be detached only as a whole. So a set is replaced by attaching its successor first,
//! and the programs count a call once while both are attached.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{FunctionId, Probe};

use super::Outcome;
use crate::collect::placement::{File, Placement, Point};
use crate::kernel::{AttachPoint, Link, LinkCloser, ProbeScope, Prober, Program};

/// What attaches and detaches all the link sets of a target.
pub struct Attacher {
    // This field is dropped first, so that the probes are gone before the scheduler hooks are.
    pub closer: LinkCloser,
    pub prober: Prober,
    /// The tag in the probes of the sets that are being attached.
    pub tag: u64,
}

impl Attacher {
    /// Picks a tag that differs from the last one, and from that of the set that is `replaced`.
    fn next_tag(&mut self, replaced: Option<&LinkSet>) {
        self.tag = (self.tag + 1) % Probe::TAGS;
        if replaced.is_some_and(|set| set.tag == self.tag) {
            self.next_tag(None);
        }
    }
}

/// Links, each with the file that it probes.
type FileLinks = Vec<(File, Link)>;

/// Placements whose probes share links, and so are detached together.
struct LinkSet {
    members: Vec<Arc<Placement>>,
    links: FileLinks,
    tag: u64,
}

pub struct LinkSets {
    scope: ProbeScope,
    /// How many placements a new set may have.
    pub set_size: usize,
    wanted: BTreeMap<FunctionId, Vec<Arc<Placement>>>,
    /// The sets of the functions that are probed all the time.
    steady: Vec<LinkSet>,
    windows: HashMap<FunctionId, Vec<LinkSet>>,
    /// The probes on Go's scheduler, which all Go functions share.
    hooks: Option<FileLinks>,
    /// The threads whose exit takes some of the links with it.
    tied_threads: HashSet<u32>,
}

impl LinkSets {
    pub fn new(scope: ProbeScope) -> Self {
        Self {
            scope,
            set_size: 1,
            wanted: BTreeMap::new(),
            steady: Vec::new(),
            windows: HashMap::new(),
            hooks: None,
            tied_threads: HashSet::new(),
        }
    }

    pub fn pid(&self) -> Option<u32> {
        match self.scope {
            ProbeScope::Process { pid, .. } => Some(pid),
            ProbeScope::AllProcesses => None,
        }
    }

    pub fn wanted(&self) -> impl Iterator<Item = &Arc<Placement>> {
        self.wanted.values().flatten()
    }

    /// Leaves exactly `wanted` attached, except for hot functions and any that the kernel refuses.
    pub fn sync(
        &mut self,
        attacher: &mut Attacher,
        scope: ProbeScope,
        wanted: &[Arc<Placement>],
        is_hot: &dyn Fn(FunctionId) -> bool,
    ) -> Outcome {
        let before: HashSet<_> = std::mem::take(&mut self.wanted)
            .into_values()
            .flatten()
            .collect();
        for placement in wanted {
            self.wanted
                .entry(placement.function)
                .or_default()
                .push(Arc::clone(placement));
        }
        self.scope = scope;
        let mut outcome = self.regroup(attacher, is_hot);
        for (refused, _) in &outcome.refused {
            let others = self.wanted.entry(refused.function).or_default();
            others.retain(|placement| placement != refused);
        }
        outcome.added.extend(
            self.wanted()
                .filter(|placement| !before.contains(*placement))
                .cloned(),
        );
        outcome
    }

    /// Brings the steady sets up to date, and reports what the kernel has refused.
    pub fn regroup(
        &mut self,
        attacher: &mut Attacher,
        is_hot: &dyn Fn(FunctionId) -> bool,
    ) -> Outcome {
        let quiet: Vec<_> = self
            .wanted()
            .filter(|placement| !is_hot(placement.function))
            .cloned()
            .collect();
        let is_quiet: HashSet<_> = quiet.iter().collect();
        let stays = |set: &LinkSet| set.members.iter().all(|member| is_quiet.contains(member));
        let mut retired: Vec<_> = self.steady.extract_if(.., |set| !stays(set)).collect();
        // A function that gets other probes keeps the old ones until the new ones are attached.
        // After a gap, the entry of one call would be joined to the exit of another.
        let objects: HashSet<_> = quiet.iter().map(|it| (it.function, &it.object)).collect();
        let goes_on =
            |member: &Arc<Placement>| objects.contains(&(member.function, &member.object));
        let mut outgoing = Vec::new();
        // A set with nothing worth keeping need not wait for the others' successors.
        let unwanted = retired.extract_if(.., |set| !set.members.iter().any(goes_on));
        let mut outcome = Outcome {
            slow_detaches: close(attacher, unwanted.collect()),
            ..Outcome::default()
        };

        self.sync_hooks(attacher, quiet.iter().any(|placement| placement.is_go()));
        for set in retired {
            let kept = set.members.iter().filter(|it| is_quiet.contains(it));
            attacher.next_tag(Some(&set));
            let kept = Vec::from_iter(kept.cloned());
            if !kept.is_empty() {
                let successors = self.attach(attacher, &kept, &mut outcome);
                self.steady.extend(successors);
            }
            if set.members.iter().filter(|it| goes_on(it)).count() > kept.len() {
                outgoing.push(set);
            } else {
                outcome.slow_detaches += close(attacher, vec![set]);
            }
        }

        let refused = outcome.refused.iter().map(|(placement, _)| placement);
        let attached = self.steady.iter().flat_map(|set| &set.members);
        let tried: HashSet<_> = attached.chain(refused).collect();
        let missing = quiet.iter().filter(|placement| !tried.contains(placement));
        let missing: Vec<_> = missing.cloned().collect();
        // Perf-event uprobes come off one by one, so nothing is gained by grouping them.
        let is_grouped =
            attacher.prober.has_uprobe_multi() && !attacher.prober.ties_to_thread(self.scope);
        if !missing.is_empty() {
            attacher.next_tag(None);
        }
        for group in missing.chunks(if is_grouped { self.set_size } else { 1 }) {
            let sets = self.attach(attacher, group, &mut outcome);
            self.steady.extend(sets);
        }
        outcome.slow_detaches += close(attacher, outgoing);
        outcome
    }

    /// Detaches the links in `files` at once, and no others. Returns the functions that had some.
    pub fn detach_from(
        &mut self,
        attacher: &mut Attacher,
        files: &HashSet<File>,
    ) -> Vec<FunctionId> {
        let is_in_files = |(file, _): &(File, Link)| files.contains(file);
        let windows = self.windows.values_mut().flatten();
        for set in self.steady.iter_mut().chain(windows) {
            close_links(attacher, set.links.extract_if(.., |link| is_in_files(link)));
        }
        let hooks = self.hooks.take_if(|hooks| hooks.iter().any(is_in_files));
        close_links(attacher, hooks.into_iter().flatten());
        let is_there =
            |it: &mut Arc<Placement>| it.points.iter().any(|at| files.contains(&at.file));
        let wanted = self.wanted.values_mut();
        let gone = wanted.flat_map(|all| all.extract_if(.., is_there));
        gone.map(|placement| placement.function).collect()
    }

    pub fn open_window(
        &mut self,
        attacher: &mut Attacher,
        function: FunctionId,
        enclosing: &[FunctionId],
    ) -> Result<()> {
        let wanted = enclosing
            .iter()
            .chain([&function])
            .filter_map(|id| self.wanted.get(id));
        let placements: Vec<_> = wanted.flatten().cloned().collect();
        if placements.is_empty() {
            return Ok(());
        }
        self.sync_hooks(
            attacher,
            placements.iter().any(|placement| placement.is_go()),
        );
        let mut outcome = Outcome::default();
        attacher.next_tag(None);
        let sets = self.attach(attacher, &placements, &mut outcome);
        self.windows.entry(function).or_default().extend(sets);
        outcome
            .refused
            .pop()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Detaches a window's probes, and returns how many of them are slow perf-event uprobes.
    pub fn close_window(&mut self, attacher: &mut Attacher, function: FunctionId) -> usize {
        let Some(sets) = self.windows.remove(&function) else {
            return 0;
        };
        let slow = close(attacher, sets);
        self.sync_hooks(attacher, false);
        slow
    }

    /// Whether the end of this thread has taken links with it.
    pub fn is_tied_to(&self, tid: u32) -> bool {
        self.tied_threads.contains(&tid)
    }

    pub fn close(self, attacher: &mut Attacher) {
        let windows = self.windows.into_values().flatten();
        close(attacher, self.steady.into_iter().chain(windows).collect());
        close_links(attacher, self.hooks.into_iter().flatten());
    }

    /// Attaches `group`. One refused probe fails its link, so a failed group is halved to find it.
    fn attach(
        &mut self,
        attacher: &mut Attacher,
        group: &[Arc<Placement>],
        outcome: &mut Outcome,
    ) -> Vec<LinkSet> {
        let points = group
            .iter()
            .flat_map(|member| &member.points)
            .filter(|point| !point.is_hook());
        match (link(attacher, self.scope, points), group) {
            (Ok(links), _) => {
                if let ProbeScope::Process { thread, .. } = self.scope
                    && attacher.prober.ties_to_thread(self.scope)
                {
                    self.tied_threads.insert(thread);
                }
                vec![LinkSet {
                    members: group.to_vec(),
                    links,
                    tag: attacher.tag,
                }]
            }
            (Err(error), _) if has_ended(&error) => Vec::new(),
            (Err(error), [refused]) => {
                outcome.refused.push((Arc::clone(refused), error));
                Vec::new()
            }
            (Err(_), _) => {
                let halves: [_; 2] = group.split_at(group.len() / 2).into();
                halves
                    .into_iter()
                    .flat_map(|half| self.attach(attacher, half, outcome))
                    .collect()
            }
        }
    }

    /// Keeps Go's scheduler hooks attached while any Go function is, or is `coming`.
    fn sync_hooks(&mut self, attacher: &mut Attacher, coming: bool) {
        if self.hooks.is_none() && coming {
            let points = self
                .wanted()
                .flat_map(|placement| &placement.points)
                .filter(|point| point.is_hook());
            match link(attacher, self.scope, points) {
                Ok(links) => self.hooks = Some(links),
                Err(error) if has_ended(&error) => {}
                Err(error) => tracing::warn!("cannot follow goroutine switches: {error:#}"),
            }
        } else if self.hooks.is_some() && !coming {
            let sets = self.steady.iter().chain(self.windows.values().flatten());
            if !sets
                .flat_map(|set| &set.members)
                .any(|member| member.is_go())
            {
                close_links(attacher, self.hooks.take().into_iter().flatten());
            }
        }
    }
}

/// Detaches `sets`, entries first, since an entry arms a uretprobe. Returns how many of the probes
/// are perf-event uprobes.
fn close(attacher: &mut Attacher, sets: Vec<LinkSet>) -> usize {
    let links = sets.iter().flat_map(|set| &set.links);
    let probes = links.map(|(_, link)| match link {
        Link::Perf(probes) => probes.len(),
        Link::Multi(_) => 0,
    });
    let slow = probes.sum();
    let reversed = sets.into_iter().flat_map(|set| set.links.into_iter().rev());
    close_links(attacher, reversed);
    slow
}

fn close_links(attacher: &mut Attacher, links: impl IntoIterator<Item = (File, Link)>) {
    attacher
        .closer
        .close(links.into_iter().map(|(_, link)| link));
}

fn has_ended(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.raw_os_error() == Some(libc::ESRCH))
}

/// Makes one link for each program and file, exits first. After a failure none of them stays.
fn link<'a>(
    attacher: &mut Attacher,
    scope: ProbeScope,
    points: impl Iterator<Item = &'a Point>,
) -> Result<FileLinks> {
    let mut groups = BTreeMap::<Program, HashMap<&File, Vec<&Point>>>::new();
    for point in points {
        let files = groups.entry(point.program).or_default();
        files.entry(&point.file).or_default().push(point);
    }
    let mut links = Vec::new();
    for (program, files) in groups {
        for (file, sites) in files {
            let sites = without_repeats(sites).map(|point| AttachPoint {
                offset: point.offset,
                semaphore: point.semaphore,
                probe: point.probe.tagged(attacher.tag),
                epilogue: point.epilogue,
            });
            let sites: Vec<_> = sites.collect();
            match attacher
                .prober
                .attach(program, file.0.file(), &sites, scope)
            {
                Ok(link) => links.push((file.clone(), link)),
                Err(error) => {
                    close_links(attacher, links);
                    return Err(error);
                }
            }
        }
    }
    Ok(links)
}

/// Leaves out the probes that another on the same instruction stands for. Any exit probe ends the
/// calls of the functions that only borrow its site, and Go's functions all have the same hooks.
fn without_repeats(mut points: Vec<&Point>) -> impl Iterator<Item = &Point> {
    let is_borrowed = |it: &Point| it.program != Program::Enter && it.probe.has(Probe::BORROWED);
    points.sort_by_key(|it| (it.offset, it.epilogue, is_borrowed(it), it.probe.0));
    points.dedup_by(|next, kept| {
        (next.offset, next.epilogue) == (kept.offset, kept.epilogue)
            && (is_borrowed(next) || next.probe == kept.probe)
    });
    points.into_iter()
}
