// SPDX-License-Identifier: MIT OR Apache-2.0

//! The decisions of binding, listening, connecting and handing over.

pub mod address;
pub mod backlog;
pub mod fallback;
pub mod grant;
pub mod guard;
pub mod ipsec;
pub mod port;
pub mod rules;
pub mod tcp_options;
