// SPDX-License-Identifier: MIT OR Apache-2.0

//! A connection's life, from the end of TCP's handshake until TCP may close it.
//!
//! [`Connection::next`] takes what can be seen of TCP and of the stream, and the time, and returns
//! one [`Command`]. Its caller carries that out, and asks again until it is told to wait.

use super::tcp::{TcpState, TcpStatus};
use crate::protocol::{
    errno::{Error, ECONNRESET, EPIPE},
    events::ConnectionEvent,
    failure::Failure,
    link::event::EventKind,
    offer::option::Offer,
    session::Role,
    stream::lifecycle::state::StreamState,
};
use core::time::Duration;

/// How long a stream may carry nothing before it gives up its link and its rings.
pub const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// How long a stream that is leaving has to deliver its bytes, before TCP is given the rest.
const LEAVE_LIMIT: Duration = Duration::from_secs(2);
/// How long a stream's last messages may keep the bytes from TCP, if the link has fallen silent.
const DRAINING_LIMIT: Duration = Duration::from_secs(1);
/// How long a stream that is leaving waits for the peer's last message, once TCP shows that the peer
/// has gone back. TCP may have overtaken that message, which confirms the last bytes and saves the link.
const OVERTAKEN_LIMIT: Duration = Duration::from_millis(200);
/// How long a reader may leave TCP's last bytes unread before the switch is given up. It may be
/// waiting for more of them, as a peek or a low-water mark does.
const READER_LIMIT: Duration = Duration::from_millis(250);
/// How long a closed connection waits for the peer's return record, which would otherwise draw a
/// reset. It is TCP's own time for the peer's FIN.
const RECORD_LIMIT: Duration = Duration::from_secs(60);
/// How often to look at what gives no sign: a reader's progress, memory, and bytes that a low-water
/// mark hides.
const POLL: Duration = Duration::from_millis(50);
/// How often to look whether a listener's child has been taken by something other than `accept`.
const BACKLOG_POLL: Duration = Duration::from_secs(1);
/// How often a client without a link repeats the handshake's ACK, which may have been lost.
const ACK_WHILE_LINKING: Duration = Duration::from_millis(200);
/// How often an idle TCP connection is shown to the NAT tables on its path.
const ACK_WHILE_LINKED: Duration = Duration::from_secs(60);
/// The first wait after a switch that has not lasted, and the longest.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(120));

/// Who has the TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A listener, until `accept`.
    Listener,
    /// A program, whose calls reach the driver; or the driver, after the last close.
    Program,
    /// Something whose calls go straight to TCP.
    Stranger,
}

/// What can be seen of a stream.
#[derive(Clone, Copy, Debug)]
pub struct StreamView {
    /// Its state.
    pub state: StreamState,
    /// It has had a link.
    pub was_linked: bool,
    /// It has neither failed nor ended in both directions.
    pub has_peer: bool,
    /// The position on TCP at which the peer waits for GO.
    pub proposal: Option<u32>,
    /// When it last moved a byte.
    pub idle_since: Duration,
}

/// What can be seen of a connection.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// Its TCP side.
    pub tcp: TcpStatus,
    /// Who has that.
    pub holder: Holder,
    /// Its stream, from [`Connection::opened`] until [`Command::Retire`].
    pub stream: Option<StreamView>,
    /// The next byte to be written would not go to TCP.
    pub sends_on_rdma: bool,
    /// The next byte to be read would not come from TCP.
    pub receives_on_rdma: bool,
    /// It has reached its threshold since its last stream stopped.
    pub is_worth_a_link: bool,
}

