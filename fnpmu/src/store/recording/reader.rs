//! Reads a recording's snapshots in any order, in memory that does not grow with the file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::codec::Decoder;
use super::frame::{Found, Frames, Kind, Stamp, check_signature};
use crate::model::Snapshot;

/// The most key frames whose places are kept. In a longer file, they are spaced further apart.
const MAX_MARKS: usize = if cfg!(test) { 4 } else { 4096 };

/// A snapshot's number, and the offset from which its frame is the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Place {
    index: usize,
    offset: u64,
}

impl Place {
    fn of(self, found: &Found) -> Self {
        Self {
            offset: found.start,
            ..self
        }
    }

    fn after(self, found: &Found) -> Self {
        Self {
            index: self.index + 1,
            offset: found.end,
        }
    }
}

/// The snapshot that was visited last.
#[derive(Clone, Copy)]
struct Visit {
    stamp: Stamp,
    /// The key frame that it builds on.
    key: Place,
    next: Place,
}

/// The snapshots that a file held when it was opened, numbered from 0.
///
/// The next snapshot costs one frame to reach, and any other at most 128.
pub struct Recording {
    path: PathBuf,
    frames: Frames,
    count: usize,
    lost_bytes: u64,
    marks: Vec<Place>,
    visit: Option<Visit>,
    decoder: Decoder,
    /// What follows the snapshot that `decoder` holds.
    decoded: Option<Place>,
}

impl Recording {
    /// Checks every frame, and fails unless at least one is whole.
    pub fn open(path: &Path) -> Result<Self> {
        Self::scan(path).with_context(|| format!("cannot read {path:?}"))
    }

    fn scan(path: &Path) -> Result<Self> {
        ensure!(
            path.metadata()?.is_file(),
            "a recording must be a regular file"
        );
        let file = File::open(path)?;
        check_signature(&file)?;
        let mut frames = Frames::new(file)?;
        let (mut place, mut wasted) = (Place::default(), 0);
        let (mut marks, mut keys, mut spacing) = (Vec::new(), 0_usize, 1);
        while let Some(found) = frames.next(place.offset, &mut wasted)? {
            if found.frame.kind == Kind::Key {
                if marks.len() == MAX_MARKS {
                    marks = marks.into_iter().step_by(2).collect();
                    spacing *= 2;
                }
                if keys.is_multiple_of(spacing) {
                    marks.push(place.of(&found));
                }
                keys += 1;
            }
            place = place.after(&found);
        }
        ensure!(place.index > 0, "it holds no whole interval");
        Ok(Self {
            path: path.to_owned(),
            count: place.index,
            lost_bytes: frames.lost,
            frames,
            marks,
            visit: None,
            decoder: Decoder::default(),
            decoded: None,
        })
    }

    /// How many snapshots there are: at least one.
    pub fn count(&self) -> usize {
        self.count
    }

    /// What to tell the user if a part of the file is unusable.
    pub fn damage(&self) -> Option<String> {
        (self.lost_bytes > 0).then(|| {
            format!(
                "{:?} was cut off or damaged: {} left out, and every whole interval is used",
                self.path,
                crate::text::units::counted(self.lost_bytes, "byte"),
            )
        })
    }

    /// Much cheaper than the snapshot itself.
    pub fn stamp(&mut self, index: usize) -> Result<Stamp> {
        let visit = self.visit(index).with_context(|| self.failure(index))?;
        Ok(visit.stamp)
    }

    pub fn snapshot(&mut self, index: usize) -> Result<Snapshot> {
        self.decode(index).with_context(|| self.failure(index))
    }

    fn failure(&self, index: usize) -> String {
        format!("cannot read snapshot {index} of {:?}", self.path)
    }

    fn visit(&mut self, index: usize) -> Result<Visit> {
        ensure!(index < self.count, "there are only {}", self.count);
        let mark = self.marks[self.marks.partition_point(|mark| mark.index <= index) - 1];
        let near = |visit: &Visit| (mark.index + 1..=index + 1).contains(&visit.next.index);
        let mut visit = self.visit.filter(near).unwrap_or(Visit {
            stamp: Stamp::default(),
            key: mark,
            next: mark,
        });
        while visit.next.index <= index {
            let found = self.frame_at(visit.next)?;
            if found.frame.kind == Kind::Key {
                visit.key = visit.next.of(&found);
            }
            (visit.stamp, visit.next) = (found.frame.stamp, visit.next.after(&found));
        }
        Ok(*self.visit.insert(visit))
    }

    fn decode(&mut self, index: usize) -> Result<Snapshot> {
        let Visit { key, stamp, .. } = self.visit(index)?;
        let on_the_way = |next: &Place| (key.index + 1..=index + 1).contains(&next.index);
        let mut next = self.decoded.take().filter(on_the_way).unwrap_or(key);
        while next.index <= index {
            let found = self.frame_at(next)?;
            self.decoder.apply(&found.frame)?;
            next = next.after(&found);
        }
        self.decoded = Some(next);
        let snapshot = self.decoder.snapshot()?;
        ensure!(
            (snapshot.started_unix_ns, snapshot.elapsed_ns)
                == (stamp.started_unix_ns, stamp.elapsed_ns),
            "its time is not that of its frame"
        );
        Ok(snapshot)
    }

    fn frame_at(&mut self, place: Place) -> Result<Found> {
        let found = self.frames.next(place.offset, &mut 0)?;
        found.context("the file has changed since it was opened")
    }
}
