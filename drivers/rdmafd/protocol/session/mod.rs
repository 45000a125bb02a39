// SPDX-License-Identifier: MIT OR Apache-2.0

//! One side of a connection: decides what to post, and checks what arrives.

pub mod inbound;
pub mod outbound;

use super::{
    link::flow::{Permits, SendQueue, Ticket},
    require,
    wire::{Control, Hello, Immediate, Kind, Ring, Target, MAX_WRITE, MIN_RING},
    Result, Violation,
};
use core::mem::take;
use inbound::Inbound;
use outbound::Outbound;

/// Bytes that are worth sending without waiting for the completion of earlier ones.
const BATCH: u64 = 32 << 10;
/// The most bytes that may be outstanding with no completion to come. It leaves free the third
/// of the smallest send buffer that makes it writable, so a writer never waits for them.
const MAX_UNSIGNALLED: u64 = MIN_RING as u64 / 3 * 2;
/// The writes that a request or a reply may take, as a header and a body do. More make a stream.
const LONE_WRITES: u8 = 2;

/// siw lends the pages of an unsignalled write of this size to TCP, which reads them after later
/// requests have completed. It copies a signalled one.
const LENT_BY_SOFT_IWARP: u32 = 4096;

/// Stream bytes that a [`Transport`] has lined up.
#[derive(Clone, Copy, Debug)]
pub struct Gathered {
    /// How many; from 1 to the number asked for.
    pub length: u32,
    /// Whether anything waits to have the memory back.
    pub borrowed: bool,
}

/// The send queue that a [`Session`] posts to. After an error the session is of no use.
pub trait Transport {
    /// Lines up at most `length` stream bytes from `offset`, for the next [`Self::write`].
    fn gather(&mut self, offset: u64, length: u32) -> Result<Gathered>;

    /// Posts an RDMA WRITE of the gathered bytes.
    fn write(&mut self, ticket: Ticket, target: Target, immediate: Option<Immediate>) -> Result;

    /// Posts a SEND.
    fn send(&mut self, ticket: Ticket, message: &Control) -> Result;

    /// Posts the registration of the ring last given to [`Session::offer`].
    fn register(&mut self, ticket: Ticket) -> Result;
}

/// Which side asked for the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It connected.
    Initiator,
    /// It listened.
    Responder,
}

/// What a control message means to the rest of the connection, besides new bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The peer's first ring has arrived.
    Ready,
    /// The peer now writes to the offered ring. Move the unread bytes there.
    Switched,
    /// The peer will send no more.
    Fin,
    /// The peer will neither send nor read any more. Disconnect.
    Closed,
    /// The peer has aborted. Disconnect.
    Reset,
}

/// How far this side is in ending the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Open,
    FinDue,
    FinSent,
    CloseDue,
    ResetDue,
    /// CLOSE or RESET has been sent or received, and nothing follows either.
    Over,
}

/// The protocol state of one side.
#[derive(Debug)]
pub struct Session {
    role: Role,
    immediate: bool,
    permits: Permits,
    queue: SendQueue,
    outbound: Outbound,
    inbound: Inbound,
    ending: Ending,
    /// `queue.posted()` after the last write that holds back what follows it.
    cork: u64,
    /// `outbound.sent()` after the last signalled write.
    signalled_to: u64,
    /// What is left of [`LONE_WRITES`] since data last arrived.
    lone_writes: u8,
    ping_due: bool,
    answer_due: bool,
    flush_due: bool,
}

impl Session {
    /// A session that posts nothing until it is started.
    pub fn new(role: Role) -> Self {
        Self {
            role,
            immediate: false,
            permits: Permits::default(),
            queue: SendQueue::new(0),
            outbound: Outbound::default(),
            inbound: Inbound::default(),
            ending: Ending::Open,
            cork: 0,
            signalled_to: 0,
            lone_writes: LONE_WRITES,
            ping_due: false,
            answer_due: false,
            flush_due: false,
        }
    }

    /// Starts on a link that can send, and whose send queue holds `send_depth`, at least 8.
    pub fn start(&mut self, send_depth: u16, own: Hello, peer: Hello) {
        self.queue = SendQueue::new(send_depth);
        self.immediate = own.immediate && peer.immediate;
        self.permits = Permits::new(own.receives, peer.receives);
    }

    /// The sending direction.
    pub fn outbound(&self) -> &Outbound {
        &self.outbound
    }

    /// The receiving direction.
    pub fn inbound(&self) -> &Inbound {
        &self.inbound
    }

    /// The send queue.
    pub fn queue(&self) -> &SendQueue {
        &self.queue
    }

    /// Whether CLOSE or RESET has been sent or received.
    pub fn is_over(&self) -> bool {
        self.ending == Ending::Over
    }

