//! Room under `RLIMIT_NOFILE` for the counters.

use std::fs;

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::descriptor::Tripwire;

/// Left for probes, maps and sockets, if the limit allows.
const SPARE: u64 = 512;

/// Raises the limit only if it must, and no further: a launched command inherits it.
pub fn reserve(cpus: usize, lanes: usize) -> Result<()> {
    let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = (open + cpus * (lanes + Tripwire::DESCRIPTORS)) as u64;
    let limit = getrlimit(Resource::Nofile);
    let [soft, hard] = [limit.current, limit.maximum].map(|limit| limit.unwrap_or(u64::MAX));
    let wanted = needed + SPARE;
    let raise = |soft, hard| {
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(soft),
                maximum: Some(hard),
            },
        )
        .is_ok()
    };
    if soft >= wanted || raise(wanted, hard.max(wanted)) || hard >= needed && raise(hard, hard) {
        return Ok(());
    }
    bail!(
        "{lanes} events on {cpus} CPUs need {needed} file descriptors, and RLIMIT_NOFILE is {hard}: \
         raise it with `ulimit -n {wanted}` or systemd's LimitNOFILE={wanted}"
    )
}
