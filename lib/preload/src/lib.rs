// SPDX-License-Identifier: MIT OR Apache-2.0

//! The core of `librdmafd-preload.so`, which `docs/run.md` describes.
//!
//! `socket` returns an endpoint that has adopted a real TCP socket, and the socket calls become its
//! ioctls. The kernel holds all of a connection's state and all of its readiness. The shim
//! keeps only what it believes each descriptor number to be, and the leases; see `table.rs`.
//!
//! After start-up, everything here keeps to these rules, as the calls that it replaces do:
//!
//! - It is async-signal-safe: no allocation, and no lock that is waited for.
//! - `errno` changes only when a call fails.
//! - It never blocks, and calls no cancellation point. See `blocking.c`.
//!
//! Functions named as in the C library have the safety contracts of their manual pages, and those
//! named `shim_*` have that of the C entry point that calls them. `shim.h` declares the latter.

mod ancillary;
mod call;
mod connection;
mod descriptor;
mod device;
mod dispatch;
mod environment;
mod launcher;
mod live_options;
mod message;
mod options;
mod process;
mod raw;
mod report;
mod seccomp;
mod settings;
mod socket;
mod startup;
mod stderr;
mod store;
mod table;
mod tcp_info;
mod transfer;

type Result<T> = std::result::Result<T, rdmafd::Errno>;
