// SPDX-License-Identifier: GPL-2.0

//! How a connection ends: `shutdown`, the last close, an operator's reset, and a hand-over to TCP.

use super::{Control, Endpoint, Mode};
use crate::{
    abstractions::{
        os::{
            task::now,
            wait::{may_linger, on_queue},
            work,
        },
        tcp::{upgrade::Closing, Socket},
    },
    common::{check, direction::Direction, failure::Failure, registry::registry, uapi},
    protocol::{
        connection::{error_copy::ErrorCopy, tcp::TcpState},
        events::ConnectionEvent,
        stream::syscalls::wait::Runtime,
    },
    stream::Blocking,
};
use core::{mem::take, time::Duration};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed, Release},
        Arc,
    },
};

/// How often a socket that is still connecting, or in a backlog, is looked at while the module drains.
const DRAIN_POLL: Duration = Duration::from_millis(250);

/// The arguments of `shutdown`.
const SHUT_RD: u32 = 0;
const SHUT_WR: u32 = 1;
const SHUT_RDWR: u32 = 2;

impl Endpoint {
    pub(crate) fn shutdown(self: &Arc<Self>, socket: &Socket, how: u32) -> Result {
        check(how <= SHUT_RDWR)?;
        let (read, write) = (how != SHUT_WR, how != SHUT_RD);
        match (self.mode(), self.stream()) {
            (Mode::Required, Some(stream)) => {
                let result = stream.shutdown(read, write);
                if self.sock().status().has_fin {
                    self.run_now();
                }
                result
            }
            (Mode::Optional, _) => self.shut_down_paths(socket, read, write),
            (Mode::Refused | Mode::Linking, _) => {
                self.end_attempt(
                    &mut self.control.lock(),
                    Failure::Local(ECONNRESET),
                    ECONNRESET,
                );
                Ok(())
            }
            _ => socket
                .shutdown(how)
                .inspect(|()| self.notice_end_of_listening()),
        }
    }

    /// TCP shuts each direction down: at once, or when the bytes are back there.
    fn shut_down_paths(self: &Arc<Self>, socket: &Socket, read: bool, write: bool) -> Result {
        let control = &mut *self.control.lock();
        let (mut sending, mut receiving) = (self.send_path.lock(), self.receive_path.lock());
        let (read_later, write_later) = (
            read && !receiving.is_on_tcp(),
            write && !sending.is_on_tcp(),
        );
        let result = match (read && !read_later, write && !write_later) {
            (true, true) => socket.shutdown(SHUT_RDWR),
            (true, false) => socket.shutdown(SHUT_RD),
            (false, true) => socket.shutdown(SHUT_WR),
            (false, false) => (self.sock().state() != TcpState::Closed)
                .then_some(())
                .ok_or(ENOTCONN),
        };
        if read_later {
            receiving.shut_down_later();
        }
        if write_later {
            sending.shut_down_later();
        }
        drop((sending, receiving));
        if let Some(stream) = self.stream().filter(|_| read_later || write_later) {
            let _ = stream.shutdown(read_later, write_later);
            self.connection(control)
                .ok_or(ENOTCONN)?
                .leave(Failure::NeedsTcp);
            self.run(control);
        }
        result
    }

    /// The socket's file has gone. A stream goes on until its bytes are with the peer or with TCP.
    pub(crate) fn release(self: &Arc<Self>, socket: Closing<'_>) {
        let mut control = self.control.lock();
        let (mode, stream) = (self.last_mode(), self.stream());
        let Some(stream) = stream.filter(|_| !mode.is_connecting()) else {
            return self.finish(&mut control);
        };
        self.is_closed.store(true, Relaxed);
        let options = self.options();
        let aborts = options.linger.is_zero();
        let has_unread = match self.receives_on_rdma.load(Acquire) {
            true => stream.unread() > 0,
            false => self.sock().status().unread() > 0,
        };
        if mode == Mode::Required {
            stream.with(|engine| engine.close(aborts));
        }
        if let Some(connection) = self.connection(&mut control) {
            connection.close(aborts || has_unread, now());
        }
        self.run(&mut control);
        // As in TCP, a process that exits does not linger.
        if !options.close_wait.is_zero() && may_linger() {
            drop(control);
            on_queue(socket.waiters(), Some(options.close_wait), |sleeper| {
                while self.has_stream.load(Acquire) && sleeper.sleep().is_ok() {}
            });
            control = self.control.lock();
        }
        // TCP lingers in its turn only for bytes that have just come back to it.
        if !aborts && (mode == Mode::Required || !control.is_finished()) {
            if let Some(mut sock) = self.sock().lock() {
                sock.clear_linger();
            }
        }
        if control.is_finished() {
            return;
        }
        match socket.keep() {
            Ok(kept) => control.kept = Some(kept),
            Err(error) => {
                stream.stop(Failure::Local(error));
                self.run(&mut control);
                self.finish(&mut control);
            }
        }
    }

