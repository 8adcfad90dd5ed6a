//! Follows the names of threads. The programs store a name in a row only now and then, so a later
//! one comes from perf's side-band records.

use std::collections::HashMap;
use std::fs;

/// A name as the kernel keeps it, padded with zeros.
pub type Comm = [u8; 16];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadId {
    pub pid: u32,
    pub tid: u32,
}

enum Change {
    Named(Comm),
    /// Later changes are those of another thread with the same TID.
    Ended,
}

/// What has happened to threads since the last drain began.
#[derive(Default)]
pub struct Renames {
    /// Each change with its time, oldest first.
    changes: HashMap<ThreadId, Vec<(u64, Change)>>,
    has_lost_records: bool,
}

impl Renames {
    pub fn named(&mut self, thread: ThreadId, time_ns: u64, name: &[u8]) {
        let changes = self.changes.entry(thread).or_default();
        changes.pop_if(|(_, last)| matches!(last, Change::Named(_)));
        changes.push((time_ns, Change::Named(padded(name))));
    }

    pub fn ended(&mut self, thread: ThreadId, time_ns: u64) {
        let changes = self.changes.entry(thread).or_default();
        changes.push((time_ns, Change::Ended));
    }

    /// Has the next drain read the names from `/proc`.
    pub fn lose_records(&mut self) {
        self.has_lost_records = true;
    }

    /// Returns the new name, if any, of a thread that first hit a probe at `born_ns`.
    pub(super) fn new_name(&self, thread: ThreadId, born_ns: u64) -> Option<Comm> {
        let read = || fs::read(format!("/proc/{}/task/{}/comm", thread.pid, thread.tid)).ok();
        if let Some(line) = self.has_lost_records.then(read).flatten() {
            return Some(padded(line.strip_suffix(b"\n").unwrap_or(&line)));
        }
        let changes = self.changes.get(&thread)?.iter();
        let own = changes.filter(|(time_ns, _)| *time_ns >= born_ns);
        let names = own.map_while(|(_, change)| match change {
            Change::Named(name) => Some(*name),
            Change::Ended => None,
        });
        names.last()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty() && !self.has_lost_records
    }

    /// Ends a drain that began at `read_ns`. A later change may concern a row that it did not see.
    pub fn forget_before(&mut self, read_ns: u64) {
        self.has_lost_records = false;
        self.changes.retain(|_, changes| {
            changes.retain(|(time_ns, _)| *time_ns >= read_ns);
            !changes.is_empty()
        });
    }
}

fn padded(name: &[u8]) -> Comm {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_never_gets_the_name_of_another_with_its_tid() {
        let (mut renames, thread) = (Renames::default(), ThreadId { pid: 1, tid: 2 });
        renames.ended(thread, 20);
        renames.named(thread, 40, b"second");
        renames.ended(thread, 50);
        let names = [10, 30, 60].map(|born_ns| renames.new_name(thread, born_ns));
        assert_eq!(names, [None, Some(padded(b"second")), None]);
    }

    #[test]
    fn after_lost_records_the_name_is_read_from_proc() {
        rustix::thread::set_name(c"unannounced").unwrap();
        let tid = rustix::thread::gettid().as_raw_pid() as u32;
        let pid = std::process::id();
        let mut renames = Renames::default();
        renames.lose_records();
        let name = renames.new_name(ThreadId { pid, tid }, 0);
        assert_eq!(name, Some(padded(b"unannounced")));
    }
}
