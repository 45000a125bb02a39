// SPDX-License-Identifier: MIT OR Apache-2.0

//! Moves a stream on: reaps completions, harvests cursors, posts, and publishes.
//!
//! All of a stream's state is in its [`Engine`], under one lock. Whoever has a reason to run the
//! engine does: a thread that kicks, writes, polls or waits, and otherwise a worker.

use super::{
    actions::{Actions, Readiness, Step},
    buffers::Buffers,
    change::Change,
    context::{Context, Origin},
    cursor::{Cursor, Revocation},
    holders::Holders,
    platform::{Expense, Holder, Mapped, Platform, Region},
    receiver::Receiver,
    round_trip::RoundTrip,
    sender::Sender,
    sizing::{REST_AFTER, SHRINK_AFTER},
    spans::{Source, Spans},
    state::{HeldBy, State},
    timers::Progress,
};
use crate::protocol::{
    direction::Direction,
    errno::{self, ECONNRESET, EINVAL, ENOTCONN, ESTALE},
    failure::Failure,
    link::{
        event::{Completion, StatusKind},
        flow::Ticket,
        handshake::own_hello,
        notifier::{EarlyWake, Notifier},
        verbs::{Mapped as _, Pages, PipeBytes, QueuePair},
    },
    list::List,
    options::{micros, Options},
    outcome::Fault,
    session::{Event, Gathered, Role, Session, Transport},
    uapi,
    wire::{Control, Hello, Immediate, Target},
    Result, Violation,
};
use core::{mem::take, time::Duration};

/// Rounds after which a run leaves the rest to a worker, so that no caller is kept for long. They
/// are enough to empty a full completion queue.
const ROUNDS: usize = 10;

/// After this much silence, a message may as well come from one of the peer's timers as be data.
const EXCHANGE_PAUSE: Duration = Duration::from_millis(250);

/// The long waits in a row after which a call sleeps at once. One is not enough: sleeping makes the
/// next wait longer too, at both ends, so a stream that stops polling is slow to start again.
const LONG_WAITS: u8 = 3;

/// Keeps a tiny timeout from making the timers a busy loop.
const SHORTEST_TICK: Duration = Duration::from_millis(10);

/// The state of one stream.
pub struct Engine<P: Platform> {
    cx: Context<P>,
    sender: Sender<P>,
    receiver: Receiver<P>,
    holders: Holders<P>,
    holder_serial: u8,
    buffers: Buffers<P>,
    round_trip: RoundTrip,
    /// An edge-triggered poller watches for `POLLOUT`, and would take a needless wake-up for an edge.
    edges_watched: bool,
    /// How many blocking calls in a row have been too long for polling to save their sleep.
    long_waits: u8,
    /// When a responder's stream goes to the backlog even if nothing has come.
    admit_at: Duration,
    closing_charge: Option<P::Charge>,
    completions: u64,
    copied_bytes: u64,
}

impl<P: Platform> Engine<P> {
    /// A stream whose handshake starts now.
    pub fn new(platform: P, options: &Options, role: Role) -> Result<Self> {
        Ok(Self {
            sender: Sender::new(&platform)?,
            receiver: Receiver::new(&platform, options)?,
            admit_at: platform.now() + options.defer_accept,
            cx: Context::new(platform, options, role),
            holders: Holders::default(),
            holder_serial: 0,
            buffers: Buffers::default(),
            round_trip: RoundTrip::default(),
            edges_watched: false,
            long_waits: 0,
            closing_charge: None,
            completions: 0,
            copied_bytes: 0,
        })
    }

    /// What the two directions share.
    pub fn context(&self) -> &Context<P> {
        &self.cx
    }

    /// As [`Self::context`], to change.
    pub fn context_mut(&mut self) -> &mut Context<P> {
        &mut self.cx
    }

    /// The sending direction, and the context that its methods take.
    pub fn sender(&mut self) -> (&mut Sender<P>, &mut Context<P>) {
        (&mut self.sender, &mut self.cx)
    }

    /// The receiving direction, and the context that its methods take.
    pub fn receiver(&mut self) -> (&mut Receiver<P>, &mut Context<P>) {
        (&mut self.receiver, &mut self.cx)
    }

