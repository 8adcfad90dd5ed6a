//! Walks a thread's stack by the tables that the daemon has made from unwind data.
//!
//! The loops are plain ones: a callback would take a frame of the BPF stack, which has no room for it.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use fnpmu_common::{
    CACHED_FRAMES, ChunkKey, Cursor, FrameWord, Kernel, MAX_FRAMES, Map, Operand, Outcome, Place,
    ROWS_PER_CHUNK, Rule, TableId, Value, Word, mix,
};

use crate::bpf::{Bpf, owned};
use crate::keys::{KeyState, are_used};
use crate::maps;
use crate::registers::{is_arm64, read_user};
use crate::subprogs::global;

/// The smallest page of either architecture.
const PAGE_BYTES: u64 = 4096;

/// One thread's walk.
#[repr(C)]
pub struct Walk {
    /// The table of the process's mappings, or 0.
    space: Word,
    frame: Cursor,
    /// The bounds of a search in a table, and the word of the row that it has found.
    low: Word,
    high: Word,
    found: Word,
    /// The `mappings_version` at which `space` was found, plus one.
    space_version: Word,
    /// A part of the stack.
    copied_from: Word,
    copied_bytes: Word,
    copy: [Word; 128],
}

/// The table of mappings of the running process. A child has its parent's until the daemon has seen it.
#[inline(always)]
fn space_of(pid: u64) -> Option<TableId> {
    let own = maps::KEY_SPACES.find(pid);
    own.or_else(|| maps::KEY_SPACES.find(Bpf.task())).copied()
}

/// Gives the task `child` the mappings of the running one.
#[inline(always)]
pub fn inherit(child: u64) {
    if let Some(space) = space_of(Bpf.ids().0.into()) {
        let _ = maps::KEY_SPACES.0.insert(&owned(child).0, space, 0);
    }
}

#[inline(always)]
fn row(table: u32, index: u64) -> Option<&'static [u64; 2]> {
    let (table, at) = (TableId(table), index % ROWS_PER_CHUNK as u64);
    let index = (index / ROWS_PER_CHUNK as u64) as u32;
    let chunk = maps::KEY_TABLES.find(ChunkKey { table, index })?;
    chunk.get(Bpf.opaque(at) as usize)
}

impl Walk {
    /// Reads a word of the stack. One helper call costs as much as all else for several frames.
    #[inline(always)]
    fn read(&self, address: u64) -> Option<u64> {
        if address.wrapping_sub(self.copied_from.get()) >= self.copied_bytes.get() {
            (address.is_multiple_of(8) && copy_stack(self, address)).then_some(())?;
        }
        let index = Bpf.opaque(address.wrapping_sub(self.copied_from.get()) / 8);
        Some(self.copy.get(index as usize)?.get())
    }

    /// Names the present frame, and finds its rule.
    #[inline(always)]
    fn look_up(&self) -> Option<(FrameWord, Rule)> {
        let address = self.frame.address.get();
        let hash = mix(mix(0, self.space.get()), address);
        let cached = maps::KEY_FRAMES
            .0
            .get((hash >> 32) as u32 % CACHED_FRAMES)?;
        let (frame, rule) = (
            Bpf.opaque(cached.frame.get()),
            Bpf.opaque(cached.rule.get()),
        );
        if cached.check.get() == mix(hash, frame) ^ rule {
            return Some((FrameWord(frame), Rule(rule)));
        }
        search_table(self, self.space.get() as u32, address);
        let frame = FrameWord(self.found.get()).locate(address);
        search_table(self, frame.object().0, frame.address());
        let rule = self.found.get();
        cached.frame.set(frame.0);
        cached.rule.set(rule);
        cached.check.set(mix(hash, frame.0) ^ rule);
        Some((frame, Rule(rule)))
    }
}

global! {
    if are_used() => steps;
    fn search_table(walk: &[Walk]; table: u32, address: u64);
    fn copy_stack(walk: &[Walk]; address: u64);
    fn add_frame(walk: &[Walk], value: &[Value]; limit: u32);
}

mod steps {
    use super::*;

