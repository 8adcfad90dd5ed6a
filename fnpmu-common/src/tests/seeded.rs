//! The seed and the length of every property test, in this crate and in `fnpmu`.
//!
//! A plain run is quick and repeatable. `FNPMU_TEST_SEED` chooses another seed, and
//! `FNPMU_TEST_SCALE` multiplies the number of cases.

use proptest::test_runner::{Config, RngAlgorithm, RngSeed};

/// Prints the seed, which the test runner shows if the test fails.
pub fn config(cases: u32) -> Config {
    let (seed, scale) = (setting("FNPMU_TEST_SEED"), setting("FNPMU_TEST_SCALE"));
    eprintln!("to repeat this run, set FNPMU_TEST_SEED={seed} FNPMU_TEST_SCALE={scale}");
    Config {
        cases: cases * u32::try_from(scale).unwrap(),
        rng_seed: RngSeed::Fixed(seed),
        // The default algorithm is slow in a debug build.
        rng_algorithm: RngAlgorithm::XorShift,
        failure_persistence: None,
        ..Config::default()
    }
}

/// The seeds of `count` simulations that draw their own random numbers.
#[allow(dead_code, reason = "only one of the two crates has simulations")]
pub fn seeds(count: u32) -> impl Iterator<Item = u64> {
    let first = setting("FNPMU_TEST_SEED").wrapping_mul(1000);
    (0..config(count).cases).map(move |index| first.wrapping_add(index.into()))
}

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| {
        let value = text.parse();
        value.unwrap_or_else(|_| panic!("{name} must be a whole number, and is {text:?}"))
    })
}
