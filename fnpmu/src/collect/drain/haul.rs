//! One pass over the maps, which also deletes what ended threads have left in them.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use fnpmu_common::{Frame, FunctionId, Row, RowKey, Stack};
use zerocopy::IntoBytes;

use super::Drain;
use crate::collect::ledger::Ledger;
use crate::kernel::Maps;

/// A row that its thread is writing is read again this often, and else left for the next drain.
pub const REREADS: usize = 64;
/// While no thread's stack changes, the other maps are read only at every so many drains.
const QUIET_DRAINS: u32 = 64;

/// What one pass over the maps has read, before it is known which processes are selected.
pub struct Haul {
    pub(super) rows: Vec<(RowKey, Box<Row>)>,
    /// Rows whose thread has ended, now deleted from the map.
    pub(super) ended: Vec<RowKey>,
    /// By serial number: PID and time of birth.
    pub(super) threads: HashMap<u64, (u32, u64)>,
    /// Open calls: their function and thread.
    pub(super) open: Vec<(FunctionId, u64)>,
    pub(super) unwound: Vec<FunctionId>,
}

impl Haul {
    /// By its serial number.
    pub fn has_thread(&self, thread: u64) -> bool {
        self.threads.contains_key(&thread)
    }
}

/// Which maps, beside that of the threads, can hold stacks.
#[derive(Clone, Copy)]
pub struct Contexts {
    pub goroutines: bool,
    pub regions: bool,
}

impl Drain {
    /// Given a `ledger`, every thread is known to be selected, so rows go into it as they are read.
    pub fn read(
        &mut self,
        maps: &Maps,
        contexts: Contexts,
        ledger: Option<&mut Ledger>,
    ) -> Result<Haul> {
        if !contexts.goroutines
            && let Some(haul) = self.read_if_quiet(maps)?
        {
            return Ok(haul);
        }
        let haul = self.read_all(maps, contexts, ledger)?;
        self.open.clone_from(&haul.open);
        Ok(haul)
    }

    /// Every probe hit leaves a trace in its thread's stack, so rows need no reading while the
    /// stacks stay the same. A hit can be half done, so they are read once more after the last change.
    fn read_if_quiet(&mut self, maps: &Maps) -> Result<Option<Haul>> {
        let (mut threads, mut hasher) = (HashMap::new(), DefaultHasher::new());
        // This tells of threads that have come and gone.
        maps.serial.get(0)?.hash(&mut hasher);
        maps.threads.for_each(|_, thread| {
            let (serial, pid) = (thread.serial.get(), thread.pid.get() as u32);
            threads.insert(serial, (pid, thread.born_ns.get()));
            hasher.write(thread.stack.clone().as_mut_bytes());
            Ok(())
        })?;
        let (hash, quiet) = self.activity;
        let quiet = if hash == hasher.finish() {
            quiet.wrapping_add(1)
        } else {
            0
        };
        self.activity = (hasher.finish(), quiet);
        Ok((quiet > 1 && quiet % QUIET_DRAINS != 0).then(|| Haul {
            rows: Vec::new(),
            ended: Vec::new(),
            threads,
            open: self.open.clone(),
            unwound: Vec::new(),
        }))
    }

