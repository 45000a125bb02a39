// SPDX-License-Identifier: GPL-2.0

//! What the streams to other hosts share: the ports at which they take calls, their turns to dial,
//! and the warm links that they leave for each other. It knows no stream.

pub(crate) mod calls;
pub(crate) mod routes;
pub(crate) mod warm;
