// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes the descriptors that a program inherits fit for it.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::sys::socket::{getsockname, SockaddrStorage};
use rdmafd::status::State;
use rdmafd::{Endpoint, Upgraded};
use rdmafd_settings::{Settings, Transport};

use super::{report, upgrade};
use crate::error::{Error, Exit};
use crate::sys::{self, process};

/// Whether `fd` is an endpoint's file. An unknown ioctl is not safe on every device.
fn is_file(fd: BorrowedFd<'_>) -> bool {
    let link = std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()));
    link.is_ok_and(|link| link.to_string_lossy().starts_with("rdmafd:["))
}

/// Replaces each endpoint's file with a socket for the same endpoint.
///
/// One that the libraries made has no socket, and stays a file.
pub fn replace_files(settings: &Settings) {
    for fd in process::inherited().into_iter().filter(|fd| is_file(*fd)) {
        let Ok(socket) = Endpoint::new(fd).upgrade() else {
            continue;
        };
        // The shim applies the rules only at connect and listen.
        let upgraded = Upgraded::new(socket.as_fd());
        let is_fresh = |state| matches!(state, State::Idle | State::Bound);
        if upgraded.status().is_ok_and(|status| is_fresh(status.state))
            && upgrade::configure(upgraded, settings).is_err()
        {
            continue;
        }
        let _ = process::replace(fd, &socket);
    }
}

fn address_of(socket: BorrowedFd<'_>) -> Option<SocketAddr> {
    let name: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    let four = name.as_sockaddr_in().map(|&name| name.into());
    four.or(name.as_sockaddr_in6().map(|&name| name.into()))
}

/// Upgrades each TCP listener in place. It fails if one that must use RDMA cannot.
pub fn upgrade_listeners(settings: &Settings) -> Result<(), Error> {
    for fd in process::inherited().into_iter().filter(|fd| !is_file(*fd)) {
        let Some((backlog, address)) =
            sys::tcp_backlog(fd).and_then(|backlog| Some((backlog, address_of(fd)?)))
        else {
            continue;
        };
        let result = upgrade::upgrade(fd, settings)
            .map_err(|error| upgrade::explain(&error))
            .and_then(|()| sys::listen(fd, backlog).map_err(|error| error.to_string()));
        let subject = format!("the inherited listener on {address}");
        match result {
            Err(problem) if settings.transport(address) == Transport::Rdma => {
                let problem = format!("{subject} must use RDMA, but cannot: {problem}");
                return Err(Error::new(Exit::CannotExecute, problem));
            }
            _ if !settings.verbose => {}
            Err(problem) => report::say(format_args!("{subject} stays on TCP: {problem}")),
            Ok(()) => report::say(format_args!("{subject} is upgraded")),
        }
    }
    Ok(())
}
