//! `cargo xtask`: everything that building and testing fnpmu needs beyond plain cargo.

mod bench;
mod builds;
mod capture;
mod debian;
mod demo;
mod dist;
mod ebpf;
mod guest;
mod servers;
mod setup;
mod shell;
mod soak;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build fnpmu, and run it as root on a built-in workload with known answers
    Demo {
        /// Passed on to `fnpmu demo`
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Install what is missing, then lint and run every test
    Test(test::Args),
    /// Measure what probing costs, and whether the budget holds
    Bench(bench::Args),
    /// Build a .deb and a tarball
    Dist(dist::Args),
    /// Check at length that the daemon leaks and loses nothing, and that no program is harmed
    Soak {
        /// How long the daemon is kept under churn, reloads and scrapes
        #[arg(long, default_value_t = 20)]
        minutes: u64,
        /// Run only the tests whose names contain this, such as `harm_soak::`
        #[arg(default_value = "soak::")]
        filter: String,
    },
    /// Take the README's picture of `top` anew
    Capture(capture::Args),
    /// Rebuild the committed BPF object from its source
    Ebpf {
        /// Change nothing, and fail if the committed object differs
        #[arg(long)]
        check: bool,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Demo { args } => return demo::run(&args),
        Task::Test(args) => return test::run(args),
        Task::Bench(args) => bench::run(&args)?,
        Task::Dist(args) => dist::run(args)?,
        Task::Soak { minutes, filter } => soak::run(minutes, &filter)?,
        Task::Capture(args) => capture::run(&args)?,
        Task::Ebpf { check } => ebpf::build(&builds::Builds::own(), check)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    /// clap finds a mistake in the definition of a subcommand only when that subcommand is run.
    #[test]
    fn the_command_line_is_well_defined() {
        super::Task::command().debug_assert();
    }
}
