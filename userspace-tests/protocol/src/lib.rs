// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's protocol core, compiled for the host.

#![no_std]
#![forbid(unsafe_code)]

pub mod errno;
#[path = "../../../drivers/rdmafd/protocol/mod.rs"]
mod protocol;
#[allow(missing_docs, non_camel_case_types)]
#[path = "../../../lib/rdmafd/src/sys.rs"]
pub mod uapi;

pub use protocol::*;
