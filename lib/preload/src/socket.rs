// SPDX-License-Identifier: MIT OR Apache-2.0

//! The socket calls that do not block, options aside.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use libc::{sockaddr, socklen_t, SOCK_CLOEXEC, SOCK_NONBLOCK};
use rdmafd::sockaddr::{decode, encode, MAX_LENGTH};
use rdmafd::status::State;
use rdmafd::{sys, Endpoint, Errno, Family, Opt};
use rdmafd_settings::Transport;

use crate::dispatch::dispatch;
use crate::raw::{self, deliver, syscall, Fd, Output};
use crate::report::{self, Action};
use crate::settings::settings;
use crate::table::{self, Role};
use crate::{device, options, process, Result};

/// Converts `SOCK_CLOEXEC` and `SOCK_NONBLOCK`.
pub fn endpoint_flags(flags: c_int) -> u32 {
    let convert = |from, to| if flags & from != 0 { to } else { 0 };
    convert(SOCK_CLOEXEC, sys::RDMAFD_CLOEXEC) | convert(SOCK_NONBLOCK, sys::RDMAFD_NONBLOCK)
}

/// Puts at the number `fd` a new endpoint that adopts `socket`, once `prepare` has set it up.
pub fn install(
    fd: RawFd,
    socket: RawFd,
    family: Family,
    flags: c_int,
    prepare: impl FnOnce(Endpoint<'_>) -> Result<()>,
) -> Result<()> {
    let endpoint = device::adopt(family, endpoint_flags(flags | SOCK_CLOEXEC), socket)?;
    prepare(table::endpoint(endpoint.as_raw_fd()))?;
    // SAFETY: The call being served is the one that gives `fd` its meaning.
    unsafe { syscall!(SYS_dup3, endpoint.as_raw_fd(), fd, flags & SOCK_CLOEXEC) }?;
    table::replace(fd, Role::Endpoint);
    Ok(())
}

/// The real socket comes first, so that it decides the number and any error.
#[no_mangle]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    let is_tcp = kind & !(SOCK_CLOEXEC | SOCK_NONBLOCK) == libc::SOCK_STREAM
        && matches!(protocol, 0 | libc::IPPROTO_TCP);
    // SAFETY: This touches no memory.
    let created = unsafe { syscall!(SYS_socket, domain, kind, protocol) };
    deliver(created.inspect(|&fd| {
        let Some(family) = Family::from_raw(domain).filter(|_| is_tcp) else {
            return table::replace(fd, Role::Other);
        };
        let settings = settings();
        let installed = match process::is_sandboxed() {
            false => install(fd, fd, family, kind, |new| {
                options::configure(new, settings)
            }),
            true => Err(Errno(libc::EPERM)),
        };
        if let Err(errno) = installed {
            report::note_orphan(errno);
            table::replace(fd, Role::Orphan);
        }
    }))
}

/// Whether the endpoint has a TCP socket. One that the libraries made has none.
pub fn has_adopted(status: &sys::rdmafd_status) -> bool {
    status.flags & sys::RDMAFD_ADOPT != 0
}

/// Lends any adopted socket, unless RDMA has taken the endpoint past binding and listening.
fn unconnected_socket(endpoint: Endpoint<'_>, status: &sys::rdmafd_status) -> Result<Option<Fd>> {
    match State::from_raw(status.state) {
        State::Connecting | State::Connected | State::Closed => Err(Errno(libc::EINVAL)),
        _ if has_adopted(status) => endpoint.socket().map(Fd::new).map(Some),
        _ => Ok(None),
    }
}

#[no_mangle]
unsafe extern "C" fn bind(fd: RawFd, address: *const sockaddr, length: socklen_t) -> c_int {
    // SAFETY: The kernel checks the pointer, and only reads.
    let bind = |fd: RawFd| unsafe { syscall!(SYS_bind, fd, address, length) };
    let ours = |endpoint: Endpoint<'_>| {
        if let Some(socket) = unconnected_socket(endpoint, &endpoint.raw_status()?)? {
            return bind(socket.as_raw_fd()).map(drop);
        }
        // SAFETY: By this function's contract.
        let address = unsafe { raw::address_in(address, length) }?;
        endpoint.bind(address.ok_or(Errno(libc::EAFNOSUPPORT))?)
    };
    dispatch(fd, ours, || bind(fd))
}

/// The address of a real socket.
fn name_of(socket: RawFd) -> Result<SocketAddr> {
    let mut name = [0u8; MAX_LENGTH];
    let mut length = name.len() as socklen_t;
    // SAFETY: `name` has `length` bytes, which an IP address does not exceed.
    unsafe { syscall!(SYS_getsockname, socket, &raw mut name, &raw mut length) }?;
    decode(&name)?.ok_or(Errno(libc::EINVAL))
}

/// Gives a socket a free port, as listening on it would.
fn bind_any_port(socket: RawFd, family: Family) -> Result<()> {
    let any: SocketAddr = match family {
        Family::V6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
        _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
    };
    let name = encode(any);
    // SAFETY: The kernel only reads `name`.
    unsafe { syscall!(SYS_bind, socket, name.as_ptr(), name.len()) }.map(drop)
}

