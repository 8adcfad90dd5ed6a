//! Walks a thread's stack by the tables that the daemon has made from unwind data.
//!
//! The loops are plain ones: a callback would take a frame of the BPF stack, which has no room for it.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use fnpmu_common::{
    CACHED_FRAMES, ChunkKey, FrameWord, Kernel, MAX_FRAMES, Map, Operand, Outcome, Place,
    ROWS_PER_CHUNK, Rule, TableId, Value, Word, mix,
};

use crate::bpf::{Bpf, owned};
use crate::keys::{KeyState, are_used};
use crate::maps;
use crate::registers::{is_arm64, read_user};
use crate::subprogs::global;

/// Byte offsets in x86-64's `ucontext_t` (`struct sigcontext` in arch/x86/include/uapi/asm/sigcontext.h).
mod signal {
    pub const BP: u64 = 120;
    pub const SP: u64 = 160;
    pub const IP: u64 = 168;
}

/// The smallest page of either architecture.
const PAGE_BYTES: u64 = 4096;

/// The frame that a walk has come to.
#[repr(C)]
pub struct Walk {
    /// The table of the process's mappings, or 0.
    space: Word,
    /// An address within the instruction that the frame is running.
    address: Word,
    sp: Word,
    /// The frame pointer. It is read only when a rule needs it, so this may be where it was saved.
    fp: Word,
    fp_is_saved: Word,
    /// arm64's link register in the innermost frame, and else 0.
    link: Word,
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

    #[inline(always)]
    fn frame_pointer(&self) -> Option<u64> {
        if self.fp_is_saved.replace(0) != 0 {
            self.fp.set(self.read(self.fp.get()).unwrap_or(0));
        }
        Some(self.fp.get()).filter(|fp| *fp != 0)
    }

    #[inline(always)]
    fn note_saved_fp(&self, address: u64) {
        self.fp.set(address);
        self.fp_is_saved.set(1);
    }

    #[inline(always)]
    fn return_to(&self, return_address: u64, sp: u64) -> Option<()> {
        let address = (return_address & FrameWord::ADDRESS).checked_sub(1)?;
        self.address.set(address);
        self.sp.set(sp);
        self.link.set(0);
        Some(())
    }

    /// Goes to the caller's frame.
    #[inline(always)]
    fn step(&self, rule: Rule) -> Option<()> {
        let sp = self.sp.get();
        let cfa = match rule.kind() {
            Rule::ABOVE_SP => sp.wrapping_add(rule.cfa()),
            Rule::ABOVE_FP => self.frame_pointer()?.wrapping_add(rule.cfa()),
            Rule::BELOW_FP => {
                let fp = self.frame_pointer()?;
                self.note_saved_fp(fp);
                self.read(fp.wrapping_sub(rule.cfa()))?
            }
            Rule::SIGNAL => {
                self.note_saved_fp(sp.wrapping_add(signal::BP));
                let interrupted = self.read(sp.wrapping_add(signal::IP))?;
                let sp = self.read(sp.wrapping_add(signal::SP))?;
                return self.return_to(interrupted.wrapping_add(1), sp);
            }
            _ => return None,
        };
        match rule.frame_pointer() {
            Rule::IN_REGISTER => {}
            Rule::LOST => self.note_saved_fp(0),
            below => self.note_saved_fp(cfa.wrapping_sub(below)),
        }
        let return_address = match rule.return_address() {
            Rule::IN_REGISTER => self.link.get(),
            below => self.read(cfa.wrapping_sub(below))?,
        };
        self.return_to(return_address, cfa)
    }

    /// Names the present frame, and finds its rule.
    #[inline(always)]
    fn look_up(&self) -> Option<(FrameWord, Rule)> {
        let address = self.address.get();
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
        walk.step(rule)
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
    walk.address.set(state.address.get());
    walk.sp.set(sp);
    walk.fp.set(fp);
    walk.fp_is_saved.set(0);
    walk.link.set(link);
    if operand.place == Place::CALLERS {
        let returned = match is_arm64() {
            true => walk.return_to(link, sp),
            false => read_user(sp).and_then(|address| walk.return_to(address, sp.wrapping_add(8))),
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
