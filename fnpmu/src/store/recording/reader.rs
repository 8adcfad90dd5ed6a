//! Reads a recording's snapshots in any order, in memory that does not grow with the file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::codec::Decoder;
use super::frame::{FoundFrame, FrameScanner, FrameTime, Kind, check_signature};
use crate::model::Snapshot;

/// The most key frames that are kept as seek points. A longer file has them further apart.
const MAX_SEEK_POINTS: usize = if cfg!(test) { 4 } else { 4096 };

/// A snapshot's index, and a file offset from which the next frame is that snapshot's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Cursor {
    index: usize,
    offset: u64,
}

impl Cursor {
    fn at(self, found: &FoundFrame) -> Self {
        Self {
            offset: found.start,
            ..self
        }
    }

    fn after(self, found: &FoundFrame) -> Self {
        Self {
            index: self.index + 1,
            offset: found.end,
        }
    }
}

/// The result of a seek to one snapshot.
#[derive(Clone, Copy)]
struct Seek {
    stamp: FrameTime,
    /// The key frame that the snapshot builds on.
    key: Cursor,
    next: Cursor,
}

/// The snapshots that a file held when it was opened, indexed from 0.
///
/// Reading the next snapshot decodes one frame, and reading any other at most 128.
pub struct Recording {
    path: PathBuf,
    frames: FrameScanner,
    count: usize,
    lost_bytes: u64,
    seek_points: Vec<Cursor>,
    last_seek: Option<Seek>,
    decoder: Decoder,
    /// The cursor just after the snapshot that `decoder` holds.
    decoded: Option<Cursor>,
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
        let mut frames = FrameScanner::new(file)?;
        let (mut cursor, mut wasted) = (Cursor::default(), 0);
        let (mut seek_points, mut keys, mut spacing) = (Vec::new(), 0_usize, 1);
        while let Some(found) = frames.next(cursor.offset, &mut wasted)? {
            if found.frame.kind == Kind::Key {
                if seek_points.len() == MAX_SEEK_POINTS {
                    seek_points = seek_points.into_iter().step_by(2).collect();
                    spacing *= 2;
                }
                if keys.is_multiple_of(spacing) {
                    seek_points.push(cursor.at(&found));
                }
                keys += 1;
            }
            cursor = cursor.after(&found);
        }
        ensure!(cursor.index > 0, "it holds no whole interval");
        Ok(Self {
            path: path.to_owned(),
            count: cursor.index,
            lost_bytes: frames.lost_bytes,
            frames,
            seek_points,
            last_seek: None,
            decoder: Decoder::default(),
            decoded: None,
        })
    }

    /// Returns the number of snapshots, which is at least one.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns a warning if a part of the file is unusable.
    pub fn damage(&self) -> Option<String> {
        (self.lost_bytes > 0).then(|| {
            format!(
                "{:?} was cut off or damaged: {} left out, and every whole interval is used",
                self.path,
                crate::text::units::counted(self.lost_bytes, "byte"),
            )
        })
    }

    /// Returns when a snapshot was taken, without decoding it.
    pub fn stamp(&mut self, index: usize) -> Result<FrameTime> {
        let seek = self.seek(index).with_context(|| self.failure(index))?;
        Ok(seek.stamp)
    }

    pub fn snapshot(&mut self, index: usize) -> Result<Snapshot> {
        self.decode(index).with_context(|| self.failure(index))
    }

    fn failure(&self, index: usize) -> String {
        format!("cannot read snapshot {index} of {:?}", self.path)
    }

    fn seek(&mut self, index: usize) -> Result<Seek> {
        ensure!(index < self.count, "there are only {}", self.count);
        let points_before = self.seek_points.partition_point(|it| it.index <= index);
        let point = self.seek_points[points_before - 1];
        let near = |seek: &Seek| (point.index + 1..=index + 1).contains(&seek.next.index);
        let mut seek = self.last_seek.filter(near).unwrap_or(Seek {
            stamp: FrameTime::default(),
            key: point,
            next: point,
        });
        while seek.next.index <= index {
            let found = self.frame_at(seek.next)?;
            if found.frame.kind == Kind::Key {
                seek.key = seek.next.at(&found);
            }
            (seek.stamp, seek.next) = (found.frame.stamp, seek.next.after(&found));
        }
        Ok(*self.last_seek.insert(seek))
    }

    fn decode(&mut self, index: usize) -> Result<Snapshot> {
        let Seek { key, stamp, .. } = self.seek(index)?;
        let on_the_way = |next: &Cursor| (key.index + 1..=index + 1).contains(&next.index);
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

    fn frame_at(&mut self, cursor: Cursor) -> Result<FoundFrame> {
        let found = self.frames.next(cursor.offset, &mut 0)?;
        found.context("the file has changed since it was opened")
    }
}
