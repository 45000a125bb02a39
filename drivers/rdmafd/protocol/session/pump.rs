// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides what to post next, and whether it is to be signalled.

use super::{Ending, Role, Session};
use crate::protocol::{
    link::flow::Ticket,
    wire::{Control, Immediate, Kind, Target, MAX_WRITE, MIN_RING},
    Result,
};
use core::mem::take;

/// Bytes that are worth sending without waiting for the completion of earlier ones.
const BATCH: u64 = 32 << 10;

/// The most bytes that may be outstanding with no completion to come. It leaves free the third
/// of the smallest send buffer that makes it writable, so a writer never waits for them.
const MAX_UNSIGNALLED: u64 = MIN_RING as u64 / 3 * 2;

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

impl Session {
    /// Whether anything is held back, or may be, until a completion or a message comes.
    pub fn is_waiting(&self) -> bool {
        self.is_corked()
            || !self.can_post()
            || self.outbound.pending() > 0
            || self.inbound.has_unsent_offer()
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
