// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's protocol core, compiled for the host.

#![no_std]
#![forbid(unsafe_code)]

#[path = "../../../drivers/rdmafd/protocol/mod.rs"]
mod protocol;

pub use protocol::*;