    /// The holders.
    pub fn holders(&self) -> &Holders<P> {
        &self.holders
    }

    /// The registered buffers.
    pub fn buffers(&mut self) -> &mut Buffers<P> {
        &mut self.buffers
    }

    // Running.

    /// Call this just after taking the lock.
    pub fn locked(&self, notifier: &Notifier<P::Word>) {
        // What is posted from here on may complete before the rule is set again.
        if self.edges_watched {
            let _ = notifier.set_early_wake(EarlyWake::Never);
        }
    }

    /// Call this just before giving the lock up. It finishes what the changes under the lock have
    /// made due, and returns the rest.
    #[inline(always)]
    pub fn unlocking(&mut self, notifier: &Notifier<P::Word>) -> Actions {
        if self.cx.take_service_request() {
            self.service();
        }
        if matches!(self.cx.held_by(), HeldBy::Listener) && self.is_admissible() {
            self.cx.set_held_by(HeldBy::Backlog);
            self.cx.actions().admit = true;
        }
        let rule = self.early_wake();
        self.cx.actions().run_now |= notifier.set_early_wake(rule);
        // A caller is counted before it takes the lock to look, so one that is not will see the change.
        self.cx.actions().wake_callers &= notifier.has_callers();
        take(self.cx.actions())
    }

    /// Whether the next completion is most likely new data, and nothing here is waiting for one.
    #[inline(always)]
    fn early_wake(&mut self) -> EarlyWake {
        let session = self.cx.session();
        let in_use = matches!(
            (self.cx.state(), self.cx.held_by()),
            (State::Open, HeldBy::File)
        );
        if !in_use
            || session.is_waiting()
            || self.sender.wants_space()
            || session.inbound().unread() > 0
        {
            EarlyWake::Never
        } else if !self.edges_watched {
            EarlyWake::Always
        } else if session.expects_only_data() {
            let heard_at = self.cx.timers().heard_at();
            heard_at.map_or(EarlyWake::Never, |time| {
                EarlyWake::Until(time + EXCHANGE_PAUSE)
            })
        } else {
            EarlyWake::Never
        }
    }

    /// Reaps and services until there is nothing to do, and asks for an interrupt if `arm`.
    pub fn run(&mut self, notifier: &Notifier<P::Word>, arm: bool) {
        for _ in 0..ROUNDS {
            let more = self.reap();
            self.service_if_due();
            if more {
                continue;
            }
            let missed = self
                .cx
                .drive(|_, queue_pair| Ok(arm && notifier.begin_arming() && queue_pair.arm()?));
            if missed != Some(true) {
                return;
            }
            notifier.disarm();
        }
        self.cx.actions().run_now = true;
    }

    /// Takes what holders have committed, posts what is due, and tells holders how far they may go.
    pub fn service(&mut self) {
        for _ in 0..ROUNDS {
            self.harvest();
            self.receiver.grow_if_starved(&mut self.cx);
            let limit = self.sender.pace(&mut self.cx);
            let buffer_size = self.sender.size() as u64;
            let (spans, region) = (self.sender.spans(), self.receiver.newest_region());
            self.cx.drive(|session, queue_pair| {
                session.pump(
                    &mut Poster {
                        queue_pair,
                        spans,
                        region,
                        buffer_size,
                    },
                    limit,
                )
            });
            if self.cx.queue_pair().is_ok_and(|own| !own.is_iwarp()) {
                self.round_trip
                    .posted(self.cx.session().queue(), self.cx.platform());
            }
            if self.cx.state() == State::Draining && !self.cx.session().is_draining() {
                self.cx.enter(State::Closed);
            }
            if self.cx.state().has_stopped() {
                self.sender.revoke(
                    &mut self.cx,
                    Revocation::Migration(uapi::RDMAFD_CAUSE_ERROR),
                );
            }
            let asked = self.sender.ask_if_blocked(&mut self.cx);
            self.cx.take_service_request();
            if !(asked | self.sender.publish(&mut self.cx) | self.receiver.publish(&self.cx)) {
                return;
            }
        }
        self.cx.actions().run_now = true;
    }

