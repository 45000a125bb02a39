// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which requests a listener takes, and how many at once.

use super::{
    super::{subnet::Subnet, wire::Refusal},
    address::is_routable,
    port::Arrival,
};

/// The most connections that may wait for accept.
pub const MAX_BACKLOG: u32 = 4096;
/// The most handshakes that a listener has under way.
pub const MAX_HANDSHAKES: usize = 256;

/// Fails unless the peer may connect. An empty list of `subnets` allows every peer.
pub fn check_peer(arrival: &Arrival, subnets: &[Subnet]) -> Result<(), Refusal> {
    let (local, peer) = (arrival.local.ip(), arrival.peer.ip());
    let listed = subnets.is_empty() || subnets.iter().any(|subnet| subnet.contains(peer));
    // The peer writes both addresses itself, so it may claim ones that no packet could have.
    let allowed = listed && is_routable(local) && is_routable(peer);
    allowed.then_some(()).ok_or(Refusal::Forbidden)
}

/// Counts the places in a listener's accept queue.
///
/// A place is reserved when a handshake starts, so that queueing its connection cannot fail.
#[derive(Debug)]
pub struct Places {
    backlog: u32,
    reserved: usize,
    open: bool,
}

impl Places {
    /// For a listener that was given this `backlog`.
    pub fn new(backlog: u32) -> Self {
        Self {
            backlog: backlog.min(MAX_BACKLOG),
            reserved: 0,
            open: true,
        }
    }

    /// The backlog in force.
    pub fn backlog(&self) -> u32 {
        self.backlog
    }

    /// Follows a second call of listen.
    pub fn set_backlog(&mut self, backlog: u32) {
        self.backlog = backlog.min(MAX_BACKLOG);
    }

    /// Reserves a place for a new handshake, while `queued` connections wait for accept.
    ///
    /// Returns how many more connections the queue must now have memory for.
    pub fn reserve(&mut self, queued: usize) -> Result<usize, Refusal> {
        // As in TCP, the queue is full when it has one more than the backlog.
        if !self.open || queued > self.backlog as usize || self.reserved >= MAX_HANDSHAKES {
            return Err(Refusal::Busy);
        }
        self.reserved += 1;
        Ok(self.reserved)
    }

    /// Keeps the place of a connection that accept has taken, in case it must be put back.
    pub fn keep(&mut self) {
        self.reserved += 1;
    }

    /// Ends a reservation. Returns whether its connection may join the queue.
    pub fn release(&mut self) -> bool {
        self.reserved = self.reserved.saturating_sub(1);
        self.open
    }

    /// The listener takes nothing more.
    pub fn close(&mut self) {
        self.open = false;
    }
}
