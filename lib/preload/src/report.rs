// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the shim tells the user: each connection's transport, and why RDMA was refused.

use std::ffi::{c_char, c_int, CStr};
use std::fmt::{self, Display};
use std::io::Write;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::STDERR_FILENO;
use rdmafd::status::{Failure, Reason, State};
use rdmafd::{sys, Endpoint, Errno, Opt};
use rdmafd_settings::Transport;

use crate::process::{self, settings};
use crate::raw::syscall;
use crate::table::{self, Role};
use crate::{socket, Result};

extern "C" {
    /// Unlike strerror, this needs no locale and no allocation.
    fn strerrordesc_np(errno: c_int) -> *const c_char;
}

/// Why the latest TCP socket could not be adopted.
static OBSTACLE: AtomicI32 = AtomicI32::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Connect,
    Listen,
    Accept,
}

/// Whether descriptor 2 is a network connection, as under inetd, or in a daemon that closed it.
fn stderr_is_a_stream() -> bool {
    let (mut domain, mut length): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    let (level, name) = (libc::SOL_SOCKET, libc::SO_DOMAIN);
    let (value, length) = (&raw mut domain, &raw mut length);
    // SAFETY: `domain` has `length` bytes.
    match unsafe { syscall!(SYS_getsockopt, STDERR_FILENO, level, name, value, length) } {
        Ok(_) => matches!(domain, libc::AF_INET | libc::AF_INET6),
        Err(_) => table::endpoint(STDERR_FILENO)
            .option(Opt::Transports)
            .is_ok(),
    }
}

/// Writes a line to standard error, in one piece.
pub fn say(message: fmt::Arguments<'_>) {
    if process::is_sandboxed() || stderr_is_a_stream() {
        return;
    }
    let mut line = [b'\n'; 1024];
    let mut rest = &mut line[..1023];
    // A line that is too long is cut short.
    let _ = write!(rest, "rdmafd[{}]: {message}", std::process::id());
    let length = 1024 - rest.len();
    // SAFETY: `line` has `length` bytes.
    let _ = unsafe { syscall!(SYS_write, STDERR_FILENO, line.as_ptr(), length) };
}

fn tell(action: Action, address: Option<SocketAddr>, message: fmt::Arguments<'_>) {
    let action = match action {
        Action::Connect => "connect to",
        Action::Listen => "listen on",
        Action::Accept => "accept from",
    };
    match address {
        Some(address) => say(format_args!("{action} {address}: {message}")),
        None => say(format_args!("{action} an unknown address: {message}")),
    }
}

fn describe(Errno(code): Errno) -> &'static str {
    // SAFETY: The result is null, or a static string.
    let text = unsafe {
        strerrordesc_np(code)
            .as_ref()
            .map(|text| CStr::from_ptr(text))
    };
    text.and_then(|text| text.to_str().ok())
        .unwrap_or("unknown error")
}

/// Why an endpoint does not use RDMA.
struct Cause<'a>(&'a sys::rdmafd_status, Transport);

impl Display for Cause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = Reason::from(self.0);
        match (Failure::from_raw(self.0.failure), reason.code_name()) {
            _ if self.1 == Transport::Tcp => f.write_str("a rule says so"),
            (Failure::CmEvent, Some("REJECTED")) => {
                write!(f, "no rdmafd listener took the request ({reason})")
            }
            (Failure::Local, _) => f.write_str(describe(Errno(self.0.failure_code as c_int))),
            (Failure::NoDevice, _) => write!(f, "{reason}; see `rdma link`"),
            (Failure::Disabled, _) => f.write_str("the socket is bound to a device"),
            _ => reason.fmt(f),
        }
    }
}

struct DeviceName<'a>(&'a sys::rdmafd_status);

impl Display for DeviceName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = self.0.device.iter().take_while(|byte| **byte != 0);
        name.try_for_each(|byte| char::from(byte.to_ne_bytes()[0]).fmt(f))
    }
}

