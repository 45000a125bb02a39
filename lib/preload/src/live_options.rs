// SPDX-License-Identifier: MIT OR Apache-2.0

//! The socket options whose answers depend on the state of the connection.
//!
//! While RDMA carries the stream, the [`Store`] is a socket that has never connected. This file
//! gives the answers that a connected one would.

use std::ffi::c_int;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use rdmafd::status::State;
use rdmafd::{sockaddr, sys, Direction, Endpoint, Errno, Opt};

use crate::process::is_sandboxed;
use crate::raw::Output;
use crate::store::Store;
use crate::tcp_info::{self, TcpState};
use crate::Result;

// From <linux/in.h> and <linux/tcp.h>.
const IP_PROTOCOL: c_int = 52;
const TCP_FASTOPEN_NO_COOKIE: c_int = 34;
const TCP_ZEROCOPY_RECEIVE: c_int = 35;

/// The send buffer that TCP gives a new connection: twice its first window of ten segments, with
/// the kernel's overhead for each.
const FIRST_SEND_BUFFER: u64 = 2 * 10 * 4352;

/// Fails if TCP would refuse to set this option in the endpoint's state, and the store would not.
pub fn check_settable(endpoint: Endpoint<'_>, level: c_int, name: c_int) -> Result<()> {
    let (while_listening, errno) = match (level, name) {
        (IPPROTO_TCP, libc::TCP_FASTOPEN | TCP_FASTOPEN_NO_COOKIE) => (true, libc::EINVAL),
        (IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT) => (false, libc::EINVAL),
        (IPPROTO_TCP, libc::TCP_QUEUE_SEQ) => (false, libc::EPERM),
        (IPPROTO_IPV6, libc::IPV6_V6ONLY) => (false, libc::EINVAL),
        _ => return Ok(()),
    };
    let status = endpoint.raw_status()?;
    match TcpState::of(&status) {
        _ if level == IPPROTO_IPV6 && status.family != libc::AF_INET6 as u32 => Ok(()),
        None | Some(TcpState::Close) => Ok(()),
        Some(TcpState::Listen) if while_listening => Ok(()),
        Some(_) => Err(Errno(errno)),
    }
}

/// The endpoint's status, if RDMA carries its stream or did so until it ended.
pub fn established(endpoint: Endpoint<'_>) -> Result<Option<sys::rdmafd_status>> {
    let status = endpoint.raw_status()?;
    let state = State::from_raw(status.state);
    Ok(matches!(state, State::Connected | State::Closed | State::Failed).then_some(status))
}

/// `SO_SNDBUF` or `SO_RCVBUF`. Unless the program has fixed the size, it follows the ring's.
fn buffer_size(store: &Store<'_>, direction: Direction) -> Result<Option<u64>> {
    let (name, least) = match direction {
        Direction::Send => (libc::SO_SNDBUF, FIRST_SEND_BUFFER),
        Direction::Receive => (libc::SO_RCVBUF, 0),
    };
    match established(store.endpoint)? {
        Some(status) if !store.has_fixed_buffer(direction)? => {
            // TCP reports twice the payload, to allow for its bookkeeping.
            let ring = 2 * u64::from(status.directions[direction as usize].ring_size);
            Ok(Some(store.number(SOL_SOCKET, name)?.max(least).max(ring)))
        }
        _ => Ok(None),
    }
}

/// The value of an integer option, or `None` if the store has the right one.
fn number(store: &Store<'_>, level: c_int, name: c_int) -> Result<Option<u64>> {
    let endpoint = store.endpoint;
    let state = || endpoint.raw_status().map(|status| TcpState::of(&status));
    Ok(match (level, name) {
        (SOL_SOCKET, libc::SO_ERROR) => Some(endpoint.option(Opt::Error)?),
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => Some((state()? == Some(TcpState::Listen)).into()),
        (SOL_SOCKET, libc::SO_SNDBUF) => buffer_size(store, Direction::Send)?,
        (SOL_SOCKET, libc::SO_RCVBUF) => buffer_size(store, Direction::Receive)?,
        (SOL_SOCKET, libc::SO_PEEK_OFF) if established(endpoint)?.is_some() => {
            Some(endpoint.option(Opt::PeekOffset)?).filter(|&at| at != sys::RDMAFD_UNSET.into())
        }
        // Completions are reaped by the thread that waits for them.
        (SOL_SOCKET, libc::SO_INCOMING_CPU)
            if !is_sandboxed() && established(endpoint)?.is_some() =>
        {
            // SAFETY: This has no preconditions.
            u64::try_from(unsafe { libc::sched_getcpu() }).ok()
        }
        // On a TCP socket, this gives the local port for as long as the socket holds it.
        (IPPROTO_IP, IP_PROTOCOL) => match state()? {
            None => None,
            Some(TcpState::Close) => Some(0),
            Some(_) => Some(endpoint.local_addr()?.port().into()),
        },
        _ => None,
    })
}

/// `SO_PEERNAME`, which refuses a buffer that is longer than the address.
fn peer_name(endpoint: Endpoint<'_>, output: Output, room: usize) -> Result<()> {
    let status = endpoint.raw_status()?;
    let peer = sockaddr::encode(status.peer.get().ok_or(Errno(libc::ENOTCONN))?);
    if room > peer.len() {
        return Err(Errno(libc::EINVAL));
    }
    output.put_option(&peer);
    Ok(())
}

/// `IPV6_PATHMTU`, which gives an empty address and then the MTU.
fn path_mtu(store: &Store<'_>, output: Output, room: usize) -> Result<()> {
    const ADDRESS: usize = size_of::<libc::sockaddr_in6>();
    let mut info = [0; ADDRESS + size_of::<u32>()];
    if room < info.len() {
        return Err(Errno(libc::EINVAL));
    }
    let mtu = store.number(IPPROTO_IPV6, libc::IPV6_MTU)? as u32;
    info[ADDRESS..].copy_from_slice(&mtu.to_ne_bytes());
    output.put_option(&info);
    Ok(())
}

/// Serves getsockopt(2) if the answer depends on the connection, and returns whether it did.
///
/// `room` is the size of the program's buffer.
pub fn get(
    store: &Store<'_>,
    level: c_int,
    name: c_int,
    output: Output,
    room: usize,
) -> Result<bool> {
    let endpoint = store.endpoint;
    let connection = || {
        let status = endpoint.raw_status()?;
        let state = TcpState::of(&status).filter(|&state| state != TcpState::Listen);
        Ok(state.map(|_| status.family as c_int))
    };
    match (level, name) {
        (IPPROTO_TCP, libc::TCP_INFO) => tcp_info::get(store, output)?,
        (SOL_SOCKET, libc::SO_PEERNAME) if connection()?.is_some() => {
            peer_name(endpoint, output, room)?
        }
        (IPPROTO_IPV6, libc::IPV6_PATHMTU) if connection()? == Some(libc::AF_INET6) => {
            path_mtu(store, output, room)?
        }
        // The store would report for ever that nothing has arrived.
        (IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE) if established(endpoint)?.is_some() => {
            return Err(Errno(libc::EOPNOTSUPP));
        }
        _ => {
            let Some(value) = number(store, level, name)? else {
                return Ok(false);
            };
            output.put_option(&(value as c_int).to_ne_bytes());
        }
    }
    Ok(true)
}
