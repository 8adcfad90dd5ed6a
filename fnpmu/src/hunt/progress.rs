//! A progress bar on standard error, drawn only if that is a terminal.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: ProgressBar,
    due: Instant,
}

impl Progress {
    /// Makes a bar, which is hidden if there is a launched command, since that owns the terminal.
    pub fn new(has_command: bool) -> Self {
        let bar = match has_command {
            true => ProgressBar::hidden(),
            false => ProgressBar::new(100).with_finish(ProgressFinish::AndClear),
        };
        let style = ProgressStyle::with_template("{bar:30} {msg}");
        Self {
            bar: bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
            due: Instant::now(),
        }
    }

    /// Clears the bar while `print` writes.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    pub fn show(&mut self, done: Duration, whole: Duration, message: impl FnOnce() -> String) {
        if Instant::now() >= self.due {
            self.due = Instant::now() + REDRAW;
            let percent = 100.0 * done.div_duration_f64(whole);
            self.bar.set_position(percent.min(100.0) as u64);
            self.bar.set_message(message());
            // The cursor is left in the last column, where an echoed ^C would begin a new line and
            // leave the bar behind.
            if !self.bar.is_hidden() {
                let _ = io::stderr().write_all(b"\r");
            }
        }
    }
}
