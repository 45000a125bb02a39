// SPDX-License-Identifier: GPL-2.0

//! TCP sockets that have no file yet.

use super::{
    super::{task::Net, wait::events},
    c,
    raw::{name, Side},
    Socket,
};
use core::{
    mem::{zeroed, ManuallyDrop},
    net::SocketAddr,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    fs::file::flags::O_NONBLOCK,
    prelude::*,
    sync::aref::ARef,
};

/// A TCP socket that has just been made or accepted.
///
/// # Invariants
///
/// It is the only owner of the socket, which has no file and has not been upgraded.
pub(crate) struct NewSocket(*mut c::socket);

impl NewSocket {
    /// A new socket, as if the caller had made it in `net`.
    pub(crate) fn new(net: &Net, family: u16) -> Result<Self> {
        let (family, kind) = (family.into(), c::C_SOCK_STREAM as c_int);
        let mut raw = ptr::null_mut();
        // SAFETY: The namespace is alive, and the socket takes its own reference.
        to_result(unsafe { c::__sock_create(net.as_raw(), family, kind, 0, &mut raw, 0) })?;
        let this = Self(raw);
        // A security module or a BPF program may have chosen another protocol.
        // SAFETY: The socket is alive, and has its `sk`.
        let is_tcp = unsafe { c::rdmafd_sk_is_tcp((*raw).sk) };
        is_tcp.then_some(this).ok_or(EPROTOTYPE)
    }

    pub(in crate::abstractions) fn as_raw(&self) -> *mut c::socket {
        self.0
    }

    /// Gives it the number by which `/proc/PID/fd` will name it.
    pub(crate) fn set_inode_number(&self, number: u64) {
        // SAFETY: By the invariant, nobody else can reach the inode.
        unsafe { c::rdmafd_set_inode_number(c::rdmafd_socket_inode(self.0), number) };
    }

    fn name(&self, side: Side) -> Result<SocketAddr> {
        // SAFETY: The socket is alive, and has TCP's operations.
        unsafe { name(self.0, &*(*self.0).ops, side) }
    }

    /// The local address of an accepted socket, and its peer's.
    pub(crate) fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        Ok((self.name(Side::Local)?, self.name(Side::LastPeer)?))
    }

    /// Gives it a file.
    pub(crate) fn open(self) -> Result<Socket> {
        let raw = ManuallyDrop::new(self).0;
        // SAFETY: The file takes the socket over, which is released if there can be none. The new
        // file's reference is ours, and it is not under `fdget_pos`.
        unsafe {
            let file = from_err_ptr(c::sock_alloc_file(raw, 0, ptr::null()))?;
            Socket::of_file(raw, ARef::from_raw(NonNull::new_unchecked(file.cast())))
        }
    }

    /// Moves its connection and its options to another socket.
    ///
    /// # Safety
    ///
    /// `to` must be a socket of the same kind that has no `sk`, and that nobody else can reach.
    pub(in crate::abstractions) unsafe fn graft(self, to: *mut c::socket) {
        // SAFETY: Both sockets are ours alone. The stack reaches an `sk`'s socket under its lock or
        // under RCU, which the old socket's inode outlasts. Without an `sk`, a release does nothing.
        unsafe {
            let sk = (&raw mut (*self.0).sk).replace(ptr::null_mut());
            c::rdmafd_lock_sock(sk);
            c::rdmafd_sock_graft(sk, to);
            (*to).state = (*self.0).state;
            c::release_sock(sk);
            c::rdmafd_socket_set_flag(to, c::C_SOCK_SUPPORT_ZC as c_int);
        }
    }
}

impl Drop for NewSocket {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the socket is ours.
        unsafe { c::sock_release(self.0) };
    }
}

impl Socket {
    /// Takes a waiting connection, or fails with `EAGAIN`. It is `kernel_accept`, but for TCP's own
    /// operations.
    pub(crate) fn accept(&self) -> Result<NewSocket> {
        // This saves making a socket for nothing.
        if self.poll() & events::READABLE == 0 {
            return Err(EAGAIN);
        }
        let (plain, mut raw) = (self.plain(), ptr::null_mut());
        let (kind, protocol) = (c::C_SOCK_STREAM as c_int, c::SOL_TCP as c_int);
        let accept = plain.accept.ok_or(EOPNOTSUPP)?;
        // SAFETY: The listener is alive, and zero is valid for every field of the argument. The new
        // socket is ours, and holds a reference to the module of its operations once it has those.
        unsafe {
            to_result(c::sock_create_lite(
                self.family().into(),
                kind,
                protocol,
                &mut raw,
            ))?;
            let accepted = NewSocket(raw);
            let mut argument: c::proto_accept_arg = zeroed();
            (argument.flags, argument.kern) = (O_NONBLOCK as c_int, true);
            to_result(accept(self.raw, raw, ptr::from_mut(&mut argument).cast()))?;
            c::rdmafd_get_module(plain.owner);
            (*raw).ops = plain;
            Ok(accepted)
        }
    }
}
