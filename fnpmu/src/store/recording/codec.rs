//! The payload of a frame: a snapshot's JSON, stored as its changes from the one before.
//!
//! The JSON is cut into pieces, one for each function, and its numbers are stored apart from the
//! text. From one snapshot to the next the text seldom changes, and the numbers grow a little.
//! This code knows no field by name, so a new field needs no new format.
//!
//! In a piece's text, byte 1 stands for an unsigned integer and byte 2 for a float. Each is a 64-bit
//! number, and a float's is its IEEE 754 bits. Joining the pieces with their numbers put back gives
//! the JSON.
//!
//! The payload is raw DEFLATE. Inside, a varint is unsigned LEB128, and a signed value is
//! zigzag-coded first.
//!
//! | Part | Content |
//! |---|---|
//! | two varints | the lengths of *texts* and of *codes* |
//! | *texts* | the text of each new piece, with a newline |
//! | *codes* | for each piece, a varint for its source, then one byte for each of its numbers |
//! | *literals* | signed varints, to the end |
//!
//! Source 0 takes the next of *texts*, with all numbers at 0. Any other source, less 1, is a signed
//! step: the piece starts as that of the previous snapshot at the expected index plus the step. The
//! expected index is 0 at first, and then one past the index last taken. No piece is taken twice.
//!
//! | Code | The number grows, modulo 2^64, by |
//! |---|---|
//! | 0 | nothing |
//! | 1 | the next of *literals* |
//! | 2, 3, ... | the last, second last, ... literal that this piece took in this frame |

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::Serialize;
use serde_json::ser::Formatter;

use super::frame::{Frame, FrameTime, Kind};
use crate::model::Snapshot;

/// The most that a payload or a snapshot may take in memory.
pub const MAX_BYTES: usize = if cfg!(test) { 16 << 20 } else { 256 << 20 };
/// The memory that a piece takes beside its text and numbers.
const PIECE_BYTES: usize = 128;

/// In a function's lists, text of this length is a piece of its own, as a group or a thread is. A new
/// one then leaves the others as they are.
const LONG_ITEM_BYTES: usize = 200;

/// The placeholders for numbers in a piece's text. JSON escapes these bytes, and newlines too.
const INTEGER: u8 = 1;
const FLOAT: u8 = 2;

/// The codes for how a number has changed: not at all, or by the payload's next literal.
const UNCHANGED: u8 = 0;
const LITERAL: u8 = 1;
/// Higher codes repeat one of this many recent literals, since a function's sums often grow alike.
const RECENT: usize = 16;

/// Limits on the deltas after a key frame: they bound the work of a seek, and what damage costs.
const MAX_DELTAS: usize = 127;
const MAX_DELTA_BYTES_PER_KEY_BYTE: usize = 8;

#[derive(Default)]
struct Piece {
    text: Vec<u8>,
    numbers: Vec<u64>,
}

impl Piece {
    fn size(&self) -> usize {
        PIECE_BYTES + self.text.len() + 8 * self.numbers.len()
    }
}

#[derive(Default)]
pub struct Encoder {
    pieces: Vec<Piece>,
    deltas_left: usize,
    bytes_left: usize,
}

impl Encoder {
    /// Makes the next frame a key frame.
    pub fn restart(&mut self) {
        self.deltas_left = 0;
    }

    pub fn encode(&mut self, snapshot: &Snapshot) -> Result<Frame> {
        let stamp = FrameTime {
            started_unix_ns: snapshot.started_unix_ns,
            elapsed_ns: snapshot.elapsed_ns,
            baseline: false,
        };
        self.encode_value(snapshot, stamp)
    }

