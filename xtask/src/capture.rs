//! The picture of `top` in the README, taken in a real terminal, on Debian's Redis under load.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::bench::stock::{Server, redis};
use crate::builds::Artifacts;
use crate::setup;
use crate::shell::{Run, as_root, cargo, emptied, say, workspace};

const MARKS: [&str; 2] = ["<!-- capture -->", "<!-- /capture -->"];
const SIZE: [&str; 4] = ["-x", "116", "-y", "11"];
/// The picture is taken when a sparkline has this many bars.
const BARS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// Use this binary instead of building one
    #[arg(long, value_name = "PATH")]
    fnpmu: Option<PathBuf>,
    /// Print the picture, and leave the README as it is
    #[arg(long)]
    print: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let readme = workspace().join("README.md");
    let text = fs::read_to_string(&readme)?;
    // The marks are looked for first, so that a README without them fails before the build.
    let around = (!args.print)
        .then(|| Around::picture_in(&text))
        .transpose()?;

    setup::packages(&["tmux", "redis-tools"])?;
    let fnpmu = match &args.fnpmu {
        Some(path) => std::path::absolute(path)?,
        None => {
            let mut build = cargo();
            build.args(["build", "--locked", "--release", "--package", "fnpmu"]);
            Artifacts::of(&mut build)?.fnpmu()?.to_owned()
        }
    };
    say("watching Redis with fnpmu top in tmux, as root");
    let server = redis::start()?;
    let picture = std::thread::scope(|scope| {
        scope.spawn(|| server.load(PATIENCE.as_secs() as usize));
        Terminal::running(&fnpmu, &*server)?.picture()
    })?;
    print!("{picture}");
    if let Some(Around { before, after }) = around {
        let [open, close] = MARKS;
        fs::write(
            readme,
            format!("{before}{open}\n```text\n{picture}```\n{close}{after}"),
        )?;
        say("README.md has it");
    }
    Ok(())
}

/// The README's text before the picture's first mark and after its second.
struct Around<'a> {
    before: &'a str,
    after: &'a str,
}

impl<'a> Around<'a> {
    fn picture_in(readme: &'a str) -> Result<Self> {
        let missing = || format!("README.md has no {} … {}", MARKS[0], MARKS[1]);
        let (before, rest) = readme.split_once(MARKS[0]).with_context(missing)?;
        let (_, after) = rest.split_once(MARKS[1]).with_context(missing)?;
        Ok(Self { before, after })
    }
}

/// A tmux server on a socket of its own. Dropping it ends the server and what runs in it.
struct Terminal {
    folder: PathBuf,
}

impl Terminal {
    fn running(fnpmu: &Path, server: &dyn Server) -> Result<Self> {
        // A socket's path must be short, so it cannot be under the workspace.
        let folder = std::env::temp_dir().join(format!("fnpmu-capture-{}", std::process::id()));
        let terminal = Self {
            folder: emptied(folder)?,
        };
        let mut start = terminal.tmux(&[
            "-f",
            "/dev/null",
            "set-option",
            "-g",
            "remain-on-exit",
            "on",
            ";",
        ]);
        start.args(["new-session", "-d"]).args(SIZE).arg(fnpmu);
        let functions = server.functions().iter().flat_map(|it| ["-f", it]);
        start
            .args(["top", "-p", &server.pid()])
            .args(functions)
            .run()?;
        Ok(terminal)
    }

    fn picture(&self) -> Result<String> {
        let deadline = Instant::now() + PATIENCE;
        let mut last = String::new();
        while Instant::now() < deadline {
            sleep(Duration::from_millis(100));
            let screen = self.tmux(&["capture-pane", "-p"]).read()?;
            let row = screen.lines().find(|line| line.contains("getCommand"));
            let bars = row.map_or(0, |row| row.matches(|c| ('▁'..='█').contains(&c)).count());
            // A screen that is the same twice in a row is not half drawn.
            if bars >= BARS && screen == last {
                let mut lines: Vec<&str> = screen.lines().collect();
                lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
                return Ok(lines.join("\n") + "\n");
            }
            last = screen;
        }
        bail!("top showed no history of calls:\n{}", last.trim_end())
    }

    fn tmux(&self, args: &[&str]) -> Command {
        let mut command = as_root("tmux");
        command.args(["-u", "-S"]).arg(self.folder.join("socket"));
        command.args(args).env_remove("TMUX");
        command
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]).status();
        let _ = fs::remove_dir_all(&self.folder);
    }
}
