//! A line on the terminal that says what fnpmu is doing, once that has taken a second.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

const DELAY: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(200);

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// The line goes when this is dropped.
#[must_use]
pub struct Busy(Option<(Sender<()>, JoinHandle<()>)>);

impl Busy {
    /// `work` is a phrase such as "reading symbols".
    pub fn with(work: &'static str) -> Self {
        let (done, is_done) = mpsc::channel();
        let draw = move || {
            let (began, mut pause) = (Instant::now(), DELAY);
            while is_done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
                && let Ok(mut shown) = SHOWN.lock()
            {
                let spinner = shown.get_or_insert_with(ProgressBar::new_spinner);
                spinner.set_message(format!("{work}: {} s", began.elapsed().as_secs()));
                spinner.tick();
                // In the last column, an echoed ^C would begin a new line and leave this one behind.
                let _ = io::stderr().write_all(b"\r");
                pause = REDRAW;
            }
        };
        let thread = io::stderr()
            .is_terminal()
            .then(|| thread::Builder::new().spawn(draw).ok());
        Self(thread.flatten().map(|thread| (done, thread)))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            let _ = thread.join();
            without_line(|| ());
        }
    }
}

/// Takes the line away until it is next drawn, and runs `print`.
pub(super) fn without_line(print: impl FnOnce()) {
    let mut shown = SHOWN.lock();
    if let Some(spinner) = shown.as_mut().ok().and_then(|it| it.take()) {
        spinner.finish_and_clear();
    }
    print();
}
