//! The most recent part of a recording, kept in memory.

use std::collections::VecDeque;
use std::io::{self, Write};

use anyhow::Result;

use super::codec::Encoder;
use super::frame::{Frame, Kind, SIGNATURE};
use crate::model::Snapshot;

/// The memory that a frame takes in the queue and the allocator, beside its payload.
const FRAME_BYTES: usize = 2 * size_of::<Frame>();

/// A queue of encoded snapshots that drops the oldest to stay within a size.
#[derive(Default)]
pub struct RecentSnapshots {
    max_bytes: usize,
    encoder: Encoder,
    frames: VecDeque<Frame>,
    bytes: usize,
    /// The size of the last key frame and its deltas.
    chain_bytes: usize,
    /// Whether any snapshot has had strings from a target.
    pub has_strings: bool,
}

impl RecentSnapshots {
    /// Makes an empty queue. One interval is kept even if it takes more than `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            ..Self::default()
        }
    }

    pub fn push(&mut self, snapshot: &Snapshot) -> Result<()> {
        // A key frame and its deltas can only be dropped together, so each such chain is kept small.
        if self.chain_bytes > self.max_bytes / 4 {
            self.encoder.restart();
        }
        self.has_strings |= snapshot.functions.iter().any(|it| it.has_strings());
        let frame = self.encoder.encode(snapshot)?;
        if frame.kind == Kind::Key {
            self.chain_bytes = 0;
        }
        self.chain_bytes += size(&frame);
        self.bytes += size(&frame);
        self.frames.push_back(frame);
        while self.bytes > self.max_bytes
            && let Some(key) =
                (1..self.frames.len() - 1).find(|i| self.frames[*i].kind == Kind::Key)
        {
            let dropped = self.frames.drain(..key);
            self.bytes -= dropped.map(|old| size(&old)).sum::<usize>();
            self.frames[0].stamp.baseline = true;
        }
        Ok(())
    }

    /// Writes a whole recording.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        out.write_all(SIGNATURE)?;
        for frame in &self.frames {
            out.write_all(&frame.to_bytes())?;
        }
        out.flush()
    }
}

fn size(frame: &Frame) -> usize {
    FRAME_BYTES + frame.payload.len()
}