    /// Leaves a connection to TCP alone, and keeps nothing of it but the reason, `why`.
    pub(super) fn forget_connection(&self, control: &mut Control, why: Option<Failure>) {
        self.report_fallback();
        // A call that waits for the mode may ask for the reason at once.
        self.shared.lock().why_tcp = why;
        self.set_mode(Mode::Plain);
        if self.has_stream.load(Acquire) {
            self.retire_stream();
            *self.send_path.lock() = Default::default();
            *self.receive_path.lock() = Default::default();
            self.sends_on_rdma.store(false, Release);
            self.receives_on_rdma.store(false, Release);
            self.sock().wake_callers();
        }
        self.restart_transport_ages();
        *self.error_copy.lock() = ErrorCopy::Absent;
        self.repeats_offer.store(false, Relaxed);
        (control.connection, control.wants_tls) = (None, false);
        let mut shared = self.shared.lock();
        shared.connect_deadline = None;
        (shared.offering, shared.agreement, shared.tcp_error) = (None, None, None);
        let listing = take(&mut shared.listing);
        drop(shared);
        drop(listing);
    }

    /// Lets go of everything. If the connection has been kept, TCP closes it now.
    pub(super) fn finish(self: &Arc<Self>, control: &mut Control) {
        if control.memory.take().is_none() {
            return;
        }
        work::cancel(self);
        self.report_notes();
        if self.last_mode() == Mode::Required {
            self.record_failure();
        }
        self.forget_connection(control, None);
        self.answer_call(control);
        self.shared.lock().port = None;
        (control.kept, control.claim) = (None, None);
        if let Some(key) = self.key.copy() {
            registry().remove(key, &self.counters());
        }
    }

    /// Leaves a record in the listing, if its stream has failed.
    fn record_failure(&self) {
        let (status, owner) = (self.status(), self.identity.owner());
        if status.state == uapi::RDMAFD_STATE_FAILED {
            registry().record(
                owner.net().id(),
                owner.user(),
                uapi::rdmafd_status { held: 0, ..status },
            );
        }
    }

    /// Resets its connection for an operator, or fails with `ENOTCONN`.
    pub(super) fn reset(self: &Arc<Self>) -> Result {
        let control = &mut *self.control.lock();
        match (self.mode(), self.stream()) {
            (Mode::Required, Some(stream)) => return stream.with(|engine| engine.kill()),
            (mode, _) if mode.is_connecting() => self.refuse(control, Failure::Killed),
            _ => {
                let addresses = self.addresses();
                self.sock().abort(ECONNABORTED)?;
                self.report(ConnectionEvent::Failure(Failure::Killed), addresses);
                self.run(control);
            }
        }
        Ok(())
    }

    /// Makes the socket a plain one again, once all its bytes are back on TCP.
    pub(super) fn hand_back(self: &Arc<Self>, socket: &Socket) -> Result {
        self.return_to_tcp(Failure::NeedsTcp, true);
        self.wait_for_tcp(socket)?;
        socket.hand_back()?;
        self.finish(&mut self.control.lock());
        Ok(())
    }

    /// Lets go of a socket that TCP can serve alone, for the reason `why`. Returns when to try again,
    /// if that cannot be done yet.
    pub(super) fn let_go(
        self: &Arc<Self>,
        control: &mut Control,
        why: Failure,
    ) -> Option<Duration> {
        if control.is_finished() || self.is_closed.load(Relaxed) {
            return None;
        }
        // A `connect` that upgrades its socket has that locked until it has said what it requires.
        drop(self.sock().lock());
        // Root's rules require RDMA only of listeners that root has enabled.
        let is_bound = why == Failure::Draining && !self.options().allow_tcp();
        if is_bound || self.last_mode() == Mode::Required || self.files.load(Relaxed) > 0 {
            return None;
        }
        let is_on_tcp = !self.mode().is_connecting() && !self.has_stream.load(Acquire);
        if !is_on_tcp || self.sock().hand_back().is_err() {
            return Some(DRAIN_POLL);
        }
        if let Some(socket) = control.wants_tls.then(|| self.sock().socket()).flatten() {
            // If this fails, so does the program's call that gives a key, which it is prepared for.
            let _ = socket.start_tls();
        }
        self.finish(control);
        None
    }

    /// Waits until both directions are on TCP. That takes a round trip, after the stream has stopped.
    pub(super) fn wait_for_tcp(&self, socket: &Socket) -> Result {
        let is_back = || !self.sends_on_rdma.load(Acquire) && !self.receives_on_rdma.load(Acquire);
        self.wait_for(socket, Direction::Send, Blocking::new(false, now()), || {
            is_back().then_some(())
        })
    }
}
