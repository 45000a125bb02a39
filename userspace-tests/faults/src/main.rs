// SPDX-License-Identifier: MIT OR Apache-2.0

//! Faults under live connections. A stream must outlast each as TCP's would, or else give the errno
//! that a TCP user expects, wake every waiter, and leave the bytes received an exact prefix of
//! those sent.

mod allocation;
mod fabric;
mod kill;
mod measure;
mod network;
mod outage;
mod provider;
mod reload;
mod removal;
mod traffic;
mod vanish;

use std::process::ExitCode;

use rdmafd_harness::{setting, slowdown, soaking, Cases};

fn seed() -> u64 {
    setting("SEED").unwrap_or(1)
}

/// How often to repeat something: `ROUNDS`, or `usual`, or five times that in a soak.
fn rounds(usual: u32) -> u32 {
    setting("ROUNDS").unwrap_or(if soaking() { 5 * usual } else { usual })
}

fn main() -> ExitCode {
    // Each RDMA device has thousands of sysfs files in each namespace, so few cases run at once.
    let (add, at_once): (fn(&mut Cases), _) = match std::env::args().nth(1).as_deref() {
        Some("network") => (network::add, 3),
        Some("outage") => (outage::add, 3),
        Some("provider") => (provider::add, 1),
        Some("measure") => (measure::add, 1),
        Some("removal") => (removal::add, 2),
        Some("kill") => (kill::add, 2),
        Some("reload") => (reload::add, 1),
        Some("vanish") => (vanish::add, 1),
        Some("allocation") => (allocation::add, 1),
        Some("serve") => vanish::serve(),
        _ => {
            eprintln!("usage: rdmafd-faults TEST, where suite.mk lists the tests");
            return ExitCode::from(2);
        }
    };
    let mut cases = Cases::default();
    add(&mut cases);
    // On a slow kernel, a case that adds a device holds up the others' faults for many seconds.
    cases.run(if slowdown() > 1 { 1 } else { at_once })
}
