//! The outer layer of a recording: a signature line, then checksummed frames.
//!
//! A file is the line `fnpmu recording 1`, with a newline, and then frames. The line may come again
//! between frames. Numbers in a frame's header are little-endian, and CRC-32 is that of zlib.
//!
//! | Offset | Bytes | Content |
//! |---|---|---|
//! | 0 | 4 | `ff 66 6e 70` |
//! | 4 | 2 | kind: 1 for a key frame, 2 for a delta, 3 for a seal |
//! | 6 | 2 | flags: 1 marks a baseline |
//! | 8 | 8 | `started_unix_ns`, which identifies the run |
//! | 16 | 8 | `elapsed_ns` since then |
//! | 24 | 4 | length of the payload |
//! | 28 | 4 | CRC-32 of the payload |
//! | 32 | 4 | CRC-32 of the 32 bytes before |
//! | 36 | | payload |
//!
//! Where a check fails, a reader searches for the next header that passes, and goes on at the next
//! key frame.
//!
//! A seal ends a rotated file. Its payload is the file's inode number, a space and its name.
//!
//! Every other frame holds one snapshot, with each function's totals since the start of the run. An
//! interval is the difference between a snapshot and the one before it in the same run. For a run's
//! first snapshot in the file, it goes back to the start of the run. A baseline ends no interval, and
//! only begins the next: it repeats the last snapshot of a rotated file, or is the oldest that the
//! daemon still has.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Result, bail, ensure};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::codec::MAX_BYTES;

pub const SIGNATURE: &[u8] = b"fnpmu recording 1\n";
const NAME: &[u8] = b"fnpmu recording ";
/// Starts each frame. No UTF-8 text has the byte 0xff, so no name in a payload can pose as a frame.
const MARKER: [u8; 4] = *b"\xfffnp";
/// The kind of frame that ends a rotated file. It holds no snapshot.
const SEAL: u16 = 3;
/// The bit of `Header::flags` that holds [`FrameTime::baseline`].
const BASELINE: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A snapshot that needs no other.
    Key = 1,
    /// The changes from the snapshot before.
    Delta = 2,
}

/// When a snapshot was taken. This is in the frame's header, so it needs no decoding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameTime {
    pub started_unix_ns: u64,
    pub elapsed_ns: u64,
    /// Whether the snapshot only begins an interval. The earlier ones are in another file, or gone.
    pub baseline: bool,
}

impl FrameTime {
    pub fn unix_ns(&self) -> u64 {
        self.started_unix_ns.saturating_add(self.elapsed_ns)
    }

    /// Whether this snapshot is of the same run as `old`, and no earlier.
    pub fn follows(&self, old: &Self) -> bool {
        self.started_unix_ns == old.started_unix_ns && self.elapsed_ns >= old.elapsed_ns
    }
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub kind: Kind,
    pub stamp: FrameTime,
    pub payload: Vec<u8>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    marker: [u8; 4],
    kind: U16,
    flags: U16,
    started_unix_ns: U64,
    elapsed_ns: U64,
    length: U32,
    payload_crc: U32,
    header_crc: U32,
}

const HEADER_BYTES: usize = size_of::<Header>();

impl Header {
    fn crc(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..HEADER_BYTES - 4])
    }
}

impl Frame {
    pub fn to_bytes(&self) -> Vec<u8> {
        framed(self.kind as u16, self.stamp, &self.payload)
    }
}

pub fn seal(payload: &[u8]) -> Vec<u8> {
    framed(SEAL, FrameTime::default(), payload)
}

fn framed(kind: u16, stamp: FrameTime, payload: &[u8]) -> Vec<u8> {
    let mut header = Header {
        marker: MARKER,
        kind: kind.into(),
        flags: if stamp.baseline { BASELINE } else { 0 }.into(),
        started_unix_ns: stamp.started_unix_ns.into(),
        elapsed_ns: stamp.elapsed_ns.into(),
        length: (payload.len() as u32).into(),
        payload_crc: crc32fast::hash(payload).into(),
        header_crc: 0.into(),
    };
    header.header_crc = header.crc().into();
    [header.as_bytes(), payload].concat()
}

/// Whether a file that starts with these bytes is a recording, of any format.
pub fn is_recording(start: &[u8]) -> bool {
    start.starts_with(NAME)
}

