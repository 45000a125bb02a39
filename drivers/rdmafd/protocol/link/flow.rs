// SPDX-License-Identifier: MIT OR Apache-2.0

//! Counts work requests, so that neither the send queue nor the peer's receive queue overflows.

use crate::protocol::{require, Violation};
use core::num::NonZeroU64;

/// The right to send messages, and the debt for those received.
#[derive(Debug, Default)]
pub struct Permits {
    held: u16,
    peer_depth: u16,
    owed: u16,
    own_depth: u16,
}

impl Permits {
    /// Starts from the receives that each side has posted.
    pub fn new(own_depth: u16, peer_depth: u16) -> Self {
        Self {
            held: peer_depth,
            peer_depth,
            owed: 0,
            own_depth,
        }
    }

    /// Whether a message may leave.
    ///
    /// The last permit goes only with a message that gives one back, so the two sides are never
    /// both without.
    pub fn allow(&self) -> bool {
        self.held > 1 || (self.held == 1 && self.owed > 0)
    }

    /// Whether so many are owed that a message must leave.
    pub fn overdue(&self) -> bool {
        self.owed > 0 && self.owed >= self.own_depth / 2
    }

    /// Whether the peer owes so many that it must send a message.
    pub fn peer_is_overdue(&self) -> bool {
        self.peer_depth - self.held >= self.peer_depth / 2
    }

    /// How many messages the peer has not acknowledged.
    pub fn unreturned(&self) -> u16 {
        self.peer_depth - self.held
    }

    /// Whether any message from the peer has not been acknowledged.
    pub fn owes(&self) -> bool {
        self.owed > 0
    }

    /// Whether the peer is sure to have a receive posted.
    pub fn has_any(&self) -> bool {
        self.held > 0
    }

    /// Whether the peer has acknowledged every message.
    pub fn all_returned(&self) -> bool {
        self.held == self.peer_depth
    }

    /// Spends a permit, and returns how many receives, up to `most`, the message gives back.
    pub fn spend(&mut self, most: u16) -> u16 {
        let returned = self.owed.min(most);
        self.held = self.held.saturating_sub(1);
        self.owed -= returned;
        returned
    }

    /// Accounts for a message that arrived and gave back `returned`.
    pub fn receive(&mut self, returned: u16) -> Result<(), Violation> {
        require(returned <= self.peer_depth - self.held)?;
        self.held += returned;
        self.owed = self.owed.saturating_add(1).min(self.own_depth);
        Ok(())
    }
}

/// Identifies a request on the send queue, and says whether it is to be signalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The work request id. Its top 16 bits are zero.
    pub id: u64,
    /// An index below the queue's depth that no other outstanding request has.
    pub slot: usize,
    /// Whether it must produce a completion.
    pub signalled: bool,
}

/// The send queue's occupancy. Completing a request completes every earlier one.
#[derive(Debug)]
pub struct SendQueue {
    depth: NonZeroU64,
    posted: u64,
    completed: u64,
    /// `posted`, as it was after the last signalled request.
    signalled: u64,
}

impl SendQueue {
    /// An empty queue of `depth` requests. One that is to be used has at least 8.
    pub fn new(depth: u16) -> Self {
        Self {
            depth: NonZeroU64::new(depth.into()).unwrap_or(NonZeroU64::MIN),
            posted: 0,
            completed: 0,
            signalled: 0,
        }
    }

    /// How many requests it can hold.
    pub fn depth(&self) -> u16 {
        self.depth.get() as u16
    }

    /// Whether the two requests that a message takes at most would fit.
    pub fn has_room(&self) -> bool {
        self.outstanding() + 2 <= self.depth.get()
    }

    /// Requests ever posted.
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// Requests known to be complete.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// Requests posted up to and including the last signalled one.
    pub fn signalled(&self) -> u64 {
        self.signalled
    }

    /// Requests not known to be complete.
    pub fn outstanding(&self) -> u64 {
        self.posted - self.completed
    }

    /// Whether a completion is to come.
    pub fn expects_completion(&self) -> bool {
        self.signalled > self.completed
    }

    /// Whether requests are outstanding that no completion will cover.
    pub fn has_unsignalled(&self) -> bool {
        self.posted > self.signalled
    }

    /// Takes a place for a request after which the stream is `sent` up to that offset.
    ///
    /// Enough are signalled unasked that a full queue always has a completion coming.
    pub fn post(&mut self, sent: u64, signal: bool) -> Ticket {
        let slot = (self.posted % self.depth) as usize;
        self.posted += 1;
        let signalled = signal || self.posted - self.signalled >= self.depth.get() / 2;
        if signalled {
            self.signalled = self.posted;
        }
        Ticket {
            id: (u64::from(self.posted as u16) << 32) | u64::from(sent as u32),
            slot,
            signalled,
        }
    }

    /// Accounts for a completion, and returns the low bits of the `sent` that it was posted with.
    pub fn complete(&mut self, id: u64) -> u32 {
        let count = ((id >> 32) as u16).wrapping_sub(self.completed as u16);
        self.completed += u64::from(count).min(self.outstanding());
        id as u32
    }
}