    /// The order matters. Whatever was found first belongs to a thread that existed then, so if
    /// that thread is missing afterwards it has ended, and writes no more.
    fn read_all(
        &mut self,
        maps: &Maps,
        contexts: Contexts,
        mut ledger: Option<&mut Ledger>,
    ) -> Result<Haul> {
        let (mut keys, mut rows) = (Vec::new(), HashMap::new());
        let mut keep = |drain: &mut Self, key: RowKey, row: &Row| match &mut ledger {
            Some(ledger) => drain.post_row(key, row, true, ledger),
            None => drop(rows.insert(key, Box::new(row.clone()))),
        };
        maps.rows.for_each(|key, row| {
            keys.push(*key);
            let check = self.live.get(key).map_or(0, |seen| seen.0);
            if check == row.check.get() {
                return Ok(());
            }
            if row.is_whole() {
                keep(self, *key, row);
            } else if let Some(row) = whole(maps, *key, row)? {
                keep(self, *key, &row);
            }
            Ok(())
        })?;
        let call = |frame: &Frame| {
            let function = frame.open_function()?;
            let is_open = !maps.gates.is_stale(function, frame.start_ns());
            is_open.then(|| (function, frame.thread.get()))
        };
        let (mut parked, mut deep, mut goroutines) = (Vec::new(), Vec::new(), Vec::new());
        maps.parked.for_each(|key, frame| {
            parked.push((*key, frame.thread.get(), call(frame)));
            Ok(())
        })?;
        maps.deep.for_each(|key, frame| {
            deep.push((*key, call(frame)));
            Ok(())
        })?;
        let mut passages = Vec::new();
        if contexts.regions {
            maps.passages.for_each(|key, passage| {
                passages.push((
                    *key,
                    Vec::from_iter(passage.stack.frames.iter().filter_map(call)),
                ));
                Ok(())
            })?;
        }
        if contexts.goroutines {
            maps.goroutines.for_each(|key, goroutine| {
                let calls: Vec<_> = goroutine.stack.frames.iter().filter_map(call).collect();
                goroutines.push((*key, goroutine.stack.serial.get(), calls));
                Ok(())
            })?;
        }
        let (mut threads, mut open) = (HashMap::new(), Vec::new());
        maps.threads.for_each(|_, thread| {
            threads.insert(
                thread.serial.get(),
                (thread.pid.get() as u32, thread.born_ns.get()),
            );
            open.extend(thread.stack.frames.iter().filter_map(call));
            Ok(())
        })?;

        let mut unwound = Vec::new();
        for (key, thread, call) in parked {
            // A frame without a thread is still being written.
            if thread == 0 || threads.contains_key(&thread) {
                open.extend(call);
            } else if let Some(frame) = maps.parked.take(key)? {
                unwound.extend(frame.open_function());
            }
        }
        let pids: HashSet<u32> = threads.values().map(|(pid, _)| *pid).collect();
        let mut ended_stacks = HashSet::new();
        let mut end = |stack: &Stack| {
            unwound.extend(stack.frames.iter().filter_map(Frame::open_function));
            ended_stacks.insert(stack.serial.get());
        };
        let mut live_stacks = HashSet::new();
        for (key, stack, calls) in goroutines {
            if pids.contains(&(key.pid as u32)) {
                live_stacks.insert(stack);
                open.extend(calls);
            } else if let Some(goroutine) = maps.goroutines.take(key)? {
                end(&goroutine.stack);
            }
        }
        for (key, passes) in passages {
            if threads.contains_key(&key.thread()) || live_stacks.contains(&key.thread()) {
                open.extend(passes);
            } else if let Some(passage) = maps.passages.take(key)? {
                end(&passage.stack);
            }
        }
        for (key, call) in deep {
            if !ended_stacks.contains(&key.stack()) {
                open.extend(call);
            } else if let Some(frame) = maps.deep.take(key)? {
                unwound.extend(frame.open_function());
            }
        }
        keys.retain(|key| !threads.contains_key(&key.thread()));
        for key in &keys {
            if let Some(row) = maps.rows.take(*key)? {
                keep(self, *key, &row);
            }
        }
        Ok(Haul {
            rows: rows.into_iter().collect(),
            ended: keys,
            threads,
            open,
            unwound,
        })
    }
}

/// A copy of the row that is not torn. A new row is not whole until its thread has signed it.
fn whole(maps: &Maps, key: RowKey, first: &Row) -> Result<Option<Row>> {
    let mut row = Some(first.clone());
    for _ in 0..REREADS {
        match row {
            Some(ref copy) if !copy.is_whole() => row = maps.rows.get(key)?,
            _ => return Ok(row.filter(|row| row.check.get() != 0)),
        }
    }
    Ok(None)
}