/// Accepts a recording in this format, even one that ends inside its signature.
pub fn check_signature(file: &File) -> Result<()> {
    let mut buffer = [0; 32];
    let length = file.read_at(&mut buffer, 0)?;
    let start = &buffer[..length];
    if start.starts_with(SIGNATURE) || SIGNATURE.starts_with(start) {
        return Ok(());
    }
    let rest = start.strip_prefix(NAME).unwrap_or_default();
    let version = rest.split(|byte| *byte == b'\n').next().unwrap_or_default();
    match String::from_utf8_lossy(version).parse::<u32>() {
        Ok(version @ 2..) => {
            bail!("it is in format {version}, and this fnpmu knows only format 1: upgrade fnpmu")
        }
        _ if rest.starts_with(b"1\r") => {
            bail!("its line ends were converted: copy it again, as a binary file")
        }
        _ if start.starts_with(b"\x1f\x8b") => bail!("it is compressed: run gunzip on it first"),
        _ => bail!("it is not a recording of `fnpmu record`"),
    }
}

/// A frame that passed its checks, with its offsets in the file.
pub struct FoundFrame {
    pub frame: Frame,
    pub start: u64,
    pub end: u64,
}

/// Finds the frames that can be decoded, and steps over everything else.
pub struct FrameScanner {
    file: File,
    /// The file's size when it was opened. A recorder may be appending to it.
    size: u64,
    /// Bytes that belonged to no usable frame, in all searches so far.
    pub lost_bytes: u64,
}

impl FrameScanner {
    pub fn new(file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        Ok(Self {
            file,
            size,
            lost_bytes: 0,
        })
    }

    /// Returns the first usable frame from `offset` on. After damage that is a key frame, since a
    /// delta would lack its base. `wasted` sums the bytes of payloads that failed their checksum.
    pub fn next(&mut self, mut offset: u64, wasted: &mut u64) -> Result<Option<FoundFrame>> {
        let mut has_base = offset > 0;
        while offset < self.size {
            let mut bytes = [0; HEADER_BYTES];
            let whole = self.read(&mut bytes, offset)?.len() == HEADER_BYTES;
            // A signature may come between frames too, so that `cat` can join recordings.
            if bytes.starts_with(SIGNATURE) {
                offset += SIGNATURE.len() as u64;
                has_base = false;
                continue;
            }
            let header: Header = zerocopy::transmute!(bytes);
            let payload = match whole {
                true => self.payload(&header, offset + HEADER_BYTES as u64, wasted)?,
                false => None,
            };
            let Some(payload) = payload else {
                let next = self.next_marker(offset + 1)?;
                self.lost_bytes += next - offset;
                (offset, has_base) = (next, false);
                continue;
            };
            let start = offset;
            offset += (HEADER_BYTES + payload.len()) as u64;
            let kind = match header.kind.get() {
                1 => Kind::Key,
                2 if has_base => Kind::Delta,
                2 => {
                    self.lost_bytes += offset - start;
                    continue;
                }
                // This is a seal, or a kind that a later release has added.
                _ => continue,
            };
            let stamp = FrameTime {
                started_unix_ns: header.started_unix_ns.get(),
                elapsed_ns: header.elapsed_ns.get(),
                baseline: header.flags.get() & BASELINE != 0,
            };
            let frame = Frame {
                kind,
                stamp,
                payload,
            };
            let end = offset;
            return Ok(Some(FoundFrame { frame, start, end }));
        }
        Ok(None)
    }

    fn payload(&self, header: &Header, offset: u64, wasted: &mut u64) -> Result<Option<Vec<u8>>> {
        let length = u64::from(header.length.get());
        if header.marker != MARKER
            || header.header_crc.get() != header.crc()
            || length > (MAX_BYTES as u64).min(self.size - offset)
        {
            return Ok(None);
        }
        let mut payload = vec![0; length as usize];
        self.read(&mut payload, offset)?;
        if crc32fast::hash(&payload) == header.payload_crc.get() {
            return Ok(Some(payload));
        }
        // Headers that all claim the rest of the file would make the search quadratic.
        *wasted += length;
        ensure!(*wasted / 16 <= self.size, "it is damaged throughout");
        Ok(None)
    }

    fn next_marker(&self, mut offset: u64) -> io::Result<u64> {
        let mut buffer = [0; 4096];
        loop {
            let bytes = self.read(&mut buffer, offset)?;
            match memchr::memmem::find(bytes, &MARKER) {
                Some(index) => return Ok(offset + index as u64),
                None if bytes.len() <= MARKER.len() => return Ok(self.size),
                None => offset += (bytes.len() - MARKER.len()) as u64,
            }
        }
    }

    /// Fills as much of `buffer` as the file has.
    fn read<'a>(&self, buffer: &'a mut [u8], offset: u64) -> io::Result<&'a [u8]> {
        let length = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.file.read_exact_at(&mut buffer[..length], offset)?;
        Ok(&buffer[..length])
    }
}
