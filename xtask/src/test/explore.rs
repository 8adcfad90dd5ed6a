//! Runs the property tests longer and with a new seed, to look for cases that the fixed seed misses.

use std::hash::{BuildHasher, RandomState};

use crate::shell::Variables;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Give the property tests a new seed and more cases. Unless --only says otherwise, run only
    /// the unit tests
    #[arg(long)]
    explore: bool,
    /// Explore with this seed, to repeat an earlier run
    #[arg(long, requires = "explore")]
    seed: Option<u64>,
    /// Explore this many times the usual number of cases
    #[arg(long, requires = "explore", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    scale: u32,
}

impl Args {
    pub fn is_wanted(&self) -> bool {
        self.explore
    }

    /// Picks a seed unless the command line has one, and returns the command that repeats the run.
    pub fn pick_seed(&mut self) -> Option<String> {
        if !self.explore {
            return None;
        }
        let mut command = String::from("cargo xtask");
        command.extend(std::env::args().skip(1).map(|word| format!(" {word}")));
        if self.seed.is_none() {
            // The standard library keys this hash with random bytes from the kernel.
            let seed = RandomState::new().hash_one(());
            command += &format!(" --seed {seed}");
            self.seed = Some(seed);
        }
        Some(command)
    }

    /// The environment that `fnpmu-common/src/tests/seeded.rs` reads.
    pub fn variables(&self) -> Variables {
        match self.seed {
            Some(seed) => Variables::from([
                ("FNPMU_TEST_SEED", seed.to_string().into()),
                ("FNPMU_TEST_SCALE", self.scale.to_string().into()),
            ]),
            None => Variables::new(),
        }
    }
}