/// Whether any connect or listen could have something to report.
pub fn is_wanted() -> bool {
    settings().verbose || settings().may_require_rdma()
}

/// Reports how a connect or a listen ended. Only a refusal is reported unasked.
pub fn outcome(
    endpoint: Endpoint<'_>,
    action: Action,
    address: Option<SocketAddr>,
    transport: Transport,
    error: Option<Errno>,
) {
    let is_refusal = transport == Transport::Rdma && error.is_some();
    if !is_refusal && !settings().verbose {
        return;
    }
    let Ok(status) = endpoint.raw_status() else {
        return;
    };
    let tell = |message: fmt::Arguments<'_>| tell(action, address, message);
    let cause = Cause(&status, transport);
    let has = |transport| status.transports & transport != 0;
    match error.map(describe) {
        Some(error) if status.failure == sys::RDMAFD_FAILURE_NONE => tell(format_args!("{error}")),
        Some(_) if is_refusal => tell(format_args!("RDMA is required, but {cause}")),
        Some(error) => tell(format_args!("TCP: {cause}; then: {error}")),
        None if !has(sys::RDMAFD_TRANSPORT_RDMA) => tell(format_args!("TCP: {cause}")),
        None if action == Action::Connect => tell(format_args!("RDMA on {}", DeviceName(&status))),
        None if has(sys::RDMAFD_TRANSPORT_TCP) => tell(format_args!("RDMA and TCP")),
        None => tell(format_args!("RDMA only")),
    }
}

/// Reports a connect that was left in progress, if it has ended since.
pub fn pending_connect(fd: RawFd) {
    if !table::has_role(fd, Role::Unreported) || !process::may_use_table() {
        return;
    }
    let endpoint = table::endpoint(fd);
    let Ok(status) = endpoint.raw_status() else {
        return;
    };
    if State::from_raw(status.state) != State::Connecting {
        table::set(fd, Role::Endpoint);
        let peer = status
            .peer
            .get()
            .or_else(|| socket::destination(endpoint, status.family));
        let transport = peer.map_or(settings().default_transport(), |p| settings().transport(p));
        let error = (status.error != 0).then_some(Errno(status.error as c_int));
        outcome(endpoint, Action::Connect, peer, transport, error);
    }
}

/// Reports a client, which has an `endpoint` if it came over RDMA.
pub fn accepted(listener: RawFd, endpoint: Option<RawFd>, peer: Option<SocketAddr>) {
    if !settings().verbose {
        return;
    }
    let tell = |message: fmt::Arguments<'_>| tell(Action::Accept, peer, message);
    match table::endpoint(endpoint.unwrap_or(listener)).raw_status() {
        Ok(status) if endpoint.is_some() => tell(format_args!("RDMA on {}", DeviceName(&status))),
        Ok(status) if status.transports & sys::RDMAFD_TRANSPORT_RDMA == 0 => {
            tell(format_args!("TCP: the listener has no RDMA"));
        }
        _ => tell(format_args!("TCP: the client did not connect over RDMA")),
    }
}

pub fn note_orphan(Errno(code): Errno) {
    OBSTACLE.store(code, Relaxed);
}

/// Reports a connect or a listen on a socket that has no endpoint, and refuses it if the rules do.
pub fn orphan(action: Action, address: SocketAddr) -> Result<()> {
    let cause = match OBSTACLE.load(Relaxed) {
        libc::ENOENT | libc::ENODEV | libc::ENXIO => {
            "there is no /dev/rdmafd; run `modprobe rdmafd`"
        }
        libc::EACCES | libc::EPERM => "this process may not use /dev/rdmafd; see `rdmafd doctor`",
        code => describe(Errno(code)),
    };
    if settings().transport(address) == Transport::Rdma {
        tell(
            action,
            Some(address),
            format_args!("RDMA is required, but {cause}"),
        );
        return Err(Errno(libc::ENODEV));
    }
    if settings().verbose {
        tell(action, Some(address), format_args!("TCP: {cause}"));
    }
    Ok(())
}
