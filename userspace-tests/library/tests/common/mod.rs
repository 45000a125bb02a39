// SPDX-License-Identifier: MIT OR Apache-2.0

//! Shared by the test programs.

use std::thread;
use std::time::{Duration, Instant};

pub type Outcome = std::io::Result<()>;

pub const TIMEOUT: Duration = Duration::from_secs(120);

/// The bytes of a test stream from `offset`. No shift by a ring's size maps it onto itself.
pub fn pattern(offset: usize, length: usize) -> Vec<u8> {
    let byte = |at: usize| ((at as u32).wrapping_mul(0x9e37_79b1) >> 24) as u8;
    (offset..offset + length).map(byte).collect()
}

pub fn peer_host() -> String {
    testbed::setting("PEER_ADDR").unwrap()
}

/// Runs `work` in the peer's network namespace.
pub fn at_peer<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let work = || testbed::enter_peer().map(|()| work()).unwrap();
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "the condition never came true");
        thread::sleep(Duration::from_millis(5));
    }
}
