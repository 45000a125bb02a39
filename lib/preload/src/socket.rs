// SPDX-License-Identifier: MIT OR Apache-2.0

//! The socket calls that do not block, options aside.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use libc::{sockaddr, sockaddr_in, socklen_t, SOCK_CLOEXEC, SOCK_NONBLOCK};
use rdmafd::sockaddr::{decode, encode, MAX_LENGTH};
use rdmafd::status::State;
use rdmafd::{sys, Endpoint, Errno, Family, Opt};
use rdmafd_settings::{Transport, SHIM_MARK};

use crate::dispatch::dispatch;
use crate::raw::{self, deliver, syscall, Fd, Output, ProgramFd};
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
///
/// # Safety
///
/// This closes the file at `fd`, which must be the caller's to replace.
unsafe fn install(
    fd: RawFd,
    socket: BorrowedFd<'_>,
    family: Family,
    flags: c_int,
    prepare: impl FnOnce(Endpoint<'_>) -> Result<()>,
) -> Result<()> {
    let new = device::adopt(family, endpoint_flags(flags | SOCK_CLOEXEC), socket)?;
    prepare(new.endpoint())?;
    // SAFETY: By this function's contract.
    unsafe { syscall!(SYS_dup3, new.as_raw_fd(), fd, flags & SOCK_CLOEXEC) }?;
    table::replace(fd, Role::Endpoint);
    Ok(())
}

fn wildcard(family: Family) -> SocketAddr {
    match family {
        Family::V6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
        _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
    }
}

/// The role of a TCP socket that has no endpoint, and whose address is `name`.
///
/// The rules are applied here because, in a sandbox, `listen` may not ask for the address.
fn unadopted_role(name: SocketAddr) -> Role {
    match settings().transport(name) {
        Transport::Rdma => Role::UnadoptedNoListen,
        _ => Role::Unadopted,
    }
}

/// Replaces a new TCP socket with an endpoint that adopts it, where that can be done.
///
/// # Safety
///
/// `fd` must be open, and not yet known to the program.
#[export_name = "shim_adopt"]
unsafe extern "C" fn adopt(fd: RawFd, domain: c_int, flags: c_int) {
    let Some(family) = Family::from_raw(domain) else {
        return table::replace(fd, Role::Other);
    };
    let settings = settings();
    let configure = |new: Endpoint<'_>| options::configure(new, settings);
    let installed = match process::is_sandboxed() {
        // SAFETY: By this function's contract.
        false => unsafe { install(fd, BorrowedFd::borrow_raw(fd), family, flags, configure) },
        true => Err(Errno(libc::EPERM)),
    };
    if let Err(errno) = installed {
        report::note_adoption_error(errno);
        table::replace(fd, unadopted_role(wildcard(family)));
        if !table::has_endpoints() {
            device::release();
        }
    }
}

/// The real socket comes first, so that it decides the number and any error.
#[no_mangle]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    let is_tcp = kind & !(SOCK_CLOEXEC | SOCK_NONBLOCK) == libc::SOCK_STREAM
        && matches!(protocol, 0 | libc::IPPROTO_TCP);
    let mark = if process::is_sandboxed() {
        0
    } else {
        SHIM_MARK
    };
    // SAFETY: This touches no memory.
    let created = unsafe { syscall!(SYS_socket, domain, kind, protocol, mark) };
    deliver(created.inspect(|&fd| match is_tcp {
        // SAFETY: The socket is new.
        true => unsafe { adopt(fd, domain, kind) },
        false => table::replace(fd, Role::Other),
    }))
}

/// Whether the endpoint has a TCP socket. One that the libraries made has none.
pub fn has_adopted(status: &sys::rdmafd_status) -> bool {
    status.flags & sys::RDMAFD_ADOPT != 0
}

/// Lends any adopted socket, unless RDMA has taken the endpoint past binding and listening.
fn unconnected_socket(endpoint: Endpoint<'_>, status: &sys::rdmafd_status) -> Result<Option<Fd>> {
    process::check_unconfined()?;
    match State::from_raw(status.state) {
        State::Connecting | State::Connected | State::Closed => Err(Errno(libc::EINVAL)),
        _ if has_adopted(status) => endpoint.socket().map(Fd::new).map(Some),
        _ => Ok(None),
    }
}

/// Notes the address to which a plain socket has just been bound.
fn note_binding(fd: ProgramFd, name: impl FnOnce() -> Option<SocketAddr>) {
    if let Some(name) = table::role(fd.raw()).is_unadopted().then(name).flatten() {
        table::set(fd.raw(), unadopted_role(name));
    }
}

#[no_mangle]
unsafe extern "C" fn bind(fd: ProgramFd, address: *const sockaddr, length: socklen_t) -> c_int {
    // SAFETY: The kernel checks the pointer, and only reads.
    let bind = |fd: RawFd| unsafe { syscall!(SYS_bind, fd, address, length) };
    // SAFETY: By this function's contract.
    let name = || unsafe { raw::address_in(address, length) };
    let ours = |endpoint: Endpoint<'_>| match unconnected_socket(endpoint, &endpoint.raw_status()?)?
    {
        Some(socket) => bind(socket.as_raw_fd()).map(drop),
        None => endpoint.bind(name()?.ok_or(Errno(libc::EAFNOSUPPORT))?),
    };
    let theirs = || bind(fd.raw()).inspect(|_| note_binding(fd, || name().ok()?));
    dispatch(fd, ours, theirs)
}