    /// As [`Self::service`], unless nothing has changed and no bytes are being held back.
    #[inline(always)]
    pub fn service_if_due(&mut self) {
        self.harvest();
        if self.cx.take_service_request() || self.cx.session().outbound().pending() > 0 {
            self.service();
        }
    }

    /// Takes in what the holders have committed.
    #[inline(always)]
    pub fn harvest(&mut self) {
        self.sender.harvest(&mut self.cx);
        self.receiver.harvest(&mut self.cx);
    }

    /// Handles a batch of completions, and returns whether there may be more.
    fn reap(&mut self) -> bool {
        if !self.cx.may_use_link() {
            return false;
        }
        let Some(mut queue_pair) = self.cx.swap_queue_pair(None) else {
            return false;
        };
        let iwarp = queue_pair.is_iwarp();
        let polled = queue_pair.poll(|completion| {
            self.completions += 1;
            self.cx.actions().wake_callers = true;
            if self.cx.may_use_link() {
                self.complete(completion, iwarp);
            }
        });
        self.cx.swap_queue_pair(Some(queue_pair));
        polled.map_err(|error| self.cx.lose_link(Failure::Local(error))) == Ok(true)
    }

    fn complete(&mut self, completion: Completion<'_>, iwarp: bool) {
        match completion {
            Completion::Sent(id) => {
                self.cx.session_mut().complete(id);
                self.sender.release(&self.cx);
                self.round_trip
                    .completed(self.cx.session().queue(), self.cx.platform());
            }
            Completion::Immediate(bits) => {
                self.receive(|session| session.receive_data(Immediate(bits)).map(|()| None));
            }
            Completion::Message(bytes) if self.cx.session().is_done() => {
                self.cx.receive_for_next(bytes)
            }
            Completion::Message(bytes) => self.receive(|session| session.receive_control(bytes)),
            Completion::Forbidden => self.cx.fail(Failure::Protocol),
            // Only the peer can make a receive fail, short of a flush.
            Completion::ReceiveFailed(status) if status.kind != StatusKind::Flushed => {
                self.cx.fail(Failure::Protocol);
            }
            Completion::SendFailed(status) | Completion::ReceiveFailed(status) => {
                let is_new =
                    self.cx.state() == State::Connecting && self.cx.origin() != Origin::Warm;
                let is_dialling =
                    self.cx.suspended_at().is_some() && !self.cx.session().is_started();
                match status.kind {
                    // rdma_cm flushes the queue pair of a handshake that fails, and then says why.
                    StatusKind::Flushed if is_new || is_dialling => {}
                    // This is how iWARP says that the peer's end of the TCP stream is gone.
                    StatusKind::Flushed if iwarp => self.cx.lose_link(Failure::PeerReset),
                    _ => self.cx.lose_link(Failure::Completion(status)),
                }
            }
        }
    }

    /// Handles a message from the peer, which `parse` gives to the session.
    #[inline(always)]
    pub fn receive(
        &mut self,
        parse: impl FnOnce(&mut Session) -> Result<Option<Event>, Violation>,
    ) {
        let received = self.cx.session().inbound().received();
        let arrival = parse(self.cx.session_mut());
        let Ok(event) = arrival else {
            return self.cx.fail(Failure::Protocol);
        };
        let now = self.cx.platform().now();
        self.cx.timers().heard(now);
        self.round_trip.heard(self.cx.platform());
        self.sender.release(&self.cx);
        let length = self.cx.session().inbound().received() - received;
        if length > 0 {
            self.receiver.arrived(&mut self.cx, received, length);
        }
        if let Some(event) = event {
            self.handle(event);
        }
        if length > 0 && self.cx.outcome().refuses_data() && self.cx.held_by() == HeldBy::File {
            self.cx.fail(Failure::PeerReset);
        }
    }

