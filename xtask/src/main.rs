//! `cargo xtask`: everything that building and testing fnpmu needs beyond plain cargo.

mod ebpf;
mod setup;
mod shell;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed BPF object from its source
    Ebpf {
        /// Change nothing, and fail if the committed object differs
        #[arg(long)]
        check: bool,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Ebpf { check } => ebpf::build(check),
    }
}
