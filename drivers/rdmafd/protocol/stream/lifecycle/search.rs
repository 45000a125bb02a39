// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds a stream a link: its first, or one in place of a lost one.
//!
//! Only the initiator asks for one, so two links never compete. A suspended responder only probes,
//! which tells an idle initiator that the link is lost, and at which address the responder is now.

use super::relink;
use crate::protocol::{
    errno::{EADDRINUSE, ECONNABORTED},
    failure::Failure,
    link::{
        event::EventKind,
        handshake::{Command, Handshake, Mailbox, NUMBERS_TO_TRY},
        link_message::LinkMessage,
        route::Route,
        warm::Terms,
    },
    session::Role,
    stream::{engine::Engine, platform::Platform, syscalls::wait::Runtime},
    wire::{Capabilities, ControlMessage, Refusal},
    Result,
};
use core::{mem::take, net::IpAddr, time::Duration};

/// How long a probe waits for its answer, at first and at most. A peer that is not answering is
/// probed this often.
const PROBE_TIMEOUT: (Duration, Duration) = (Duration::from_millis(400), Duration::from_secs(5));
/// How long a new link has to carry its first messages. It doubles with each that has run out.
const RESUME_TIMEOUT: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(16));
/// How long a responder that has been answered waits for the initiator, before it probes again.
const LINK_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a host must have nobody at the port before the stream counts as gone from it. A new
/// device takes a moment to listen, and on iWARP the port is closed for as long as there is none.
const CLOSED_PORT_LIMIT: Duration = Duration::from_millis(250);
const CLOSED_PORT_LIMIT_ON_IWARP: Duration = Duration::from_secs(10);

/// How long a warm link has to bring the responder's RING. It may have died unnoticed.
const WARM_TIMEOUT: Duration = Duration::from_secs(1);
/// The shortest and the longest wait before a first link is asked for again.
const RETRY_PAUSE: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(500));

/// The peer's request, and its RING if that has come with it on a warm link.
pub type LinkRequest = (LinkMessage, Option<ControlMessage>);

/// The operations that find a link. They may sleep for long.
pub trait Dialler {
    /// Whether the stream has a link, of any kind and in any state.
    fn has_link(&self) -> bool;

    /// Whether its links are iWARP's.
    fn is_iwarp(&self) -> bool;

    /// The stream's next turn to dial. Without one, it joins the queue, and is run when it has one.
    fn take_turn(&mut self) -> Result<Option<Route>>;
    /// Gives the engine a warm link, if there is one. Returns its terms, this end's capabilities and
    /// its local address.
    fn take_warm(&mut self) -> Option<Result<(Terms, Capabilities, IpAddr)>>;

    /// Tells the other streams to this peer whether it has answered on the route of this turn.
    fn report(&mut self, answered: bool);

    /// Ends the stream's turn, if it has one.
    fn end_turn(&mut self);

    /// Makes a link on `route` and starts to resolve it. Returns its local address.
    fn dial(&mut self, route: Route) -> Result<IpAddr, Failure>;

    /// Goes on looking for the peer's neighbour entry, for this long.
    fn resolve(&mut self, timeout: Duration) -> Result;

    /// Whether the peer's request for a new link is waiting.
    fn has_request(&self) -> bool;

    /// Makes that request's link the stream's.
    fn take_request(&mut self) -> Option<Result<LinkRequest>>;
    /// Refuses that request after all.
    fn refuse(&mut self, refusal: Refusal);

    /// Creates the link's queue pair if it has none, and gives it to the engine unless it is for a `probe`.
    /// A new one has none of the device's next `skip` numbers.
    fn equip(&mut self, probe: bool, skip: u8) -> Result<Capabilities>;

    /// Sends the private data: as a `reply` on a link that came with a request, or else as a request.
    fn send(&mut self, data: &[u8], reply: bool) -> Result;
}

