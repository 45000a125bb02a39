// SPDX-License-Identifier: MIT OR Apache-2.0

//! Host tests of the protocol core: property tests, fuzzing and loom models.

mod connections;
mod cork;
mod direct;
mod endings;
mod endpoints;
mod error_copy;
mod events;
mod fuzz;
mod handshakes;
mod keepalive;
mod kicks;
mod models;
mod offers;
mod policy;
mod resuming;
mod rings;
mod rules;
mod shortage;
mod sim;
mod sockets;
mod streams;
mod switching;
mod timers;
mod urgent;
mod wakeups;
mod warm;

use proptest::test_runner::{Config, RngSeed};

/// Runs `cases` cases from `SEED`, and fifty times as many in a soak.
fn seeded(cases: u32) -> Config {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let seed = variable("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"));
    Config {
        cases: if variable("SOAK").is_some() {
            cases * 50
        } else {
            cases
        },
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..Config::default()
    }
}
