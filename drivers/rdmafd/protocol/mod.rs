// SPDX-License-Identifier: MIT OR Apache-2.0

//! The protocol without its I/O.
//!
//! Nothing here allocates, blocks, is unsafe or names a kernel type, so the same files compile on
//! the host, where property tests and a model checker drive them. `docs/protocol.md` is the
//! specification.

pub mod flow;
pub mod inbound;
pub mod lane;
pub mod outbound;
pub mod outcome;
pub mod session;
pub mod subnet;
pub mod token;
pub mod wire;

/// The peer did something that the protocol forbids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation;

fn require(holds: bool) -> Result<(), Violation> {
    holds.then_some(()).ok_or(Violation)
}
