//! Turns what the BPF programs have read for a target's keys into numbers, strings and names.

mod frames;
mod spaces;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{
    Cause, FrameWord, FunctionId, GROUP_KEYS, GroupId, KeySettings, Outcome, Place, Value,
    ValueKey, WAIT_KEY, Wait,
};
use syscalls::Sysno;

use self::spaces::Spaces;
use super::TargetSpec;
use crate::kernel::{KeyMaps, Maps, Needs};
use crate::model::{CUT, GroupKey, KeyValue, LongestWait, UNKNOWN, UNREADABLE, WaitState};
use crate::plan::{Key, KeyKind, Keys, Shape};
use crate::process::Loaded;

/// How many different addresses one name may stand for, on average, before the kernel's cap is met.
const ADDRESSES_PER_NAME: usize = 4;
/// The kernel admits this many values beyond the cap, among which the daemon finds new groups.
const LEAST_SPARE_VALUES: usize = 1024;

impl TargetSpec {
    /// The settings, beside the keys, that a [`KeyReader`] and its programs are made for.
    pub(super) fn keys_depend_on(&self) -> impl PartialEq {
        (
            self.max_groups,
            self.request.inlined,
            self.request.regions.is_empty(),
        )
    }

    /// Whether each of the slowest calls gets its longest wait.
    pub(super) fn keeps_waits(&self) -> bool {
        self.off_cpu && self.slowest
    }

    pub(super) fn needs(&self) -> Needs {
        let keys = &self.request.keys;
        let values = keys.by.iter().map(|key| match key.names_frames() {
            true => ADDRESSES_PER_NAME * self.max_groups,
            false => self.max_groups,
        });
        let settings = KeySettings {
            max_groups: (values.sum::<usize>() + LEAST_SPARE_VALUES) as u64,
            grouping: keys.by.len() as u64,
            shown: keys.show.len() as u64,
            has_sources: keys.any(Key::has_source).into(),
            has_results: keys.any(Key::is_result).into(),
            keeps_waits: self.keeps_waits().into(),
            seed: fastrand::u64(..),
            ..KeySettings::default()
        };
        Needs {
            filtered: self.fires_in_other_processes(),
            times_waits: self.off_cpu,
            keys: if keys.is_empty() && !self.keeps_waits() {
                KeySettings::default()
            } else {
                settings
            },
            names_frames: keys.any(Key::names_frames) || self.keeps_waits(),
        }
    }
}

pub struct KeyReader {
    keys: Keys,
    keeps_waits: bool,
    spaces: Option<Spaces>,
    /// What each of the kernel's groups has been found to mean, and the links of its chain.
    known: HashMap<(FunctionId, GroupId), (Arc<GroupKey>, Vec<GroupId>)>,
}

impl KeyReader {
    pub fn new(spec: &TargetSpec) -> Self {
        let (request, keys) = (&spec.request, &spec.request.keys);
        // The caller of a region is one frame further up.
        let unwinds = keys.has_stack() || !request.regions.is_empty() || spec.keeps_waits();
        Self {
            keys: keys.clone(),
            keeps_waits: spec.keeps_waits(),
            spaces: (spec.needs().names_frames).then(|| Spaces::new(unwinds, request.inlined)),
            known: HashMap::new(),
        }
    }

    pub fn note_process(&mut self, pid: u32, loaded: &Loaded, maps: &KeyMaps) -> Result<()> {
        (self.spaces.iter_mut()).try_for_each(|it| it.note_process(pid, loaded, maps))
    }

    /// Returns the values of a group of the function with this `label`, unless they are gone.
    pub fn group(
        &mut self,
        (function, label): (FunctionId, &str),
        group: GroupId,
        maps: &KeyMaps,
    ) -> Result<Option<Arc<GroupKey>>> {
        if let Some((key, _)) = self.known.get(&(function, group)) {
            return Ok(Some(Arc::clone(key)));
        }
        let (mut key, mut links, mut next) = (GroupKey::default(), Vec::new(), group);
        for _ in 0..self.keys.by.len() {
            let Some(value) = maps.groups.get(next)? else {
                return Ok(None);
            };
            key.0.extend(self.decode(&value, label, maps)?);
            links.push(std::mem::replace(&mut next, GroupId(value.parent.get())));
        }
        let (key, _) = self
            .known
            .entry((function, group))
            .or_insert((Arc::new(key), links));
        Ok(Some(Arc::clone(key)))
    }