    pub(super) fn encode_value(
        &mut self,
        value: &impl Serialize,
        stamp: FrameTime,
    ) -> Result<Frame> {
        if self.deltas_left == 0 || self.bytes_left == 0 {
            self.pieces.clear();
        }
        let is_key = self.pieces.is_empty();
        let changes = RefCell::new(Changes {
            old: std::mem::take(&mut self.pieces),
            ..Changes::default()
        });
        let splitter = Splitter {
            changes: &changes,
            depth: 0,
        };
        let mut serializer = serde_json::Serializer::with_formatter(splitter, splitter);
        value.serialize(&mut serializer)?;
        let mut changes = changes.into_inner();
        changes.end_piece();
        ensure!(
            changes.new.iter().map(Piece::size).sum::<usize>() <= MAX_BYTES / 2,
            "a snapshot takes more than {} MiB: record fewer functions, or without --per-thread",
            MAX_BYTES >> 21
        );

        let mut lengths = Vec::new();
        put_varint(&mut lengths, changes.texts.len() as u64);
        put_varint(&mut lengths, changes.codes.len() as u64);
        let mut deflate = DeflateEncoder::new(Vec::new(), Compression::new(3));
        for section in [lengths, changes.texts, changes.codes, changes.literals] {
            deflate.write_all(&section)?;
        }
        let mut payload = deflate.finish()?;
        payload.shrink_to_fit();

        self.pieces = changes.new;
        let kind = if is_key {
            self.deltas_left = MAX_DELTAS;
            self.bytes_left = payload.len() * MAX_DELTA_BYTES_PER_KEY_BYTE;
            Kind::Key
        } else {
            self.deltas_left -= 1;
            self.bytes_left = self.bytes_left.saturating_sub(payload.len());
            Kind::Delta
        };
        Ok(Frame {
            kind,
            stamp,
            payload,
        })
    }
}

/// A payload that is being built. Pieces move from `old` to `new`, so only one snapshot is ever held.
#[derive(Default)]
struct Changes {
    old: Vec<Piece>,
    /// The index of each piece in `old`, by the checksum of its text. It is built when first needed.
    index_by_crc: Option<HashMap<u32, usize>>,
    /// The index in `old` that the next piece has if nothing has moved.
    expected: usize,
    new: Vec<Piece>,
    current: Piece,
    texts: Vec<u8>,
    codes: Vec<u8>,
    literals: Vec<u8>,
}

impl Changes {
    fn end_piece(&mut self) {
        let mut piece = match self.find_base() {
            Some(base) => {
                let step = base.wrapping_sub(self.expected) as isize;
                put_varint(&mut self.codes, 1 + zigzag(step as u64));
                self.expected = base + 1;
                std::mem::take(&mut self.old[base])
            }
            None => {
                self.codes.push(0);
                self.texts.extend(&self.current.text);
                self.texts.push(b'\n');
                Piece {
                    text: self.current.text.clone(),
                    numbers: vec![0; self.current.numbers.len()],
                }
            }
        };
        let mut recent = Vec::new();
        for (old, new) in piece.numbers.iter_mut().zip(&self.current.numbers) {
            let change = new.wrapping_sub(std::mem::replace(old, *new));
            let mut newest_first = recent.iter().rev().take(RECENT);
            if change == 0 {
                self.codes.push(UNCHANGED);
            } else if let Some(age) = newest_first.position(|known| *known == change) {
                self.codes.push(LITERAL + 1 + age as u8);
            } else {
                self.codes.push(LITERAL);
                put_varint(&mut self.literals, zigzag(change));
                recent.push(change);
            }
        }
        self.new.push(piece);
        self.current.text.clear();
        self.current.numbers.clear();
    }

    /// Finds an unused piece in `old` with the same text as `current`.
    fn find_base(&mut self) -> Option<usize> {
        let (old, text) = (&self.old, &self.current.text);
        let matches = |index: &usize| old.get(*index).is_some_and(|old| old.text == *text);
        Some(self.expected).filter(matches).or_else(|| {
            let index_by_crc = self.index_by_crc.get_or_insert_with(|| {
                let checksums = old.iter().map(|piece| crc32fast::hash(&piece.text));
                checksums.zip(0..).collect()
            });
            let index = index_by_crc.get(&crc32fast::hash(text));
            index.copied().filter(matches)
        })
    }
}

/// Cuts JSON into pieces while serde_json writes it. As a `Write` it receives the text, and as a
/// `Formatter` the numbers and the array boundaries.
#[derive(Clone, Copy)]
struct Splitter<'a> {
    changes: &'a RefCell<Changes>,
    /// How many arrays are open.
    depth: usize,
}

impl Splitter<'_> {
    fn push_number(&self, placeholder: u8, number: u64) -> io::Result<()> {
        let piece = &mut self.changes.borrow_mut().current;
        piece.text.push(placeholder);
        piece.numbers.push(number);
        Ok(())
    }
}

