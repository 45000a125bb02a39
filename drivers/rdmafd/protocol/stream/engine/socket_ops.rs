// SPDX-License-Identifier: MIT OR Apache-2.0

//! The system calls that move no bytes: options, `poll`, `shutdown` and `close`.

use super::Engine;
use crate::protocol::{
    direction::Direction,
    errno::ENOTCONN,
    failure::Failure,
    link::notifier::Notifier,
    options::Options,
    outcome::Fault,
    stream::{
        actions::Readiness,
        fast_path::cursor::Revocation,
        lifecycle::{change::Change, state::StreamState},
        platform::{Expense, Platform},
        sender::registered::Buffers,
    },
    uapi, Result,
};
use core::time::Duration;

/// The long waits in a row after which a call sleeps at once. One is not enough: sleeping makes the
/// next wait longer too, at both ends, so a stream that stops polling is slow to start again.
const LONG_WAITS: u8 = 3;

impl<P: Platform> Engine<P> {
    /// Changes the options.
    pub fn set_options(&mut self, options: &Options) {
        let old = self.cx.set_options(options);
        self.sender.options_changed(&mut self.cx, &old);
        let for_reads = |of: &Options| (of.receive_lowat, of.urgent_inline, of.annotates_reads);
        if for_reads(&old) != for_reads(options) {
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
            || old.stall_timeout != options.stall_timeout
            || (old.keepalive, old.peer_timeout, old.idle_timeout)
                != (
                    options.keepalive,
                    options.peer_timeout,
                    options.idle_timeout,
                );
    }

    /// Notes that an edge-triggered waiter watches for `POLLOUT`.
    pub fn watch_edges(&mut self) {
        self.edges_watched = true;
    }

    /// What `poll` reports.
    pub fn readiness(&mut self) -> Readiness {
        let writable = self.sender.poll(&mut self.cx);
        let outcome = self.cx.outcome();
        Readiness {
            readable: (outcome.read_ended() || self.receiver.is_readable(&self.cx))
                && !self.cx.has_moved(Direction::Receive),
            writable,
            urgent: self.receiver.has_urgent_byte(&self.cx),
            read_hang_up: outcome.read_ended(),
            hang_up: outcome.hung_up(),
            error: outcome.has_error(),
        }
    }

    /// Whether it has a peer, in the sense of `getpeername`.
    pub fn has_peer(&self) -> bool {
        !self.cx.outcome().disconnected()
    }

    /// `SIOCOUTQ` and `SIOCOUTQNSD`: the bytes that the peer may not have, and those not yet posted.
    pub fn unsent(&mut self) -> (u64, u64) {
        self.sender.harvest(&mut self.cx);
        self.service();
        let session = self.cx.session();
        let undelivered = session.outbound().written() - session.delivered();
        let pending = session.outbound().pending();
        if undelivered == 0 || (self.cx.state().has_stopped() && !self.cx.is_optional()) {
            return (0, 0);
        }
        // The caller may be waiting for zero, which takes a completion.
        self.cx.session_mut().flush();
        (undelivered, pending)
    }

    /// Shuts reading down, or writing, or both.  An optional stream leaves FIN to TCP.
    pub fn shutdown(&mut self, read: bool, write: bool) -> Result {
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
            if !self.cx.is_optional() {
                self.cx.session_mut().finish();
            }
        }
        self.cx.actions().wake_all = true;
        connected.then_some(()).ok_or(ENOTCONN)
    }

    /// Resets the stream for an operator, whoever holds it. It is `ENOTCONN` if it has stopped.
    pub fn kill(&mut self) -> Result {
        match self.cx.state() {
            StreamState::Linking | StreamState::Suspended(_) => {}
            // The peer learns of it by this RESET or by the end of the link, whichever arrives.
            StreamState::Open => {
                self.cx.session_mut().reset();
                self.service();
            }
            _ => return Err(ENOTCONN),
        }
        self.cx.fail(Failure::Killed);
        Ok(())
    }

    /// Ends the stream for a reason of its connection's. What has arrived by now still counts.
    pub fn stop(&mut self, notifier: &Notifier<P::Word>, why: Failure) {
        // An optional stream's connection stops it while it drains only if that has taken too long.
        let is_overdue = self.cx.is_optional() && self.cx.state() == StreamState::Draining;
        self.run(notifier, false);
        if is_overdue || self.cx.state() != StreamState::Draining {
            self.cx.fail(why);
        }
    }

    /// Ends the stream now, with no error of its own, and tells the peer that nothing has failed.
    pub fn cancel(&mut self) {
        if self.cx.state() == StreamState::Open {
            self.cx.session_mut().reset();
            self.service();
        }
        self.cx.enter(StreamState::Closed);
    }

    /// Its connection lets go of it. A call that is still waiting goes on with TCP, or is reset.
    pub fn retire(&mut self) {
        self.detach(|_| true);
        self.cancel();
        if self.cx.is_optional() {
            Direction::BOTH
                .into_iter()
                .for_each(|direction| self.cx.move_to_tcp(direction));
        } else {
            self.cx.outcome_mut().fail(Fault::Reset);
            self.cx.actions().wake_callers = true;
        }
    }

    /// No program holds a required stream any more. Sends what is left and then CLOSE, or with
    /// `abort` a RESET.
    pub fn close(&mut self, abort: bool) {
        self.detach(|_| true);
        self.buffers = Buffers::default();
        if self.cx.was_linked() {
            self.cx.report(Change::Released);
        }
        match self.cx.state() {
            StreamState::Linking if abort => self.resets_when_linked = true,
            _ if abort => self.cx.session_mut().reset(),
            _ => self.cx.session_mut().close(),
        }
        self.service();
        // The peer learns of the reset from TCP.
        if abort && matches!(self.cx.state(), StreamState::Suspended(_)) {
            self.cx.enter(StreamState::Closed);
        }
        self.cx.note_close();
        if self.cx.state().has_stopped() {
            return;
        }
        self.cx.request_timers();
        if !self.cx.session().is_over() {
            self.closing_charge = self.cx.platform().charge(Expense::Closing).ok();
        }
    }

    /// How long a blocking call may poll before it sleeps, and whether it should.
    pub fn poll_budget(&self) -> (Duration, bool) {
        let open = self.cx.was_linked();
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
}
