// SPDX-License-Identifier: MIT OR Apache-2.0

//! The two directions of a stream.

use super::{errno::EINVAL, uapi, Result};

/// One direction of a stream, as this host sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From this host to the peer.
    Send = uapi::RDMAFD_SEND as isize,
    /// From the peer to this host.
    Receive = uapi::RDMAFD_RECEIVE as isize,
}

impl Direction {
    /// Both directions, in the order of the ABI.
    pub const BOTH: [Self; 2] = [Self::Send, Self::Receive];

    /// Reads an `enum rdmafd_direction`.
    pub fn from_abi(value: u32) -> Result<Self> {
        Self::BOTH.get(value as usize).copied().ok_or(EINVAL)
    }
}
