// SPDX-License-Identifier: GPL-2.0

//! Moves a connection on: reaps completions, harvests cursors, posts, and publishes.

use super::{
    buffers::Buffers,
    header::Headers,
    holders::Holders,
    lease::Side,
    rings::{ReceiveRing, Registered, SendBuffer},
    spans::Spans,
    timers::Timers,
    Connector, Stream,
};
use crate::{
    abstractions::{
        os::{task::now, wait::events},
        rdma::{
            device::CgroupCharge,
            verbs::{QueuePair, Signal, DEPTH, MESSAGE_SIZE},
        },
    },
    common::{
        direction::Direction,
        failure::Failure,
        identity::Owner,
        options::Options,
        quota::{Charge, Resource},
        uapi,
    },
    protocol::{
        flow::Ticket, link::event::{Completion, Status, StatusKind},
        outbound::Target,
        outcome::Outcome,
        session::{Event, Gathered, Role, Session, Transport},
        wire::{Control, Immediate, RECEIVE_SIZE},
        Violation,
    },
};
use core::{mem::take, time::Duration};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

static_assert!(MESSAGE_SIZE >= RECEIVE_SIZE);

/// Rounds after which a run leaves the rest to a worker, so that no caller is kept for long. They
/// are enough to empty a full completion queue.
const ROUNDS: usize = 10;

/// How the handshake stands.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Connecting,
    /// It succeeded. The connection may have ended since.
    Open,
    /// It failed, and the error is pending.
    Refused,
    /// It failed for this reason, and its [`Connector`] has put something else in its place.
    Replaced(Failure),
}

/// What keeps the connection.
pub(super) enum Custody {
    Backlog,
    File,
    /// Only its own need to flush, since that time.
    Closing {
        since: Duration,
        _unsent: Option<Charge>,
    },
}

/// What to do once the engine has been unlocked.
#[derive(Default)]
pub(super) struct Due {
    /// Wake those who poll for these.
    pub(super) events: u32,
    /// Wake blocked calls.
    pub(super) progress: bool,
    /// Wake everyone.
    pub(super) everyone: bool,
    pub(super) another_run: bool,
    /// Bytes were left unsent for more to join them. They leave at the next run, which is soon.
    pub(super) later_run: bool,
    pub(super) lifecycle: bool,
    pub(super) teardown: bool,
}

pub(super) struct Engine {
    pub(super) owner: Arc<Owner>,
    pub(super) options: Options,
    pub(super) phase: Phase,
    pub(super) custody: Custody,
    /// An initiator's, until the peer has answered.
    pub(super) connector: Option<Arc<dyn Connector>>,

    pub(super) session: Session,
    pub(super) outcome: Outcome<Error>,
    /// Nothing more is posted or reaped, and the queue pair is to be destroyed.
    pub(super) stopped: bool,
    pub(super) failure: Option<Failure>,

    pub(super) queue_pair: Option<KBox<QueuePair>>,
    pub(super) iwarp: bool,
    /// The device's name and port, which outlast the queue pair for the record.
    pub(super) label: ([u8; 64], u32),
    pub(super) cgroup_charge: Option<CgroupCharge>,
    pub(super) spans: Spans,
    pub(super) send_buffer: SendBuffer,
    pub(super) receive_ring: ReceiveRing,
    pub(super) buffers: Buffers,
    pub(super) headers: Headers,

    pub(super) holders: Holders,
    /// Indexed by [`Direction`].
    pub(super) sides: [Side; 2],
    /// A writer has found no room, and is owed a wake-up when there is.
    pub(super) wants_space: bool,
    /// The last blocking call was short enough that polling would have saved its sleep.
    pub(super) spin_pays: bool,

    pub(super) timers: Timers,
    pub(super) completions: u64,
    pub(super) copied_bytes: u64,
    pub(super) due: Due,
}

/// Carries out what the session decides.
struct Poster<'a> {
    queue_pair: &'a mut QueuePair,
    spans: &'a mut Spans,
    newest_region: Option<&'a mut Registered>,
}

fn signal(ticket: Ticket) -> Signal {
    Signal {
        id: ticket.id,
        wanted: ticket.signalled,
    }
}

impl Transport for Poster<'_> {
    type Error = Error;

    fn gather(&mut self, offset: u64, length: u32) -> Result<Gathered> {
        self.spans.gather(self.queue_pair, offset, length)
    }

    fn write(&mut self, ticket: Ticket, target: Target, immediate: Option<Immediate>) -> Result {
        let immediate = immediate.map(|immediate| immediate.0);
        self.queue_pair
            .write(signal(ticket), target.address, target.key, immediate)
    }

    fn send(&mut self, ticket: Ticket, message: &Control) -> Result {
        self.queue_pair
            .send(signal(ticket), ticket.slot, &message.encode())
    }

    fn register(&mut self, ticket: Ticket) -> Result {
        let region = self.newest_region.as_mut().ok_or(EINVAL)?;
        self.queue_pair.register(signal(ticket), region)
    }
}

