// SPDX-License-Identifier: MIT OR Apache-2.0

//! One side of a connection: decides what to post, and checks what arrives.

pub mod inbound;
pub mod outbound;
mod receipts;

use super::{
    link::{
        call::Position,
        flow::{Permits, SendQueue, Ticket},
    },
    require,
    wire::{Control, Hello, Immediate, Kind, Ring, Target, MAX_WRITE, MIN_RING},
    Result, Violation,
};
use core::mem::take;
use inbound::Inbound;
use outbound::Outbound;
use receipts::Receipts;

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
    /// Whether that is an application, which cannot go on until it has.
    pub awaited: bool,
}

/// The send queue that a [`Session`] posts to. After an error the session is of no use.
pub trait Transport {
    /// How many bytes may be written and not yet released.
    fn buffer_size(&self) -> u64;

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
    /// The byte at this offset, which has yet to arrive, is urgent.
    Urgent(u64),
    /// The peer will send no more.
    Fin,
    /// The peer will neither send nor read any more.
    Closed,
    /// The peer has seen our CLOSE, and has said its last.
    Done,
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
    /// Nothing follows CLOSE on this link, but on another it would be sent again.
    CloseSent,
    /// The peer's CLOSE has come, and is to be answered.
    DoneDue,
    /// Both sides have said their last, and the link may carry another stream.
    Done,
    /// Nothing more is said, and the link is to be destroyed.
    Over,
}

/// The protocol state of one side.
#[derive(Debug)]
pub struct Session {
    role: Role,
    immediate: bool,
    permits: Permits,
    queue: SendQueue,
    /// The requests that were posted on earlier links.
    earlier_requests: u64,
    outbound: Outbound,
    inbound: Inbound,
    /// Only a stream that can resume keeps these.
    receipts: Option<Receipts>,
    /// The link has carried an earlier stream, so the initiator starts with OPEN and this port.
    open_port: Option<u16>,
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
            earlier_requests: 0,
            outbound: Outbound::default(),
            inbound: Inbound::default(),
            receipts: None,
            open_port: None,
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

    /// Both sides can resume the stream, so each keeps its bytes until the other has confirmed them.
    pub fn make_resumable(&mut self) {
        self.receipts = Some(Receipts::new(0));
    }

    /// The link has carried an earlier stream, and this one's initiator has `port`.
    pub fn reuse_link(&mut self, port: u16) {
        self.open_port = Some(port);
    }

    /// Whether the stream would go on over another link, if it lost this one.
    pub fn can_resume(&self) -> bool {
        self.receipts.is_some()
            && (self.ending < Ending::ResetDue || self.ending == Ending::CloseSent)
    }

    /// The link is lost. Nothing is posted until [`Self::resume`].
    pub fn suspend(&mut self) {
        self.earlier_requests = self.work_requests();
        (self.permits, self.queue, self.cork) = (Permits::default(), SendQueue::new(0), 0);
        (self.ping_due, self.answer_due, self.flush_due) = (false, false, false);
        self.open_port = None;
        self.inbound.forget_offers();
        self.outbound.forget_ring();
        if self.ending == Ending::CloseSent {
            self.ending = Ending::CloseDue;
        }
    }

    /// How much of the peer's stream this side has.
    pub fn position(&self) -> Position {
        Position {
            received: self.inbound.received(),
            ended: self.inbound.has_ended(),
        }
    }

