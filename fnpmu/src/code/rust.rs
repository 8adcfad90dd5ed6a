//! Rust's alternate signal stack.
//!
//! The standard library gives every thread one, for the handler that reports a stack overflow.
//! The process dies after that handler, so the stack is harmless as long as no other handler can
//! ask to run on it.

use super::image::Image;
use crate::binary::{Arch, LinkAddress, RelocationTarget};

const SIGNAL_SETUP: [&str; 2] = ["sigaltstack", "sigaction"];
const CHUNK: u64 = 1 << 20;
const MAX_SECTION_BYTES: u64 = 256 << 20;

/// Whether nothing in this object but Rust's standard library can set up a handler or its stack.
pub fn only_std_handles_signals(image: &Image) -> bool {
    let object = &image.object;
    if SIGNAL_SETUP
        .iter()
        .any(|name| !object.symbols_named(name).is_empty())
    {
        return false;
    }
    if !object
        .imports()
        .iter()
        .any(|name| SIGNAL_SETUP.contains(&name.as_str()))
    {
        return true;
    }
    // Only on x86-64 does every use of a function show as one displacement, that of its slot.
    if object.arch() != Arch::X86_64 || object.symbols_named("rust_eh_personality").is_empty() {
        return false;
    }
    let slots: Vec<u64> = object.relocations().iter()
        .filter(|slot| matches!(&slot.target, RelocationTarget::Symbol(name) if SIGNAL_SETUP.contains(&name.as_str())))
        .map(|slot| slot.address.0)
        .collect();
    let sections = [".text", ".plt", ".plt.sec", ".plt.got"].into_iter();
    matches!(slots.len(), 1..=4)
        && object.section(".text").is_some()
        && slots.iter().all(|&slot| image.is_loader_slot(slot))
        && sections
            .filter_map(|name| object.section(name))
            .all(|section| {
                section.size <= MAX_SECTION_BYTES
                    && (0..section.size).step_by(CHUNK as usize).all(|offset| {
                        let length = (section.size - offset).min(CHUNK + 3);
                        only_std_uses(
                            image,
                            section.address.0.wrapping_add(offset),
                            length,
                            &slots,
                        )
                    })
            })
}

fn only_std_uses(image: &Image, start: u64, length: u64, slots: &[u64]) -> bool {
    let Ok(bytes) = image.object.read(LinkAddress(start), length as usize) else {
        return false;
    };
    bytes
        .array_windows()
        .zip(0u64..)
        .all(|(displacement, offset)| {
            let end = start.wrapping_add(offset + 4);
            let target = end.wrapping_add_signed(i32::from_le_bytes(*displacement).into());
            !slots.contains(&target) || is_in_std(image, end.wrapping_sub(1))
        })
}

fn is_in_std(image: &Image, address: u64) -> bool {
    let symbol = image.object.symbol_at(LinkAddress(address));
    let name =
        symbol.and_then(|symbol| rustc_demangle::try_demangle(image.object.raw_name(symbol)).ok());
    name.is_some_and(|name| {
        let name = format!("{name:#}");
        ["std::rt::", "std::sys::", "<std::sys::"]
            .iter()
            .any(|module| name.starts_with(module))
    })
}