impl Engine {
    pub(super) fn new(owner: Arc<Owner>, options: &Options, role: Role) -> Result<Self> {
        Ok(Self {
            options: *options,
            phase: Phase::Connecting,
            custody: match role {
                Role::Initiator => Custody::File,
                Role::Responder => Custody::Backlog,
            },
            connector: None,
            session: Session::new(role, DEPTH),
            outcome: Outcome::default(),
            stopped: false,
            failure: None,
            queue_pair: None,
            iwarp: false,
            label: ([0; 64], 0),
            cgroup_charge: None,
            spans: Spans::default(),
            send_buffer: SendBuffer::new(&owner)?,
            receive_ring: ReceiveRing::new(&owner, options)?,
            buffers: Buffers::default(),
            headers: Headers::default(),
            holders: Holders::default(),
            sides: [Side::new(), Side::new()],
            wants_space: false,
            spin_pays: true,
            timers: Timers::new(),
            completions: 0,
            copied_bytes: 0,
            due: Due::default(),
            owner,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether no writer waits for a completion or for credit, and no reader has bytes to take.
    pub(super) fn is_quiet(&self) -> bool {
        self.is_open()
            && !(self.session.is_waiting() || self.wants_space)
            && self.session.inbound().unread() == 0
            && matches!(self.custody, Custody::File)
    }

    pub(super) fn side(&mut self, direction: Direction) -> &mut Side {
        &mut self.sides[direction as usize]
    }

    /// Reaps and services until there is nothing to do, and asks for an interrupt if `arm`.
    pub(super) fn run(&mut self, connection: &Stream, arm: bool) {
        for _ in 0..ROUNDS {
            let more = self.reap(connection);
            self.service();
            if more {
                continue;
            }
            let Some(queue_pair) = self.queue_pair.as_mut().filter(|_| arm && !self.stopped) else {
                return;
            };
            if connection.armed.xchg(true, Relaxed) {
                return;
            }
            match queue_pair.arm() {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => return self.fail(Failure::Local(error)),
            }
        }
        self.due.another_run = true;
    }

    /// Handles a batch of completions, and returns whether there may be more.
    fn reap(&mut self, connection: &Stream) -> bool {
        let Some(mut queue_pair) = self.queue_pair.take_if(|_| !self.stopped) else {
            return false;
        };
        let polled = queue_pair.poll(|completion| {
            if !self.stopped {
                self.complete(completion, connection);
            }
        });
        self.queue_pair = Some(queue_pair);
        match polled {
            Ok((count, more)) => {
                self.completions += count as u64;
                self.due.progress |= count > 0;
                more
            }
            Err(error) => {
                self.fail(Failure::Local(error));
                false
            }
        }
    }

    fn complete(&mut self, completion: Completion<'_>, connection: &Stream) {
        let received = self.session.inbound().received();
        let arrival = match completion {
            Completion::Sent(id) => return self.sent(id),
            Completion::Immediate(bits) => {
                self.session.receive_data(Immediate(bits)).map(|()| None)
            }
            Completion::Message(bytes) => self.session.receive_control(bytes),
            Completion::Forbidden => Err(Violation),
            // Only the peer can make a receive fail, short of a flush.
            Completion::ReceiveFailed(status) if status.kind != StatusKind::Flushed => Err(Violation),
            Completion::SendFailed(status) | Completion::ReceiveFailed(status) => {
                return self.request_failed(status, connection.trespassed.load(Relaxed));
            }
        };
        let Ok(event) = arrival else {
            return self.fail(Failure::Protocol);
        };
        let time = now();
        self.timers.heard(time);
        let length = self.session.inbound().received() - received;
        if length > 0 {
            self.side(Direction::Receive).progress_at = time;
            self.receive_ring.arrived(received, length);
            if self.is_readable() {
                self.due.events |= events::READABLE;
            }
        }
        if let Some(event) = event {
            self.handle(event);
        }
        if length > 0 && self.outcome.refuses_data() && matches!(self.custody, Custody::File) {
            self.fail(Failure::PeerReset);
        }
    }

    fn request_failed(&mut self, status: Status, trespassed: bool) {
        match status.kind == StatusKind::Flushed {
            _ if trespassed => self.fail(Failure::Protocol),
            // rdma_cm flushes the queue pair of a handshake that fails, and then says why.
            true if !self.is_open() => {}
            // This is how iWARP says that the peer's end of the TCP stream is gone.
            true if self.iwarp => self.fail(Failure::PeerReset),
            _ => self.fail(Failure::Completion(status)),
        }
    }

    fn sent(&mut self, id: u64) {
        let before = self.session.outbound().completed();
        self.session.complete(id);
        let completed = self.session.outbound().completed();
        if completed > before {
            self.side(Direction::Send).progress_at = now();
            self.spans.release(completed);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Ready => {
                self.phase = Phase::Open;
                self.due.everyone = true;
            }
            Event::Switched => self.switch_receive_ring(),
            Event::Fin => {
                self.outcome.peer_finish();
                self.due.everyone = true;
            }
            Event::Closed => {
                self.end_lease(Direction::Send);
                let outbound = self.session.outbound();
                self.outcome
                    .peer_close(outbound.consumed() == outbound.written());
                self.stop();
            }
            Event::Reset => self.fail(Failure::PeerReset),
        }
    }

    /// Takes what holders have committed, posts what is due, and tells holders how far they may go.
    pub(super) fn service(&mut self) {
        for _ in 0..ROUNDS {
            self.harvest();
            if self.session.inbound().wants_larger_ring() {
                self.grow_receive_ring();
            }
            self.pump();
            if self.wants_space && self.is_writable() {
                self.wants_space = false;
                self.due.events |= events::WRITABLE;
            }
            if !self.publish() {
                return;
            }
        }
        self.due.another_run = true;
    }

    fn pump(&mut self) {
        let Some(queue_pair) = self.queue_pair.as_mut().filter(|_| !self.stopped) else {
            return;
        };
        let posted = self.session.pump(&mut Poster {
            queue_pair,
            spans: &mut self.spans,
            newest_region: self.receive_ring.newest_region(),
        });
        if let Err(error) = posted {
            self.fail(Failure::Local(error));
        }
    }

    /// Adds bytes to the stream, whose span has been queued.
    pub(super) fn written(&mut self, length: u64) {
        // The time since progress counts from when there was something to send.
        if self.session.delivered() == self.session.outbound().written() {
            self.side(Direction::Send).progress_at = now();
        }
        self.session.write(length);
        self.due.lifecycle |= self.timers.hasten();
    }

    /// Takes bytes out of the receive ring.
    pub(super) fn consumed(&mut self, length: u64) {
        self.receive_ring
            .vacated(self.session.inbound().consumed(), length);
        self.session.consume(length);
        self.side(Direction::Receive).progress_at = now();
    }

    /// The fewest bytes that a read waits for. The peer may not be able to send over half a ring.
    pub(super) fn read_threshold(&self, wanted: usize) -> u64 {
        wanted.clamp(1, self.receive_ring.pages().size() / 2) as u64
    }

    pub(super) fn is_readable(&self) -> bool {
        self.session.inbound().unread() >= self.read_threshold(self.options.receive_lowat as usize)
    }

    /// Ends the connection, unless it has ended already.
    pub(super) fn fail(&mut self, failure: Failure) {
        if self.stopped {
            return;
        }
        self.stop();
        // After our own CLOSE or RESET, the end of the queue pair is the answer that we wait for.
        if self.session.is_over() && matches!(self.custody, Custody::Closing { .. }) {
            return;
        }
        self.failure = Some(failure);
        // A failed handshake is reported once it is clear that TCP will not take over.
        if self.is_open() {
            self.revoke(Direction::Send, uapi::RDMAFD_CAUSE_ERROR);
            self.outcome.fail(failure.fault());
        }
    }

    fn stop(&mut self) {
        self.stopped = true;
        self.due.everyone = true;
        self.due.teardown = true;
    }

    /// The last holder has gone. Sends what is left and then CLOSE, or with `abort` a RESET.
    pub(super) fn close(&mut self, abort: bool) {
        self.detach(|_| true);
        self.buffers = Buffers::default();
        self.connector = None;
        self.due.teardown |= self.stopped;
        self.due.lifecycle |= !self.stopped && self.timers.hasten();
        if !self.is_open() {
            self.stop();
        } else if abort {
            self.session.reset();
        } else {
            self.session.close();
        }
        self.pump();

        let mut unsent = None;
        if !self.stopped && !self.session.is_over() {
            unsent = self.owner.account().charge(Resource::Closing, 1).ok();
            if unsent.is_none() && self.session.outbound().pending() > 0 {
                self.session.reset();
                self.pump();
            }
        }
        self.custody = Custody::Closing {
            since: now(),
            _unsent: unsent,
        };
    }

    /// Gives up everything that belongs to the device, in an order that is safe to drop.
    ///
    /// The queue pair goes first, so that no memory is unmapped while the device may use it.
    pub(super) fn dismantle(&mut self) -> impl Sized {
        self.end_lease(Direction::Send);
        self.holders.unmap_rings();
        (
            self.queue_pair.take(),
            self.receive_ring.take_regions(),
            take(&mut self.spans),
            self.send_buffer.take_ring(),
            take(&mut self.buffers),
            self.cgroup_charge.take(),
        )
    }
}
