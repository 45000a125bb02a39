// SPDX-License-Identifier: GPL-2.0

//! Accepts from the RDMA backlog and from an adopted socket's, in turn.

use super::{sockopts::Settings, Endpoint, Role};
use crate::{
    abstractions::os::{
        socket::Socket,
        stream_file::{self, Operations},
        wait::{events, on_queues},
    },
    common::{check, registry::registry, uapi},
    endpoint::listener::Listener,
    front::ioctl::{self, Argument},
    stream::{Stream, WaitPolicy},
};
use core::mem::replace;
use kernel::{
    fs::File,
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// The caller's `struct rdmafd_accept`.
struct Request {
    argument: Argument,
    flags: u32,
}

impl Request {
    fn nonblocking(&self) -> bool {
        self.flags & uapi::RDMAFD_NONBLOCK != 0
    }

    fn answer(&self, transport: u32, peer: uapi::rdmafd_address) -> Result {
        let flags = self.flags;
        self.argument.write(&uapi::rdmafd_accept {
            flags,
            transport,
            peer,
        })
    }
}

impl Endpoint {
    pub(super) fn accept(&self, argument: Argument, nonblocking: bool) -> Result<isize> {
        let flags = argument.read::<uapi::rdmafd_accept>()?.flags;
        check(flags & !(uapi::RDMAFD_CLOEXEC | uapi::RDMAFD_NONBLOCK) == 0)?;
        let request = Request { argument, flags };
        // The number comes first, so that `EMFILE` leaves the connection queued.
        let fd = ioctl::reserve_fd(flags)?;
        let file = match self.try_accept(&request) {
            Err(error) if error == EAGAIN && !nonblocking => self.wait_to_accept(&request),
            result => result,
        }?;
        Ok(ioctl::install(fd, file))
    }

    fn wait_to_accept(&self, request: &Request) -> Result<ARef<File>> {
        let (socket, timeout) = {
            let state = self.lock();
            (state.socket.clone(), state.options.receive_timeout)
        };
        let policy = WaitPolicy::new(false);
        let queues = [
            Some(self.pollers().head()),
            socket.as_ref().map(Socket::waiters),
        ];
        let result = on_queues(queues, true, timeout, |sleeper| loop {
            match self.try_accept(request) {
                Err(error) if error == EAGAIN => {
                    sleeper.sleep().map_err(|why| policy.error(why, timeout))?
                }
                result => return result,
            }
        });
        // This thread may have used up the wake-up of a connection that it did not take.
        if self.readiness(None) & events::READABLE != 0 {
            self.pollers().wake(events::READABLE);
        }
        result
    }

    fn try_accept(&self, request: &Request) -> Result<ARef<File>> {
        let (listener, socket, tcp_first) = {
            let mut state = self.lock();
            let socket = state.socket.clone().filter(Socket::is_listening);
            let Role::Listening {
                listener,
                tcp_first,
                ..
            } = &mut state.role
            else {
                return Err(EINVAL);
            };
            (listener.clone(), socket, replace(tcp_first, !*tcp_first))
        };
        let take = |tcp: bool| match &socket {
            Some(socket) if tcp => self.accept_tcp(socket, request),
            None if tcp => Err(EAGAIN),
            _ => self.accept_rdma(&listener, request),
        };
        take(tcp_first).or_else(|error| {
            if error == EAGAIN {
                take(!tcp_first)
            } else {
                Err(error)
            }
        })
    }

    fn accept_tcp(&self, listener: &Socket, request: &Request) -> Result<ARef<File>> {
        if listener.poll(None) & events::READABLE == 0 {
            return Err(EAGAIN);
        }
        let socket = listener.accept(request.nonblocking())?;
        request.answer(
            uapi::RDMAFD_TRANSPORT_TCP,
            self.identity.present(socket.accepted_peer()?),
        )?;
        registry().count(|totals| totals.fallbacks += 1);
        Ok(socket.into_file())
    }

    fn accept_rdma(&self, listener: &Listener, request: &Request) -> Result<ARef<File>> {
        let connection = listener.take().ok_or(EAGAIN)?;
        if let Err(error) = connection.charge_cgroup() {
            // Left in the queue, it would keep the listener readable and the queue pair uncharged.
            connection.abandon();
            listener.settle(None);
            return Err(error);
        }
        let file = self.open_accepted(&connection, request);
        listener.settle(file.is_err().then_some(connection));
        file
    }

    fn open_accepted(&self, connection: &Arc<Stream>, request: &Request) -> Result<ARef<File>> {
        let identity = connection.identity();
        request.answer(
            uapi::RDMAFD_TRANSPORT_RDMA,
            identity.present(connection.addresses()?.1),
        )?;
        let settings: Settings = self.lock().settings.try_clone()?;
        let (role, options) = (Role::Stream { announced: true }, connection.options());
        let endpoint = Self::new(
            identity.clone(),
            role,
            options,
            None,
            settings,
            Some(connection.clone()),
        )?;
        let file = stream_file::create(endpoint, identity.id(), request.nonblocking())?;
        connection.accepted();
        Ok(file)
    }
}
