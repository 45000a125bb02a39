// SPDX-License-Identifier: MIT OR Apache-2.0

//! One simulated host: a session, its device, and an application on the fast path.
//!
//! As in the module, the session learns of the application's progress only through the lanes, and
//! runs only after a kick or a completion. So a missing wake-up shows as a stream that stops.

use std::cell::Cell;

use proptest::prelude::*;
use rdmafd_protocol::lane::{Epoch, Field, Grant, Kick, Lease, Memory};
use rdmafd_protocol::session::{Event, Role, Session};
use rdmafd_protocol::wire::{Hello, Ring, MAX_RING, MIN_RING};
use rdmafd_protocol::Violation;

use crate::device::{Arrival, Device};

/// The least room for which a blocked writer is woken.
const WRITER_WAKES_AT: u64 = 4096;

/// A lane that only one thread uses.
#[derive(Debug, Default)]
pub struct Page {
    lease: Cell<u64>,
    fields: [Cell<u32>; 3],
}

impl Memory for Page {
    fn lease(&self) -> u64 {
        self.lease.get()
    }
    fn replace_lease(&self, old: u64, new: u64) -> bool {
        self.lease.get() == old && self.lease.replace(new) == old
    }
    fn swap_lease(&self, new: u64) -> u64 {
        self.lease.replace(new)
    }
    fn load(&self, field: Field) -> u32 {
        self.fields[field as usize].get()
    }
    fn store(&self, field: Field, value: u32) {
        self.fields[field as usize].set(value);
    }
    fn fence(&self) {}
}

/// Both sides of a lane.
#[derive(Debug)]
pub struct Lane {
    pub page: Page,
    pub lease: Lease,
    grant: Option<Grant>,
}

impl Lane {
    fn new(ring_size: u32) -> Self {
        let page = Page::default();
        let grant = Some(Grant::new(&page, Epoch::FIRST, 0));
        Self {
            page,
            lease: Lease::new(Epoch::FIRST, 0, ring_size),
            grant,
        }
    }

    fn available(&self) -> u64 {
        self.lease.available(&self.page).unwrap_or(0).into()
    }

    fn advance(&mut self, length: u64) -> bool {
        self.lease.advance(&self.page, length as u32).unwrap() == Kick::Needed
    }

    fn harvest(&mut self) -> u64 {
        self.grant
            .as_mut()
            .map_or(0, |grant| grant.harvest(&self.page).unwrap().into())
    }

    fn revoke(&mut self) -> u64 {
        self.grant
            .take()
            .map_or(0, |grant| grant.revoke(&self.page).unwrap().into())
    }

    fn publish(&mut self, limit: u64, kick_at: u64) -> bool {
        self.grant
            .as_mut()
            .is_some_and(|grant| grant.publish(&self.page, limit, kick_at))
    }
}

/// What differs from host to host.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub hello: Hello,
    pub send_depth: u16,
    pub send_ring: u32,
    pub receive_ring: u32,
    pub gather_limit: u32,
    pub borrowed: bool,
}

impl Shape {
    /// The smallest of everything.
    pub fn small(immediate: bool) -> Self {
        Self {
            hello: Hello {
                receives: 8,
                immediate,
            },
            send_depth: 8,
            send_ring: MIN_RING,
            receive_ring: MIN_RING,
            gather_limit: u32::MAX,
            borrowed: false,
        }
    }

    pub fn any() -> impl Strategy<Value = Self> {
        let depth = || prop_oneof![3 => 8..12u16, 1 => 12..200u16, 1 => Just(1024)];
        let gather_limit = prop_oneof![3 => Just(u32::MAX), 1 => 1000..20_000u32];
        let flags = (prop::bool::weighted(0.7), prop::bool::weighted(0.1));
        (
            depth(),
            depth(),
            ring_size(),
            ring_size(),
            gather_limit,
            flags,
        )
            .prop_map(
                |(receives, send_depth, send_ring, receive_ring, gather_limit, flags)| Self {
                    hello: Hello {
                        receives,
                        immediate: flags.0,
                    },
                    send_depth,
                    send_ring,
                    receive_ring,
                    gather_limit,
                    borrowed: flags.1,
                },
            )
    }
}

pub fn ring_size() -> impl Strategy<Value = u32> {
    prop_oneof![0..2, 0..8].prop_map(|shift| MIN_RING << shift)
}

#[derive(Debug)]
pub struct Host {
    pub shape: Shape,
    pub session: Session,
    pub device: Device,
    pub sending: Lane,
    pub receiving: Lane,
    pub ring: Ring,
    offered: Option<Ring>,
    pub events: Vec<Event>,
    /// Bytes that the application is blocked on writing.
    pub backlog: u64,
    /// The application has moved a cursor past its mark, and has yet to enter the kernel.
    pub kick_due: bool,
}

