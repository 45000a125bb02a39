// SPDX-License-Identifier: MIT OR Apache-2.0

//! A simulated connection manager, which finds a stream its links.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use rdmafd_protocol::link::event::{Event, EventKind};
use rdmafd_protocol::link::handshake::Mailbox;
use rdmafd_protocol::link::link_message::Unverified;
use rdmafd_protocol::link::route::{Route, Turns};
use rdmafd_protocol::link::warm::Terms;
use rdmafd_protocol::stream::lifecycle::search::LinkRequest;
use rdmafd_protocol::wire::Refusal;

/// The address that both hosts dial from.
pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// What one host's connection manager has sent to the other's, about the link with this number.
#[derive(Clone, Debug)]
pub enum Packet {
    Request(u32, Unverified),
    Reply(u32, Vec<u8>),
    Reject(u32, Refusal),
    Disconnect(u32),
}

impl Packet {
    pub fn link(&self) -> u32 {
        let (Self::Request(link, _)
        | Self::Reply(link, _)
        | Self::Reject(link, _)
        | Self::Disconnect(link)) = self;
        *link
    }
}

#[derive(Debug, Default)]
pub struct Manager {
    /// The number of the stream's link, which is the same at both ends.
    pub link: Option<u32>,
    pub mailbox: Mailbox,
    pub outbox: Vec<Packet>,
    /// The peer's request, until the old link is gone.
    pub request: Option<(u32, LinkRequest)>,
    /// The terms of the link that an initiator may take over from an earlier stream.
    pub warm: Option<Terms>,
    /// The device's queue pair is the present link's.
    pub has_queue_pair: bool,
    pub turns: Turns,
    pub turn: Option<Route>,
    /// When it has dialled, and all that it has sent in its requests.
    pub dialled: Vec<Duration>,
    pub requests: Vec<Vec<u8>>,
    /// How many numbers each of its queue pairs was to avoid.
    pub skipped: Vec<u8>,
    /// Its next reply fails, as one to a request that has been withdrawn does.
    pub reply_fails: bool,
}

impl Manager {
    pub fn post(&mut self, kind: EventKind, status: i32, data: &[u8]) -> bool {
        let code = 0;
        self.mailbox.post(Event { kind, code, status }, data)
    }

    pub fn set_link(&mut self, link: Option<u32>) {
        (self.link, self.mailbox) = (link, Mailbox::default());
        self.has_queue_pair = false;
    }

    pub fn end_turn(&mut self) {
        self.turn.take().inspect(|_| self.turns.end());
    }
}
