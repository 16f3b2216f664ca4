//! Feeds mutated samples to the parsers. It is seeded and knows their structure, but is not guided by coverage.
//!
//! `NODEUPD_FUZZ_ROUNDS` sets the rounds for each whole file, and `NODEUPD_FUZZ_SEED` chooses other ones.

mod files;
mod mutate;
mod pieces;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Makes inputs, so many for each round, and reports the first few on which the target panics.
fn fuzz(per_round: u64, make: impl Fn(&mut Rng) -> Vec<u8>, target: impl Fn(&[u8])) {
    let mut rng = Rng::with_seed(number("NODEUPD_FUZZ_SEED", 1));
    let inputs = (0..per_round * number("NODEUPD_FUZZ_ROUNDS", 30)).map(|_| make(&mut rng));
    let failing = inputs.filter(|input| catch_unwind(AssertUnwindSafe(|| target(input))).is_err());
    let failing: Vec<_> = failing.take(3).map(|input| input.escape_ascii().to_string()).collect();
    assert!(failing.is_empty(), "it fails on:\n{}", failing.join("\n"));
}
