//! The probes of one process, or of one file for all processes, in link sets.
//!
//! A link comes off only as a whole. So a set is replaced by placing its successor first, and the
//! programs count a call once while both are there.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{Cookie, FunctionId};

use super::Outcome;
use crate::collect::placement::{File, Placement, Point};
use crate::kernel::{Link, Prober, Program, Reach, Reaper, Spot};

/// What all link sets of a target are made with.
pub struct Tools {
    // Declared first, so that the probes are gone before the hooks are.
    pub reaper: Reaper,
    pub prober: Prober,
    /// Of the sets that are being made.
    pub tag: u64,
}

impl Tools {
    /// Picks one that differs from the last, and from that of the set which the new ones replace.
    fn next_tag(&mut self, replaced: Option<&LinkSet>) {
        self.tag = (self.tag + 1) % Cookie::TAGS;
        if replaced.is_some_and(|set| set.tag == self.tag) {
            self.next_tag(None);
        }
    }
}

/// Each with the file that it is in.
type Links = Vec<(File, Link)>;

struct LinkSet {
    members: Vec<Arc<Placement>>,
    links: Links,
    tag: u64,
}

pub struct LinkSets {
    reach: Reach,
    /// How many placements a new set may have.
    pub set_size: usize,
    wanted: BTreeMap<FunctionId, Vec<Arc<Placement>>>,
    /// Of the functions that are probed all the time.
    steady: Vec<LinkSet>,
    windows: HashMap<FunctionId, Vec<LinkSet>>,
    /// The probes on Go's scheduler, which its functions share.
    hooks: Option<Links>,
    /// The threads whose end takes some of the links with it.
    anchors: HashSet<u32>,
}

impl LinkSets {
    pub fn new(reach: Reach) -> Self {
        Self {
            reach,
            set_size: 1,
            wanted: BTreeMap::new(),
            steady: Vec::new(),
            windows: HashMap::new(),
            hooks: None,
            anchors: HashSet::new(),
        }
    }

    pub fn pid(&self) -> Option<u32> {
        match self.reach {
            Reach::Process { pid, .. } => Some(pid),
            Reach::Everyone => None,
        }
    }

    pub fn wanted(&self) -> impl Iterator<Item = &Arc<Placement>> {
        self.wanted.values().flatten()
    }