#[derive(Debug)]
struct Attempt {
    handshake: Handshake,
    /// The route that it dials, and the address that it has. A reply and a warm link have neither.
    dialled: Option<(Route, IpAddr)>,
    probe: bool,
    deadline: Duration,
}

/// A stream's search for a link, from its start or from a suspension.
#[derive(Debug)]
pub struct Search {
    /// The stream has had no link yet.
    is_first: bool,
    /// No attempt has been made yet.
    is_new: bool,
    /// Why the latest attempt at a first link failed.
    obstacle: Failure,
    started: Duration,
    attempt: Option<Attempt>,
    /// Nothing is dialled before this time, and the stream keeps any turn until then.
    pause: Duration,
    /// The route that a probe has just found good.
    confirmed: Option<Route>,
    resume_timeout: Duration,
    /// Since when every answer has been that nobody is at the peer's port.
    closed_since: Option<Duration>,
    /// How many of the device's free numbers the next queue pair avoids. Some cards always give the
    /// lowest, and the peer's host rejects that as stale for as long as a program there holds on to it.
    skip: u8,
}

impl Search {
    /// A search that starts `now`, and dials first after `pause`.
    pub fn new(is_first: bool, now: Duration, pause: Duration) -> Self {
        Self {
            is_first,
            is_new: true,
            obstacle: Failure::Timeout,
            started: now,
            attempt: None,
            pause: now + pause,
            confirmed: None,
            resume_timeout: RESUME_TIMEOUT.0,
            closed_since: None,
            skip: 0,
        }
    }

    /// Whether it is for the stream's first link.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// What to tell of a first link whose time has run out.
    pub fn obstacle(&self) -> Failure {
        self.obstacle
    }

    /// Takes the next step. Returns when to run again, unless only a turn or a link's end is awaited.
    pub fn run<R: Runtime>(
        &mut self,
        runtime: &R,
        link: &mut impl Dialler,
        mail: Mailbox,
    ) -> Option<Duration> {
        let (now, lost, role) = {
            let engine = runtime.lock();
            let cx = engine.context();
            (cx.platform().now(), cx.lost_link(), cx.session().role())
        };
        if self.attempt.is_some() {
            let stepped = match lost {
                None if link.has_request() || !link.has_link() => Err(Failure::PeerReset),
                None => self.step(runtime, link, mail, now),
                Some(failure) => Err(failure),
            };
            match stepped {
                Ok(next) => return Some(next),
                Err(failure) => runtime.with(|engine| self.give_up(engine, link, failure)),
            }
        }
        if link.has_link() || !runtime.lock().context().may_use_link() {
            return None;
        }
        if let Some(request) = link.take_request() {
            link.end_turn();
            let deadline = self.begin(None, false, now + RESUME_TIMEOUT.1, now);
            if let Err(error) =
                request.and_then(|request| reply(runtime, link, &request, self.skip))
            {
                if self.is_first {
                    link.refuse(Refusal::Resources);
                }
                runtime.with(|engine| self.give_up(engine, link, error.into()));
            }
            return Some(deadline);
        }
        if self.is_first && role == Role::Responder {
            return None;
        }
        let may_be_warm = self.is_first && take(&mut self.is_new);
        let Some(warm) = may_be_warm.then(|| link.take_warm()).flatten() else {
            return self.dial(runtime, link, now);
        };
        let deadline = self.begin(None, false, now + WARM_TIMEOUT, now);
        runtime.with(|engine| match warm {
            Ok((terms, own, from)) => relink::open(engine, runtime.notifier(), &terms, (own, from)),
            Err(error) => self.give_up(engine, link, error.into()),
        });
        Some(deadline)
    }

    fn begin(
        &mut self,
        dialled: Option<(Route, IpAddr)>,
        probe: bool,
        deadline: Duration,
        now: Duration,
    ) -> Duration {
        self.attempt = Some(Attempt {
            handshake: Handshake::new(now),
            dialled,
            probe,
            deadline,
        });
        deadline
    }

