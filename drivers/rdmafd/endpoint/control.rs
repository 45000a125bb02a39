// SPDX-License-Identifier: GPL-2.0

//! Carries out what [`Connection::next`] decides. A worker does so whenever TCP or the stream has
//! changed, and a program's call does when it needs the result at once.

use super::{Control, Endpoint, Mode};
use crate::{
    abstractions::{
        os::{task::now, wait::events, work},
        tcp::Band,
    },
    common::{direction::Direction, events::Reporter, failure::Failure, queues},
    protocol::{
        connection::{
            keepalive::{Fate, LoneRecord},
            life::{Command, Connection, Holder, StreamView, View},
            tcp::{TcpQueues, TcpState},
        },
        events::ConnectionEvent,
        session::Role,
        stream::syscalls::wait::Runtime,
        wire::ReturnRecord,
    },
    stream::{Observer, Stream},
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed, Release},
        Arc,
    },
    workqueue::WorkItem,
};

/// The commands after which a run leaves the rest to the worker.
const MAX_STEPS: usize = 32;

impl WorkItem for Endpoint {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.identity
            .owner()
            .cgroup()
            .charge(|| this.run(&mut this.control.lock()));
    }
}

impl Observer for Endpoint {
    fn stream_changed(self: Arc<Self>) {
        self.update_error();
        // This may show a false edge, so others do without. The end of a `connect` wakes everyone
        // anyway, and an optional stream is used soon, or ends.
        if let Some(stream) = self.stream_if_required() {
            stream.wake_a_payer();
        }
        self.run_now();
    }
}

/// These run in TCP's soft interrupt, or with the socket locked.
impl Endpoint {
    pub(crate) fn on_data(self: &Arc<Self>) {
        if self.receives_on_rdma.load(Relaxed) || self.last_mode() == Mode::Required {
            self.run_now();
        }
    }

    pub(crate) fn on_state_change(self: &Arc<Self>) {
        if self.last_mode() == Mode::Required && self.sock().state() == TcpState::Closed {
            if let Err(error) = self.sock().take_error() {
                self.shared.lock().tcp_error.get_or_insert(error);
            }
        }
        if self.has_stream.load(Relaxed) {
            self.run_now();
        }
    }

    pub(crate) fn abandoned(self: &Arc<Self>) {
        self.is_abandoned.store(true, Release);
        self.run_now();
    }
}

