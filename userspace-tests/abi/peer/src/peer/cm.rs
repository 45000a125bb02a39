// SPDX-License-Identifier: MIT OR Apache-2.0

//! Safe wrappers of librdmacm's identifiers and events.

use std::ffi::c_int;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::time::Duration;
use std::{mem, ptr, slice};

use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use rdmafd_harness::{eventually, required, wait_limit};
use socket2::SockAddr;

use super::wire::REJECTION_MAGIC;

/// rdma_cm misses a neighbour's answer that comes at once, and finds it only when this time is up.
const RESOLVE_MILLISECONDS: c_int = 100;

/// Whether the lab's devices are iWARP's.
pub fn is_iwarp() -> bool {
    required::<String>("DRIVER") == "siw"
}

/// The result of a call that returns -1 and sets errno, or returns the errno.
pub fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(result)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The result of a call that returns null and sets errno.
pub fn created<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() {
        return Err(io::Error::last_os_error());
    }
    Ok(object)
}

/// Waits for input on any of `fds`, and says which have some.
pub fn readable<const N: usize>(fds: [RawFd; N], timeout: Duration) -> [bool; N] {
    let mut polls = fds.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    let milliseconds = timeout.as_micros().div_ceil(1000) as c_int;
    // SAFETY: `polls` has `N` entries.
    unsafe { libc::poll(polls.as_mut_ptr(), N as _, milliseconds) };
    polls.map(|poll| poll.revents != 0)
}

/// A copy of a connection manager's event.
pub struct CmEvent {
    pub kind: rdma_cm_event_type::Type,
    /// For a rejection, the connection manager's reason.
    pub status: c_int,
    pub private: Vec<u8>,
    id: *mut rdma_cm_id,
}

/// An identifier with an event channel of its own.
///
/// # Invariants
///
/// `channel` is live, and `raw` is a live identifier on it; it is null only during construction.
pub struct Id {
    channel: *mut rdma_event_channel,
    raw: *mut rdma_cm_id,
}

// SAFETY: librdmacm's objects belong to no thread.
unsafe impl Send for Id {}

impl Id {
    fn channel() -> io::Result<Self> {
        // SAFETY: No preconditions.
        let channel = created(unsafe { rdma_create_event_channel() })?;
        Ok(Self {
            channel,
            raw: ptr::null_mut(),
        })
    }

    fn new() -> io::Result<Self> {
        let mut id = Self::channel()?;
        let space = if is_iwarp() {
            rdma_port_space::RDMA_PS_TCP
        } else {
            rdma_port_space::RDMA_PS_IB
        };
        // SAFETY: The channel is live, and `id.raw` is writable.
        check(unsafe { rdma_create_id(id.channel, &mut id.raw, ptr::null_mut(), space) })?;
        Ok(id)
    }

    /// Makes an identifier with a route.
    pub fn resolve(from: IpAddr, to: SocketAddr) -> io::Result<Self> {
        let id = Self::new()?;
        let ends = [SocketAddr::new(from, 0), to].map(SockAddr::from);
        let [from, to] = ends.each_ref().map(|end| end.as_ptr().cast_mut().cast());
        eventually("the address is resolved", || {
            // SAFETY: The identifier is live, and the call only reads the addresses.
            check(unsafe { rdma_resolve_addr(id.raw, from, to, RESOLVE_MILLISECONDS) }).unwrap();
            id.event().unwrap().kind == RDMA_CM_EVENT_ADDR_RESOLVED
        });
        // SAFETY: The identifier is live.
        check(unsafe { rdma_resolve_route(id.raw, wait_limit().as_millis() as c_int) })?;
        id.expect(RDMA_CM_EVENT_ROUTE_RESOLVED)?;
        Ok(id)
    }

    /// Makes an identifier that listens on `address`.
    pub fn listen(address: SocketAddr) -> io::Result<Self> {
        let id = Self::new()?;
        let address = SockAddr::from(address);
        // SAFETY: The identifier is live, and the call only reads the address.
        check(unsafe { rdma_bind_addr(id.raw, address.as_ptr().cast_mut().cast()) })?;
        // SAFETY: The identifier is live.
        check(unsafe { rdma_listen(id.raw, 16) })?;
        Ok(id)
    }