    /// Leaves exactly `wanted` in place, but for the hot functions and any that the kernel refuses.
    pub fn sync(
        &mut self,
        tools: &mut Tools,
        reach: Reach,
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
        self.reach = reach;
        let mut outcome = self.regroup(tools, is_hot);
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
    pub fn regroup(&mut self, tools: &mut Tools, is_hot: &dyn Fn(FunctionId) -> bool) -> Outcome {
        let quiet: Vec<_> = self
            .wanted()
            .filter(|placement| !is_hot(placement.function))
            .cloned()
            .collect();
        let is_quiet: HashSet<_> = quiet.iter().collect();
        let stays = |set: &LinkSet| set.members.iter().all(|member| is_quiet.contains(member));
        let mut retired: Vec<_> = self.steady.extract_if(.., |set| !stays(set)).collect();
        // A function that gets other probes keeps the old ones until then. After a gap, the entry
        // of one call would be joined to the exit of another.
        let homes: HashSet<_> = quiet.iter().map(|it| (it.function, &it.home)).collect();
        let goes_on = |member: &Arc<Placement>| homes.contains(&(member.function, &member.home));
        let mut outgoing = Vec::new();
        // A set with nothing worth keeping need not wait for the others' successors.
        let unwanted = retired.extract_if(.., |set| !set.members.iter().any(goes_on));
        let mut outcome = Outcome {
            slow_detaches: close(tools, unwanted.collect()),
            ..Outcome::default()
        };

        self.sync_hooks(tools, quiet.iter().any(|placement| placement.is_go()));
        for set in retired {
            let kept = set
                .members
                .iter()
                .filter(|member| is_quiet.contains(member));
            tools.next_tag(Some(&set));
            let kept = Vec::from_iter(kept.cloned());
            if !kept.is_empty() {
                let successors = self.attach(tools, &kept, &mut outcome);
                self.steady.extend(successors);
            }
            if set.members.iter().filter(|it| goes_on(it)).count() > kept.len() {
                outgoing.push(set);
            } else {
                outcome.slow_detaches += close(tools, vec![set]);
            }
        }

        let refused = outcome.refused.iter().map(|(placement, _)| placement);
        let tried: HashSet<_> = (self.steady.iter().flat_map(|set| &set.members))
            .chain(refused)
            .collect();
        let missing = quiet.iter().filter(|placement| !tried.contains(placement));
        let missing: Vec<_> = missing.cloned().collect();
        // Perf-event uprobes come off one by one, so nothing is gained by grouping them.
        let is_grouped =
            tools.prober.has_uprobe_multi() && !tools.prober.ties_to_thread(self.reach);
        if !missing.is_empty() {
            tools.next_tag(None);
        }
        for group in missing.chunks(if is_grouped { self.set_size } else { 1 }) {
            let sets = self.attach(tools, group, &mut outcome);
            self.steady.extend(sets);
        }
        outcome.slow_detaches += close(tools, outgoing);
        outcome
    }

    /// Takes off the links in `files` at once, and no others. Returns the functions that had some.
    pub fn strip(&mut self, tools: &mut Tools, files: &HashSet<File>) -> Vec<FunctionId> {
        let is_stripped = |(file, _): &(File, Link)| files.contains(file);
        let sets = (self.steady.iter_mut()).chain(self.windows.values_mut().flatten());
        for set in sets {
            reap(tools, set.links.extract_if(.., |link| is_stripped(link)));
        }
        let hooks = self.hooks.take_if(|hooks| hooks.iter().any(is_stripped));
        reap(tools, hooks.into_iter().flatten());
        let is_there =
            |it: &mut Arc<Placement>| it.points.iter().any(|at| files.contains(&at.file));
        let gone = (self.wanted.values_mut()).flat_map(|all| all.extract_if(.., is_there));
        gone.map(|placement| placement.function).collect()
    }

    pub fn open_window(
        &mut self,
        tools: &mut Tools,
        function: FunctionId,
        escorts: &[FunctionId],
    ) -> Result<()> {
        let wanted = escorts
            .iter()
            .chain([&function])
            .filter_map(|id| self.wanted.get(id));
        let placements: Vec<_> = wanted.flatten().cloned().collect();
        if placements.is_empty() {
            return Ok(());
        }
        self.sync_hooks(tools, placements.iter().any(|placement| placement.is_go()));
        let mut outcome = Outcome::default();
        tools.next_tag(None);
        let sets = self.attach(tools, &placements, &mut outcome);
        self.windows.entry(function).or_default().extend(sets);
        outcome
            .refused
            .pop()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Returns how many of its probes are perf events, which are slow to come off.
    pub fn close_window(&mut self, tools: &mut Tools, function: FunctionId) -> usize {
        let Some(sets) = self.windows.remove(&function) else {
            return 0;
        };
        let slow = close(tools, sets);
        self.sync_hooks(tools, false);
        slow
    }

    /// Whether the end of this thread has taken links with it.
    pub fn hung_on(&self, tid: u32) -> bool {
        self.anchors.contains(&tid)
    }

    pub fn close(self, tools: &mut Tools) {
        close(
            tools,
            self.steady
                .into_iter()
                .chain(self.windows.into_values().flatten())
                .collect(),
        );
        reap(tools, self.hooks.into_iter().flatten());
    }

    /// One refused probe fails its whole link, so a failed group is halved until it is found.
    fn attach(
        &mut self,
        tools: &mut Tools,
        group: &[Arc<Placement>],
        outcome: &mut Outcome,
    ) -> Vec<LinkSet> {
        let points = group
            .iter()
            .flat_map(|member| &member.points)
            .filter(|point| !point.is_hook());
        match (link(tools, self.reach, points), group) {
            (Ok(links), _) => {
                if let Reach::Process { thread, .. } = self.reach
                    && tools.prober.ties_to_thread(self.reach)
                {
                    self.anchors.insert(thread);
                }
                vec![LinkSet {
                    members: group.to_vec(),
                    links,
                    tag: tools.tag,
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
                    .flat_map(|half| self.attach(tools, half, outcome))
                    .collect()
            }
        }
    }

    /// Keeps the hooks on while any Go function is, or is about to be.
    fn sync_hooks(&mut self, tools: &mut Tools, coming: bool) {
        if self.hooks.is_none() && coming {
            let points = self
                .wanted()
                .flat_map(|placement| &placement.points)
                .filter(|point| point.is_hook());
            match link(tools, self.reach, points) {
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
                reap(tools, self.hooks.take().into_iter().flatten());
            }
        }
    }
}

/// Entries first, since they make the traps that follow. Returns how many probes are perf events.
fn close(tools: &mut Tools, sets: Vec<LinkSet>) -> usize {
    let links = sets.iter().flat_map(|set| &set.links);
    let slow = links
        .map(|(_, link)| {
            if let Link::Perf(probes) = link {
                probes.len()
            } else {
                0
            }
        })
        .sum();
    reap(
        tools,
        sets.into_iter().flat_map(|set| set.links.into_iter().rev()),
    );
    slow
}

fn reap(tools: &mut Tools, links: impl IntoIterator<Item = (File, Link)>) {
    tools.reaper.close(links.into_iter().map(|(_, link)| link));
}

fn has_ended(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.raw_os_error() == Some(libc::ESRCH))
}

/// One link for each program and file, exits first. On failure none stays.
fn link<'a>(
    tools: &mut Tools,
    reach: Reach,
    points: impl Iterator<Item = &'a Point>,
) -> Result<Links> {
    let mut groups = BTreeMap::<Program, HashMap<&File, BTreeMap<_, Spot>>>::new();
    for point in points {
        let sites = groups
            .entry(point.program)
            .or_default()
            .entry(&point.file)
            .or_default();
        // One probe on a return ends the calls of every function that shares it. Each region
        // needs its own.
        let region = (point.program == Program::Pass).then(|| point.cookie.function());
        let key = (point.offset, region);
        if (sites.get(&key)).is_none_or(|spot| spot.cookie.has(Cookie::BORROWED)) {
            let spot = Spot {
                offset: point.offset,
                semaphore: point.semaphore,
                cookie: point.cookie.tagged(tools.tag),
            };
            sites.insert(key, spot);
        }
    }
    let mut links = Vec::new();
    for (program, files) in groups {
        for (file, sites) in files {
            let sites: Vec<_> = sites.into_values().collect();
            match tools.prober.attach(program, file.0.file(), &sites, reach) {
                Ok(link) => links.push((file.clone(), link)),
                Err(error) => {
                    reap(tools, links);
                    return Err(error);
                }
            }
        }
    }
    Ok(links)
}