    /// Sets `found` to the word of the last row that starts at `address` or before, or to 0.
    #[inline(always)]
    pub fn search_table(walk: &Walk, table: u32, address: u64) -> Option<()> {
        walk.found.set(0);
        walk.low.set(1);
        walk.high.set(row(table, 0)?[0]);
        for _ in 0..u32::BITS {
            let middle = (walk.low.get() + walk.high.get()) / 2;
            let [start, word] = row(table, (middle < walk.high.get()).then_some(middle)?)?;
            let is_before = Bpf.opaque(u64::from(*start <= address));
            // Arithmetic, since a branch would double the verifier's paths in each round.
            let pick = |before: u64, after: u64| before * is_before + after * (is_before ^ 1);
            walk.found.set(pick(*word, walk.found.get()));
            walk.low.set(pick(middle + 1, walk.low.get()));
            walk.high.set(pick(walk.high.get(), middle));
            Bpf.barrier();
        }
        Some(())
    }

    /// Copies the stack from just below `address` on, but not beyond its page, which may be the last.
    #[inline(always)]
    pub fn copy_stack(walk: &Walk, address: u64) -> Option<()> {
        // The frame pointer is saved just below the return address, and may be needed next.
        let start = address.wrapping_sub((address % PAGE_BYTES).min(8));
        let bytes = Bpf
            .opaque(PAGE_BYTES - start % PAGE_BYTES)
            .min(size_of_val(&walk.copy) as u64);
        let to = walk.copy.as_ptr().cast_mut().cast();
        walk.copied_bytes.set(0);
        // SAFETY: the helper checks the address, and `copy` has room for that many bytes.
        (unsafe { bpf_probe_read_user(to, bytes as u32, start as *const _) } == 0).then_some(())?;
        walk.copied_from.set(start);
        walk.copied_bytes.set(bytes);
        Some(())
    }

    /// Adds the present frame to `value`. Returns `None` unless the walk has come to another.
    #[inline(always)]
    pub fn add_frame(walk: &Walk, value: &Value, limit: u32) -> Option<()> {
        let index = Bpf.opaque(value.length.get().into()) as usize;
        let word = value.words.get(index)?;
        let (frame, rule) = walk.look_up()?;
        word.set(frame.0);
        value.length.set(index as u32 + 1);
        value.hash.set(mix(value.hash.get(), frame.0));
        if frame.object().0 == 0 {
            value
                .hash
                .set(mix(value.hash.get(), value.pid.get().into()));
        }
        let is_last = index as u32 + 1 == limit;
        if rule == Rule::OUTERMOST || is_last && (limit as usize) < MAX_FRAMES {
            value.outcome.set(Outcome::KNOWN);
            return None;
        }
        (!is_last).then_some(())?;
        walk.frame.step(rule, &|address| walk.read(address))
    }
}

/// Reads the frames that `operand` asks for into `value`.
#[inline(always)]
pub fn read_frames(state: &KeyState, operand: &Operand, value: &Value) -> Outcome {
    let (walk, register) = (&state.walk, |number: usize| state.registers[number].get());
    let (sp, fp, link) = match is_arm64() {
        true => (register(31), register(29), register(30)),
        false => (register(4), register(5), 0),
    };
    let version = Bpf.control().map_or(0, |it| it.mappings_version.get() + 1);
    if walk.space_version.replace(version) != version {
        walk.space
            .set(space_of(state.pid.get()).map_or(0, |space| space.0.into()));
    }
    walk.copied_bytes.set(0);
    walk.frame.start(state.address.get(), sp, fp, link);
    if operand.place == Place::CALLERS {
        let returned = match is_arm64() {
            true => walk.frame.return_to(link, sp),
            false => {
                read_user(sp).and_then(|address| walk.frame.return_to(address, sp.wrapping_add(8)))
            }
        };
        if returned.is_none() {
            return Outcome::UNKNOWN;
        }
    }
    value.outcome.set(Outcome::CUT);
    let limit = operand.limit.into();
    // A caller is one frame. It is added here, since mitigations make a return dear in the kernel.
    if steps::add_frame(walk, value, limit).is_some() {
        _ = (1..MAX_FRAMES).all(|_| add_frame(walk, value, limit));
    }
    value.outcome.get()
}
