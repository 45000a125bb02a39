// SPDX-License-Identifier: GPL-2.0

//! The two directions of a stream.

use crate::common::uapi;
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Send = uapi::RDMAFD_SEND as isize,
    Receive = uapi::RDMAFD_RECEIVE as isize,
}

impl Direction {
    pub(crate) const BOTH: [Self; 2] = [Self::Send, Self::Receive];

    pub(crate) fn from_abi(value: u32) -> Result<Self> {
        Self::BOTH.get(value as usize).copied().ok_or(EINVAL)
    }
}
