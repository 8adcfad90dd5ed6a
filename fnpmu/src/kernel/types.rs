//! What the kernel's BTF tells about it. aya keeps the members of a struct to itself.

use std::sync::LazyLock;

use aya_obj::generated::{
    BTF_KIND_ARRAY, BTF_KIND_DATASEC, BTF_KIND_DECL_TAG, BTF_KIND_ENUM, BTF_KIND_ENUM64,
    BTF_KIND_FUNC_PROTO, BTF_KIND_INT, BTF_KIND_STRUCT, BTF_KIND_UNION, BTF_KIND_VAR,
};
use zerocopy::FromBytes;

pub(super) static KERNEL_TYPES: LazyLock<KernelTypes> = LazyLock::new(|| {
    let btf = std::fs::read("/sys/kernel/btf/vmlinux").unwrap_or_default();
    KernelTypes {
        exist: !btf.is_empty(),
        switch_counts: switch_counts(&btf),
        has_simulate_nop: cfg!(target_arch = "aarch64")
            && memchr::memmem::find(&btf, b"\0simulate_nop\0").is_some(),
    }
});

pub(super) struct KernelTypes {
    pub exist: bool,
    /// See [`fnpmu_common::Settings::switch_counts`].
    pub switch_counts: Option<u32>,
    has_simulate_nop: bool,
}

/// Whether this is an arm64 kernel that emulates a probed `nop`, as Linux 6.13 and later do
/// (`arm_probe_decode_insn` in arch/arm64/kernel/probes/decode-insn.c). The function's name in
/// the kernel's types also shows a backport.
pub fn emulates_arm64_nop() -> bool {
    cfg!(target_arch = "aarch64") && KERNEL_TYPES.has_simulate_nop
}

fn switch_counts(btf: &[u8]) -> Option<u32> {
    let members = members_of("task_struct", btf)?;
    let offset = |name: &str| members.iter().find(|it| it.0 == name.as_bytes());
    let (voluntary, involuntary) = (offset("nvcsw")?.1, offset("nivcsw")?.1);
    (involuntary == voluntary + u64::BITS).then_some(voluntary / 8)
}

/// The members of a struct, with their offsets in bits. The layout is in include/uapi/linux/btf.h.
/// It reads no further than that struct, which for a task is among the first.
fn members_of<'a>(name: &str, btf: &'a [u8]) -> Option<Vec<(&'a [u8], u32)>> {
    let ([_, header, types_at, types_bytes, names_at], _) =
        <[u32; 5]>::read_from_prefix(btf).ok()?;
    let sections = btf.get(header as usize..)?;
    let mut types = sections
        .get(types_at as usize..)?
        .get(..types_bytes as usize)?;
    let names = sections.get(names_at as usize..)?;
    let name_at = |at: u32| names.get(at as usize..)?.split(|byte| *byte == 0).next();
    loop {
        let ([named_at, info, _], rest) = <[u32; 3]>::read_from_prefix(types).ok()?;
        let (kind, items) = (info >> 24 & 0x1f, info as u16 as usize);
        let (body, rest) = rest.split_at_checked(body_bytes(kind, items)?)?;
        if kind == BTF_KIND_STRUCT && name_at(named_at)? == name.as_bytes() {
            let member = |bytes: &[u8]| {
                let [named_at, _, offset] = <[u32; 3]>::read_from_bytes(bytes).ok()?;
                // The top byte may be the size of a bit field.
                Some((name_at(named_at)?, offset & 0xff_ffff))
            };
            return body.chunks(12).map(member).collect();
        }
        types = rest;
    }
}

/// How many bytes follow the common part of a type that has this many members or parameters.
fn body_bytes(kind: u32, items: usize) -> Option<usize> {
    Some(match kind {
        BTF_KIND_INT | BTF_KIND_VAR | BTF_KIND_DECL_TAG => 4,
        BTF_KIND_ARRAY => 12,
        BTF_KIND_ENUM | BTF_KIND_FUNC_PROTO => 8 * items,
        BTF_KIND_STRUCT | BTF_KIND_UNION | BTF_KIND_DATASEC | BTF_KIND_ENUM64 => 12 * items,
        ..=BTF_KIND_ENUM64 => 0,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn the_running_kernel_says_where_a_task_counts_its_switches() {
        let offset = KERNEL_TYPES.switch_counts;
        assert!(offset.is_some_and(|it| it > 0 && it % 8 == 0), "{offset:?}");
    }

    #[test]
    fn a_kernel_without_types_says_nothing() {
        assert_eq!(switch_counts(&[]), None);
    }
}