    /// How long a probe may take. It grows with the outage, and differs from stream to stream.
    fn probe_timeout<P: Platform>(&self, engine: &Engine<P>, now: Duration) -> Duration {
        let timeout =
            (now.saturating_sub(self.started) / 64).clamp(PROBE_TIMEOUT.0, PROBE_TIMEOUT.1);
        let id = engine.context().keys().id();
        timeout + timeout / 64 * (id % 16) as u32
    }

    fn dial<R: Runtime>(
        &mut self,
        runtime: &R,
        link: &mut impl Dialler,
        now: Duration,
    ) -> Option<Duration> {
        if now < self.pause {
            return Some(self.pause);
        }
        let (role, probe_timeout) = {
            let engine = runtime.lock();
            (
                engine.context().session().role(),
                self.probe_timeout(&engine, now),
            )
        };
        let route = match self
            .confirmed
            .take()
            .map_or_else(|| link.take_turn(), |route| Ok(Some(route)))
        {
            Ok(route) => route?,
            Err(_) => return Some(now + probe_timeout),
        };
        let probe = role == Role::Responder || !route.answers;
        let timeout = if route.answers {
            self.resume_timeout
        } else {
            probe_timeout
        };
        match link.dial(route) {
            Ok(local) => Some(self.begin(Some((route, local)), probe, now + timeout, now)),
            Err(failure) if self.is_first => {
                runtime.with(|engine| engine.context_mut().fail(failure));
                None
            }
            Err(_) => {
                // Nothing was sent, so the next route can be tried soon.
                link.report(false);
                self.pause = now + probe_timeout / 2;
                if link.has_link() {
                    runtime.with(|engine| engine.context_mut().lose_link(Failure::NoDevice));
                }
                Some(self.pause)
            }
        }
    }

    /// Moves the attempt on, and returns when to look at it again.
    fn step<R: Runtime>(
        &mut self,
        runtime: &R,
        link: &mut impl Dialler,
        mail: Mailbox,
        now: Duration,
    ) -> Result<Duration, Failure> {
        let attempt = self.attempt.as_mut().ok_or(Failure::Timeout)?;
        match (attempt.handshake.advance(mail, now)?, attempt.dialled) {
            (None, _) => {}
            (Some(Command::Resolve(timeout)), _) => link.resolve(timeout)?,
            (Some(Command::Connect), Some((_, local))) => {
                let capabilities = link.equip(attempt.probe, self.skip)?;
                let message = runtime.with(|engine| {
                    relink::link_message(engine, !attempt.probe, capabilities, local)
                });
                link.send(&message, false)?;
            }
            (Some(Command::Connect), None) => {}
        }
        if attempt.handshake.take_ping(now) {
            runtime.with(|engine| engine.context_mut().session_mut().ping());
        }
        if now >= attempt.deadline {
            return Err(Failure::Timeout);
        }
        Ok(attempt.handshake.look_by(attempt.deadline))
    }

    /// Asks for a first link again, after a pause that grows with the time that this has taken.
    fn retry(&mut self, failure: Failure, now: Duration) {
        if failure == Failure::Timeout {
            self.resume_timeout = RESUME_TIMEOUT.1.min(2 * self.resume_timeout);
        }
        self.obstacle = match failure {
            Failure::Rejected(_) => failure,
            _ => Failure::Timeout,
        };
        self.pause =
            now + (now.saturating_sub(self.started) / 2).clamp(RETRY_PAUSE.0, RETRY_PAUSE.1);
    }