impl Endpoint {
    /// The state of its connection, if that may use RDMA.
    pub(super) fn connection<'a>(&self, control: &'a mut Control) -> Option<&'a mut Connection> {
        if control.connection.is_none() {
            let (terms, patience) = (self.agreement()?.terms, self.options().fallback_timeout);
            control.connection = Some(Connection::new(terms.role, terms.offer, patience, now()));
        }
        control.connection.as_mut()
    }

    /// Does everything that is due, and has the worker run when more will be.
    pub(super) fn run(self: &Arc<Self>, control: &mut Control) {
        // Whatever asks for a run from here on is not withdrawn.
        work::cancel(self);
        self.report_notes();
        if self.is_abandoned.load(Acquire) {
            self.finish(control);
        }
        self.answer_call(control);
        self.start_listening(control);
        let leaving = self.reason_to_let_go();
        if let Some(why) = leaving.filter(|_| self.last_mode() == Mode::Optional) {
            if let Some(connection) = self.connection(control) {
                connection.pin(why);
            }
        }
        let wait = match self.last_mode() {
            _ if control.is_finished() => None,
            Mode::Plain => None,
            Mode::Offering | Mode::Refused => self.watch_offer(control),
            Mode::Linking | Mode::Optional | Mode::Required => self.steer(control),
        };
        let record = self.watch_record(control);
        if let Some(wait) = [
            wait,
            record,
            leaving.and_then(|why| self.let_go(control, why)),
        ]
        .into_iter()
        .flatten()
        .min()
        {
            queues::housekeeping().run_after(self.clone(), wait);
        }
    }

    /// Ends a `connect` that requires RDMA, if that has got no answer or the wrong one.
    fn watch_offer(self: &Arc<Self>, control: &mut Control) -> Option<Duration> {
        let left = self.shared.lock().connect_deadline?.saturating_sub(now());
        let why = match self.mode() {
            Mode::Refused => self.shared.lock().why_tcp?,
            Mode::Offering if left.is_zero() => Failure::Timeout,
            Mode::Offering => return Some(left),
            _ => return None,
        };
        self.refuse(control, why);
        None
    }

    /// Ends a connection that keepalive would have ended, were its return record not in flight.
    fn watch_record(&self, control: &mut Control) -> Option<Duration> {
        let is_open = !control.is_finished() && !self.is_closed.load(Relaxed);
        let record = control.lone_record.take().filter(|_| is_open)?;
        let (tcp, options) = (self.sock().status(), self.sock().options());
        // `TCP_USER_TIMEOUT` replaces the count of probes, and TCP applies that to the record too.
        let idle = options.keepalive_idle?;
        if tcp.state == TcpState::Closed || !options.user_timeout.is_zero() {
            return None;
        }
        match record.fate(&tcp, idle.saturating_add(options.keepalive_probing), now()) {
            Fate::Settled => {}
            Fate::TimedOut => _ = self.sock().abort(ETIMEDOUT),
            Fate::Pending(wait) => {
                control.lone_record = Some(record);
                return Some(wait);
            }
        }
        None
    }

    fn view(&self, connection: &Connection, stream: Option<&Arc<Stream>>) -> View {
        let (mut tcp, holder) = match self.sock().lock() {
            Some(sock) if sock.has_upgraded_socket() || connection.is_closed() => {
                (sock.status(), Holder::Program)
            }
            Some(sock) => (sock.status(), Holder::Stranger),
            None => (self.sock().status(), Holder::Listener),
        };
        if self.last_mode() == Mode::Required {
            tcp.error = self.shared.lock().tcp_error;
        }
        let first = self.agreement().map_or(0, |agreement| agreement.first.1);
        let stream = stream.map(|stream| {
            let engine = stream.lock();
            StreamView {
                state: engine.context().state(),
                was_linked: engine.context().was_linked(),
                has_peer: engine.has_peer(),
                proposal: engine.proposal().map(|count| first.wrapping_add(count)),
                idle_since: engine.idle_since(),
            }
        });
        View {
            tcp,
            holder,
            stream,
            sends_on_rdma: self.sends_on_rdma.load(Acquire),
            receives_on_rdma: self.receives_on_rdma.load(Acquire),
            is_worth_a_link: self.budget.load(Relaxed) <= 0,
        }
    }

    /// Follows the connection's commands, and returns how long it wants to wait.
    fn steer(self: &Arc<Self>, control: &mut Control) -> Option<Duration> {
        for _ in 0..MAX_STEPS {
            let (stream, connection) = (self.stream(), self.connection(control)?);
            if stream.is_some() {
                self.reset_if_taken_from_rdma();
                self.sock().count_through_protocol();
            }
            let view = self.view(connection, stream.as_ref());
            let command = connection.next(&view, now());
            let why_tcp = connection.why_tcp();
            self.shared.lock().why_tcp = why_tcp;
            match (command, stream) {
                (Command::Wait(wait), _) => return wait,
                (Command::Open, _) => _ = self.open_stream(control),
                (Command::Connect, _) => self.connected(),
                (Command::Refuse(why), _) => self.refuse(control, why),
                (Command::Report(event), _) => self.report_with_counts(event),
                (Command::Acknowledge, _) => self.acknowledge(&view),
                (Command::ShutDown, _) => self.sock().lock()?.shutdown(Direction::Send),
                (Command::Reset(error), Some(_)) => _ = self.sock().abort(error),
                (Command::Reset(error), None) => {
                    self.end_attempt(control, why_tcp.unwrap_or(Failure::PeerReset), error)
                }
                (Command::Count, _) => self.start_counting(self.agreement()?.terms.switch_after),
                (Command::Retire, _) => self.retire_stream(),
                (Command::Finish, _) => self.finish(control),
                (Command::Agree, Some(stream)) => {
                    self.switch_receiving(&mut self.receive_path.lock(), &stream);
                }
                (Command::Leave, Some(stream)) => stream.with(|engine| engine.leave()),
                (Command::Stop(why), Some(stream)) => stream.stop(why),
                (Command::GoBack(wait), Some(stream)) if !self.go_back(control, &stream) => {
                    return Some(wait)
                }
                (Command::GoBack(_) | Command::Agree | Command::Leave | Command::Stop(_), _) => {}
            }
        }
        Some(Duration::from_millis(1))
    }

    fn connected(&self) {
        let is_required = self
            .agreement()
            .is_some_and(|agreement| agreement.terms.offer.required);
        // Under the lock, a reset of TCP comes either before the change of mode or after it.
        let locked = self.sock().lock();
        if is_required {
            let error = self.sock().take_error().err();
            self.shared.lock().tcp_error = error;
            self.set_mode(Mode::Required);
        } else {
            self.set_mode(Mode::Optional);
        }
        // `connect` needs the lock to return. After that, this would be a second writable edge.
        self.identity.wake_all(Band::Writable);
        drop(locked);
        self.update_error();
    }

    fn report_with_counts(&self, event: ConnectionEvent) {
        let (counters, Some(agreement)) = (self.counters(), self.agreement()) else {
            return;
        };
        let reporter = Reporter::new(
            &self.identity,
            (agreement.terms.local, agreement.terms.peer),
        );
        reporter.record(event, counters.sent_bytes, counters.received_bytes);
    }

    fn acknowledge(&self, view: &View) {
        let is_client = self
            .agreement()
            .is_some_and(|agreement| agreement.terms.role == Role::Initiator);
        if let Some(mut sock) = self.sock().lock() {
            let is_linked = view.stream.is_some_and(|stream| stream.was_linked);
            self.repeats_offer.store(is_client && !is_linked, Relaxed);
            sock.acknowledge();
        }
    }

    /// Takes both directions as far back to TCP as they can go, and returns whether either got there.
    fn go_back(&self, control: &mut Control, stream: &Arc<Stream>) -> bool {
        let mut ready = 0;
        let mut path = self.send_path.lock();
        // A write is refused between two tries, and the stream does not hear of that.
        let is_retry = !path.is_on_rdma();
        let resent = path.go_back(stream, || self.sock().lock());
        self.tcp_bytes.add(resent as u64, Relaxed);
        let is_sender_back = path.is_on_tcp() && self.set_on_rdma(Direction::Send, false);
        drop(path);
        let tcp = self.sock().status();
        if is_sender_back && resent == 0 && tcp.unacknowledged as usize == ReturnRecord::SIZE {
            control.lone_record = Some(LoneRecord {
                end: tcp.written,
                written_at: now(),
            });
        }
        // Only now, since a write or a poll could still have found no room on the stream.
        if is_sender_back && (is_retry || stream.with(|engine| engine.sender().0.wants_space())) {
            ready |= events::WRITABLE;
        }

        let mut path = self.receive_path.lock();
        if path.go_back(stream, || self.sock().lock()).is_err() {
            self.streams.lock().past.protocol_errors += 1;
            self.report_with_counts(ConnectionEvent::Failure(Failure::Protocol));
            let _ = self.sock().abort(ECONNRESET);
            // Nothing after a false record can be trusted.
            if let Some(mut sock) = self.sock().lock() {
                sock.discard(sock.status().unread());
            }
        }
        let is_receiver_back = path.is_on_tcp() && self.set_on_rdma(Direction::Receive, false);
        drop(path);

        if !is_sender_back && !is_receiver_back {
            return false;
        }
        // What TCP has had to say meanwhile was hidden from the program.
        let tcp = self.sock().status();
        if tcp.read_ended() || tcp.urgent.is_some() {
            self.identity.wake_all(Band::Readable);
        } else if is_receiver_back && tcp.unread() > 0 {
            ready |= events::READABLE;
        }
        if ready != 0 {
            self.identity.wake(ready);
        }
        self.sock().wake_callers();
        true
    }

    /// Ends any stream now, for a call that only TCP can serve. If they must `stay` there, the bytes
    /// get no other.
    pub(super) fn return_to_tcp(self: &Arc<Self>, why: Failure, stay: bool) {
        let control = &mut *self.control.lock();
        match self.connection(control) {
            Some(connection) if stay => connection.pin(why),
            Some(connection) => connection.leave(why),
            None => return,
        }
        if let Some(stream) = self.stream() {
            stream.with(|engine| engine.cancel());
        }
        self.run(control);
    }
}