/// Serves bindresvport(3). `next` is the C library's, which needs a real socket.
#[no_mangle]
unsafe extern "C" fn shim_bind_reserved(
    fd: ProgramFd,
    address: *mut sockaddr_in,
    next: unsafe extern "C" fn(RawFd, *mut sockaddr_in) -> c_int,
) -> c_int {
    // SAFETY: By this function's contract.
    let bind = |fd: RawFd| raw::capture(|| unsafe { next(fd, address) });
    let ours = |endpoint: Endpoint<'_>| {
        let socket = unconnected_socket(endpoint, &endpoint.raw_status()?)?;
        bind(socket.ok_or(Errno(libc::EOPNOTSUPP))?.as_raw_fd()).map(drop)
    };
    // SAFETY: A call that succeeded has left its address there, if it was given the room.
    let name = || unsafe { raw::address_in(address.cast(), size_of::<sockaddr_in>() as _) }.ok()?;
    let theirs = || bind(fd.raw()).inspect(|_| note_binding(fd, name));
    dispatch(fd, ours, theirs)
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
    let name = encode(wildcard(family));
    // SAFETY: The kernel only reads `name`.
    unsafe { syscall!(SYS_bind, socket, name.as_ptr(), name.len()) }.map(drop)
}

/// Tells the kernel what the rules have chosen.
pub fn allow_transport(endpoint: Endpoint<'_>, transport: Transport) -> Result<()> {
    if transport == Transport::Auto && settings().rules.is_empty() {
        return Ok(());
    }
    endpoint.set_option(Opt::Transports, transport.raw().into())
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
extern "C" fn listen(fd: ProgramFd, backlog: c_int) -> c_int {
    let (socket, role) = (fd.raw(), table::role(fd.raw()));
    let theirs = || {
        if process::is_sandboxed() {
            if role == Role::UnadoptedNoListen {
                return Err(Errno(libc::ENODEV));
            }
        } else if role.is_unadopted() && report::is_wanted() {
            name_of(socket).map_or(Ok(()), |name| report::unadopted(Action::Listen, name))?;
        }
        listen_on_socket(socket, backlog)
    };
    dispatch(fd, |endpoint| listen_on_endpoint(endpoint, backlog), theirs)
}

/// Serves connect(2) with `AF_UNSPEC`, which resets the connection and frees the socket for another.
///
/// An endpoint connects once, so a new one takes over its number, its socket and its options.
///
/// # Safety
///
/// The file at `fd` must be the caller's to replace.
pub unsafe fn disconnect(fd: ProgramFd) -> Result<()> {
    let old = fd.endpoint();
    let status = old.raw_status()?;
    if matches!(State::from_raw(status.state), State::Idle | State::Bound) {
        return Ok(());
    }
    process::check_unconfined()?;
    let family = Family::from_raw(status.family as c_int).ok_or(Errno(libc::EINVAL))?;
    let flags = fd.socket_flags()?;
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
    let take_over = |new: Endpoint<'_>| {
        options::copy(old, new)?;
        old.set_option(Opt::Linger, 0)
    };
    // SAFETY: By this function's contract.
    unsafe { install(fd.raw(), lent.as_fd(), family, flags, take_over) }
}

#[no_mangle]
extern "C" fn shutdown(fd: ProgramFd, how: c_int) -> c_int {
    let ours = |endpoint: Endpoint<'_>| match how {
        libc::SHUT_RD => endpoint.shutdown(Shutdown::Read),
        libc::SHUT_WR => endpoint.shutdown(Shutdown::Write),
        libc::SHUT_RDWR => endpoint.shutdown(Shutdown::Both),
        _ => Err(Errno(libc::EINVAL)),
    };
    // SAFETY: This touches no memory.
    dispatch(fd, ours, || unsafe {
        syscall!(SYS_shutdown, fd.raw(), how)
    })
}

/// Defines getsockname(2) or getpeername(2).
macro_rules! name_call {
    ($name:ident, $number:ident, $method:ident) => {
        #[no_mangle]
        unsafe extern "C" fn $name(
            fd: ProgramFd,
            name: *mut sockaddr,
            length: *mut socklen_t,
        ) -> c_int {
            let ours = |endpoint: Endpoint<'_>| {
                let found = endpoint.$method()?;
                // SAFETY: By this function's contract.
                unsafe { Output::new(name.cast(), length) }.map(|out| out.put_address(found))
            };
            // SAFETY: By this function's contract.
            let theirs = || unsafe { syscall!($number, fd.raw(), name, length) };
            dispatch(fd, ours, theirs)
        }
    };
}

name_call!(getsockname, SYS_getsockname, local_addr);
name_call!(getpeername, SYS_getpeername, peer_addr);
