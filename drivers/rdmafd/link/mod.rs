// SPDX-License-Identifier: GPL-2.0

//! One queue pair.

pub(crate) mod id;
