//! Unpacks sections without believing what they say about their size.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use object::LittleEndian as LE;
use object::elf::{self, CompressionHeader64};

use crate::binary::unusable::Flaw;

const DAMAGED: Flaw = Flaw::Malformed("a compressed section cannot be unpacked");

/// A section flagged `SHF_COMPRESSED`.
pub fn section(what: &'static str, bytes: &[u8], limit: u64) -> Result<Vec<u8>, Flaw> {
    let (header, mut packed) =
        object::from_bytes::<CompressionHeader64<LE>>(bytes).or(Err(DAMAGED))?;
    Flaw::check_size(what, header.ch_size.get(LE), limit)?;
    let mut plain = Vec::new();
    match header.ch_type.get(LE) {
        elf::ELFCOMPRESS_ZLIB => append(what, ZlibDecoder::new(packed), limit, &mut plain)?,
        // lld packs pieces of a section in parallel, into a frame each.
        elf::ELFCOMPRESS_ZSTD => {
            while !packed.is_empty() {
                let frame = ruzstd::decoding::StreamingDecoder::new(&mut packed);
                append(what, frame.or(Err(DAMAGED))?, limit, &mut plain)?;
            }
        }
        _ => return Err(DAMAGED),
    }
    Ok(plain)
}

/// A `.zdebug_*` section, as older toolchains write them.
pub fn zdebug(what: &'static str, bytes: &[u8], limit: u64) -> Result<Vec<u8>, Flaw> {
    let packed = bytes.strip_prefix(b"ZLIB").and_then(|rest| rest.get(8..));
    let mut plain = Vec::new();
    append(
        what,
        ZlibDecoder::new(packed.ok_or(DAMAGED)?),
        limit,
        &mut plain,
    )?;
    Ok(plain)
}

pub fn xz(what: &'static str, bytes: &[u8], limit: u64) -> Result<Vec<u8>, Flaw> {
    // `xz -9` needs a dictionary of 64 MiB.
    const MEMORY_KIB: u32 = 80 << 10;
    let reader = lzma_rust2::XzReader::new_mem_limit(bytes, false, MEMORY_KIB);
    let mut plain = Vec::new();
    append(what, reader, limit, &mut plain)?;
    Ok(plain)
}

fn append(what: &'static str, from: impl Read, limit: u64, to: &mut Vec<u8>) -> Result<(), Flaw> {
    let room = limit - to.len() as u64;
    from.take(room + 1).read_to_end(to).or(Err(DAMAGED))?;
    Flaw::check_size(what, to.len() as u64, limit)
}