    /// Ends an attempt that has failed, or a probe that has been answered.
    fn give_up<P: Platform>(
        &mut self,
        engine: &mut Engine<P>,
        link: &mut impl Dialler,
        failure: Failure,
    ) {
        let (Some(attempt), now) = (self.attempt.take(), engine.context().platform().now()) else {
            return;
        };
        let interval = self.probe_timeout(engine, now);
        let cx = engine.context_mut();
        if link.has_link() {
            cx.lose_link(failure);
        }
        self.skip = (self.skip + u8::from(failure.is_stale())) % NUMBERS_TO_TRY;
        if self.is_first {
            link.end_turn();
            return match attempt.dialled {
                // The end of a warm link says nothing of a new one, which is asked for at once.
                None if !is_local(failure) => {}
                _ if is_passing(failure) => self.retry(failure, now),
                _ => cx.fail(failure),
            };
        }
        let Some((route, _)) = attempt.dialled else {
            return;
        };
        let refusal = |refusal| failure == Failure::Rejected(refusal as u8);
        self.closed_since = failure
            .is_closed_port()
            .then(|| self.closed_since.unwrap_or(now));
        let limit = if link.is_iwarp() {
            CLOSED_PORT_LIMIT_ON_IWARP
        } else {
            CLOSED_PORT_LIMIT
        };
        if refusal(Refusal::UnknownStream)
            || self.closed_since.is_some_and(|since| now >= since + limit)
        {
            link.report(true);
            return cx.fail(Failure::PeerReset);
        }
        if failure == Failure::Timeout && route.answers {
            self.resume_timeout = RESUME_TIMEOUT.1.min(2 * self.resume_timeout);
        }
        let rejected = matches!(failure, Failure::Cm(event) if event.kind == EventKind::Rejected);
        let answered = refusal(Refusal::Busy);
        // The peer's own probe or link request may have ended this attempt, and that is no sign of silence.
        if failure != Failure::PeerReset {
            link.report(answered || failure.is_closed_port() || failure.is_stale());
        }
        match cx.session().role() {
            Role::Initiator if answered && attempt.probe => {
                self.confirmed = Some(Route {
                    answers: true,
                    ..route
                });
            }
            Role::Responder if answered => {
                link.end_turn();
                self.pause = now + LINK_REQUEST_TIMEOUT;
            }
            _ if answered || rejected || failure == Failure::PeerReset => {
                link.end_turn();
                let may_pass = !rejected || failure.is_stale();
                self.pause = now + if may_pass { interval / 8 } else { interval };
            }
            _ => self.pause = attempt.deadline.min(now + interval),
        }
    }
}

/// Whether another request for a first link may succeed where one has ended in `failure`.
///
/// The responder does not know the connection until the last ACK of TCP's handshake has arrived. On
/// iWARP, a link needs a port of TCP's, which rdma_cm picks without asking TCP.
fn is_passing(failure: Failure) -> bool {
    match failure {
        Failure::Rejected(reason) => {
            [Refusal::Busy as u8, Refusal::UnknownStream as u8].contains(&reason)
        }
        Failure::Cm(event) => {
            failure.is_stale()
                || matches!(event.kind, EventKind::Disconnected | EventKind::Unreachable)
        }
        Failure::Timeout | Failure::PeerReset | Failure::Completion(_) => true,
        _ => failure == Failure::Local(EADDRINUSE),
    }
}

/// Whether this host lacks something that a link needs.
fn is_local(failure: Failure) -> bool {
    matches!(failure, Failure::Local(error) if error != ECONNABORTED)
}

/// Accepts the initiator's `request`.
fn reply<R: Runtime>(
    runtime: &R,
    link: &mut impl Dialler,
    (request, ring): &LinkRequest,
    skip: u8,
) -> Result {
    let capabilities = link.equip(false, skip)?;
    if let Some(ring) = ring {
        runtime.with(|engine| relink::opened(engine, request, *ring));
    } else {
        let reply = runtime.with(|engine| {
            // The responder posts nothing until the initiator has, so it can start before it accepts.
            relink::start(engine, request);
            relink::reply(engine, capabilities)
        });
        // If the initiator has given this request up, it will make another. Each provider has its own
        // error for that, so none counts as this host's: an initiator that still waits is refused.
        link.send(&reply, true).or(Err(ECONNABORTED))?;
    }
    runtime.with(|engine| engine.run(runtime.notifier(), true));
    Ok(())
}