    /// Waits for a request to this listener, and gives its identifier and private data.
    pub fn request(&self) -> io::Result<(Self, Vec<u8>)> {
        let mut id = Self::channel()?;
        let event = self.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?;
        id.raw = event.id;
        // SAFETY: A request's identifier is new and ours, and its event has been acknowledged.
        check(unsafe { rdma_migrate_id(id.raw, id.channel) })?;
        Ok((id, event.private))
    }

    pub fn raw(&self) -> *mut rdma_cm_id {
        self.raw
    }

    pub fn fd(&self) -> RawFd {
        // SAFETY: The channel is live.
        unsafe { (*self.channel).fd }
    }

    /// Sends a request or a reply.
    ///
    /// It allows the other side no retry when a receive is missing, which the protocol rules out.
    pub fn greet(&self, private: &[u8], initiator: bool) -> io::Result<()> {
        // SAFETY: The structure is plain data.
        let mut parameters: rdma_conn_param = unsafe { mem::zeroed() };
        parameters.private_data = private.as_ptr().cast();
        parameters.private_data_len = private.len() as u8;
        parameters.retry_count = 7;
        // Used only if there is no queue pair. The other side refuses a number that it has seen.
        parameters.qp_num = 0x80_0000 + self.fd() as u32;
        let call = if initiator { rdma_connect } else { rdma_accept };
        // SAFETY: The identifier is live, and `private` outlasts the call.
        check(unsafe { call(self.raw, &mut parameters) })
    }

    pub fn reject(&self, private: &[u8]) -> io::Result<()> {
        // SAFETY: The identifier is live, and `private` outlasts the call.
        check(unsafe { rdma_reject(self.raw, private.as_ptr().cast(), private.len() as u8) })
    }

    pub fn disconnect(&self) {
        // SAFETY: The identifier is live. The call fails harmlessly if it is not connected.
        unsafe { rdma_disconnect(self.raw) };
    }

    pub fn event(&self) -> io::Result<CmEvent> {
        if readable([self.fd()], wait_limit()) == [false] {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut raw = ptr::null_mut();
        // SAFETY: The channel is live, and `raw` is writable.
        check(unsafe { rdma_get_cm_event(self.channel, &mut raw) })?;
        // SAFETY: The event and its private data are valid until it is acknowledged, and in this
        // port space its parameters are those of a connection.
        unsafe {
            let parameters = (*raw).param.conn;
            let private = match parameters.private_data.cast::<u8>() {
                data if data.is_null() => Vec::new(),
                data => slice::from_raw_parts(data, parameters.private_data_len.into()).to_vec(),
            };
            let event = CmEvent {
                kind: (*raw).event,
                status: (*raw).status,
                private,
                id: (*raw).id,
            };
            rdma_ack_cm_event(raw);
            Ok(event)
        }
    }

    pub fn expect(&self, kind: rdma_cm_event_type::Type) -> io::Result<CmEvent> {
        let event = self.event()?;
        if event.kind != kind {
            return Err(io::Error::other(format!(
                "rdma_cm event {}, not {kind}",
                event.kind
            )));
        }
        Ok(event)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: Both are ours, and every event has been acknowledged.
        unsafe {
            if !self.raw.is_null() {
                rdma_destroy_id(self.raw);
            }
            rdma_destroy_event_channel(self.channel);
        }
    }
}

/// Requests that have been answered, and stay open until this is dropped.
pub struct HalfOpen {
    /// The private data of each rejection.
    pub rejections: Vec<Vec<u8>>,
    _ids: Vec<Id>,
}

/// Sends all the `requests` at once, and never acknowledges a reply.
pub fn half_open(from: IpAddr, to: SocketAddr, requests: &[Vec<u8>]) -> io::Result<HalfOpen> {
    let ids = requests
        .iter()
        .map(|_| Id::resolve(from, to))
        .collect::<io::Result<Vec<_>>>()?;
    // For an identifier with no queue pair, librdmacm leaves the last step to its caller.
    ids.iter()
        .zip(requests)
        .try_for_each(|(id, private)| id.greet(private, true))?;
    let mut rejections = Vec::new();
    for id in &ids {
        let event = id.event()?;
        if event.kind == RDMA_CM_EVENT_REJECTED && event.private.starts_with(&REJECTION_MAGIC) {
            rejections.push(event.private);
        }
    }
    Ok(HalfOpen {
        rejections,
        _ids: ids,
    })
}
