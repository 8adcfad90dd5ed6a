//! The probes of one process, or of one file for all processes, in link sets.
//!
//! A link comes off only as a whole. So a set is replaced by placing its successor first, and the
//! programs count a call once while both are there.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::Cookie;

use super::placement::{File, Placement, Point};
use crate::binary::FileOffset;
use crate::kernel::{Instance, Link, Program, Reach, Reaper};

/// What all attachments of a target work with.
pub struct Rigger {
    // Declared first, so that the probes are gone before the hooks are.
    pub reaper: Reaper,
    pub instance: Instance,
    sets_made: u64,
}

impl Rigger {
    pub fn new(instance: Instance) -> Self {
        Self {
            reaper: Reaper::default(),
            instance,
            sets_made: 0,
        }
    }
}

struct LinkSet {
    members: Vec<Arc<Placement>>,
    links: Vec<Link>,
    /// The thread whose end takes the links with it.
    anchor: Option<u32>,
}

#[derive(Default)]
pub struct Attachment {
    sets: Vec<LinkSet>,
    /// The probes on Go's scheduler, which its functions share.
    hooks: Option<(Vec<Point>, Vec<Link>)>,
}

/// What [`Attachment::sync`] has done.
#[derive(Default)]
pub struct Outcome {
    /// Those that had no probes before.
    pub added: Vec<Arc<Placement>>,
    pub refused: Vec<(Arc<Placement>, anyhow::Error)>,
}

impl Attachment {
    /// Leaves exactly `wanted` in place, but for any that the kernel refuses.
    pub fn sync(
        &mut self,
        rigger: &mut Rigger,
        reach: Reach,
        wanted: &[Arc<Placement>],
    ) -> Outcome {
        let is_wanted: HashSet<&Placement> = wanted.iter().map(|placement| &**placement).collect();
        let (kept, retired): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.sets).into_iter().partition(|set| {
                set.members
                    .iter()
                    .all(|member| is_wanted.contains(&**member))
            });
        let members = |sets: &[LinkSet]| -> HashSet<_> {
            sets.iter().flat_map(|set| set.members.clone()).collect()
        };
        let (in_place, had_probes) = (members(&kept), members(&retired));
        let missing: Vec<_> = wanted
            .iter()
            .filter(|placement| !in_place.contains(*placement))
            .cloned()
            .collect();
        self.sets = kept;

        let mut outcome = Outcome::default();
        if let Err(error) = self.sync_hooks(rigger, reach, wanted) {
            tracing::warn!(
                "cannot follow goroutine switches, so their events are left out: {error:#}"
            );
        }
        let first_new = self.sets.len();
        // Perf-event uprobes come off one by one, so nothing is gained by grouping them.
        let size = if rigger.instance.has_uprobe_multi() {
            missing.len().max(1)
        } else {
            1
        };
        for group in missing.chunks(size) {
            self.attach(rigger, reach, group, &mut outcome);
        }
        let placed = self.sets[first_new..].iter().flat_map(|set| &set.members);
        outcome.added = placed
            .filter(|member| !had_probes.contains(*member))
            .cloned()
            .collect();
        retired.into_iter().for_each(|set| set.close(rigger));
        outcome
    }

    /// Forgets the sets that ended with thread `tid`, and returns whether there were any.
    pub fn thread_ended(&mut self, rigger: &mut Rigger, tid: u32) -> bool {
        let gone: Vec<_> = self
            .sets
            .extract_if(.., |set| set.anchor == Some(tid))
            .collect();
        let any = !gone.is_empty();
        gone.into_iter().for_each(|set| set.close(rigger));
        if any {
            rigger
                .reaper
                .close(self.hooks.take().into_iter().flat_map(|(_, links)| links));
        }
        any
    }

    pub fn close(mut self, rigger: &mut Rigger) {
        self.sync(rigger, Reach::Everyone, &[]);
    }

    /// One refused probe fails its whole link, so a failed group is halved until it is found.
    fn attach(
        &mut self,
        rigger: &mut Rigger,
        reach: Reach,
        group: &[Arc<Placement>],
        outcome: &mut Outcome,
    ) {
        let points = group
            .iter()
            .flat_map(|member| &member.points)
            .filter(|point| !is_hook(point));
        match link(rigger, reach, points) {
            Ok(links) => {
                let anchor = match reach {
                    Reach::Process { thread, .. } if rigger.instance.ties_to_thread(reach) => {
                        Some(thread)
                    }
                    _ => None,
                };
                self.sets.push(LinkSet {
                    members: group.to_vec(),
                    links,
                    anchor,
                });
            }
            Err(error) if has_ended(&error) => {}
            Err(error) if group.len() == 1 => outcome.refused.push((Arc::clone(&group[0]), error)),
            Err(_) => {
                let (first, second) = group.split_at(group.len() / 2);
                self.attach(rigger, reach, first, outcome);
                self.attach(rigger, reach, second, outcome);
            }
        }
    }

    fn sync_hooks(
        &mut self,
        rigger: &mut Rigger,
        reach: Reach,
        wanted: &[Arc<Placement>],
    ) -> Result<()> {
        let mut points: Vec<Point> = Vec::new();
        for point in wanted
            .iter()
            .flat_map(|placement| &placement.points)
            .filter(|point| is_hook(point))
        {
            if !points.contains(point) {
                points.push(point.clone());
            }
        }
        if self.hooks.as_ref().map_or(&[][..], |(placed, _)| placed) != points {
            rigger
                .reaper
                .close(self.hooks.take().into_iter().flat_map(|(_, links)| links));
            match link(rigger, reach, points.iter()) {
                Err(error) if has_ended(&error) => {}
                links => self.hooks = Some((points, links?)),
            }
        }
        Ok(())
    }
}

impl LinkSet {
    fn close(self, rigger: &mut Rigger) {
        rigger.reaper.close(self.links.into_iter().rev());
    }
}

fn is_hook(point: &Point) -> bool {
    matches!(point.program, Program::GoPause | Program::GoResume)
}

fn has_ended(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.raw_os_error() == Some(libc::ESRCH))
}

/// One link for each program and file, exits first. On failure none stays.
fn link<'a>(
    rigger: &mut Rigger,
    reach: Reach,
    points: impl Iterator<Item = &'a Point>,
) -> Result<Vec<Link>> {
    rigger.sets_made += 1;
    let mut groups = BTreeMap::<Program, HashMap<&File, BTreeMap<FileOffset, Cookie>>>::new();
    for point in points {
        let sites = groups
            .entry(point.program)
            .or_default()
            .entry(&point.file)
            .or_default();
        // One probe on a return ends the calls of every function that shares it.
        if sites
            .get(&point.offset)
            .is_none_or(|cookie| cookie.has(Cookie::BORROWED))
        {
            sites.insert(point.offset, point.cookie.tagged(rigger.sets_made));
        }
    }
    let mut links = Vec::new();
    for (program, files) in groups {
        for (file, sites) in files {
            let sites: Vec<_> = sites.into_iter().collect();
            match rigger
                .instance
                .attach(program, file.0.file(), &sites, reach)
            {
                Ok(link) => links.push(link),
                Err(error) => {
                    rigger.reaper.close(links);
                    return Err(error);
                }
            }
        }
    }
    Ok(links)
}
