// SPDX-License-Identifier: GPL-2.0

//! An endpoint's options. TCP checks and stores its own, so their values and errors are TCP's, and
//! those that mean something over RDMA are read from the socket whenever a stream needs them.

use super::{policy::list, Control, Endpoint};
use crate::{
    abstractions::tcp::{Name, Socket, Value},
    common::{
        failure::Failure,
        host_policy,
        options::{Options, Wish},
        uapi,
    },
    protocol::{
        connection::tcp::TcpState,
        endpoint::{
            address::AF_INET,
            rules::{self, Rule},
            tcp_options::TcpSetting,
        },
        errno,
        subnet::Subnet,
    },
};
use core::{mem::replace, net::SocketAddr};
use kernel::{prelude::*, sync::Arc};

impl Endpoint {
    /// The options in force.
    pub(super) fn options(&self) -> Options {
        let (settings, permitted) = {
            let policy = &self.shared.lock().policy;
            (policy.settings, policy.permitted)
        };
        let mut options = settings.options(&self.sock().options());
        options.narrow(permitted);
        options.peek_offset = self.sock().peek_offset();
        options
    }

    /// Lets the rules choose the transports for connecting to `server`, and returns what the
    /// options then say of RDMA.
    pub(super) fn follow_rules(&self, server: SocketAddr) -> Wish {
        self.choose_transports(server, host_policy::for_connection(server))
    }

    /// The same for listening on `local`.
    pub(super) fn follow_rules_to_listen(&self, local: SocketAddr) -> Wish {
        self.choose_transports(local, host_policy::for_listener(local))
    }

    /// Root has changed the policy, which a listener's next clients get.
    pub(super) fn follow_host_policy(self: &Arc<Self>) {
        if self.sock().state() == TcpState::Listening {
            self.pass_on(&mut self.control.lock(), false);
        }
        if self.reason_to_let_go().is_some() {
            self.run_now();
        }
    }

    /// The program's rules choose, and can only narrow what root has `permitted`.
    fn choose_transports(&self, server: SocketAddr, permitted: u32) -> Wish {
        let rules = self.shared.lock().policy.rules.clone();
        let transports = rules.and_then(|rules| rules::transports(&rules, server));
        let policy = &mut self.shared.lock().policy;
        policy.permitted = permitted;
        transports.inspect(|transports| policy.allow(*transports));
        policy.wish()
    }

    /// Passes a change of the options on to a stream, or to a listener's next clients.
    fn pass_on(&self, control: &mut Control, with_peek_offset: bool) {
        if let Some(stream) = self.stream() {
            let options = self.options();
            stream.set_options(&options);
            if with_peek_offset {
                stream.set_peek_offset(options.peek_offset);
            }
        } else if self.sock().state() == TcpState::Listening && !control.is_finished() {
            // Its status tells what is in the way.
            let _ = self.serve_clients(control);
        }
    }

    /// Sets an `RDMAFD_OPT_*`, and the socket option that stands for it.
    pub(crate) fn set_option(&self, socket: &Socket, name: u32, value: u64) -> Result {
        let control = &mut *self.control.lock();
        if name == uapi::RDMAFD_OPT_TRANSPORTS && control.is_finished() {
            return Err(ENOPROTOOPT);
        }
        let mut settings = self.shared.lock().policy.settings;
        settings.set(name, value)?;
        match TcpSetting::of(name, &settings.options(&self.sock().options())) {
            Some(TcpSetting::V6Only(_)) if self.sock().family() == AF_INET => {}
            Some(setting) => socket.apply(setting)?,
            None => {}
        }
        self.shared.lock().policy.settings = settings;
        self.pass_on(control, name == uapi::RDMAFD_OPT_PEEK_OFFSET);
        Ok(())
    }

    /// Reads an `RDMAFD_OPT_*`.
    pub(crate) fn get_option(&self, name: u32) -> Result<u64> {
        match name {
            uapi::RDMAFD_OPT_ERROR => Ok(self.take_error().err().map_or(0, errno::number).into()),
            _ => self.options().get(name),
        }
    }