    fn handle(&mut self, event: Event) {
        let cx = &mut self.cx;
        match event {
            Event::Ready => {
                let resumed = matches!(cx.state(), State::Suspended(_));
                cx.enter(State::Open);
                cx.actions().connected = !resumed && cx.session().role() == Role::Initiator;
                cx.actions().housekeeping |= resumed;
                cx.timers().resume();
                if let Some(own) = cx.resume_mut().filter(|_| resumed) {
                    own.count();
                }
                // A deferred stream is not in the backlog yet, but its initiator must not wait.
                let deferred =
                    cx.held_by() == HeldBy::Listener && !cx.options().defer_accept.is_zero();
                if resumed || deferred {
                    self.offer_first_ring();
                }
            }
            Event::Switched => self.receiver.switch(cx, &self.holders),
            Event::Urgent(offset) => self.receiver.set_mark(cx, offset),
            Event::Fin => {
                cx.outcome_mut().peer_finish();
                cx.actions().wake_all = true;
            }
            Event::Closed => {
                self.sender.revoke(cx, Revocation::Silent);
                let outbound = cx.session().outbound();
                let read_all = outbound.consumed() == outbound.written();
                cx.outcome_mut().peer_close(read_all);
                let draining = cx.session().is_draining() || cx.session().is_done();
                cx.enter(if draining {
                    State::Draining
                } else {
                    State::Closed
                });
            }
            Event::Done => {
                cx.enter(State::Draining);
            }
            Event::Reset => cx.fail(Failure::PeerReset),
        }
    }

    /// Does what time has made due in an open stream, and returns how long to wait until the next call.
    pub fn tick(&mut self) -> Option<Duration> {
        self.service();
        let (now, options, session) = (
            self.cx.platform().now(),
            *self.cx.options(),
            self.cx.session(),
        );
        let closed_at = match self.cx.held_by() {
            HeldBy::Closing(since) => Some(since),
            _ => None,
        };
        let progress = Progress {
            written: session.outbound().written(),
            sent: session.outbound().sent(),
            delivered: session.delivered(),
            at: self.sender.cursor().progress_at(),
            keeps_pipe_pages: self.sender.spans().keeps_pipe_pages(),
            closed_at,
            sending: session.is_sending(),
            resumable: session.can_resume(),
        };
        let mut expiry = self.cx.timers().poll(&options, &progress, now);
        if expiry.timed_out {
            self.cx.fail(Failure::Timeout);
        } else if expiry.link_lost {
            self.cx.lose_link(Failure::Timeout);
        }
        if expiry.flush {
            self.cx.session_mut().flush();
        }
        if expiry.ping {
            self.round_trip.asked(self.cx.platform());
            self.cx.session_mut().ping();
        }
        if let Some(time) = self.sender.pacer().next_timer() {
            expiry.look_by(time);
        }
        if self.cx.held_by() == HeldBy::Listener {
            expiry.look_by(self.admit_at);
        }
        if closed_at.is_none() && (self.sender.has_grown() || self.receiver.has_grown(&self.cx)) {
            if now >= self.sender.idle_since() + SHRINK_AFTER {
                self.sender.shrink(&mut self.cx, &mut self.holders);
            }
            if now >= self.receiver.idle_since() + SHRINK_AFTER {
                self.receiver.shrink(&mut self.cx);
            }
            expiry.look_by(now + SHRINK_AFTER);
        }
        let rest_at = self.sender.idle_since().max(self.receiver.idle_since()) + REST_AFTER;
        if now < rest_at {
            expiry.look_by(rest_at);
        } else if self.cx.state() == State::Open && closed_at.is_none() {
            self.sender.rest(&mut self.cx, &mut self.holders);
            self.receiver.rest(&mut self.cx);
        }
        self.cx.request_service();
        Some(expiry.next?.saturating_sub(now).max(SHORTEST_TICK))
    }

    // The link and the handshake.

    /// Gives the stream a queue pair, and the `region` that its link has made of the receive ring.
    ///
    /// What a suspended stream has yet to send is mapped for the new device.
    pub fn attach_link(&mut self, queue_pair: P::QueuePair, region: Region<P>) {
        self.receiver.set_region(region, queue_pair.max_region());
        // Many spans may share one ring or buffer, which is mapped only once.
        let mut known = P::List::<Mapped<P>>::default();
        let mapped = self.remap(
            |old| match known.iter().find(|own| own.is_same(old)) {
                Some(own) => Ok(own.clone()),
                None => {
                    let new = queue_pair.map(old.pages().clone())?;
                    known.append(new.clone()).map(|()| new)
                }
            },
            |bytes| queue_pair.map_pipe(bytes),
        );
        self.cx.swap_queue_pair(Some(queue_pair));
        if let Err(error) = mapped {
            self.cx.lose_link(Failure::Local(error));
        }
    }