/// What to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Make a stream, and call [`Connection::opened`] or [`Connection::cannot_open`].
    Open,
    /// Let the program's `connect` succeed.
    Connect,
    /// Make that `connect` fail, and forget the connection.
    Refuse(Failure),
    /// Record an event.
    Report(ConnectionEvent),
    /// Send a bare ACK on TCP.
    Acknowledge,
    /// Move the receiving direction to the stream, if TCP has been read far enough.
    Agree,
    /// Have the stream deliver what it has been given, and then end.
    Leave,
    /// End the stream at once.
    Stop(Failure),
    /// Count towards the threshold again, before either direction is back on TCP.
    Count,
    /// Take both directions back to TCP. If neither gets there, wait for this long or for bytes.
    GoBack(Duration),
    /// Let go of the stream.
    Retire,
    /// Send FIN on TCP.
    ShutDown,
    /// Reset TCP, with this error for the program.
    Reset(Error),
    /// Let go of everything, and have TCP close the connection.
    Finish,
    /// Ask again after this long, or sooner if anything changes.
    Wait(Option<Duration>),
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// It has no stream, for this reason.
    Tcp(Failure),
    /// Its stream has had no link yet. It keeps the fault that ended the one before, if any.
    Linking(Option<Failure>),
    /// Its stream has one. While the peer waits for GO, `reader` is where that is, and since when.
    Linked {
        since: Duration,
        reader: Option<(u32, Duration)>,
    },
    /// Its stream has stopped. With `lasted`, that is no reason to wait before the next.
    Returning {
        why: Failure,
        since: Duration,
        lasted: bool,
    },
    /// Its stream has been let go, and this has yet to be recorded.
    Retired(Failure, Option<ConnectionEvent>),
    /// It requires RDMA, and its stream has stopped or could not be made.
    Ended(Option<Failure>),
}

#[derive(Clone, Copy, Debug)]
enum Departure {
    /// The stream is to end, for this reason, once it has delivered its bytes.
    Due(Failure),
    /// It has been told so, and is stopped at this time.
    Leaving(Failure, Duration),
}

#[derive(Clone, Copy, Debug)]
struct Closed {
    at: Duration,
    /// TCP would answer this close with a reset.
    resets: bool,
}

/// The state of one connection.
#[derive(Debug)]
pub struct Connection {
    role: Role,
    offer: Offer,
    phase: Phase,
    /// When a `connect` that waits for the link succeeds without one.
    connect_ends: Option<Duration>,
    departure: Option<Departure>,
    /// It will have no more streams, for this reason.
    pinned: Option<Failure>,
    closed: Option<Closed>,
    /// It has yet to have its first stream.
    is_new: bool,
    /// The event that tells of its present link has been recorded.
    reported: bool,
    retry_at: Duration,
    backoff: Duration,
    acknowledged_at: Duration,
}

/// The shortest of some waits.
struct Waits {
    now: Duration,
    shortest: Option<Duration>,
}

impl Waits {
    fn add(&mut self, wait: Duration) {
        self.shortest = Some(self.shortest.map_or(wait, |other| other.min(wait)));
    }

    /// Whether `time` has come. If not, it is waited for.
    fn has_come(&mut self, time: Duration) -> bool {
        if self.now < time && time != Duration::MAX {
            self.add(time - self.now);
        }
        self.now >= time
    }
}

impl Connection {
    /// For a handshake that has just agreed on `offer`. A `connect` that waits for a link and allows
    /// TCP does so for `patience`.
    pub fn new(role: Role, offer: Offer, patience: Duration, now: Duration) -> Self {
        let connect_ends = if offer.required {
            Duration::MAX
        } else {
            now + patience
        };
        Self {
            role,
            offer,
            phase: Phase::Tcp(Failure::NotYet),
            connect_ends: (role == Role::Initiator && offer.waits).then_some(connect_ends),
            departure: None,
            pinned: None,
            closed: None,
            is_new: true,
            reported: false,
            retry_at: now,
            backoff: BACKOFF.0,
            acknowledged_at: now,
        }
    }

    /// Why it has no link, if that is known.
    pub fn why_tcp(&self) -> Option<Failure> {
        match self.phase {
            Phase::Tcp(why) | Phase::Retired(why, _) | Phase::Returning { why, .. } => {
                Some(self.pinned.unwrap_or(why))
            }
            Phase::Linking(fault) => Some(fault.unwrap_or(Failure::NotYet)),
            Phase::Linked { .. } => None,
            Phase::Ended(why) => why,
        }
    }

    /// Whether the peer's request for a link may be given a new stream, or ever will.
    pub fn may_open(&self) -> Result<bool, Failure> {
        match (self.phase, self.pinned) {
            (Phase::Ended(why), _) => Err(why.unwrap_or(Failure::PeerReset)),
            (_, Some(why)) => Err(why),
            _ if self.closed.is_some() => Err(Failure::NeedsTcp),
            (phase, None) => Ok(matches!(phase, Phase::Tcp(_))),
        }
    }

