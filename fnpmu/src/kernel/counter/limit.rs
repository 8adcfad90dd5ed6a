//! Room under `RLIMIT_NOFILE` for the counters.

use anyhow::{Result, bail};
use procfs::process::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::descriptor::HotplugDetector;

/// How many descriptors are left for probes, maps and sockets, if the limit allows.
const SPARE: u64 = 512;

/// Raises the limit as far as the counters need, and no further: a launched command inherits it.
pub fn reserve(cpus: usize, events: usize) -> Result<()> {
    let open = Process::myself().and_then(|process| process.fd_count());
    let needed = (open.unwrap_or(0) + cpus * (events + HotplugDetector::DESCRIPTORS)) as u64;
    let limit = getrlimit(Resource::Nofile);
    let [soft, hard] = [limit.current, limit.maximum].map(|limit| limit.unwrap_or(u64::MAX));
    let wanted = needed + SPARE;
    let raise = |soft, hard| {
        let (current, maximum) = (Some(soft), Some(hard));
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).is_ok()
    };
    if soft >= wanted || raise(wanted, hard.max(wanted)) || hard >= needed && raise(hard, hard) {
        return Ok(());
    }
    bail!(
        "{events} events on {cpus} CPUs need {needed} file descriptors, and RLIMIT_NOFILE is {hard}: \
         raise it with `ulimit -n {wanted}` or systemd's LimitNOFILE={wanted}"
    )
}