    /// Replaces each mapping of memory to send from.
    fn remap(
        &mut self,
        mut pages: impl FnMut(&Mapped<P>) -> Result<Mapped<P>>,
        pipe: impl Fn(&mut <P::QueuePair as QueuePair>::PipeBytes) -> Result,
    ) -> Result {
        let (rings, spans) = self.sender.mapped();
        for own in rings
            .chain(self.holders.send_rings())
            .chain(self.buffers.mapped())
        {
            *own = pages(own)?;
        }
        spans.sources().try_for_each(|source| match source {
            Source::Ring(own) | Source::Buffer(own, _) => pages(own).map(|new| *own = new),
            Source::Pipe(bytes) => pipe(bytes),
        })
    }

    /// Takes a lost link's queue pair and regions away. Drop them, and then call [`Self::unmap`].
    pub fn take_lost_link(&mut self) -> impl Sized + use<P> {
        (self.cx.swap_queue_pair(None), self.receiver.take_regions())
    }

    /// Keeps all that there is to send, but nothing of the device whose queue pair is gone.
    pub fn unmap(&mut self) {
        let _: Result = self.remap(
            |old| Ok(Mapped::<P>::unmapped(old.pages().clone())),
            |bytes| {
                bytes.unmap();
                Ok(())
            },
        );
        self.round_trip.forget_link();
        self.cx.forget_link();
    }

    /// Takes away everything that belongs to the link's device, in an order that is safe to drop.
    ///
    /// The queue pair goes first, so that no memory is unmapped while the device may use it.
    pub fn detach_link(&mut self) -> (Option<P::QueuePair>, impl Sized + use<P>) {
        let mappings = self.sender.take_mappings(&mut self.cx);
        self.holders.unmap_send_rings();
        let memory = (
            self.receiver.take_regions(),
            mappings,
            take(&mut self.buffers),
        );
        (self.cx.swap_queue_pair(None), memory)
    }

    /// Starts the session, once the queue pair can send and the `peer`'s hello is known.
    pub fn start(&mut self, peer: Hello) {
        self.cx.agree(peer);
        self.start_session(peer);
    }

    /// As [`Self::start`], on a link that is not the stream's first.
    pub fn start_session(&mut self, peer: Hello) {
        if let Ok(queue_pair) = self.cx.queue_pair() {
            let depth = queue_pair.depth();
            let own = own_hello(depth, queue_pair.is_iwarp());
            self.cx.session_mut().start(depth, own, peer);
            self.round_trip.asked(self.cx.platform());
        }
    }

    /// Tells the peer where to write, unless that has been done. A responder does so only once it
    /// is in the backlog, so that when `connect` returns, `accept` will not block.
    pub fn offer_first_ring(&mut self) {
        // A suspended responder has no more right to speak first than a new one.
        let may_speak =
            self.cx.session().role() == Role::Initiator || self.cx.session().outbound().has_ring();
        if may_speak && self.cx.may_use_link() && !self.cx.session().inbound().has_offered() {
            self.receiver.offer_newest(&mut self.cx);
        }
    }

    /// Whether a responder's stream is fit for `accept`.
    fn is_admissible(&self) -> bool {
        let has_news =
            self.cx.session().inbound().received() > 0 || self.cx.session().inbound().has_ended();
        self.cx.state().was_opened() && (has_news || self.cx.platform().now() >= self.admit_at)
    }

    /// Settles a handshake that has failed. `Ok` means that something else has taken its place, and
    /// an error is what the application is told.
    pub fn conclude(&mut self, result: Result) {
        if let State::Aborted(failure) = self.cx.state() {
            self.cx
                .enter(result.map_or(State::Refused(failure), |()| State::Replaced(failure)));
            if let Err(error) = result {
                self.cx.outcome_mut().fail(Fault::Lost(error));
            }
        }
    }