    /// Whether the program has closed it.
    pub fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// It has been given a stream.
    pub fn opened(&mut self, now: Duration) {
        let fault = self.why_tcp().filter(|why| why.is_fault());
        (self.phase, self.is_new, self.acknowledged_at) = (Phase::Linking(fault), false, now);
    }

    /// No stream could be made.
    pub fn cannot_open(&mut self, why: Failure, now: Duration) {
        self.is_new = false;
        if self.offer.required {
            self.phase = Phase::Ended(Some(why));
        } else {
            self.phase = Phase::Retired(why, Some(ConnectionEvent::Fallback(why)));
            self.back_off(now);
        }
    }

    /// The bytes must go back to TCP, once the stream has delivered them.
    pub fn leave(&mut self, why: Failure) {
        if matches!(self.phase, Phase::Linking(_) | Phase::Linked { .. }) {
            self.departure.get_or_insert(Departure::Due(why));
        }
    }

    /// As [`Self::leave`], and they must stay there.
    pub fn pin(&mut self, why: Failure) {
        self.pinned.get_or_insert(why);
        self.leave(why);
    }

    /// The last descriptor has been closed. TCP `resets` if bytes are unread, or with zero linger.
    pub fn close(&mut self, resets: bool, now: Duration) {
        self.closed.get_or_insert(Closed { at: now, resets });
        self.leave(Failure::NeedsTcp);
    }

    fn back_off(&mut self, now: Duration) {
        self.retry_at = now + self.backoff;
        self.backoff = BACKOFF.1.min(4 * self.backoff);
    }

    /// Decides the next step.
    pub fn next(&mut self, view: &View, now: Duration) -> Command {
        let mut waits = Waits {
            now,
            shortest: None,
        };
        if view.holder == Holder::Stranger {
            self.pin(Failure::NeedsTcp);
        }
        let command = self
            .follow(view, now)
            .or_else(|| self.end_connect(view, &mut waits))
            .or_else(|| self.step(view, &mut waits));
        command.unwrap_or(Command::Wait(waits.shortest))
    }

    /// Brings the phase up to date with the stream's state.
    ///
    /// Returns [`Command::Count`] if a client's optional stream has just stopped.
    fn follow(&mut self, view: &View, now: Duration) -> Option<Command> {
        let stream = view.stream?;
        if matches!(self.phase, Phase::Linking(_)) && stream.was_linked {
            self.phase = Phase::Linked {
                since: now,
                reader: None,
            };
        }
        let linked_for = match self.phase {
            // An event that is due comes first.
            Phase::Linked { .. } if !self.reported && view.holder == Holder::Program => {
                return None
            }
            _ if !stream.state.has_stopped() => return None,
            Phase::Linking(_) => Duration::ZERO,
            Phase::Linked { since, .. } => now.saturating_sub(since),
            _ => return None,
        };
        let (failure, departure) = (stream.state.failure(), self.departure.take());
        let why = match (departure, failure) {
            (Some(Departure::Due(why) | Departure::Leaving(why, _)), _) => why,
            (None, None | Some(Failure::PeerReset)) => Failure::PeerLeft,
            (None, Some(Failure::Cm(event))) if event.kind == EventKind::Disconnected => {
                Failure::PeerLeft
            }
            (None, Some(failure)) => failure,
        };
        if self.offer.required {
            self.phase = Phase::Ended(failure);
            return None;
        }
        self.phase = Phase::Returning {
            why,
            since: now,
            lasted: failure.is_none() || linked_for >= IDLE_LIMIT,
        };
        (self.role == Role::Initiator).then_some(Command::Count)
    }

    /// Ends a `connect` that waits for the link.
    fn end_connect(&mut self, view: &View, waits: &mut Waits) -> Option<Command> {
        let deadline = self.connect_ends?;
        let command = match self.phase {
            _ if view.stream.is_some_and(|stream| stream.was_linked) => Command::Connect,
            Phase::Ended(why) => Command::Refuse(why.unwrap_or(Failure::PeerReset)),
            Phase::Returning { .. } | Phase::Retired(..) => Command::Connect,
            _ if self.offer.required => return None,
            _ if view.tcp.input_ended() || waits.has_come(deadline) => Command::Connect,
            _ => return None,
        };
        self.connect_ends = None;
        Some(command)
    }

