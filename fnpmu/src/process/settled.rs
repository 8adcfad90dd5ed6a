//! Tells whether a process has finished starting, and so has made any copy of its code.

use std::fs;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;

use super::Process;

/// More CPU time than copying the largest program takes.
const START_UP_CPU_TIME: Duration = Duration::from_secs(1);

/// What `/proc/PID/stat` shows of a process's progress.
#[derive(Clone, Copy, Debug)]
struct Progress {
    /// The main thread waits for something of its own accord. One that waits for the disk, or that
    /// a tracer or a signal has stopped, does not.
    is_sleeping: bool,
    has_threads: bool,
    cpu_time: Duration,
}

impl Progress {
    fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = Stat::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()?;
        let milliseconds = (stat.utime + stat.stime) * 1000 / procfs::ticks_per_second();
        Some(Self {
            is_sleeping: stat.state == 'S',
            has_threads: stat.num_threads > 1,
            cpu_time: Duration::from_millis(milliseconds),
        })
    }

    /// Code is moved before there is a second thread, which could run it meanwhile.
    fn has_settled(self, cpu_time_before: Duration) -> bool {
        self.is_sleeping || self.has_threads || self.cpu_time >= cpu_time_before + START_UP_CPU_TIME
    }
}

impl Process {
    /// The CPU time that the process has used, also before any exec.
    pub fn cpu_time(&self) -> Duration {
        Progress::of(self.pid).map_or(Duration::ZERO, |progress| progress.cpu_time)
    }

    /// Whether start-up is over. The answer can turn false again, so the caller keeps the first
    /// true one. `cpu_time_before` is [`Self::cpu_time`] when the current program was first seen.
    pub fn has_settled(&self, cpu_time_before: Duration) -> bool {
        Progress::of(self.pid).is_some_and(|progress| progress.has_settled(cpu_time_before))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::time::Instant;

    use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

    use super::*;

    #[test]
    fn cpu_time_from_before_the_exec_does_not_count() {
        let busy = Progress {
            is_sleeping: false,
            has_threads: false,
            cpu_time: Duration::from_secs(5),
        };
        assert!(busy.has_settled(Duration::from_secs(4)));
        assert!(!busy.has_settled(Duration::from_millis(4500)));
    }

    #[test]
    fn a_waiting_process_has_settled_and_a_stopped_one_has_not() {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap();
        let (process, pid) = (Process::open(child.id()).unwrap(), Pid::from_child(&child));
        let deadline = Instant::now() + Duration::from_secs(30);
        while !process.has_settled(Duration::ZERO) {
            assert!(Instant::now() < deadline);
            std::thread::yield_now();
        }
        kill_process(pid, Signal::STOP).unwrap();
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
        let has_settled = process.has_settled(Duration::ZERO);
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!has_settled);
    }
}
