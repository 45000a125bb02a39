// SPDX-License-Identifier: GPL-2.0

//! A client's side of the handshake: `connect`, the offer in its SYN, and what the answer brings.

use super::{Agreement, Control, Endpoint, Mode};
use crate::{
    abstractions::{
        os::{parameters, task},
        tcp::{route_source, upgrade::Output, Band, Socket, Target},
    },
    common::{direction::Direction, failure::Failure, options::Wish},
    link::id,
    protocol::{
        connection::tcp::TcpState,
        endpoint::address::{canonical, is_routable},
        events::ConnectionEvent,
        offer::{segment::Segment, terms::Offering},
        stream::{lifecycle::keys::Keys, platform::Platform},
    },
    stream::{Blocking, Kernel, Stream},
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

impl Endpoint {
    pub(crate) fn connect(
        self: &Arc<Self>,
        socket: &Socket,
        target: &mut Target,
        nonblocking: bool,
    ) -> Result {
        if target.is_unspecified() {
            return self.disconnect(socket, target);
        }
        let is_new = self.start(socket, target, false)?;
        self.end_connect(socket, target, is_new, nonblocking)
    }

    /// `connect` with `AF_UNSPEC`.
    fn disconnect(self: &Arc<Self>, socket: &Socket, unspecified: &mut Target) -> Result {
        let control = &mut *self.control.lock();
        self.report_fallback();
        // TCP ends first. Otherwise other threads could write to it, or read the peer's return record.
        socket.connect(unspecified, true)?;
        self.forget_connection(control, None);
        self.shared.lock().port = None;
        self.identity.wake_all(Band::Error);
        Ok(())
    }

    /// Serves the connect of `MSG_FASTOPEN`. Returns false if TCP is to have the whole call.
    pub(super) fn connect_to_send(
        self: &Arc<Self>,
        socket: &Socket,
        target: &mut Target,
        nonblocking: bool,
    ) -> Result<bool> {
        let is_new = self.start(socket, target, true)?;
        if !is_new && self.mode() == Mode::Plain {
            return Ok(false);
        }
        self.end_connect(socket, target, is_new, nonblocking)
            .map(|()| true)
    }

    /// Starts a handshake with the offer, and returns true, unless TCP is to take the call as it is.
    fn start(
        self: &Arc<Self>,
        socket: &Socket,
        target: &mut Target,
        has_data: bool,
    ) -> Result<bool> {
        let control = &mut *self.control.lock();
        let is_idle = socket.is_unconnected() && self.sock().state() == TcpState::Closed;
        let may_offer = is_idle && !control.is_finished();
        let Some(peer) = target.address(socket).filter(|_| may_offer).map(canonical) else {
            return Ok(false);
        };
        self.forget_connection(control, None);
        self.identity.note_caller();
        let fast_open = self.sock().wants_fast_open();
        let wish = self.follow_rules(peer);
        let checked = self.check_offer(wish, peer, has_data || fast_open);
        if let Err(why) = checked.and_then(|()| {
            if wish.tcp {
                Ok(())
            } else {
                self.check_means(peer)
            }
        }) {
            self.shared.lock().why_tcp = Some(why);
            let addresses = (self.addresses().0, peer);
            if wish.tcp {
                self.report(ConnectionEvent::Fallback(why), addresses);
                return Ok(false);
            }
            self.report(ConnectionEvent::Failure(why), addresses);
            return Err(why.into());
        }
        self.offer(wish);
        let set_fast_open =
            |on| fast_open.then(|| self.sock().lock().map(|mut sock| sock.set_fast_open(on)));
        set_fast_open(false);
        let started = socket.connect(target, true);
        set_fast_open(true);
        if started != Err(EINPROGRESS) {
            self.forget_connection(control, None);
            return started.and(Err(EISCONN));
        }
        if !wish.tcp {
            self.run(control);
        }
        Ok(true)
    }

    /// Has the next SYN carry the offer.
    fn offer(&self, wish: Wish) {
        let deadline = (!wish.tcp).then(|| task::now() + self.options().connect_timeout);
        let mut shared = self.shared.lock();
        (shared.offering, shared.connect_deadline) = (Some(Offering::new(wish)), deadline);
        drop(shared);
        self.set_mode(Mode::Offering);
    }

    /// Takes up a `connect` that began as TCP's, and is about to send its SYN. The socket is locked,
    /// so a refusal is left to the worker. Returns whether the call must wait for more than TCP.
    pub(crate) fn join_connect(self: &Arc<Self>, fast_open: bool) -> bool {
        let addresses = self.addresses();
        let wish = self.follow_rules(addresses.1);
        let why_tcp = self.check_offer(wish, addresses.1, fast_open).err();
        if why_tcp.is_none() || !wish.tcp {
            self.offer(wish);
        }
        if let Some(why) = why_tcp {
            self.stay_on_tcp(why);
        } else if !wish.tcp {
            self.run_now();
        }
        !wish.tcp || (why_tcp.is_none() && wish.switch_after == Some(0))
    }

    /// Fails if a connection to `peer` must stay on TCP.
    fn check_offer(&self, wish: Wish, peer: SocketAddr, fast_open: bool) -> Result<(), Failure> {
        self.shared.lock().policy.check(wish)?;
        if !is_routable(peer.ip()) {
            return Err(Failure::Loopback);
        }
        self.check_guards()?;
        if wish.tcp && fast_open && wish.switch_after != Some(0) {
            // A SYN has no room for both a cookie and the offer.
            return Err(Failure::NeedsTcp);
        }
        Ok(())
    }

    /// Fails if the module drains, or if RDMA would bypass a guard. Callable from any context.
    pub(super) fn check_guards(&self) -> Result<(), Failure> {
        if parameters::drain() {
            return Err(Failure::Draining);
        } else if self.sock().has_kernel_user() {
            return Err(Failure::NeedsTcp);
        }
        self.sock()
            .guard()
            .map_or(Ok(()), |guard| Err(Failure::Guarded(guard)))
    }

    /// Fails if a link to `peer` cannot be had, before the server is troubled with a connection.
    fn check_means(&self, peer: SocketAddr) -> Result<(), Failure> {
        let (owner, mut local) = (self.identity.owner(), self.addresses().0);
        Stream::check_room(owner)?;
        if local.ip().is_unspecified() {
            // TCP has the right error for a peer that has no route.
            let Ok(source) = route_source(owner.net(), peer) else {
                return Ok(());
            };
            local = source;
        }
        self.check_device(local)
    }

    /// Fails unless RDMA can serve the `local` address, or may through a paired network.
    pub(super) fn check_device(&self, local: SocketAddr) -> Result<(), Failure> {
        if local.ip().is_loopback() {
            return Err(Failure::Loopback);
        }
        let is_paired =
            parameters::with_pairs(|pairs| pairs.for_server(local.ip(), local.ip())).is_some();
        if is_paired || local.ip().is_unspecified() {
            return Ok(());
        }
        id::probe(self.identity.owner().net(), local).map(drop)
    }

    /// Waits for a handshake, and lets TCP tell how that has ended.
    fn end_connect(
        self: &Arc<Self>,
        socket: &Socket,
        target: &mut Target,
        is_new: bool,
        nonblocking: bool,
    ) -> Result {
        if is_new && nonblocking {
            return Err(EINPROGRESS);
        }
        let had_offer = is_new || self.last_mode() != Mode::Plain;
        let was_under_way = is_new || (had_offer && !socket.is_unconnected());
        let disconnects = self.sock().disconnects();
        let unfinished = if is_new { EINPROGRESS } else { EALREADY };
        let settled = self.settled_mode(
            socket,
            Direction::Send,
            Blocking::new(nonblocking, task::now()),
        );
        settled.map_err(|error| if error == EAGAIN { unfinished } else { error })?;
        self.stream_for_call();
        // The worker that has woken this call may not have given TCP the stream's error yet.
        self.update_error();
        let addresses = self.addresses();
        let result = match was_under_way {
            true => self.handshake_result(socket, target, nonblocking, disconnects),
            false => socket.connect(target, nonblocking),
        };
        if result.is_err() {
            // TCP's `connect` may have reported the stream's error.
            self.update_error();
        }
        if let Some(error) = result
            .err()
            .filter(|_| had_offer && socket.is_unconnected())
        {
            let control = &mut *self.control.lock();
            let (why, deadline) = {
                let shared = self.shared.lock();
                (shared.why_tcp, shared.connect_deadline)
            };
            if self.last_mode() == Mode::Offering && deadline.is_some() {
                self.report(ConnectionEvent::Failure(Failure::Local(error)), addresses);
            }
            self.forget_connection(control, why.or(Some(Failure::Local(error))));
        }
        self.report_fallback();
        result
    }

    /// How a handshake has ended. Another thread may have cancelled it, and TCP must not then start a
    /// new one, which would have no offer. `disconnects` is the count from before the wait.
    fn handshake_result(
        &self,
        socket: &Socket,
        target: &Target,
        nonblocking: bool,
        disconnects: u32,
    ) -> Result {
        let result = socket.connect(&mut target.without_address(), nonblocking);
        if result != Err(EINVAL) || !socket.is_unconnected() {
            result
        } else if self.sock().disconnects() != disconnects {
            Err(EPIPE)
        } else {
            self.sock().take_error().and(Err(ECONNABORTED))
        }
    }

    /// Ends a `connect` that requires RDMA and cannot have it. TCP then has the error.
    pub(super) fn refuse(self: &Arc<Self>, control: &mut Control, why: Failure) {
        // A stream that has failed has reported that itself.
        if self.stream().is_none() {
            self.report(ConnectionEvent::Failure(why), self.addresses());
        }
        let error = if why == Failure::PeerReset {
            ECONNREFUSED
        } else {
            why.into()
        };
        self.end_attempt(control, why, error);
    }

    /// Resets a connection whose `connect` has not ended.
    pub(super) fn end_attempt(self: &Arc<Self>, control: &mut Control, why: Failure, error: Error) {
        let _ = self.sock().abort(error);
        self.sock().set_error(error);
        self.forget_connection(control, Some(why));
        self.identity.wake_all(Band::Error);
    }

    /// The mode of an endpoint that has made an offer. TCP may have ended its handshake with no
    /// SYN-ACK that we saw, as when both ends connect at once.
    #[cold]
    pub(super) fn mode_of_offer(self: &Arc<Self>) -> Mode {
        match self.sock().state() {
            TcpState::Connecting => return Mode::Offering,
            TcpState::Connected => {
                let _locked = self.sock().lock();
                if self.last_mode() == Mode::Offering && self.sock().state() == TcpState::Connected
                {
                    self.stay_on_tcp(Failure::TcpServer);
                }
            }
            TcpState::Closed | TcpState::Listening => {}
        }
        Some(self.last_mode())
            .filter(|mode| *mode != Mode::Offering)
            .unwrap_or(Mode::Plain)
    }
}

/// These run in TCP's soft interrupt, or with the socket locked.
impl Endpoint {
    pub(crate) fn watches_output(&self) -> bool {
        matches!(self.last_mode(), Mode::Offering | Mode::Refused)
            || self.repeats_offer.load(Relaxed)
    }

    pub(crate) fn on_output(&self, segment: &Segment) -> Output {
        let mut shared = self.shared.lock();
        let offer = match self.last_mode() {
            // Without the handshake's ACK, the server accepts nothing.
            Mode::Refused if !segment.is_reset() => return Output::Drop,
            Mode::Offering if segment.is_syn() => {
                shared.offering.as_mut().and_then(Offering::next_offer)
            }
            _ if self.repeats_offer.xchg(false, Relaxed) && segment.is_bare_ack() => {
                shared.agreement.map(|agreement| agreement.terms.offer)
            }
            _ => None,
        };
        offer.map_or(Output::Pass, Output::Add)
    }

    pub(crate) fn on_syn_ack(self: &Arc<Self>, syn_ack: &Segment) {
        let offering = self.shared.lock().offering;
        let Some(offering) = offering.filter(|_| self.last_mode() == Mode::Offering) else {
            return;
        };
        let terms = match self
            .check_guards()
            .and_then(|()| offering.answered(syn_ack, Kernel::sign))
        {
            Ok(terms) => terms,
            Err(why) => return self.stay_on_tcp(why),
        };
        let first = (
            self.sock().status().written,
            syn_ack.sequence.wrapping_add(1),
        );
        let keys = Keys::new(terms.credentials, terms.role);
        let mut shared = self.shared.lock();
        (shared.agreement, shared.why_tcp) = (
            Some(Agreement { terms, keys, first }),
            Some(Failure::NotYet),
        );
        drop(shared);
        self.start_counting(terms.switch_after);
        self.repeats_offer.store(true, Relaxed);
        if terms.offer.waits {
            self.set_mode(Mode::Linking);
            self.run_now();
        } else {
            self.set_mode(Mode::Optional);
        }
    }

    /// The handshake has brought no RDMA.
    fn stay_on_tcp(self: &Arc<Self>, why: Failure) {
        let mut shared = self.shared.lock();
        shared.why_tcp = Some(why);
        let is_required = shared
            .offering
            .is_some_and(|offering| offering.is_required());
        drop(shared);
        if is_required {
            self.set_mode(Mode::Refused);
            self.run_now();
        } else {
            self.owes_fallback.store(true, Relaxed);
            self.set_mode(Mode::Plain);
            self.let_go_later();
        }
    }
}
