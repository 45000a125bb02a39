// SPDX-License-Identifier: MIT OR Apache-2.0

//! A simulated queue pair that panics where a real one would fail or corrupt the stream.
//!
//! It moves offsets rather than bytes, so a stream of many gigabytes costs nothing.

use std::collections::VecDeque;
use std::convert::Infallible;

use rdmafd_protocol::flow::Ticket;
use rdmafd_protocol::outbound::Target;
use rdmafd_protocol::session::{Gathered, Transport};
use rdmafd_protocol::wire::{Control, Immediate, Kind, Ring, MAX_WRITE};

use crate::host::Shape;

#[derive(Debug)]
enum Request {
    Write {
        offset: u64,
        length: u32,
        target: Target,
        immediate: Option<Immediate>,
    },
    Send(Control),
    Register(Ring),
}

/// A completed receive.
#[derive(Debug)]
pub enum Arrival {
    Data(Immediate),
    Control([u8; Control::SIZE]),
}

#[derive(Debug, Default)]
pub struct Device {
    send_depth: usize,
    /// The most that one write gathers, as with a short scatter list.
    gather_limit: u32,
    borrowed: bool,
    /// What the next registration is of.
    pub to_register: Option<Ring>,
    /// The rings that the peer may write.
    registered: Vec<Ring>,
    pub receives: u16,
    pub arrivals: VecDeque<Arrival>,
    /// Where each write landed: its end offset and its key.
    pub landed: VecDeque<(u64, u32)>,
    pub landed_end: u64,
    /// The kinds of the control messages posted so far.
    pub said: Vec<Kind>,
    pub messages: u64,
    pub writes: u64,
    pub posted_end: u64,
    gathered: Option<u32>,
    /// Requests that hold a place in the send queue, until a completion that covers them is polled.
    occupied: VecDeque<Ticket>,
    unexecuted: VecDeque<(Ticket, Request)>,
    completions: VecDeque<Ticket>,
}

impl Device {
    pub fn new(shape: &Shape) -> Self {
        Self {
            send_depth: shape.send_depth.into(),
            gather_limit: shape.gather_limit,
            borrowed: shape.borrowed,
            receives: shape.hello.receives,
            ..Self::default()
        }
    }

    fn post(&mut self, ticket: Ticket, request: Request) -> Result<(), Infallible> {
        assert!(
            self.occupied.len() < self.send_depth,
            "the send queue overflows"
        );
        assert!(ticket.slot < self.send_depth && ticket.id >> 48 == 0);
        assert!(
            self.occupied.iter().all(|other| other.slot != ticket.slot),
            "a slot is reused"
        );
        assert!(!self.has_said_last(), "a request follows CLOSE or RESET");
        self.occupied.push_back(ticket);
        self.unexecuted.push_back((ticket, request));
        Ok(())
    }

    pub fn has_said_last(&self) -> bool {
        matches!(self.said.last(), Some(Kind::Close | Kind::Reset))
    }

    pub fn deregister(&mut self, ring: Ring) {
        let mut queued = self.unexecuted.iter().map(|(_, request)| request);
        assert!(
            !queued.any(|request| matches!(request, Request::Register(its) if *its == ring)),
            "a region is freed while its registration is queued"
        );
        self.registered.retain(|other| *other != ring);
    }

    fn arrive(&mut self, arrival: Arrival) {
        self.receives = self.receives.checked_sub(1).expect("receiver not ready");
        self.arrivals.push_back(arrival);
    }

    /// Carries out the oldest request, on a peer whose application has `read` so far.
    pub fn execute(&mut self, peer: &mut Self, read: u64) -> bool {
        let Some((ticket, request)) = self.unexecuted.pop_front() else {
            return false;
        };
        match request {
            Request::Register(ring) => self.registered.push(ring),
            Request::Send(message) => {
                if let Kind::Ring(ring) = message.kind {
                    assert!(
                        self.registered.contains(&ring),
                        "a key leaves before it is valid"
                    );
                }
                peer.arrive(Arrival::Control(message.encode()));
            }
            Request::Write {
                offset,
                length,
                target,
                immediate,
            } => {
                let ring = peer.registered.iter().find(|ring| ring.key() == target.key);
                let ring = ring.expect("a write uses a withdrawn key");
                let (size, end) = (u64::from(ring.size()), offset + u64::from(length));
                assert_eq!(target.address, ring.address() + offset % size);
                assert!(
                    offset % size + u64::from(length) <= size,
                    "a write leaves the ring"
                );
                assert!(end - read <= size, "a write covers unread bytes");
                peer.landed.push_back((end, target.key));
                peer.landed_end = end;
                if let Some(immediate) = immediate {
                    peer.arrive(Arrival::Data(immediate));
                }
            }
        }
        self.completions.extend(ticket.signalled.then_some(ticket));
        true
    }

    /// Completes the oldest request with no peer to see it.
    pub fn discard(&mut self) -> bool {
        let ticket = self.unexecuted.pop_front().map(|(ticket, _)| ticket);
        self.completions
            .extend(ticket.filter(|ticket| ticket.signalled));
        ticket.is_some()
    }

    /// Takes a send completion, which frees the places of the requests up to it.
    pub fn poll_send(&mut self) -> Option<u64> {
        let done = self.completions.pop_front()?;
        while self.occupied.pop_front() != Some(done) {}
        Some(done.id)
    }
}

impl Transport for Device {
    type Error = Infallible;

    fn gather(&mut self, offset: u64, length: u32) -> Result<Gathered, Infallible> {
        assert_eq!(offset, self.posted_end, "bytes are skipped or repeated");
        assert!((1..=MAX_WRITE).contains(&length));
        let length = length.min(self.gather_limit);
        self.gathered = Some(length);
        Ok(Gathered {
            length,
            borrowed: self.borrowed,
        })
    }

    fn write(
        &mut self,
        ticket: Ticket,
        target: Target,
        immediate: Option<Immediate>,
    ) -> Result<(), Infallible> {
        let (offset, length) = (
            self.posted_end,
            self.gathered.take().expect("nothing gathered"),
        );
        self.posted_end += u64::from(length);
        self.writes += 1;
        self.messages += u64::from(immediate.is_some());
        self.post(
            ticket,
            Request::Write {
                offset,
                length,
                target,
                immediate,
            },
        )
    }

    fn send(&mut self, ticket: Ticket, message: &Control) -> Result<(), Infallible> {
        self.post(ticket, Request::Send(*message))?;
        self.said.push(message.kind);
        self.messages += 1;
        Ok(())
    }

    fn register(&mut self, ticket: Ticket) -> Result<(), Infallible> {
        // rxe runs a registration again, and fails, if it resends a request that came before it.
        assert!(
            self.occupied.is_empty(),
            "a registration is queued behind other requests"
        );
        let ring = self.to_register.take().expect("no ring to register");
        self.post(ticket, Request::Register(ring))
    }
}