impl Write for Splitter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.changes.borrow_mut().current.text.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Formatter for Splitter<'_> {
    fn write_u64<W: ?Sized + Write>(&mut self, _: &mut W, value: u64) -> io::Result<()> {
        self.push_number(INTEGER, value)
    }

    fn write_f64<W: ?Sized + Write>(&mut self, _: &mut W, value: f64) -> io::Result<()> {
        self.push_number(FLOAT, value.to_bits())
    }

    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        out.write_all(b"[")
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        out.write_all(b"]")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        if !first {
            out.write_all(b",")?;
        }
        let mut changes = self.changes.borrow_mut();
        if self.depth == 1
            || self.depth == 2 && !first && changes.current.text.len() > LONG_ITEM_BYTES
        {
            changes.end_piece();
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Decoder {
    pieces: Vec<Piece>,
}

impl Decoder {
    /// Advances to the snapshot in `frame`. A delta must follow the frame that it builds on.
    pub fn apply(&mut self, frame: &Frame) -> Result<()> {
        let mut old = std::mem::take(&mut self.pieces);
        if frame.kind == Kind::Key {
            old.clear();
        }
        let mut inflated = Vec::new();
        let mut inflate = DeflateDecoder::new(&frame.payload[..]).take(MAX_BYTES as u64 + 1);
        inflate.read_to_end(&mut inflated)?;
        check_size(inflated.len())?;
        let mut rest = &inflated[..];
        let texts_len = take_varint(&mut rest)? as usize;
        let codes_len = take_varint(&mut rest)? as usize;
        let (texts, rest) = rest.split_at_checked(texts_len).context(SHORT)?;
        let (mut codes, mut literals) = rest.split_at_checked(codes_len).context(SHORT)?;

        let mut texts = texts.split(|byte| *byte == b'\n');
        let (mut expected, mut size, mut recent) = (0_usize, 0, Vec::new());
        while !codes.is_empty() {
            let mut piece = match take_varint(&mut codes)?.checked_sub(1) {
                Some(step) => {
                    let base = expected.wrapping_add(unzigzag(step) as usize);
                    let piece = old.get_mut(base).context("a piece has no base")?;
                    expected = base + 1;
                    std::mem::take(piece)
                }
                None => {
                    let text = texts.next().context(SHORT)?;
                    let numbers = memchr::memchr2_iter(INTEGER, FLOAT, text).count();
                    check_size(size + text.len() + 8 * numbers)?;
                    Piece {
                        text: text.to_vec(),
                        numbers: vec![0; numbers],
                    }
                }
            };
            size += piece.size();
            check_size(size)?;
            recent.clear();
            let own_codes = codes.split_off(..piece.numbers.len()).context(SHORT)?;
            for (number, code) in piece.numbers.iter_mut().zip(own_codes) {
                let change = match *code {
                    UNCHANGED => continue,
                    LITERAL => *recent.push_mut(unzigzag(take_varint(&mut literals)?)),
                    code => *recent
                        .iter()
                        .nth_back(usize::from(code - LITERAL - 1))
                        .context("a number repeats one that is not there")?,
                };
                *number = number.wrapping_add(change);
            }
            self.pieces.push(piece);
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut json = Vec::new();
        for Piece { text, numbers } in &self.pieces {
            let mut done = 0;
            for (offset, number) in memchr::memchr2_iter(INTEGER, FLOAT, text).zip(numbers) {
                json.extend_from_slice(&text[done..offset]);
                match text[offset] {
                    INTEGER => serde_json::to_writer(&mut json, number)?,
                    _ => serde_json::to_writer(&mut json, &f64::from_bits(*number))?,
                }
                done = offset + 1;
            }
            json.extend_from_slice(&text[done..]);
        }
        Ok(serde_json::from_slice(&json)?)
    }
}

const SHORT: &str = "its payload ends too early";

fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_BYTES,
        "it takes more than {} MiB",
        MAX_BYTES >> 20
    );
    Ok(())
}

/// Maps a signed change so that small decreases make short varints: 0, -1, 1, -2 become 0, 1, 2, 3.
fn zigzag(change: u64) -> u64 {
    (change << 1) ^ ((change as i64) >> 63) as u64
}

fn unzigzag(code: u64) -> u64 {
    (code >> 1) ^ (code & 1).wrapping_neg()
}

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn take_varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first().context(SHORT)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!("a number is too long")
}
