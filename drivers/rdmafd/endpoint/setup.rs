// SPDX-License-Identifier: GPL-2.0

//! The calls that change what an endpoint is: bind, listen, connect, shutdown, and its options.

use super::{Carrier, Endpoint, Role, State};
use crate::protocol::errno::number as errno;
use crate::{
    abstractions::os::{address, socket::Socket},
    common::{
        address::canonical, check, direction::Direction, failure::Failure, registry::registry, uapi,
    },
    endpoint::{
        listener::{Listener, Terms, MAX_BACKLOG},
        port::Binding,
    },
    protocol::subnet::Subnet,
    stream::{Phase, Stream, WaitPolicy},
};
use core::{mem::replace, net::SocketAddr};
use kernel::{prelude::*, sync::Arc};

/// The arguments of `shutdown`.
const SHUT_RD: u32 = 0;
const SHUT_WR: u32 = 1;
const SHUT_RDWR: u32 = 2;

/// Who takes a call to connect from here.
enum Attempt {
    Rdma { connection: Arc<Stream>, new: bool },
    Tcp(Socket),
}

impl Endpoint {
    /// Checks that an address is of this endpoint's family, and makes it canonical.
    fn admit(&self, state: &State, address: SocketAddr, if_v6only: Error) -> Result<SocketAddr> {
        if address::family(&address) != self.identity.family() {
            return Err(EAFNOSUPPORT);
        }
        let v6only = state
            .socket
            .as_ref()
            .map_or(state.options.v6only == Some(true), Socket::is_v6only);
        let plain = canonical(address);
        if address.is_ipv6() && plain.is_ipv4() && v6only {
            return Err(if_v6only);
        }
        Ok(plain)
    }

    pub(super) fn bind(&self, address: SocketAddr) -> Result {
        let mut state = self.lock();
        let address = self.admit(&state, address, EINVAL)?;
        check(
            matches!(state.role, Role::Idle) && state.source.is_none() && !self.identity.adopted(),
        )?;
        let binding = Binding::new(self.identity.owner(), address, &state.options)?;
        state.source = Some(binding.address());
        state.role = Role::Bound(binding);
        Ok(())
    }

    pub(super) fn listen(&self, backlog: u32) -> Result {
        let backlog = backlog.min(MAX_BACKLOG);
        let mut state = self.lock();
        match &state.role {
            Role::Listening { listener, .. } => {
                listener.amend(|terms| terms.backlog = backlog);
                return Ok(());
            }
            Role::Stream { .. } | Role::Tcp(_) => return Err(EINVAL),
            Role::Idle | Role::Bound(_) => {}
        }

        let mut address = state.source.unwrap_or(self.wildcard());
        let mut possible = state.options.allow_rdma();
        if let Some(socket) = state.socket.clone() {
            address = canonical(socket.local_address()?);
            check(address.port() != 0)?;
            state.options.v6only = Some(socket.is_v6only());
            state.options.reuse_port = socket.reuses_port();
            // rdma_cm cannot keep a listener to one interface.
            possible &= !socket.is_bound_to_device();
        }
        let terms = Terms {
            address,
            backlog,
            options: state.options,
            subnets: state.subnets.clone(),
        };
        let listener = Listener::new(self.identity.clone(), terms)?;

        let binding = match replace(&mut state.role, Role::Idle) {
            Role::Bound(binding) => Ok(binding),
            _ if possible => Binding::new(self.identity.owner(), address, &state.options),
            _ => Err(Failure::Disabled),
        };
        let binding = binding.and_then(|mut binding| {
            binding.listen(listener.clone(), &state.options)?;
            Ok(binding)
        });
        match &binding {
            Ok(binding) => state.source = Some(binding.address()),
            Err(failure) if !state.options.allow_tcp() => {
                state.setback = Some(*failure);
                return Err((*failure).into());
            }
            Err(_) => {}
        }
        state.role = Role::Listening {
            listener,
            binding,
            tcp_first: false,
        };
        Ok(())
    }

    fn start_connecting(&self, state: &mut State, peer: SocketAddr) -> Result<Attempt> {
        let (options, socket) = (state.options, state.socket.clone());
        let mut source = state.source;
        let mut possible = options.allow_rdma();
        if let Some(socket) = &socket {
            source = Some(canonical(socket.local_address()?));
            possible &= !socket.is_bound_to_device();
        }
        let fallback = socket.filter(|_| options.allow_tcp());
        // The connection binds an id of its own to the address.
        self.change_role(state, Role::Idle);

        let started = if possible {
            super::fallback::connect(&self.identity, &options, source, peer, fallback.clone())
        } else {
            Err(Failure::Disabled)
        };
        match (started, fallback) {
            (Ok(connection), _) => {
                *self.connection.lock() = Some(connection.clone());
                state.role = Role::Stream { announced: false };
                Ok(Attempt::Rdma {
                    connection,
                    new: true,
                })
            }
            (Err(why), Some(socket)) => {
                registry().count(|totals| totals.fallbacks += 1);
                state.role = Role::Tcp(why);
                Ok(Attempt::Tcp(socket))
            }
            (Err(why), None) => {
                state.setback = Some(why);
                Err(why.into())
            }
        }
    }

