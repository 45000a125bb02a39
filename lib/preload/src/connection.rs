// SPDX-License-Identifier: MIT OR Apache-2.0

//! accept and connect.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};

use libc::{sockaddr, socklen_t};
use rdmafd::status::State;
use rdmafd::{sys, Errno};
use rdmafd_settings::Transport;

use crate::call::{Answer, Call, Returned};
use crate::dispatch::claims;
use crate::raw::{address_in, Fd, Output, ProgramFd};
use crate::report::{self, Action};
use crate::settings::settings;
use crate::table::{self, Role};
use crate::{process, socket, Result};

struct Accept {
    listener: ProgramFd,
    argument: sys::rdmafd_accept,
    peer: *mut sockaddr,
    length: *mut socklen_t,
}

#[no_mangle]
unsafe extern "C" fn shim_accept(
    call: &mut Call<MaybeUninit<Accept>>,
    listener: ProgramFd,
    peer: *mut sockaddr,
    length: *mut socklen_t,
    flags: c_int,
    refused: bool,
) -> Answer {
    // The real call refuses unknown flags, whatever the descriptor.
    let unknown_flags = flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0;
    if unknown_flags || !process::may_ioctl() || !claims(listener, refused) {
        return Answer::PASS;
    }
    let argument = sys::rdmafd_accept {
        flags: socket::endpoint_flags(flags),
        ..Default::default()
    };
    let (request, state) = call.parts();
    let accept = state.write(Accept {
        listener,
        argument,
        peer,
        length,
    });
    let argument = (&raw mut accept.argument).cast();
    // SAFETY: The ioctl takes this structure, which stays in the call.
    unsafe { request.ioctl(listener, sys::RDMAFD_IOC_ACCEPT, argument) }
}

#[no_mangle]
unsafe extern "C" fn shim_accept_resume(
    call: &mut Call<MaybeUninit<Accept>>,
    returned: Returned,
) -> Answer {
    // SAFETY: `shim_accept` filled the state before it asked for the ioctl.
    let accept = unsafe { call.parts().1.assume_init_ref() };
    let connection = match Result::from(returned) {
        // SAFETY: The ioctl returns a new descriptor.
        Ok(fd) => unsafe { Fd::from_raw_fd(fd as RawFd) },
        failure => return Answer::confirmed(accept.listener, failure),
    };
    let peer = accept.argument.peer.get();
    if let Some(peer) = peer.filter(|_| !accept.peer.is_null()) {
        // SAFETY: These are the arguments of the accept that is still under way.
        match unsafe { Output::new(accept.peer.cast(), accept.length) } {
            Ok(output) => output.put_address(peer),
            // As in the kernel, a bad buffer for the address costs the connection.
            Err(errno) => return Err(errno).into(),
        }
    }
    let over_rdma = accept.argument.transport == sys::RDMAFD_TRANSPORT_RDMA;
    let role = match over_rdma {
        true => Role::Endpoint,
        false => Role::Other,
    };
    table::replace(connection.as_raw_fd(), role);
    let endpoint = over_rdma.then(|| connection.endpoint());
    report::accepted(accept.listener.endpoint(), endpoint, peer);
    Ok(connection.into_raw_fd() as usize).into()
}

struct Connect {
    fd: ProgramFd,
    peer: sys::rdmafd_address,
    transport: Transport,
    /// Whether this call starts an attempt whose outcome the user is to be told.
    reports: bool,
}

#[no_mangle]
unsafe extern "C" fn shim_connect(
    call: &mut Call<MaybeUninit<Connect>>,
    fd: ProgramFd,
    peer: *const sockaddr,
    length: socklen_t,
    refused: bool,
) -> Answer {
    // SAFETY: By this function's contract.
    let read_peer = || unsafe { address_in(peer, length) };
    if table::role(fd.raw()).is_unadopted() && !refused && report::is_wanted() {
        let check = |peer| report::unadopted(Action::Connect, peer).err();
        let refusal = read_peer().ok().flatten().and_then(check);
        return refusal.map_or(Answer::PASS, |errno| Err(errno).into());
    }
    if !process::may_ioctl() || !claims(fd, refused) {
        return Answer::PASS;
    }
    let peer = match read_peer() {
        Ok(Some(peer)) => peer,
        // SAFETY: The program has asked for this descriptor's connection to end.
        Ok(None) => return Answer::confirmed(fd, unsafe { socket::disconnect(fd) }.map(|()| 0)),
        Err(errno) => return Answer::confirmed(fd, Err(errno)),
    };

    // Programs call connect again to learn how an attempt ended, and the rules are past by then.
    // An endpoint without a socket has no transport to choose.
    let endpoint = fd.endpoint();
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
    let (request, state) = call.parts();
    let connect = state.write(Connect {
        fd,
        peer: peer.into(),
        transport,
        reports: starts && report::is_wanted(),
    });
    // SAFETY: The ioctl takes this structure, which stays in the call.
    unsafe { request.ioctl(fd, sys::RDMAFD_IOC_CONNECT, (&raw mut connect.peer).cast()) }
}

#[no_mangle]
unsafe extern "C" fn shim_connect_resume(
    call: &mut Call<MaybeUninit<Connect>>,
    returned: Returned,
) -> Answer {
    // SAFETY: `shim_connect` filled the state before it asked for the ioctl.
    let connect = unsafe { call.parts().1.assume_init_ref() };
    let (fd, result) = (connect.fd, Result::from(returned));
    match result {
        _ if !connect.reports => {}
        Err(Errno(libc::EINPROGRESS | libc::EINTR)) => table::set(fd.raw(), Role::Unreported),
        _ => {
            let (peer, transport) = (connect.peer.get(), connect.transport);
            report::outcome(
                fd.endpoint(),
                Action::Connect,
                peer,
                transport,
                result.err(),
            );
        }
    }
    Answer::confirmed(fd, result)
}