    /// Whether the peer is known to have everything that was posted.
    ///
    /// A lone request goes unsignalled, but the answer to it gives its permit back.
    pub fn is_delivered(&self) -> bool {
        self.queue.outstanding() == 0 || self.permits.all_returned()
    }

    /// How far the peer is known to have the stream.
    pub fn delivered(&self) -> u64 {
        if self.is_delivered() {
            self.outbound.sent()
        } else {
            self.outbound.completed()
        }
    }

    /// Whether anything is held back, or may be, until a completion or a message comes.
    pub fn is_waiting(&self) -> bool {
        self.is_corked()
            || !self.can_post()
            || self.outbound.pending() > 0
            || self.inbound.has_unsent_offer()
    }

    /// Whether nothing that this side has done will cause a completion or a control message.
    pub fn expects_only_data(&self) -> bool {
        let expects_update = self.outbound.expects_credit() || self.permits.peer_is_overdue();
        self.inbound.can_offer() && !self.queue.expects_completion() && !expects_update
    }

    /// The stream offset past which a writer must ask for [`Self::pump`].
    ///
    /// Up to there, a completion or a message that is sure to come will cause one anyway.
    pub fn pump_at(&self) -> u64 {
        let written = self.outbound.written();
        if self.outbound.credit() == 0 && self.outbound.pending() > 0 || !self.can_post() {
            written + u64::from(MAX_WRITE)
        } else if self.is_corked() {
            written.max(self.outbound.sent() + BATCH - 1)
        } else {
            written
        }
    }

    /// Adds `length` bytes to the stream. Not after [`Self::finish`].
    pub fn write(&mut self, length: u64) {
        self.outbound.write(length);
    }

    /// Marks `length` bytes as read.
    pub fn consume(&mut self, length: u64) {
        self.inbound.consume(length);
    }

    /// Offers the first ring, or a replacement if [`Inbound::can_offer`].
    pub fn offer(&mut self, ring: Ring) {
        self.inbound.offer(ring);
    }

    /// Ends the stream after what has been written.
    pub fn finish(&mut self) {
        self.ending = self.ending.max(Ending::FinDue);
    }

    /// Ends both directions. Unread data, now or before CLOSE can leave, makes it a reset.
    pub fn close(&mut self) {
        self.ending = self.ending.max(Ending::CloseDue);
    }

    /// Which end of the handshake this is.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Aborts, dropping what has not been posted.
    pub fn reset(&mut self) {
        self.ending = self.ending.max(Ending::ResetDue);
    }

    /// Asks the peer for a sign of life.
    pub fn ping(&mut self) {
        self.ping_due = true;
    }

    /// Makes sure that a completion will cover everything posted.
    pub fn flush(&mut self) {
        self.flush_due = true;
    }

    /// Accounts for the successful completion of a [`Ticket`].
    pub fn complete(&mut self, id: u64) {
        let sent = self.queue.complete(id);
        self.outbound.complete(sent);
    }

    /// Accounts for a WRITE WITH IMMEDIATE. Post its receive again before the next pump.
    pub fn receive_data(&mut self, immediate: Immediate) -> Result<(), Violation> {
        let length = immediate.bytes_after(self.inbound.received());
        require(self.immediate && self.outbound.has_ring() && (1..=MAX_WRITE).contains(&length))?;
        self.receive_counts(
            immediate.receives(),
            self.inbound.received() + u64::from(length),
            self.outbound.consumed() + immediate.credit(),
        )
    }

    /// Accounts for a SEND. Post its receive again before the next pump.
    pub fn receive_control(&mut self, bytes: &[u8]) -> Result<Option<Event>, Violation> {
        let message = Control::parse(bytes)?;
        let first = !self.outbound.has_ring();
        require(!first || matches!(message.kind, Kind::Ring(_)))?;
        self.receive_counts(message.receives, message.sent, message.consumed)?;
        match message.kind {
            Kind::Update => {}
            Kind::Ping => self.answer_due = true,
            Kind::Starved => self.inbound.set_peer_starved(),
            Kind::Ring(ring) => {
                self.outbound.peer_offered(ring)?;
                return Ok(first.then_some(Event::Ready));
            }
            Kind::Switch => {
                self.inbound.peer_switched()?;
                return Ok(Some(Event::Switched));
            }
            Kind::Fin => {
                require(!self.inbound.has_ended())?;
                self.inbound.end();
                return Ok(Some(Event::Fin));
            }
            Kind::Close => {
                self.inbound.end();
                self.ending = Ending::Over;
                return Ok(Some(Event::Closed));
            }
            Kind::Reset => {
                self.ending = Ending::Over;
                return Ok(Some(Event::Reset));
            }
        }
        Ok(None)
    }