    /// Returns the shown keys of one slowest call. Those that `values` lacks are unknown.
    pub fn shown<'a>(
        &mut self,
        values: impl Iterator<Item = &'a Value>,
        label: &str,
        maps: &KeyMaps,
    ) -> Result<GroupKey> {
        let unknown = |key: &Key| (Arc::clone(&key.typed), KeyValue::text(UNKNOWN));
        let mut shown = GroupKey(self.keys.show.iter().map(unknown).collect());
        for value in values.filter(|it| usize::from(it.key.get()) != WAIT_KEY) {
            shown.0.extend(self.decode(value, label, maps)?);
        }
        Ok(shown)
    }

    /// Returns the longest wait among the `values` of one slowest call.
    pub fn wait<'a>(
        &mut self,
        mut values: impl Iterator<Item = &'a Value>,
        maps: &KeyMaps,
    ) -> Result<Option<LongestWait>> {
        let value = values.find(|it| usize::from(it.key.get()) == WAIT_KEY);
        let Some((value, spaces)) = value.zip(self.spaces.as_mut()) else {
            return Ok(None);
        };
        note_if_cut(value, spaces, maps)?;
        let wait = Wait(value.parent.get());
        Ok(Some(LongestWait {
            ns: wait.ns(),
            state: if wait.is_runnable() {
                WaitState::Runnable
            } else {
                WaitState::Blocked
            },
            syscall: match wait.cause() {
                Cause::SystemCall(number) => Some(
                    Sysno::new(number as usize)
                        .map_or_else(|| number.to_string(), |it| it.name().into()),
                ),
                Cause::None | Cause::PageFault => None,
            },
            page_fault: wait.cause() == Cause::PageFault,
            stack: stack(value, "", spaces),
        }))
    }

    /// The indexes of the values that a slowest call can have.
    pub fn shown_keys(&self) -> impl Iterator<Item = usize> + Clone {
        (GROUP_KEYS..GROUP_KEYS + self.keys.show.len()).chain(self.keeps_waits.then_some(WAIT_KEY))
    }

    fn decode(
        &mut self,
        value: &Value,
        label: &str,
        maps: &KeyMaps,
    ) -> Result<Option<(Arc<str>, KeyValue)>> {
        let found = self
            .keys
            .numbered()
            .find(|(index, _)| *index == usize::from(value.key.get()));
        let Some((_, key)) = found else {
            return Ok(None);
        };
        let decoded = match (value.outcome.get(), &key.kind, &mut self.spaces) {
            (Outcome::UNKNOWN, ..) => None,
            (Outcome::UNREADABLE, ..) => Some(KeyValue::text(UNREADABLE)),
            (_, KeyKind::Value(_, Shape::Number { .. }), _) => {
                Some(KeyValue::Number(value.words[0].get() as i64))
            }
            (_, KeyKind::Value(_, Shape::Text { .. }), _) => {
                let bytes = value.words.iter().flat_map(|word| word.get().to_le_bytes());
                let bytes = Vec::from_iter(bytes.take(value.length.get() as usize));
                Some(KeyValue::from_target(&String::from_utf8_lossy(&bytes)))
            }
            (_, kind, Some(spaces)) => {
                note_if_cut(value, spaces, maps)?;
                match kind {
                    KeyKind::Stack => Some(KeyValue::Frames(stack(value, label, spaces))),
                    _ => nearest(value, label, matches!(kind, KeyKind::Site), spaces),
                }
            }
            _ => None,
        };
        let decoded = decoded.unwrap_or_else(|| KeyValue::text(UNKNOWN));
        Ok(Some((Arc::clone(&key.typed), decoded)))
    }

    /// Lists the values that threads and goroutines keep. Call it before the threads are read.
    pub fn kept_values(&self, maps: &KeyMaps) -> Result<Vec<ValueKey>> {
        let mut kept = Vec::new();
        if self.keys.any(|key| key.has_source() || key.is_result()) || self.shown_keys().count() > 0
        {
            maps.values.for_each(|key, _| {
                kept.extend((!key.is_slow_calls()).then_some(*key));
                Ok(())
            })?;
        }
        Ok(kept)
    }

    /// See [`Spaces::tidy`].
    pub fn tidy(
        &mut self,
        is_live: impl Fn(u32) -> bool,
        since_ns: u64,
        maps: &KeyMaps,
    ) -> Result<()> {
        (self.spaces.iter_mut()).try_for_each(|it| it.tidy(&is_live, since_ns, maps))
    }

    /// Makes room in the kernel: deletes its groups, but for those that are `open` or `is_listed`.
    pub fn sweep(
        &mut self,
        open: &HashSet<GroupId>,
        is_listed: impl Fn(FunctionId, &GroupKey) -> bool,
        maps: &Maps,
    ) -> Result<()> {
        self.known
            .retain(|(function, _), (key, _)| is_listed(*function, key));
        let listed = HashSet::<_>::from_iter(self.known.values().flat_map(|(_, links)| links));
        let is_current = |frame| self.spaces.as_ref().is_some_and(|it| it.is_current(frame));
        let mut swept = HashMap::new();
        maps.keys.groups.for_each(|group, value| {
            let is_kept =
                listed.contains(group) && frames_of(value).all(is_current) || open.contains(group);
            swept.extend((!is_kept).then(|| (*group, FunctionId(value.function.get()))));
            Ok(())
        })?;
        for (group, function) in &swept {
            maps.keys.groups.remove(*group)?;
            maps.shared_state.release_groups(*function, 1);
        }
        self.known
            .retain(|(_, group), _| !swept.contains_key(group));
        Ok(())
    }
}

