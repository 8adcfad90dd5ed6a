//! What fnpmu's kernel and user sides share: the layout of every map value, and the accounting
//! that the BPF programs run. It is internal to fnpmu and promises no stable interface.
//!
//! The accounting is written against the [`Kernel`] trait, so the host tests the very code that
//! the kernel runs. Everything is inlined and works on [`Word`]s behind shared references: the
//! context-switch program may change a thread's clock while a probe of that thread is preempted.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

/// Declares map keys and values. The daemon reads them as bytes, which also rules out padding.
macro_rules! shared {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::KnownLayout))]
        $item
    )*};
}

mod call;
mod clock;
mod control;
mod fiber;
pub mod guard;
mod histogram;
mod kernel;
mod key;
mod owned_key;
mod probe;
mod quantity;
mod row;
mod site;
mod stack;
pub mod subprog;
mod task;
#[cfg(test)]
mod tests;
mod unwind;
mod wait;
mod word;

pub use call::{
    ExitHit, Hit, Kept, RegionKey, RegionStack, SLOWEST, SlowCall, SlowKey, Slowest, count_start,
    count_stray, enter, exit, fault, pass,
};
pub use clock::{Clock, Reading};
pub use control::{
    Control, CpuMeter, FunctionState, OverheadMeter, PidNamespace, Settings, Window,
};
pub use fiber::{Fiber, switch_fiber};
pub use histogram::{BUCKETS, COUNT_BUCKETS, bucket_floor_ns, count_bucket, count_bucket_floor};
pub use kernel::{Kernel, Map};
pub use key::{
    Form, GROUP_KEYS, GroupId, KEYS, KeySettings, MAX_FRAMES, MAX_GROUP_ROWS, MAX_TEXT_BYTES,
    Operand, Operands, OperandsIndex, Outcome, Place, Value, ValueKey, WAIT_KEY, bucket_of, mix,
};
pub use owned_key::OwnedKey;
pub use probe::{FunctionId, Probe};
pub use quantity::{
    CPU, EventIndex, EventMask, FIRST_EVENT, MAX_EVENTS, MEASURED, ProbeHitKind, QUANTITIES,
    Quantity, WALL,
};
pub use row::{DropReason, Row, RowKey, pair, unpair};
pub use site::{Cookie, Epilogue, Site};
pub use stack::{DeepKey, Frame, MAX_DEPTH, Stack, SuspendedKey};
pub use task::{
    Goroutine, GoroutineKey, SwitchWork, Thread, end_thread, enter_signal_stack, pause_goroutine,
    resume_goroutine, switch,
};
pub use unwind::{
    CACHED_FRAMES, CachedFrame, Chunk, ChunkKey, Cursor, FrameWord, ROWS_PER_CHUNK, Rule, TableId,
};
pub use wait::{Cause, LongestWaits, Wait, wake};
pub use word::{Short, Word};
