// SPDX-License-Identifier: MIT OR Apache-2.0

//! accept and connect.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{sockaddr, socklen_t};
use rdmafd::status::State;
use rdmafd::{sys, Errno};
use rdmafd_settings::Transport;

use crate::call::{Answer, Call, Operation, Request};
use crate::dispatch::claims;
use crate::raw::{address_in, Fd, Output};
use crate::report::{self, Action};
use crate::settings::settings;
use crate::table::{self, Role};
use crate::{process, socket, Result};

pub struct Accept {
    listener: RawFd,
    argument: sys::rdmafd_accept,
    peer: *mut sockaddr,
    length: *mut socklen_t,
}

#[no_mangle]
unsafe extern "C" fn shim_accept(
    call: &mut Call,
    listener: RawFd,
    peer: *mut sockaddr,
    length: *mut socklen_t,
    flags: c_int,
    refused: bool,
) -> Answer {
    // The real call refuses unknown flags, whatever the descriptor.
    let unknown_flags = flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0;
    if unknown_flags || process::is_sandboxed() || !claims(listener, refused) {
        return Answer::PASS;
    }
    let argument = sys::rdmafd_accept {
        flags: socket::endpoint_flags(flags),
        ..Default::default()
    };
    call.begin(Operation::Accept(Accept {
        listener,
        argument,
        peer,
        length,
    }))
}

impl Accept {
    pub fn ask(&mut self, request: &mut Request) -> Answer {
        request.ioctl(
            self.listener,
            sys::RDMAFD_IOC_ACCEPT,
            (&raw mut self.argument).cast(),
        )
    }

    pub fn finish(&self, result: Result<usize>) -> Answer {
        match result {
            Ok(fd) => self.hand_over(fd as RawFd).map(|()| fd).into(),
            Err(_) => Answer::confirmed(self.listener, result),
        }
    }

    /// As in the kernel, a bad buffer for the address costs the connection.
    fn hand_over(&self, fd: RawFd) -> Result<()> {
        let peer = self.argument.peer.get();
        if let Some(peer) = peer.filter(|_| !self.peer.is_null()) {
            // SAFETY: These are the arguments of the accept that is still under way.
            let output = unsafe { Output::new(self.peer.cast(), self.length) };
            output.inspect_err(|_| drop(Fd::new(fd)))?.put_address(peer);
        }
        let over_rdma = self.argument.transport == sys::RDMAFD_TRANSPORT_RDMA;
        table::replace(
            fd,
            if over_rdma {
                Role::Endpoint
            } else {
                Role::Other
            },
        );
        report::accepted(self.listener, over_rdma.then_some(fd), peer);
        Ok(())
    }
}

pub struct Connect {
    fd: RawFd,
    peer: sys::rdmafd_address,
    transport: Transport,
    /// Whether this call starts an attempt whose outcome the user is to be told.
    reports: bool,
}

#[no_mangle]
unsafe extern "C" fn shim_connect(
    call: &mut Call,
    fd: RawFd,
    peer: *const sockaddr,
    length: socklen_t,
    refused: bool,
) -> Answer {
    // SAFETY: By this function's contract.
    let read_peer = || unsafe { address_in(peer, length) };
    if table::has_role(fd, Role::Orphan) && !refused && report::is_wanted() {
        let check = |peer| report::orphan(Action::Connect, peer).err();
        let refusal = read_peer().ok().flatten().and_then(check);
        return refusal.map_or(Answer::PASS, |errno| Err(errno).into());
    }
    if process::is_sandboxed() || !claims(fd, refused) {
        return Answer::PASS;
    }
    let peer = match read_peer() {
        Ok(Some(peer)) => peer,
        Ok(None) => return Answer::confirmed(fd, socket::disconnect(fd).map(|()| 0)),
        Err(errno) => return Answer::confirmed(fd, Err(errno)),
    };

    // Programs call connect again to learn how an attempt ended, and the rules are past by then.
    // An endpoint without a socket has no transport to choose.
    let endpoint = table::endpoint(fd);
    let is_fresh = || {
        endpoint.raw_status().is_ok_and(|status| {
            let state = State::from_raw(status.state);
            socket::has_adopted(&status)
                && matches!(state, State::Idle | State::Bound | State::Failed)
        })
    };
    let settings = settings();
    let starts = (report::is_wanted() || !settings.rules.is_empty()) && is_fresh();
    let transport = settings.transport(peer);
    if starts {
        if let Err(errno) = socket::allow_transport(endpoint, transport) {
            return Answer::confirmed(fd, Err(errno));
        }
    }
    let (peer, reports) = (peer.into(), starts && report::is_wanted());
    call.begin(Operation::Connect(Connect {
        fd,
        peer,
        transport,
        reports,
    }))
}

impl Connect {
    pub fn ask(&mut self, request: &mut Request) -> Answer {
        request.ioctl(
            self.fd,
            sys::RDMAFD_IOC_CONNECT,
            (&raw mut self.peer).cast(),
        )
    }

    pub fn finish(&self, result: Result<usize>) -> Answer {
        match result {
            _ if !self.reports => {}
            Err(Errno(libc::EINPROGRESS | libc::EINTR)) => table::set(self.fd, Role::Unreported),
            _ => {
                let (endpoint, peer) = (table::endpoint(self.fd), self.peer.get());
                report::outcome(
                    endpoint,
                    Action::Connect,
                    peer,
                    self.transport,
                    result.err(),
                );
            }
        }
        Answer::confirmed(self.fd, result)
    }
}