    /// Goes back to where the `peer` is. [`Self::start`] must follow.
    pub fn resume(&mut self, peer: Position) -> Result<(), Violation> {
        let known = self.delivered().max(self.outbound.consumed());
        require((known..=self.outbound.sent()).contains(&peer.received))?;
        let finished = self.ending >= Ending::FinSent && peer.received == self.outbound.written();
        require(finished || !peer.ended)?;
        self.outbound.rewind(peer.received);
        (self.receipts, self.signalled_to) = (Some(Receipts::new(peer.received)), peer.received);
        if self.ending == Ending::FinSent && !peer.ended {
            self.ending = Ending::FinDue;
        }
        Ok(())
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

    /// Whether it has been started on the present link.
    pub fn is_started(&self) -> bool {
        self.queue.depth() > 1
    }

    /// The requests that it has posted, on any link.
    pub fn work_requests(&self) -> u64 {
        self.earlier_requests + self.queue.posted()
    }

    /// Whether CLOSE or RESET has been sent or received.
    pub fn is_over(&self) -> bool {
        self.ending >= Ending::CloseSent
    }

    /// Whether the stream has ended on both sides, and its last messages have yet to complete.
    pub fn is_draining(&self) -> bool {
        self.ending == Ending::DoneDue
            || (self.ending == Ending::Done && self.queue.outstanding() > 0)
    }

    /// Whether both sides have said their last, so that any further message is the next stream's.
    pub fn is_done(&self) -> bool {
        self.ending == Ending::Done
    }

    /// Whether the stream has left its link as a new one would be.
    pub fn has_freed_link(&self) -> bool {
        self.ending == Ending::Done && self.queue.outstanding() == 0 && self.permits.has_any()
    }

    /// Whether the application has something on its way that the peer may not have.
    pub fn is_sending(&self) -> bool {
        self.delivered() < self.outbound.written()
            || !matches!(self.ending, Ending::Open | Ending::FinSent)
    }

    /// How far the peer is known to have the stream.
    ///
    /// A lone request goes unsignalled, but the answer to it gives its permit back.
    pub fn delivered(&self) -> u64 {
        match &self.receipts {
            Some(receipts) => receipts.confirmed(),
            None if self.queue.outstanding() == 0 || self.permits.all_returned() => {
                self.outbound.sent()
            }
            None => self.outbound.completed(),
        }
    }

    /// How far the stream's memory is no longer needed, by the device or for another link.
    #[inline(always)]
    pub fn released(&self) -> u64 {
        let confirmed = self.receipts.as_ref().map_or(u64::MAX, Receipts::confirmed);
        self.outbound.completed().min(confirmed)
    }

    /// Whether a receipt has been asked for, and has not come.
    pub fn awaits_receipt(&self) -> bool {
        self.receipts.as_ref().is_some_and(Receipts::is_awaited)
    }

    /// Whether only a receipt would release more, and none is sure to come.
    pub fn lacks_receipt(&self) -> bool {
        let lacks = |own: &Receipts| !own.is_awaited() && own.unasked(self.outbound.sent()) > 0;
        self.outbound.pending() == 0
            && !(self.queue.expects_completion() || self.ping_due)
            && self.receipts.as_ref().is_some_and(lacks)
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
        let expects_update = self.outbound.expects_credit()
            || self.permits.peer_is_overdue()
            || self.awaits_receipt();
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

    /// Whether the peer understands urgent data.
    pub fn has_urgent_data(&self) -> bool {
        self.receipts.is_some()
    }

    /// Makes the last byte that was written urgent, before any pump. Only if [`Self::has_urgent_data`].
    pub fn mark_urgent(&mut self) {
        self.outbound.mark_urgent();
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

    /// Makes sure that everything posted will be released.
    pub fn flush(&mut self) {
        let sent = self.outbound.sent();
        self.ping_due |= self
            .receipts
            .as_ref()
            .is_some_and(|own| own.unasked(sent) > 0);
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
        require(!self.peer_said_last())?;
        let ask = immediate.receives() & self.ask_bit();
        self.answer_due |= ask != 0;
        self.receive_counts(
            immediate.receives() - ask,
            self.inbound.received() + u64::from(length),
            self.outbound.consumed() + immediate.credit(),
        )
    }

    fn peer_said_last(&self) -> bool {
        matches!(self.ending, Ending::DoneDue | Ending::Done)
    }

    fn ask_bit(&self) -> u16 {
        self.receipts.as_ref().map_or(0, |_| Immediate::ASK)
    }

    /// Accounts for a SEND. Post its receive again before the next pump.
    pub fn receive_control(&mut self, bytes: &[u8]) -> Result<Option<Event>, Violation> {
        self.receive(Control::parse(bytes)?)
    }

    /// As [`Self::receive_control`], for a message that has been parsed.
    pub fn receive(&mut self, message: Control) -> Result<Option<Event>, Violation> {
        let first = !self.outbound.has_ring();
        let opens = first && self.role == Role::Responder && self.open_port.is_some();
        require(!self.peer_said_last() && opens == matches!(message.kind, Kind::Open(..)))?;
        require(!first || opens || matches!(message.kind, Kind::Ring(_)))?;
        self.receive_counts(message.receives, message.sent, message.consumed)?;
        match message.kind {
            Kind::Update => {}
            Kind::Ping => self.answer_due = true,
            Kind::Starved => {
                self.inbound.set_peer_starved();
                self.answer_due |= self.receipts.is_some();
            }
            Kind::Ring(ring) | Kind::Open(ring, _) => {
                self.outbound.peer_offered(ring)?;
                return Ok(first.then_some(Event::Ready));
            }
            Kind::Switch => {
                self.inbound.peer_switched()?;
                return Ok(Some(Event::Switched));
            }
            Kind::Urgent(offset) => {
                require(self.has_urgent_data() && !self.inbound.has_ended())?;
                require(offset >= self.inbound.received())?;
                return Ok(Some(Event::Urgent(offset)));
            }
            Kind::Fin => {
                require(!self.inbound.has_ended())?;
                self.inbound.end();
                return Ok(Some(Event::Fin));
            }
            Kind::Close => {
                self.inbound.end();
                self.ending = match self.ending {
                    Ending::CloseSent if self.receipts.is_some() => Ending::Done,
                    // No more permits will come, so without one there can be no answer.
                    _ if self.can_resume() && self.permits.allow() => Ending::DoneDue,
                    _ => Ending::Over,
                };
                return Ok(Some(Event::Closed));
            }
            Kind::Done => {
                require(self.receipts.is_some() && self.ending == Ending::CloseSent)?;
                self.ending = Ending::Done;
                return Ok(Some(Event::Done));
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
        if let Some(receipts) = &mut self.receipts {
            receipts.receive(self.permits.unreturned(), self.outbound.sent());
        }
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
            if self.ending == Ending::DoneDue {
                self.ending = Ending::Done;
                self.post_control(transport, Kind::Done, true)?;
            } else if self.inbound.has_unsent_offer() && self.queue.outstanding() > 0 {
                // A registration waits for an empty queue. rxe fails if it has to send again what
                // came before one, and the next SWITCH frees the region that the last one names.
                if !self.queue.has_unsignalled() {
                    break;
                }
                self.post_control(transport, Kind::Update, true)?;
            } else if let Some(ring) = self.inbound.send_offer() {
                transport.register(self.queue.post(self.outbound.sent(), false))?;
                let port = self
                    .open_port
                    .take()
                    .filter(|_| self.role == Role::Initiator);
                let kind = port.map_or(Kind::Ring(ring), |port| Kind::Open(ring, port));
                self.post_control(transport, kind, false)?;
            } else if !self.inbound.has_ring() {
                break;
            } else if self.ending == Ending::ResetDue {
                self.ending = Ending::Over;
                self.post_control(transport, Kind::Reset, false)?;
            } else if self.outbound.switch() {
                self.post_control(transport, Kind::Switch, false)?;
            } else if let Some(offset) = self.outbound.tell_urgent() {
                self.post_control(transport, Kind::Urgent(offset), false)?;
            } else if let Some((target, length)) = self.outbound.next(limit).filter(|_| uncorked) {
                self.post_data(transport, target, length)?;
            } else if let Some(kind) = self.take_due_control() {
                let frees_link = kind == Kind::Close && self.receipts.is_some();
                let signal = take(&mut self.flush_due) || frees_link;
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
        let has_more = self.ending < Ending::CloseSent || self.ending == Ending::DoneDue;
        may_speak && has_more && self.permits.allow() && self.queue.has_room()
    }

    #[inline(always)]
    fn take_due_control(&mut self) -> Option<Kind> {
        let drained = self.outbound.pending() == 0;
        self.flush_due &= self.queue.has_unsignalled();
        if drained && self.ending == Ending::CloseDue {
            self.ending = Ending::CloseSent;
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
        if let Some(receipts) = &mut self.receipts {
            receipts.post(message.sent, matches!(kind, Kind::Ping | Kind::Starved));
        }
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

        // A reply confirms a request by itself, so only a stream asks, before its buffer is full.
        let ask = self.receipts.as_ref().is_some_and(|receipts| {
            (gathered.awaited && self.outbound.pending() == 0)
                || receipts.unasked(sent) > transport.buffer_size() / 2
        });

        if self.immediate {
            let receives = self.permits.spend(Immediate::MAX_COUNT - self.ask_bit());
            let receives = receives | if ask { Immediate::ASK } else { 0 };
            let immediate = Immediate::new(sent, receives, self.inbound.report_units());
            self.answer_due &= self.permits.owes();
            if let Some(receipts) = &mut self.receipts {
                receipts.post(sent, ask);
            }
            transport.write(self.queue.post(sent, signal), target, Some(immediate))?;
        } else {
            let lent = gathered.length >= LENT_BY_SOFT_IWARP;
            transport.write(self.queue.post(sent, lent), target, None)?;
            let kind = if ask { Kind::Ping } else { Kind::Update };
            self.post_control(transport, kind, signal)?;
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
