// SPDX-License-Identifier: GPL-2.0

//! Calls that any `struct socket` takes, and sockets that have no file.

use super::super::{address::RawAddress, c, inode::THIS_MODULE, task::Net};
use crate::protocol::endpoint::address::family;
use core::{mem::zeroed, net::SocketAddr, ptr};
use kernel::{error::to_result, prelude::*};

/// TCP's operations if `operations` are those of an upgraded socket, and otherwise the same ones.
///
/// # Safety
///
/// `operations` must be valid.
pub(in crate::abstractions) unsafe fn underlying(
    operations: *const c::proto_ops,
) -> *const c::proto_ops {
    // SAFETY: By this function's contract.
    let (owner, family) = unsafe { ((*operations).owner, (*operations).family as u32) };
    match family {
        _ if owner != THIS_MODULE => operations,
        c::AF_INET => &raw const c::inet_stream_ops,
        _ => &raw const c::inet6_stream_ops,
    }
}

/// Which address `getname` is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Local = 0,
    Peer = 1,
    /// The peer as `accept(2)` reports it, even if that has reset the connection since.
    LastPeer = 2,
}

/// # Safety
///
/// `socket` must be alive, and `operations` must be those of its protocol.
pub(super) unsafe fn name(
    socket: *mut c::socket,
    operations: &c::proto_ops,
    side: Side,
) -> Result<SocketAddr> {
    let get = operations.getname.ok_or(EOPNOTSUPP)?;
    // SAFETY: Zero is a valid storage, and any address fits it.
    unsafe {
        let mut storage: c::__kernel_sockaddr_storage = zeroed();
        to_result(get(
            socket,
            ptr::from_mut(&mut storage).cast(),
            side as c_int,
        ))?;
        RawAddress::read(&storage).ok_or(EAFNOSUPPORT)
    }
}

/// A socket of the kernel's own.
///
/// # Invariants
///
/// It owns `raw`, which is an IP socket in `_net` and holds no reference to that itself.
pub(in crate::abstractions) struct KernelSocket {
    raw: *mut c::socket,
    _net: Net,
}

// SAFETY: A socket has its own locks, and may be released from any thread.
unsafe impl Send for KernelSocket {}
// SAFETY: As above.
unsafe impl Sync for KernelSocket {}

impl KernelSocket {
    /// `kind` is `SOCK_STREAM` or `SOCK_DGRAM`. The socket is of the family of `address`.
    pub(in crate::abstractions) fn new(net: &Net, address: SocketAddr, kind: u32) -> Result<Self> {
        let (family, kind) = (family(&address).into(), kind as c_int);
        let mut raw = ptr::null_mut();
        // SAFETY: The namespace is alive, and the socket that is made is ours.
        to_result(unsafe { c::sock_create_kern(net.as_raw(), family, kind, 0, &mut raw) })?;
        Ok(Self {
            raw,
            _net: net.clone(),
        })
    }

    /// # Safety
    ///
    /// The option must read its value as a plain `int`, and nothing else.
    pub(super) unsafe fn set(&self, level: u32, name: u32, mut value: u32) -> Result {
        let (level, name, length) = (level as c_int, name as c_int, size_of::<u32>() as c_int);
        // SAFETY: The socket is alive, and the value is valid for its length.
        to_result(unsafe {
            let value = c::rdmafd_kernel_sockptr(ptr::from_mut(&mut value).cast());
            c::do_sock_setsockopt(self.raw, false, level, name, value, length)
        })
    }

    pub(super) fn bind(&self, address: SocketAddr) -> Result {
        let mut address = RawAddress::from(address);
        // SAFETY: The socket is alive, and the address is valid for its length.
        to_result(unsafe { c::kernel_bind(self.raw, address.as_ptr(), RawAddress::LENGTH) })
    }

    /// Never waits.
    pub(in crate::abstractions) fn connect(&self, peer: SocketAddr) -> Result {
        let (mut peer, flags) = (RawAddress::from(peer), c::O_NONBLOCK as c_int);
        // SAFETY: The socket is alive, and the address is valid for its length.
        to_result(unsafe { c::kernel_connect(self.raw, peer.as_ptr(), RawAddress::LENGTH, flags) })
    }

    pub(super) fn local_address(&self) -> Result<SocketAddr> {
        // SAFETY: By the invariant, the socket is alive.
        unsafe { name(self.raw, &*(*self.raw).ops, Side::Local) }
    }

    pub(in crate::abstractions) fn sk(&self) -> *mut c::sock {
        // SAFETY: The socket is alive, and keeps its `sk` until it is released.
        unsafe { (*self.raw).sk }
    }
}

impl Drop for KernelSocket {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the socket is ours, and its namespace is still alive.
        unsafe { c::sock_release(self.raw) };
    }
}