    /// Limits the clients to which it offers RDMA as a listener. An empty list allows all.
    pub(crate) fn allow(&self, subnets: KVec<Subnet>) -> Result {
        let new = list(subnets)?;
        let _old = replace(&mut self.shared.lock().policy.allowed, new);
        Ok(())
    }

    /// `RDMAFD_SO_RULES`.
    pub(crate) fn set_rules(&self, rules: KVec<Rule>) -> Result {
        let (new, control) = (list(rules)?, &mut *self.control.lock());
        if control.is_finished() {
            return Err(ENOPROTOOPT);
        }
        let _old = replace(&mut self.shared.lock().policy.rules, new);
        self.pass_on(control, false);
        Ok(())
    }

    /// `RDMAFD_SO_PROGRAM_TOS`.
    pub(crate) fn follow_traffic_class(&self, follow: bool) {
        self.shared
            .lock()
            .policy
            .settings
            .follow_traffic_class(follow);
    }

    /// Whether TCP may not carry its connection, or those of its clients.
    pub(super) fn is_committed_to_rdma(self: &Arc<Self>) -> bool {
        match self.agreement() {
            Some(agreement) => agreement.terms.offer.required,
            None => self.sock().state() == TcpState::Listening && !self.options().allow_tcp(),
        }
    }

    /// Sets an option of any level but ours.
    pub(crate) fn set_socket_option(
        self: &Arc<Self>,
        socket: &Socket,
        name: Name,
        value: &Value<'_>,
    ) -> Result {
        if name == Name::TCP_ULP && value.is_name(b"tls")? && !self.is_committed_to_rdma() {
            return self.expect_tls(socket);
        } else if name == Name::TCP_ULP && self.yield_to_ulp(socket, value)? {
            return Ok(());
        } else if name.is_for_tls() && self.control.lock().wants_tls {
            self.hand_back(socket)?;
            socket.start_tls()?;
            return socket.set_option(name, value);
        }
        // What would have no effect must not seem to be set. A value of zero turns it off.
        let needs_tcp = name.guard().is_some() && !value.is_zeroed()?;
        if needs_tcp && self.is_committed_to_rdma() {
            return Err(EOPNOTSUPP);
        }
        if let Some(guard) = name
            .guard()
            .filter(|_| needs_tcp && self.agreement().is_some())
        {
            // A guard may drop the packets that bring the bytes back, so it comes after them.
            self.return_to_tcp(Failure::Guarded(guard), true);
            self.wait_for_tcp(socket)?;
        }
        let before = self.sock().options();
        socket.set_option(name, value)?;
        if self.sock().times_packets() && !self.is_committed_to_rdma() {
            self.return_to_tcp(Failure::NeedsTcp, true);
        } else if name == Name::TCP_NODELAY && !value.is_zeroed()? {
            self.stream().inspect(|stream| stream.push());
        }
        let after = self.sock().options();
        if before != after || name == Name::SO_PEEK_OFF {
            let control = &mut *self.control.lock();
            self.shared.lock().policy.settings.follow(&before, &after);
            self.pass_on(control, name == Name::SO_PEEK_OFF);
        }
        Ok(())
    }

    /// OpenSSL asks for kernel TLS on every socket, and seldom goes on to use it. So the socket is
    /// handed over only when it is given a key.
    fn expect_tls(self: &Arc<Self>, socket: &Socket) -> Result {
        if self.mode().is_connecting() || self.sock().state() != TcpState::Connected {
            return Err(ENOTCONN);
        }
        let control = &mut *self.control.lock();
        if control.is_finished() {
            return socket.start_tls();
        }
        (!replace(&mut control.wants_tls, true))
            .then_some(())
            .ok_or(EEXIST)
    }

    /// Prepares for `TCP_ZEROCOPY_RECEIVE`, which takes TCP's pages.
    pub(crate) fn expect_mapped_reads(self: &Arc<Self>, socket: &Socket) -> Result {
        if self.is_committed_to_rdma() {
            return Err(EOPNOTSUPP);
        }
        self.return_to_tcp(Failure::NeedsTcp, true);
        self.wait_for_tcp(socket)
    }
}
