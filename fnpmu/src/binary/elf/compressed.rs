//! Decompresses sections, without trusting the size that they declare.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use object::LittleEndian as LE;
use object::elf::{self, CompressionHeader64};
use object::read::elf::CompressionHeader as _;

use crate::binary::unusable::Flaw;

const DAMAGED: Flaw = Flaw::Malformed("a compressed section cannot be unpacked");

/// Decompresses the data of an `SHF_COMPRESSED` section.
pub fn section(
    what: &'static str,
    header: &CompressionHeader64<LE>,
    mut packed: &[u8],
    limit: u64,
) -> Result<Vec<u8>, Flaw> {
    Flaw::check_size(what, header.ch_size(LE), limit)?;
    let mut plain = Vec::new();
    match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => append(what, ZlibDecoder::new(packed), limit, &mut plain)?,
        // lld compresses pieces of a section in parallel, each into its own frame.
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

/// Decompresses a `.zdebug_*` section, as older toolchains write them.
pub fn zdebug(what: &'static str, bytes: &[u8], limit: u64) -> Result<Vec<u8>, Flaw> {
    let packed = bytes.strip_prefix(b"ZLIB").and_then(|rest| rest.get(8..));
    let mut plain = Vec::new();
    let decoder = ZlibDecoder::new(packed.ok_or(DAMAGED)?);
    append(what, decoder, limit, &mut plain)?;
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
    let bytes_left = limit - to.len() as u64;
    from.take(bytes_left + 1).read_to_end(to).or(Err(DAMAGED))?;
    Flaw::check_size(what, to.len() as u64, limit)
}