    fn receive_counts(&mut self, receives: u16, sent: u64, consumed: u64) -> Result<(), Violation> {
        require(self.role == Role::Responder || self.inbound.has_ring())?;
        self.permits.receive(receives)?;
        self.outbound.peer_consumed(consumed)?;
        if sent != self.inbound.received() {
            self.lone_writes = LONE_WRITES;
        }
        self.inbound.peer_sent(sent)
    }

    /// Posts everything that is due and allowed, but no byte past the offset `limit`.
    pub fn pump<T: Transport>(&mut self, transport: &mut T, limit: u64) -> Result {
        if self.ending == Ending::CloseDue && self.inbound.unread() > 0 {
            self.reset();
        }
        // Decided once, so that the tail of a large write does not wait behind its own head.
        let uncorked =
            !self.is_corked() || self.outbound.pending() >= BATCH || self.ending != Ending::Open;

        while self.can_post() {
            if self.inbound.has_unsent_offer() && self.queue.outstanding() > 0 {
                // A registration waits for an empty queue. rxe fails if it has to send again what
                // came before one, and the next SWITCH frees the region that the last one names.
                if !self.queue.has_unsignalled() {
                    break;
                }
                self.post_control(transport, Kind::Update, true)?;
            } else if let Some(ring) = self.inbound.send_offer() {
                transport.register(self.queue.post(self.outbound.sent(), false))?;
                self.post_control(transport, Kind::Ring(ring), false)?;
            } else if !self.inbound.has_ring() {
                break;
            } else if self.ending == Ending::ResetDue {
                self.ending = Ending::Over;
                self.post_control(transport, Kind::Reset, false)?;
            } else if self.outbound.switch() {
                self.post_control(transport, Kind::Switch, false)?;
            } else if let Some((target, length)) = self.outbound.next(limit).filter(|_| uncorked) {
                self.post_data(transport, target, length)?;
            } else if let Some(kind) = self.take_due_control() {
                let signal = take(&mut self.flush_due);
                self.post_control(transport, kind, signal)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Only a signalled write corks, since only its completion is sure to pump again.
    fn is_corked(&self) -> bool {
        self.queue.completed() < self.cork
    }

    fn can_post(&self) -> bool {
        let may_speak = self.role == Role::Initiator || self.outbound.has_ring();
        may_speak && self.ending != Ending::Over && self.permits.allow() && self.queue.has_room()
    }

    #[inline(always)]
    fn take_due_control(&mut self) -> Option<Kind> {
        let drained = self.outbound.pending() == 0;
        self.flush_due &= self.queue.has_unsignalled();
        if drained && self.ending == Ending::CloseDue {
            self.ending = Ending::Over;
            Some(Kind::Close)
        } else if drained && self.ending == Ending::FinDue {
            self.ending = Ending::FinSent;
            Some(Kind::Fin)
        } else if self.outbound.newly_starved() {
            Some(Kind::Starved)
        } else if take(&mut self.ping_due) {
            Some(Kind::Ping)
        } else {
            let owes = self.inbound.owes_credit() || self.permits.overdue();
            (owes || self.answer_due || self.flush_due).then_some(Kind::Update)
        }
    }

    fn post_control<T: Transport>(
        &mut self,
        transport: &mut T,
        kind: Kind,
        signal: bool,
    ) -> Result {
        let message = Control {
            kind,
            receives: self.permits.spend(u16::MAX),
            sent: self.outbound.sent(),
            consumed: self.inbound.report(),
        };
        self.answer_due = false;
        transport.send(self.queue.post(message.sent, signal), &message)
    }

    fn post_data<T: Transport>(
        &mut self,
        transport: &mut T,
        target: Target,
        length: u32,
    ) -> Result {
        let gathered = transport.gather(self.outbound.sent(), length)?;
        self.outbound.send(gathered.length.min(length));
        let sent = self.outbound.sent();

        // Nothing waits for a lone request or reply, which is signalled only when its space would
        // be missed. Anything more is a stream, which completions keep going.
        let lone = self.lone_writes > 0
            && !gathered.borrowed
            && self.outbound.pending() == 0
            && u64::from(gathered.length) <= MAX_UNSIGNALLED;
        let signal =
            !lone || sent - self.signalled_to.max(self.outbound.completed()) > MAX_UNSIGNALLED;

        if self.immediate {
            let receives = self.permits.spend(Immediate::MAX_COUNT);
            let immediate = Immediate::new(sent, receives, self.inbound.report_units());
            self.answer_due = false;
            transport.write(self.queue.post(sent, signal), target, Some(immediate))?;
        } else {
            let lent = gathered.length >= LENT_BY_SOFT_IWARP;
            transport.write(self.queue.post(sent, lent), target, None)?;
            self.post_control(transport, Kind::Update, signal)?;
        }
        if signal {
            self.signalled_to = sent;
        }
        if lone {
            self.lone_writes -= 1;
        } else {
            (self.lone_writes, self.cork) = (0, self.queue.posted());
        }
        Ok(())
    }
}