    pub(super) fn connect(&self, address: SocketAddr, nonblocking: bool) -> Result {
        let attempt = {
            let mut state = self.lock();
            let peer = self.admit(&state, address, ENETUNREACH)?;
            match (&state.role, self.connection(), state.socket.clone()) {
                (Role::Listening { .. }, ..) => return Err(EISCONN),
                (_, Some(connection), _) => Attempt::Rdma {
                    connection,
                    new: false,
                },
                (_, _, Some(socket)) if !socket.is_unconnected() || socket.is_listening() => {
                    Attempt::Tcp(socket)
                }
                _ => self.start_connecting(&mut state, peer)?,
            }
        };
        let (connection, new) = match attempt {
            Attempt::Rdma { connection, new } => (connection, new),
            Attempt::Tcp(socket) => return socket.connect(address, nonblocking),
        };

        let unfinished = if new { EINPROGRESS } else { EALREADY };
        if new && nonblocking {
            return Err(unfinished);
        }
        let waited = connection.wait_for_handshake(Direction::Send, WaitPolicy::new(nonblocking));
        waited.map_err(|error| if error == EAGAIN { unfinished } else { error })?;

        let mut state = self.lock();
        let current = self
            .connection()
            .is_some_and(|own| Arc::ptr_eq(&own, &connection));
        match (connection.phase(), &mut state.role) {
            (Phase::Replaced(_), _) => {
                let socket = state.socket.clone().ok_or(EINVAL)?;
                drop(state);
                // The socket is connecting already, so this waits for that, or reports it.
                socket.connect(address, nonblocking)
            }
            (Phase::Open, Role::Stream { announced }) => {
                (!replace(announced, true)).then_some(()).ok_or(EISCONN)
            }
            _ => {
                // As in TCP, reporting the failure makes the endpoint fit to try again.
                let error = connection.take_error().err().unwrap_or(ECONNABORTED);
                if current {
                    state.setback = connection.failure();
                    self.change_role(&mut state, Role::Idle);
                }
                Err(error)
            }
        }
    }

    pub(super) fn shutdown(&self, how: u32) -> Result {
        check(matches!(how, SHUT_RD | SHUT_WR | SHUT_RDWR))?;
        let mut state = self.lock();
        let listening = matches!(state.role, Role::Listening { .. });
        if listening && how != SHUT_WR {
            self.change_role(&mut state, Role::Idle);
            self.identity.wake_all();
        }
        drop(state);
        let result = match self.carrier() {
            Carrier::Rdma(connection) => connection.shutdown(how != SHUT_WR, how != SHUT_RD),
            Carrier::Tcp(socket) => socket.shutdown(how),
            Carrier::None => Err(ENOTCONN),
        };
        result.or_else(|error| listening.then_some(()).ok_or(error))
    }

    pub(super) fn set_option(&self, name: u32, value: u64) -> Result {
        let mut state = self.lock();
        let mut options = state.options;
        options.set(name, value, self.identity.adopted())?;
        if name == uapi::RDMAFD_OPT_V6ONLY {
            check(matches!(state.role, Role::Idle) && state.source.is_none())?;
        }
        state.options = options;
        if let Role::Listening { listener, .. } = &state.role {
            listener.amend(|terms| terms.options = options);
        }
        if let Some(connection) = self.connection() {
            connection.set_options(&options);
            if name == uapi::RDMAFD_OPT_PEEK_OFFSET {
                connection.set_peek_offset(options.peek_offset);
            }
        }
        Ok(())
    }

    pub(super) fn get_option(&self, name: u32) -> Result<u64> {
        if name != uapi::RDMAFD_OPT_ERROR {
            let mut options = self.lock().options;
            if let Some(stream) = self.connection() {
                options.peek_offset = stream.peek_offset();
            }
            return options.get(name);
        }
        let pending = match self.carrier() {
            Carrier::Rdma(connection) => connection.take_error(),
            Carrier::Tcp(socket) => socket.take_error(),
            Carrier::None => Ok(()),
        };
        Ok(pending.err().map_or(0, errno).into())
    }

    /// Limits the peers that it takes as a listener. An empty list allows all.
    pub(super) fn allow(&self, subnets: KVec<Subnet>) -> Result {
        let subnets = (!subnets.is_empty())
            .then(|| Arc::new(subnets, GFP_KERNEL_ACCOUNT))
            .transpose()?;
        let mut state = self.lock();
        if let Role::Listening { listener, .. } = &state.role {
            listener.amend(|terms| terms.subnets = subnets.clone());
        }
        state.subnets = subnets;
        Ok(())
    }
}
