//! Stretches of code that a trap would break, though each of their instructions is safe to probe.

use std::ops::Range;

use super::flow::{Graph, Node};
use super::image::Image;
use crate::binary::{Arch, RelocationTarget};

/// The size of `struct rseq_cs`, and the offsets of its start and its length
/// (include/uapi/linux/rseq.h).
const RSEQ_BYTES: usize = 32;
const RSEQ_START: usize = 8;
const RSEQ_LENGTH: usize = 16;

/// The restartable sequences that a file declares. An instruction that is stepped runs outside its
/// sequence, where a preemption would not restart it (`rseq_ip_fixup` in kernel/rseq.c).
pub fn restartable(image: &Image) -> Vec<Range<u64>> {
    let object = &image.object;
    let Some((section, data)) = object
        .section("__rseq_cs")
        .zip(object.section_data("__rseq_cs"))
    else {
        return Vec::new();
    };
    let entries = data.as_chunks::<RSEQ_BYTES>().0.iter().enumerate();
    let ranges = entries.map(|(index, entry)| {
        let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| entry[at + byte]));
        let slot = section
            .address
            .0
            .wrapping_add((index * RSEQ_BYTES + RSEQ_START) as u64);
        let start = match image.relocation(slot) {
            Some(RelocationTarget::Relative(address)) => address.0,
            _ => word(RSEQ_START),
        };
        start..start.saturating_add(word(RSEQ_LENGTH))
    });
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// The instructions between a load-exclusive and its store on arm64. A trap there makes the store
/// fail
/// every time, so the loop around them would never end.
pub fn exclusive(image: &Image, graph: &Graph) -> Vec<Node> {
    const MASK: u32 = 0x3fc0_0000;
    const LOAD: u32 = 0x0840_0000;
    const STORE: u32 = 0x0800_0000;
    if image.object.arch() != Arch::Aarch64 {
        return Vec::new();
    }
    // The decoder refuses these themselves, so only such instructions need be read.
    let refused = graph
        .instructions
        .iter()
        .enumerate()
        .filter(|(_, it)| it.probe.is_none());
    let (mut loads, mut stores) = (Vec::new(), Vec::new());
    for (node, instruction) in refused {
        let word = image.read_some(instruction.address, 4).try_into();
        match word.map(|word| u32::from_le_bytes(word) & MASK) {
            Ok(LOAD) => loads.push(node),
            Ok(STORE) => stores.push(node),
            _ => {}
        }
    }
    let after = graph.forward(&loads, |node| stores.binary_search(&node).is_ok());
    let before = graph.backward(&stores, |node| loads.binary_search(&node).is_ok());
    after.intersection(&before).copied().collect()
}
