//! A forking server whose 300 workers share 1,000 requests a second.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::{Request, Server, at_random_times};
use crate::bench::child::Child;

struct Workers {
    process: Mutex<Child>,
    pid: String,
}

pub(super) fn start(program: &Path) -> Result<Box<dyn Server>> {
    let process = Child::workload(program, &[])?;
    Ok(Box::new(Workers {
        pid: process.pid(),
        process: Mutex::new(process),
    }))
}

impl Server for Workers {
    fn name(&self) -> &'static str {
        "A server with 300 workers"
    }

    fn pid(&self) -> String {
        self.pid.clone()
    }

    fn functions(&self) -> &'static [&'static str] {
        &[
            "step_1", "step_2", "step_3", "step_4", "step_5", "step_6", "step_7", "step_8",
            "step_9",
        ]
    }

    fn load(&self, seconds: usize) -> Result<Vec<Request>> {
        let mut process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        at_random_times(1000.0, seconds, || process.tell("").map(|()| &[1; 9][..]))
    }
}