/// The frames of a value, innermost first. A number or a string has none.
fn frames_of(value: &Value) -> impl DoubleEndedIterator<Item = FrameWord> + ExactSizeIterator {
    let has_frames = [Place::CALLERS, Place::FRAMES].contains(&value.place.get())
        && value.outcome.get() != Outcome::UNKNOWN;
    let count = if has_frames {
        value.length.get() as usize
    } else {
        0
    };
    value
        .words
        .iter()
        .take(count)
        .map(|word| FrameWord(word.get()))
}

fn note_if_cut(value: &Value, spaces: &mut Spaces, maps: &KeyMaps) -> Result<()> {
    let last = frames_of(value)
        .next_back()
        .filter(|_| value.outcome.get() == Outcome::CUT);
    last.map_or(Ok(()), |last| spaces.note_cut(last, maps))
}

fn stack(value: &Value, label: &str, spaces: &mut Spaces) -> Vec<Arc<str>> {
    let mut frames = Vec::from_iter((value.outcome.get() == Outcome::CUT).then(|| CUT.into()));
    for (depth, frame) in frames_of(value).enumerate().rev() {
        let is_probed_place = depth == 0 && value.place.get() == Place::FRAMES;
        match spaces.place(frame, value.pid.get()) {
            Some((names, address)) if is_probed_place => {
                frames.extend(names.frames_around(address, label))
            }
            Some((names, address)) => frames.extend_from_slice(&names.frames(address)),
            None => frames.push(UNKNOWN.into()),
        }
    }
    frames
}

/// The caller, or with `is_site` the place of the call.
fn nearest(value: &Value, label: &str, is_site: bool, spaces: &mut Spaces) -> Option<KeyValue> {
    let frame = frames_of(value)
        .next_back()
        .filter(|_| value.outcome.get() == Outcome::KNOWN)?;
    let is_copy = value.place.get() == Place::FRAMES && value.length.get() == 1;
    let (names, address) = spaces.place(frame, value.pid.get())?;
    Some(KeyValue::Text(match (is_site, is_copy) {
        (true, true) => names.site_of_copy(address, label).into(),
        (true, false) => names.site(address).into(),
        (false, true) => names.frames_around(address, label).pop()?,
        (false, false) => Arc::clone(names.frames(address).last()?),
    }))
}
