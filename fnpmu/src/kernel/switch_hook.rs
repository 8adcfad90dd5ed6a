//! The one hook on context switches, which all targets share.
//!
//! Every switch on the host runs the hook, so its cost must not grow with the number of targets.
//! Each loaded object has a seat, and the hook jumps to that object's program only for the switches
//! of its own threads. It is attached only while some seat follows switches.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{Array, Map, MapData, ProgramArray};
use aya::programs::raw_trace_point::RawTracePointLink;
use fnpmu_common::Settings;

use super::aya_gaps::reuse_map;
use super::instance::hook;
use super::lock;

const MAPS: [&str; 3] = ["HOOK_FILTER", "HOOK_FOLLOWERS", "HOOK_PROGRAMS"];

/// There is a second hook only when all seats of the first are taken.
static HOOKS: Mutex<Vec<Weak<Mutex<Hook>>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Hook {
    /// A bit for each seat that is taken, and for each that follows switches.
    taken: u32,
    followers: u32,
    link: Option<RawTracePointLink>,
    /// The maps of [`MAPS`], once an object has been loaded.
    maps: Vec<OwnedFd>,
}

pub(super) struct Seat {
    pub index: u32,
    hook: Arc<Mutex<Hook>>,
    /// Whether it also has a hook of its own on wake-ups while it follows switches.
    follows_wake_ups: bool,
    wake_ups: Option<RawTracePointLink>,
}

impl Seat {
    pub fn new() -> Self {
        let mut hooks = lock(&HOOKS);
        hooks.retain(|hook| hook.strong_count() > 0);
        let has_room = |hook: &Arc<_>| Hook::free_seat(&lock(hook)) < Settings::HOOK_SEATS;
        let found = hooks.iter().filter_map(Weak::upgrade).find(has_room);
        let hook = found.unwrap_or_else(|| {
            let hook = Arc::default();
            hooks.push(Arc::downgrade(&hook));
            hook
        });
        let index = lock(&hook).free_seat();
        lock(&hook).taken |= 1 << index;
        Self {
            index,
            hook,
            follows_wake_ups: false,
            wake_ups: None,
        }
    }

    pub fn follow_wake_ups(&mut self, ebpf: &mut Ebpf) -> Result<()> {
        self.follows_wake_ups = true;
        Ok(hook(ebpf, "fnpmu_wake")?.load()?)
    }

    /// Has `ebpf` use the hook's maps, and puts its programs in this seat. Call it before any other
    /// of its programs is loaded.
    pub fn load(&self, ebpf: &mut Ebpf) -> Result<()> {
        let shared = &mut *lock(&self.hook);
        for (index, name) in MAPS.into_iter().enumerate() {
            let Some(Map::Array(map) | Map::ProgramArray(map)) = ebpf.map_mut(name) else {
                bail!("no BPF map {name}");
            };
            match shared.maps.get(index) {
                Some(existing) => reuse_map(map, existing.as_fd())?,
                None => shared.maps.push(map.fd().as_fd().try_clone_to_owned()?),
            }
        }
        hook(ebpf, "fnpmu_hook")?.load()?;
        for (name, index) in self.programs() {
            let program = hook(ebpf, name)?;
            program.load()?;
            shared.programs()?.set(index, program.fd()?, 0)?;
        }
        Ok(())
    }

    /// The programs that the hook jumps to, with their places in `HOOK_PROGRAMS`.
    fn programs(&self) -> [(&'static str, u32); 2] {
        [
            ("fnpmu_switch", self.index),
            ("fnpmu_passed_switch", Settings::HOOK_SEATS + self.index),
        ]
    }

    pub fn follow(&mut self, ebpf: &mut Ebpf, is_on: bool) -> Result<()> {
        if !is_on {
            self.wake_ups = None;
        } else if self.follows_wake_ups && self.wake_ups.is_none() {
            self.wake_ups = Some(attach(ebpf, "fnpmu_wake", "sched_wakeup")?);
        }
        let shared = &mut *lock(&self.hook);
        if is_on && shared.link.is_none() {
            // Any object's copy will do, and the link keeps it loaded.
            shared.link = Some(attach(ebpf, "fnpmu_hook", "sched_switch")?);
        }
        shared.set_follower(self.index, is_on)
    }

    /// How many seats follow switches, if this one does.
    pub fn sharers(&self) -> u32 {
        (lock(&self.hook).followers | 1 << self.index).count_ones()
    }
}

fn attach(ebpf: &mut Ebpf, program: &str, tracepoint: &str) -> Result<RawTracePointLink> {
    let program = hook(ebpf, program)?;
    let link = program.attach(tracepoint);
    let link = link.with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
    Ok(program.take_link(link)?)
}

impl Drop for Seat {
    fn drop(&mut self) {
        let shared = &mut *lock(&self.hook);
        let _ = shared.set_follower(self.index, false);
        for (_, index) in self.programs() {
            let _ = shared.programs().map(|mut it| it.clear_index(&index));
        }
        shared.taken &= !(1 << self.index);
    }
}

impl Hook {
    fn free_seat(&self) -> u32 {
        self.taken.trailing_ones()
    }

    fn map(&self, name: &str) -> Result<MapData> {
        let mut maps = MAPS.iter().zip(&self.maps);
        let (_, map) = maps.find(|(it, _)| **it == name).context("no map")?;
        Ok(MapData::from_fd(map.try_clone()?)?)
    }

    fn programs(&self) -> Result<ProgramArray<MapData>> {
        Ok(Map::ProgramArray(self.map("HOOK_PROGRAMS")?).try_into()?)
    }

    fn set_follower(&mut self, seat: u32, is_on: bool) -> Result<()> {
        let followers = self.followers & !(1 << seat) | u32::from(is_on) << seat;
        if followers != self.followers {
            let mut map: Array<_, u64> = Map::Array(self.map("HOOK_FOLLOWERS")?).try_into()?;
            map.set(0, u64::from(followers), 0)?;
            self.followers = followers;
        }
        if followers == 0 {
            self.link = None;
        }
        Ok(())
    }
}