    fn step(&mut self, view: &View, waits: &mut Waits) -> Option<Command> {
        match (self.phase, view.stream) {
            (Phase::Retired(why, event), _) => {
                self.phase = Phase::Tcp(why);
                event
                    .map(Command::Report)
                    .or_else(|| self.step(view, waits))
            }
            (Phase::Tcp(_) | Phase::Ended(_), _) if self.closed.is_some() => Some(Command::Finish),
            (Phase::Tcp(_), _) => self.wants_stream(view, waits).then_some(Command::Open),
            (Phase::Returning { why, since, lasted }, stream) => {
                Some(self.go_back(view, (why, since, lasted), stream, waits.now))
            }
            // Without a stream, nothing else would tell the program.
            (Phase::Ended(why), None) if view.holder != Holder::Listener => {
                let error = why.map_or(ECONNRESET, Error::from);
                (view.tcp.state == TcpState::Connected).then_some(Command::Reset(error))
            }
            // Both directions have ended, so TCP is to be closed too, and give up its port.
            (Phase::Ended(None), Some(stream)) if view.holder == Holder::Program => {
                let is_due = !stream.has_peer && view.tcp.has_fin && !view.tcp.write_shut;
                is_due.then_some(Command::ShutDown)
            }
            (Phase::Ended(_), _) | (_, None) => None,
            (Phase::Linking(_) | Phase::Linked { .. }, Some(stream)) => {
                self.watch(view, stream, waits)
            }
        }
    }

    fn wants_stream(&self, view: &View, waits: &mut Waits) -> bool {
        // A program may write as soon as it has the connection, and only a stream can hold the bytes.
        let is_expected = self.is_new && self.offer.waits && view.holder != Holder::Listener;
        if self.offer.required {
            return is_expected;
        }
        let is_worthwhile = self.role == Role::Initiator && view.is_worth_a_link;
        let may = self.pinned.is_none() && view.tcp.state == TcpState::Connected;
        may && (is_expected || (is_worthwhile && waits.has_come(self.retry_at)))
    }

    /// Looks after a stream that has not stopped.
    fn watch(&mut self, view: &View, stream: StreamView, waits: &mut Waits) -> Option<Command> {
        let is_linked = matches!(self.phase, Phase::Linked { .. });
        if is_linked && !self.reported && view.holder == Holder::Program {
            self.reported = true;
            return Some(Command::Report(match self.role {
                Role::Initiator => ConnectionEvent::Connect,
                Role::Responder => ConnectionEvent::Accept,
            }));
        }
        // Its last messages are on their way, and will leave its link fit for another stream.
        if stream.state == StreamState::Draining {
            return self.watch_draining(waits);
        }
        let command = match self.offer.required {
            true => Self::watch_required(view),
            false => self.watch_optional(view, stream, waits),
        };
        if command.is_some() {
            return command;
        }

        if view.holder == Holder::Listener {
            waits.add(BACKLOG_POLL);
            return None;
        }
        let interval = match (is_linked, self.role) {
            (false, Role::Initiator) => ACK_WHILE_LINKING,
            _ => ACK_WHILE_LINKED,
        };
        waits.has_come(self.acknowledged_at + interval).then(|| {
            self.acknowledged_at = waits.now;
            Command::Acknowledge
        })
    }

    fn watch_draining(&mut self, waits: &mut Waits) -> Option<Command> {
        let limit = waits.now + DRAINING_LIMIT;
        let (why, deadline) = match self.departure {
            _ if self.offer.required => return None,
            None => (Failure::PeerLeft, limit),
            Some(Departure::Due(why)) => (why, limit),
            Some(Departure::Leaving(why, deadline)) => (why, deadline.min(limit)),
        };
        self.departure = Some(Departure::Leaving(why, deadline));
        waits.has_come(deadline).then_some(Command::Stop(why))
    }

