//! A real terminal: tmux, on a private socket.

use std::process::Command;

use super::{Process, Scratch, run, wait_until};

pub struct Screen {
    server: Process,
    scratch: Scratch,
}

impl Screen {
    /// Runs a command in a terminal of 140 by 40, whose contents stay when it ends.
    pub fn start(command: &Command) -> Self {
        let scratch = Scratch::new();
        // The tmux server stays in the foreground, so that it is this test's child and ends with
        // it.
        let server = Process::spawn(&mut tmux(&scratch, &["-f", "/dev/null", "-D"]));
        let keep = ["-N", "set-option", "-g", "remain-on-exit", "on"];
        wait_until("tmux", || {
            run(&mut tmux(&scratch, &keep))
                .status
                .success()
                .then_some(())
        });
        let mut session = tmux(&scratch, &["new-session", "-d", "-x", "140", "-y", "40"]);
        run(session.arg(command.get_program()).args(command.get_args())).success();
        Self { server, scratch }
    }

    /// Presses keys, given by tmux's names such as `q` and `Enter`.
    pub fn press(&self, keys: &[&str]) {
        run(tmux(&self.scratch, &["send-keys"]).args(keys)).success();
    }

    /// Waits for a line that contains all of `words`.
    #[track_caller]
    pub fn line_with(&self, words: &[&str]) -> String {
        self.wait_for(&format!("a line with {words:?}"), |text| {
            let has_all = |line: &&str| words.iter().all(|word| line.contains(word));
            text.lines().find(has_all).map(str::to_owned)
        })
    }

    /// Waits until `find` gives a value for the text of the screen.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut find: impl FnMut(&str) -> Option<T>) -> T {
        let mut shown = String::new();
        wait_until(what, || {
            let text = self.ask(&["capture-pane", "-p", "-S", "-"]);
            if text != shown {
                eprintln!("{}", text.trim_end());
                shown = text;
            }
            find(&shown)
        })
    }

    pub fn resize(&self, width: u16, height: u16) {
        let [width, height] = [width, height].map(|size| size.to_string());
        self.ask(&[
            "resize-window",
            "-x",
            &width,
            "-y",
            &height,
            ";",
            "clear-history",
        ]);
    }

    /// Returns the value of one of tmux's formats, such as `#{alternate_on}`.
    pub fn variable(&self, format: &str) -> String {
        self.ask(&["display-message", "-p", format])
            .trim()
            .to_owned()
    }

    /// Waits for the command's end.
    #[track_caller]
    pub fn exit_status(&self) -> i32 {
        wait_until("the command to end", || {
            // tmux can miss the signal that its pane has ended, and then never collects the status.
            self.server.signal(rustix::process::Signal::CHILD);
            let status = self.ask(&["display-message", "-p", "#{pane_dead_status}"]);
            status.trim().parse().ok()
        })
    }

    fn ask(&self, args: &[&str]) -> String {
        run(&mut tmux(&self.scratch, args)).success().stdout
    }
}

fn tmux(scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = Command::new("tmux");
    command.args(["-u", "-S", &scratch.file("socket")]);
    command.args(args).env_remove("TMUX");
    command
}