/// Tells the kernel what the rules have chosen.
pub fn allow_transport(endpoint: Endpoint<'_>, transport: Transport) -> Result<()> {
    let allowed = match transport {
        Transport::Auto if settings().rules.is_empty() => return Ok(()),
        Transport::Auto => sys::RDMAFD_TRANSPORT_RDMA | sys::RDMAFD_TRANSPORT_TCP,
        Transport::Rdma => sys::RDMAFD_TRANSPORT_RDMA,
        Transport::Tcp => sys::RDMAFD_TRANSPORT_TCP,
    };
    endpoint.set_option(Opt::Transports, allowed.into())
}

fn allow_peers(endpoint: Endpoint<'_>) -> Result<()> {
    match &settings().allow[..] {
        [] => Ok(()),
        subnets => endpoint.allow(subnets),
    }
}

fn listen_on_socket(socket: RawFd, backlog: c_int) -> Result<c_int> {
    // SAFETY: This touches no memory.
    unsafe { syscall!(SYS_listen, socket, backlog) }
}

fn listen_on_endpoint(endpoint: Endpoint<'_>, backlog: c_int) -> Result<()> {
    let status = endpoint.raw_status()?;
    let Some(lent) = unconnected_socket(endpoint, &status)? else {
        if State::from_raw(status.state) != State::Listening {
            allow_peers(endpoint)?;
        }
        return endpoint.listen(backlog as u32);
    };
    let socket = lent.as_raw_fd();
    if State::from_raw(status.state) == State::Listening {
        if status.transports & sys::RDMAFD_TRANSPORT_TCP != 0 {
            listen_on_socket(socket, backlog)?;
        }
        return endpoint.listen(backlog as u32);
    }

    let name = name_of(socket)?;
    let transport = settings().transport(name);
    allow_transport(endpoint, transport)?;
    allow_peers(endpoint)?;
    if transport != Transport::Rdma {
        listen_on_socket(socket, backlog)?;
    } else if name.port() == 0 {
        bind_any_port(socket, Family::of(name))?;
    }
    let result = endpoint.listen(backlog as u32);
    report::outcome(
        endpoint,
        Action::Listen,
        Some(name),
        transport,
        result.err(),
    );
    result
}

#[no_mangle]
extern "C" fn listen(fd: RawFd, backlog: c_int) -> c_int {
    let theirs = || {
        if table::role(fd) == Role::Orphan {
            name_of(fd).map_or(Ok(()), |name| report::orphan(Action::Listen, name))?;
        }
        listen_on_socket(fd, backlog)
    };
    dispatch(fd, |endpoint| listen_on_endpoint(endpoint, backlog), theirs)
}

/// Serves connect(2) with `AF_UNSPEC`, which resets the connection and frees the socket for another.
///
/// An endpoint connects once, so a new one takes over its number, its socket and its options.
pub fn disconnect(fd: RawFd) -> Result<()> {
    let old = table::endpoint(fd);
    let status = old.raw_status()?;
    if matches!(State::from_raw(status.state), State::Idle | State::Bound) {
        return Ok(());
    }
    let family = Family::from_raw(status.family as c_int).ok_or(Errno(libc::EINVAL))?;
    let mut flags = raw::control(fd, libc::F_GETFL, 0)? & SOCK_NONBLOCK;
    if raw::control(fd, libc::F_GETFD, 0)? & libc::FD_CLOEXEC != 0 {
        flags |= SOCK_CLOEXEC;
    }
    let lent = match has_adopted(&status) {
        true => Fd::new(old.socket()?),
        false => raw::tcp_socket(status.family)?,
    };
    let none = libc::AF_UNSPEC as libc::sa_family_t;
    // SAFETY: The kernel reads only the family.
    unsafe {
        syscall!(
            SYS_connect,
            lent.as_raw_fd(),
            &raw const none,
            size_of_val(&none)
        )
    }?;
    install(fd, lent.as_raw_fd(), family, flags, |new| {
        options::copy(old, new)?;
        old.set_option(Opt::Linger, 0)
    })
}

#[no_mangle]
extern "C" fn shutdown(fd: RawFd, how: c_int) -> c_int {
    let ours = |endpoint: Endpoint<'_>| match how {
        libc::SHUT_RD => endpoint.shutdown(Shutdown::Read),
        libc::SHUT_WR => endpoint.shutdown(Shutdown::Write),
        libc::SHUT_RDWR => endpoint.shutdown(Shutdown::Both),
        _ => Err(Errno(libc::EINVAL)),
    };
    // SAFETY: This touches no memory.
    dispatch(fd, ours, || unsafe { syscall!(SYS_shutdown, fd, how) })
}

/// Defines getsockname(2) or getpeername(2).
macro_rules! name_call {
    ($name:ident, $number:ident, $method:ident) => {
        #[no_mangle]
        unsafe extern "C" fn $name(
            fd: RawFd,
            name: *mut sockaddr,
            length: *mut socklen_t,
        ) -> c_int {
            let ours = |endpoint: Endpoint<'_>| {
                let found = endpoint.$method()?;
                // SAFETY: By this function's contract.
                unsafe { Output::new(name.cast(), length) }.map(|out| out.put_address(found))
            };
            // SAFETY: By this function's contract.
            dispatch(fd, ours, || unsafe { syscall!($number, fd, name, length) })
        }
    };
}

name_call!(getsockname, SYS_getsockname, local_addr);
name_call!(getpeername, SYS_getpeername, peer_addr);