    // Holders and leases.

    fn cursor(&self, direction: Direction) -> &Cursor<P> {
        match direction {
            Direction::Send => self.sender.cursor(),
            Direction::Receive => self.receiver.cursor(),
        }
    }

    /// A number that tells the next holder's mappings from those of the stream's recent ones.
    pub fn next_holder_serial(&mut self) -> u8 {
        self.holder_serial = self.holder_serial.wrapping_add(1);
        self.holder_serial
    }

    /// Adds a holder, and ends the oldest if there are too many.
    pub fn attach(&mut self, holder: P::Holder) -> Result {
        if let Some(id) = self.holders.surplus() {
            self.detach(|holder| holder.id() == id);
        }
        self.holders.add(holder)
    }

    /// Ends the chosen holders.
    pub fn detach(&mut self, chosen: impl Fn(&P::Holder) -> bool) {
        self.migrate(&chosen, uapi::RDMAFD_CAUSE_CLOSE);
        self.holders.remove(chosen);
    }

    /// Moves the chosen holders' directions to the kernel path, for this `enum rdmafd_cause`.
    pub fn migrate(&mut self, chosen: impl Fn(&P::Holder) -> bool, cause: u32) {
        if self.sender.cursor().holder().is_some_and(&chosen) {
            self.sender
                .revoke(&mut self.cx, Revocation::Migration(cause));
        }
        if self.receiver.cursor().holder().is_some_and(&chosen) {
            self.receiver
                .revoke(&mut self.cx, Revocation::Migration(cause));
        }
        // The holder may have stopped before its kick.
        self.cx.request_service();
    }

    /// Grants a lease, and fills in `request`.
    pub fn lease(&mut self, request: &mut uapi::rdmafd_lease) -> Result {
        let direction = Direction::from_abi(request.direction)?;
        let (holder, send_ring) = self.holders.find(request.holder)?;
        match direction {
            Direction::Send => self.sender.grant(&mut self.cx, holder, send_ring, request),
            Direction::Receive => self.receiver.grant(&mut self.cx, holder, request),
        }
    }

    /// What a holder that waits on its lane is to do next: an `enum rdmafd_wait_result`.
    pub fn wait_on_lane(&mut self, holder: u64, direction: Direction, bytes: usize) -> Step<u32> {
        match (self.cursor(direction).lost_lease(holder), direction) {
            (Some(result), _) => Step::Ready(Ok(result)),
            (None, Direction::Send) => self.sender.wait_on_lane(&mut self.cx, bytes),
            (None, Direction::Receive) => self.receiver.wait_on_lane(&self.cx),
        }
    }

    /// Takes bytes that were read in place, if they are still the next in the stream.
    pub fn consume(&mut self, request: &uapi::rdmafd_consume) -> Step<()> {
        // A holder that has ended may have read blank pages.
        if request.holder != 0 && self.holders.find(request.holder).is_err() {
            return Step::Ready(Err(ESTALE));
        }
        self.receiver
            .consume_at(&mut self.cx, request.offset, request.length)
    }

    // The application's other calls.

    /// Changes the options.
    pub fn set_options(&mut self, options: &Options) {
        let old = self.cx.set_options(options);
        if (old.receive_lowat, old.urgent_inline) != (options.receive_lowat, options.urgent_inline)
        {
            self.receiver.revoke(
                &mut self.cx,
                Revocation::Migration(uapi::RDMAFD_CAUSE_REQUEST),
            );
            self.cx.actions().wake_callers = true;
            self.cx.actions().readable |= self.receiver.is_readable(&self.cx);
        }
        if options.unsent_lowat.is_some() {
            self.sender.revoke(
                &mut self.cx,
                Revocation::Migration(uapi::RDMAFD_CAUSE_REQUEST),
            );
        }
        self.cx.actions().housekeeping |= old.pacing_rate != options.pacing_rate
            || (old.keepalive, old.peer_timeout, old.idle_timeout)
                != (
                    options.keepalive,
                    options.peer_timeout,
                    options.idle_timeout,
                );
    }

