//! The processes of a benchmark. Each is killed when it is dropped.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{self, ChildStderr, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

pub struct Child {
    process: process::Child,
    stdout: BufReader<ChildStdout>,
    stderr: BufReader<ChildStderr>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let piped = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = piped
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        let stdout = BufReader::new(process.stdout.take().context("no output")?);
        let stderr = BufReader::new(process.stderr.take().context("no errors")?);
        Ok(Self {
            process,
            stdout,
            stderr,
        })
    }

    /// Starts a workload, and returns once it has said that it is ready.
    pub fn workload(program: &Path, args: &[&str]) -> Result<Self> {
        let mut child = Self::spawn(Command::new(program).args(args))?;
        child.stdout.read_line(&mut String::new())?;
        Ok(child)
    }

    /// Starts fnpmu, and returns once its probes are attached.
    pub fn fnpmu(program: &Path, args: &[&str]) -> Result<Self> {
        Self::saying(Command::new(program).args(args), "measuring")
    }

    /// Starts fnpmu, and returns once it has said `word`.
    pub fn saying(command: &mut Command, word: &str) -> Result<Self> {
        let mut child = Self::spawn(command)?;
        let mut said = String::new();
        while !said.contains(word) {
            if child.stderr.read_line(&mut said)? == 0 {
                bail!("fnpmu failed: {said}");
            }
        }
        Ok(child)
    }

    pub fn pid(&self) -> String {
        self.process.id().to_string()
    }

    pub fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(
            self.process.stdin.as_mut().context("no input")?,
            "{line}"
        )?)
    }

    /// Sends a line, and returns the numbers in the answer.
    pub fn ask(&mut self, line: &str) -> Result<Vec<f64>> {
        self.tell(line)?;
        self.answer()
    }

    pub fn answer(&mut self) -> Result<Vec<f64>> {
        let mut answer = String::new();
        if self.stdout.read_line(&mut answer)? == 0 {
            bail!("the workload has ended");
        }
        Ok(answer
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect())
    }

    /// Ends it as Ctrl-C would, and returns its output.
    pub fn interrupt(mut self) -> Result<String> {
        kill_process(Pid::from_child(&self.process), Signal::INT)?;
        let mut output = String::new();
        self.stdout.read_to_string(&mut output)?;
        self.process.wait()?;
        Ok(output)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
