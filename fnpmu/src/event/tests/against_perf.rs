//! Compares the encoding of each spelling with the one that perf gives it.

use std::collections::BTreeMap;
use std::process::Command;

use super::events;
use super::fixtures::{AMD, Fixture};
use crate::event::{Encoding, Source};

const NAMES: &str = "
    cycles cpu-cycles instructions cache-references cache-misses branches branch-instructions
    branch-misses bus-cycles stalled-cycles-frontend idle-cycles-frontend stalled-cycles-backend
    idle-cycles-backend ref-cycles cpu-clock task-clock page-faults faults context-switches cs
    cpu-migrations migrations minor-faults major-faults alignment-faults emulation-faults dummy
    cgroup-switches
    L1-dcache-loads L1-dcache-load-misses L1-dcache-stores L1-dcache-store-misses
    L1-dcache-prefetches L1-dcache-prefetch-misses L1-icache-loads L1-icache-load-misses
    L1-icache-prefetches L1-icache-prefetch-misses LLC-loads LLC-load-misses LLC-stores
    LLC-store-misses LLC-prefetches LLC-prefetch-misses dTLB-loads dTLB-load-misses dTLB-stores
    dTLB-store-misses dTLB-prefetches dTLB-prefetch-misses iTLB-loads iTLB-load-misses branch-loads
    branch-load-misses node-loads node-load-misses node-stores node-store-misses node-prefetches
    node-prefetch-misses
    L1-dcache l1-d-read l1d-write-miss L1-data-speculative-read l1-i-miss l1i-speculative-load-ops
    L1-instruction-access L2-loads LLC-misses LLC-misses-stores d-tlb-refs Data-TLB-Reference
    i-tlb-read-miss Instruction-TLB bpu-misses btb-loads bpc-access node
    r0 r1a8 r003c r841 r140 rC0 r20000038f rffffffffffffffff
    mem:0x1000 mem:4096/2 mem:0x1000/8:w mem:0x1000/1:rw mem:0x1000:r mem:0x1000:wr mem:0x1000:x
    software/config=2/ software/config=0x3,name=switches/ software/r5/ cycles/name=c/ r1a8/name=q/
    cpu/event=0x3c,umask=0x0/ cpu/event=60/ cpu/event=0x28f,umask=7/ cpu/event=0xfff/
    cpu/event=0xa8,umask=0x1,cmask=0x1,inv/ cpu/event=1,edge=1,name=x/ cpu/config=0x1234,config1=5/
    cpu/r1a8/ cpu/op-cache/ cpu/OP-CACHE/ cpu/op-cache,cmask=2/ cpu/instructions/";

const MODIFIED: &str = "
    cycles:u cycles:k cycles:uk cycles:ku cycles:h cycles:ukh cycles:uG cycles:uH cycles:kH
    cycles:uGH cycles:uI cycles:uD cycles:uW r841:u r140:k dTLB-load-misses:uk faults:u faults:k
    faults:H faults:G cs:I mem:0x1000:u mem:0x1000/8:w:k cpu/event=0xc0/k cpu/event=0xc0,name=i/uk
    {cycles,instructions}:u {cycles:k,faults}:u {faults:u,cs}:H all{cs,faults}";

/// The nonzero fields of the first event that `perf stat -vv` tries to open.
fn perf_fields(spelling: &str, machine: &Fixture) -> BTreeMap<String, u64> {
    let output = Command::new("perf")
        .args(["stat", "-vv", "-e", spelling, "true"])
        .env("SYSFS_PATH", machine.root())
        .output()
        .expect("perf runs");
    let text = String::from_utf8_lossy(&output.stderr);
    let (_, attr) = text
        .split_once("perf_event_attr:\n")
        .unwrap_or_else(|| panic!("{spelling}: {text}"));
    let fields = attr
        .lines()
        .take_while(|line| line.starts_with(' '))
        .filter_map(|line| {
            // A union is printed as `{ bp_addr, config1 } 0x1000`.
            let line = line
                .rsplit_once(", ")
                .map_or(line, |(_, last)| last)
                .replace('}', "");
            let mut words = line.split_whitespace();
            Some((
                words.next()?.to_owned(),
                crate::event::syntax::number(words.next()?)?,
            ))
        });
    fields.collect()
}

fn fields(encoding: &Encoding) -> [(&'static str, u64); 11] {
    [
        ("type", encoding.r#type.into()),
        ("config", encoding.config),
        ("config1", encoding.config1),
        ("config2", encoding.config2),
        ("bp_type", encoding.bp_type.into()),
        ("exclude_user", encoding.exclude_user.into()),
        ("exclude_kernel", encoding.exclude_kernel.into()),
        ("exclude_hv", encoding.exclude_hv.into()),
        ("exclude_idle", encoding.exclude_idle.into()),
        ("exclude_host", encoding.exclude_host.into()),
        ("exclude_guest", encoding.exclude_guest.into()),
    ]
}

#[test]
#[ignore = "needs perf: run cargo xtask test"]
fn encodings_equal_perfs() {
    let machine = Fixture::new(AMD);
    // Later versions of perf no longer leave guests out unasked.
    let excludes_guests = perf_fields("cs", &machine).contains_key("exclude_guest");
    let plain = NAMES.split_whitespace().map(|name| (name, false));
    let spellings: Vec<_> = plain
        .chain(MODIFIED.split_whitespace().map(|name| (name, true)))
        .collect();
    assert!(spellings.len() >= 100);

    for (spelling, modified) in spellings {
        let ours = &events(spelling, &machine)[0];
        let for_perf = match (
            ours.source == Source::Hardware && !modified,
            spelling.ends_with('/'),
        ) {
            (false, _) => spelling.to_owned(),
            (true, true) => format!("{spelling}u"),
            (true, false) => format!("{spelling}:u"),
        };
        let perfs = perf_fields(&for_perf, &machine);
        for (name, value) in fields(&ours.encodings[0]) {
            if name != "exclude_guest" || excludes_guests {
                assert_eq!(
                    value,
                    *perfs.get(name).unwrap_or(&0),
                    "{name} of {spelling}"
                );
            }
        }
    }
}
