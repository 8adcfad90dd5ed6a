//! The note on descendants that have outlived a launched command.

use itertools::Itertools;

use crate::model::RunningProcess;
use crate::text::printable;

const MAX_NAMES: usize = 4;

pub fn still_running_note(processes: &[RunningProcess]) -> Option<String> {
    let describe = |it: &RunningProcess| format!("{} (PID {})", printable(&it.name), it.pid);
    let mut names = processes.iter().take(MAX_NAMES).map(describe).join(", ");
    if processes.len() > MAX_NAMES {
        names += &format!(" and {} more", processes.len() - MAX_NAMES);
    }
    (!processes.is_empty()).then(|| {
        format!(
            "The command has left processes running, whose later calls are not counted: {names}. \
             --duration sets how long they are measured."
        )
    })
}