    /// Notes that an edge-triggered poller watches for `POLLOUT`.
    pub fn watch_edges(&mut self) {
        self.edges_watched = true;
    }

    /// What `poll` reports.
    pub fn readiness(&mut self) -> Readiness {
        if matches!(
            self.cx.state(),
            State::Connecting | State::Aborted(_) | State::Replaced(_)
        ) {
            return Readiness::default();
        }
        let writable = self.sender.poll(&mut self.cx);
        let outcome = self.cx.outcome();
        Readiness {
            readable: outcome.read_ended() || self.receiver.is_readable(&self.cx),
            writable,
            urgent: self.receiver.has_urgent_byte(&self.cx),
            read_hang_up: outcome.read_ended(),
            hang_up: outcome.hung_up(),
            error: outcome.has_error(),
        }
    }

    /// Whether it has a peer, in the sense of `getpeername`.
    pub fn has_peer(&self) -> bool {
        self.cx.state().was_opened() && !self.cx.outcome().disconnected()
    }

    /// `SIOCOUTQ` and `SIOCOUTQNSD`: the bytes that the peer may not have, and those not yet posted.
    pub fn unsent(&mut self) -> (u64, u64) {
        self.service();
        let session = self.cx.session();
        let undelivered = session.outbound().written() - session.delivered();
        let pending = session.outbound().pending();
        if undelivered == 0 || self.cx.state().has_stopped() {
            return (0, 0);
        }
        // The caller may be waiting for zero, which takes a completion.
        self.cx.session_mut().flush();
        (undelivered, pending)
    }

    /// Shuts reading down, or writing, or both. During the handshake it aborts that.
    pub fn shutdown(&mut self, read: bool, write: bool) -> Result {
        if matches!(self.cx.state(), State::Connecting | State::Aborted(_)) {
            self.cx.fail(Failure::Local(ECONNRESET));
            return Ok(());
        }
        let connected = self.has_peer();
        if read {
            self.cx.outcome_mut().shut_read();
        }
        if write {
            // FIN follows the cursor that the revocation returns.
            self.sender.revoke(
                &mut self.cx,
                Revocation::Migration(uapi::RDMAFD_CAUSE_SHUTDOWN),
            );
            self.cx.outcome_mut().shut_write();
            self.cx.session_mut().finish();
        }
        self.cx.actions().wake_all = true;
        connected.then_some(()).ok_or(ENOTCONN)
    }

    /// Resets the stream for an operator, whoever holds it. It is `ENOTCONN` if it has stopped.
    pub fn kill(&mut self) -> Result {
        match self.cx.state() {
            State::Connecting | State::Suspended(_) => {}
            // The peer learns of it by this RESET or by the end of the link, whichever arrives.
            State::Open => {
                self.cx.session_mut().reset();
                self.service();
            }
            _ => return Err(ENOTCONN),
        }
        self.cx.fail(Failure::Killed);
        Ok(())
    }

    /// Nothing holds the stream any more. Sends what is left and then CLOSE, or with `abort` a RESET.
    pub fn close(&mut self, abort: bool) {
        self.detach(|_| true);
        self.buffers = Buffers::default();
        if self.cx.held_by() == HeldBy::File && self.cx.state().was_opened() {
            self.cx.report(Change::Released);
        }
        self.cx.enter(State::Cancelled);
        if abort {
            self.cx.session_mut().reset();
        } else {
            self.cx.session_mut().close();
        }
        self.service();
        // The peer learns of the reset when it next calls.
        if abort && matches!(self.cx.state(), State::Suspended(_)) {
            self.cx.enter(State::Closed);
        }
        self.cx
            .set_held_by(HeldBy::Closing(self.cx.platform().now()));
        if self.cx.state().has_stopped() {
            self.cx.actions().teardown = true;
            return;
        }
        self.cx.request_timers();
        if !self.cx.session().is_over() {
            self.closing_charge = self.cx.platform().charge(Expense::Closing).ok();
        }
    }