impl Host {
    pub fn new(role: Role, shape: Shape, peer: Hello) -> Self {
        let ring = Self::make_ring(1, shape.receive_ring);
        let mut host = Self {
            shape,
            session: Session::new(role, shape.send_depth),
            device: Device::new(&shape),
            sending: Lane::new(shape.send_ring),
            receiving: Lane::new(MAX_RING),
            ring,
            offered: None,
            events: Vec::new(),
            backlog: 0,
            kick_due: false,
        };
        host.session.start(shape.hello, peer);
        host.device.to_register = Some(ring);
        host.session.offer(ring);
        host.run();
        host
    }

    fn make_ring(key: u32, size: u32) -> Ring {
        Ring::new((u64::from(key) << 40) | 0x1000, key, size).unwrap()
    }

    pub fn written(&self) -> u64 {
        self.sending.lease.cursor()
    }

    pub fn read_so_far(&self) -> u64 {
        self.receiving.lease.cursor()
    }

    pub fn saw(&self, event: Event) -> bool {
        self.events.contains(&event)
    }

    /// Whether it has been told to disconnect.
    pub fn is_gone(&self) -> bool {
        self.saw(Event::Closed) || self.saw(Event::Reset)
    }

    /// Runs the engine.
    pub fn run(&mut self) {
        self.kick_due = false;
        self.session.write(self.sending.harvest());
        self.session.consume(self.receiving.harvest());
        let Ok(()) = self.session.pump(&mut self.device);
        let (outbound, inbound) = (self.session.outbound(), self.session.inbound());
        let room_ends = outbound.completed() + u64::from(self.shape.send_ring);
        let passed = self.sending.publish(room_ends, self.session.pump_at());
        assert!(!passed, "the engine would go round for ever");
        // A report that lacks a permit or a place leaves when a completion brings one.
        let report_at = inbound.report_at().max(inbound.consumed() + 1);
        assert!(!self.receiving.publish(inbound.received(), report_at - 1));
    }

    /// Commits as much of the backlog as a blocking write would.
    pub fn write(&mut self) -> bool {
        let length = self.sending.available().min(self.backlog);
        if length == 0 || length < self.backlog.min(WRITER_WAKES_AT) {
            return false;
        }
        self.backlog -= length;
        self.kick_due |= self.sending.advance(length);
        true
    }

    pub fn read(&mut self, most: u64) -> bool {
        let length = self.receiving.available().min(most);
        if length > 0 {
            self.kick_due |= self.receiving.advance(length);
        }
        length > 0
    }

    /// Handles some completions of each kind, and runs the engine if there were any.
    pub fn poll(&mut self, receives: usize, sends: usize) -> bool {
        let mut any = false;
        for _ in 0..sends {
            let Some(id) = self.device.poll_send() else {
                break;
            };
            self.session.complete(id);
            any = true;
        }
        for _ in 0..receives {
            let Some(arrival) = self.device.arrivals.pop_front() else {
                break;
            };
            self.device.receives += 1;
            let event = self.receive(&arrival).expect("a correct peer is accused");
            self.check_announced();
            self.note(event);
            any = true;
        }
        if any {
            self.run();
        }
        any
    }

    pub fn receive(&mut self, arrival: &Arrival) -> Result<Option<Event>, Violation> {
        match arrival {
            Arrival::Data(immediate) => self.session.receive_data(*immediate).map(|()| None),
            Arrival::Control(bytes) => self.session.receive_control(bytes),
        }
    }

    /// Checks that the bytes which the session believes in are in the ring that it would read.
    fn check_announced(&mut self) {
        let received = self.session.inbound().received();
        assert!(
            received <= self.device.landed_end,
            "bytes are announced before they land"
        );
        while let Some(&(_, key)) = self
            .device
            .landed
            .front()
            .filter(|(end, _)| *end <= received)
        {
            assert_eq!(key, self.ring.key(), "bytes landed in the wrong ring");
            self.device.landed.pop_front();
        }
    }

    pub fn note(&mut self, event: Option<Event>) {
        if event == Some(Event::Switched) {
            self.device.deregister(self.ring);
            self.ring = self.offered.take().expect("SWITCH without an offer");
            assert!(self.session.inbound().unread() <= self.ring.size().into());
        }
        self.events.extend(event);
    }

    /// Offers a replacement ring if the session can.
    pub fn offer(&mut self, size: u32) -> bool {
        let can = self.session.inbound().can_offer();
        if can {
            let ring = Self::make_ring(self.ring.key() + 1, size);
            self.offered = Some(ring);
            self.device.to_register = Some(ring);
            self.session.offer(ring);
            self.run();
        }
        can
    }

    /// Whether an offer of this host's has yet to be taken.
    pub fn is_offering(&self) -> bool {
        self.offered.is_some()
    }

    fn stop_writing(&mut self) {
        self.backlog = 0;
        self.session.write(self.sending.revoke());
    }

    pub fn finish(&mut self) {
        self.stop_writing();
        self.session.finish();
        self.run();
    }

    pub fn close(&mut self) {
        self.stop_writing();
        self.session.consume(self.receiving.revoke());
        self.session.close();
        self.run();
    }

    pub fn reset(&mut self) {
        self.stop_writing();
        self.session.consume(self.receiving.revoke());
        self.session.reset();
        self.run();
    }
}