    /// TCP must stay idle. The peer closes it only when its stream has stopped.
    fn watch_required(view: &View) -> Option<Command> {
        let tcp = &view.tcp;
        let is_misused =
            view.holder == Holder::Stranger || (view.holder == Holder::Program && tcp.unread() > 0);
        match tcp.error {
            Some(error) if tcp.is_reset() && ![ECONNRESET, EPIPE].contains(&error) => {
                Some(Command::Stop(Failure::Local(error)))
            }
            _ if tcp.input_ended() => Some(Command::Stop(Failure::PeerReset)),
            _ => is_misused.then_some(Command::Reset(ECONNRESET)),
        }
    }

    fn watch_optional(
        &mut self,
        view: &View,
        stream: StreamView,
        waits: &mut Waits,
    ) -> Option<Command> {
        let tcp = &view.tcp;
        let has_gone_back = view.receives_on_rdma && (tcp.unread() > 0 || tcp.has_fin);
        if tcp.state == TcpState::Closed {
            return Some(Command::Stop(Failure::PeerLeft));
        } else if has_gone_back {
            let Some(Departure::Leaving(_, deadline)) = &mut self.departure else {
                return Some(Command::Stop(Failure::PeerLeft));
            };
            *deadline = (waits.now + OVERTAKEN_LIMIT).min(*deadline);
        }
        if view.receives_on_rdma && tcp.lowat > 1 {
            waits.add(POLL);
        }
        if let Some(command) = stream.proposal.and_then(|at| self.answer(view, at, waits)) {
            return Some(command);
        }
        if waits.has_come(stream.idle_since + IDLE_LIMIT) {
            self.leave(Failure::Idle);
        }
        match self.departure? {
            Departure::Due(why) if !stream.was_linked && !view.sends_on_rdma => {
                Some(Command::Stop(why))
            }
            Departure::Due(why) => {
                self.departure = Some(Departure::Leaving(why, waits.now + LEAVE_LIMIT));
                Some(Command::Leave)
            }
            Departure::Leaving(why, deadline) => {
                waits.has_come(deadline).then_some(Command::Stop(why))
            }
        }
    }

    /// The peer has stopped writing to TCP `at` this position, and waits for GO.
    fn answer(&mut self, view: &View, at: u32, waits: &mut Waits) -> Option<Command> {
        let (tcp, Phase::Linked { reader, .. }) = (&view.tcp, &mut self.phase) else {
            return None;
        };
        let missing = at.wrapping_sub(tcp.received) as i32;
        if missing < 0 {
            return Some(Command::Stop(Failure::PeerLeft));
        } else if self.pinned.is_some() || self.closed.is_some() || tcp.read_ended() {
            return Some(Command::Stop(Failure::NeedsTcp));
        } else if view.holder == Holder::Listener {
            return None;
        }
        reader.take_if(|(read, _)| *read != tcp.read || missing > 0);
        let is_first_look = reader.is_none();
        let (_, since) = *reader.get_or_insert((tcp.read, waits.now));
        waits.add(POLL);
        if tcp.read == at && is_first_look {
            return Some(Command::Agree);
        }
        waits
            .has_come(since + READER_LIMIT)
            .then_some(Command::Stop(Failure::SlowReader))
    }

    fn go_back(
        &mut self,
        view: &View,
        (why, since, lasted): (Failure, Duration, bool),
        stream: Option<StreamView>,
        now: Duration,
    ) -> Command {
        if let Some(closed) = self
            .closed
            .filter(|_| !view.sends_on_rdma && view.receives_on_rdma)
        {
            if closed.resets && view.tcp.state != TcpState::Closed {
                return Command::Reset(ECONNRESET);
            } else if now >= closed.at.max(since) + RECORD_LIMIT {
                return Command::Finish;
            }
        }
        if view.sends_on_rdma || view.receives_on_rdma {
            return Command::GoBack(POLL.max(now.saturating_sub(since) / 8));
        }

        if lasted {
            self.backoff = BACKOFF.0;
        } else {
            self.back_off(now);
        }
        let had_link = stream.is_some_and(|stream| stream.was_linked);
        let event = match why {
            _ if self.closed.is_some() => had_link.then_some(ConnectionEvent::Close),
            why if why.is_fault() => Some(ConnectionEvent::Fallback(why)),
            why => had_link.then_some(ConnectionEvent::Return(why)),
        };
        (self.phase, self.reported) = (Phase::Retired(why, event), false);
        Command::Retire
    }
}