    /// How long a blocking call may poll before it sleeps, and whether it should.
    pub fn poll_budget(&self) -> (Duration, bool) {
        let open = self.cx.state().was_opened();
        (
            if open {
                self.cx.options().busy_poll
            } else {
                Duration::ZERO
            },
            self.long_waits < LONG_WAITS,
        )
    }

    /// Notes whether a blocking call has ended within its [`Self::poll_budget`].
    pub fn note_wait(&mut self, within_budget: bool) {
        self.long_waits = if within_budget {
            0
        } else {
            self.long_waits.saturating_add(1)
        };
    }

    /// Counts bytes that the kernel has copied.
    pub fn count_copy(&mut self, bytes: usize) {
        self.copied_bytes += bytes as u64;
    }

    /// Fills in what the engine knows of a status. It posts nothing and revokes nothing.
    pub fn describe(&self, status: &mut uapi::rdmafd_status) {
        let (state, session) = (self.cx.state(), self.cx.session());
        status.state = state.to_abi();
        status.held = self.cx.held_by().to_abi();
        status.error = self
            .cx
            .outcome()
            .fault()
            .map_or(0, |fault| errno::number(fault.into()));
        if let Some(failure) = state.failure() {
            failure.describe(status);
        }
        // A queue pair has a page of messages for each direction.
        let messages = self
            .cx
            .attached_queue_pair()
            .map_or(0, |_| 2 * P::PAGE_SIZE);
        status.memory =
            (self.receiver.ring().size() + self.sender.memory() + self.holders.memory() + messages)
                as u64;
        status.registered = self.buffers.pinned() as u64;

        let [send, receive] = &mut status.directions;
        self.sender.describe(&self.cx, send);
        self.round_trip.describe(send);
        self.receiver.describe(&self.cx, receive);
        if status.state == uapi::RDMAFD_STATE_CONNECTING {
            (send.waiting, receive.waiting) = (
                uapi::RDMAFD_WAITING_HANDSHAKE,
                uapi::RDMAFD_WAITING_HANDSHAKE,
            );
        }

        if let (State::Suspended(_), Some(since)) = (state, self.cx.suspended_at()) {
            let idle = micros(self.cx.platform().now().saturating_sub(since));
            (send.waiting, send.idle) = (uapi::RDMAFD_WAITING_RESUME, idle);
            (receive.waiting, receive.idle) = (uapi::RDMAFD_WAITING_RESUME, idle);
        }
        let counters = &mut status.counters;
        counters.resumes = self.cx.resume().map_or(0, |own| own.resumes());
        counters.warm_connections = (state.was_opened() && self.cx.origin() == Origin::Warm).into();
        (counters.sent_bytes, counters.received_bytes) = (send.wire, receive.wire);
        counters.fast_bytes = send.fast_bytes + receive.fast_bytes;
        counters.kernel_bytes = send.kernel_bytes + receive.kernel_bytes;
        counters.copied_bytes = self.copied_bytes;
        counters.migrations = send.migrations + receive.migrations;
        counters.work_requests = session.work_requests();
        counters.completions = self.completions;
        counters.connections = state.was_opened().into();
        counters.protocol_errors = (state.failure() == Some(Failure::Protocol)).into();
    }
}

/// Carries out what the session decides.
struct Poster<'a, P: Platform> {
    queue_pair: &'a mut P::QueuePair,
    spans: &'a mut Spans<P>,
    region: Option<&'a mut Region<P>>,
    buffer_size: u64,
}

impl<P: Platform> Transport for Poster<'_, P> {
    fn buffer_size(&self) -> u64 {
        self.buffer_size
    }

    fn gather(&mut self, offset: u64, length: u32) -> Result<Gathered> {
        self.spans.gather(self.queue_pair, offset, length)
    }

    fn write(&mut self, ticket: Ticket, target: Target, immediate: Option<Immediate>) -> Result {
        self.queue_pair.write(ticket, target, immediate)
    }

    fn send(&mut self, ticket: Ticket, message: &Control) -> Result {
        self.queue_pair.send(ticket, message)
    }

    fn register(&mut self, ticket: Ticket) -> Result {
        self.queue_pair
            .register(ticket, self.region.as_mut().ok_or(EINVAL)?)
    }
}
