// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the same cases on tokio's TCP types and on ours. Only the import differs.

#![allow(clippy::duplicate_mod)]

#[expect(dead_code, reason = "nothing here polls for a condition")]
#[path = "../common/mod.rs"]
mod common;

#[path = "."]
mod tcp {
    use tokio::net;
    mod cases;
}

#[path = "."]
mod rdma {
    use rdmafd::tokio as net;
    mod cases;
}
