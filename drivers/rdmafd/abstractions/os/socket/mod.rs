// SPDX-License-Identifier: GPL-2.0

//! IP sockets, used from the kernel on behalf of the process that owns them.

mod control;
mod guard;
pub(crate) mod hold;
mod io;
pub(crate) mod ipsec;
pub(crate) mod lookup;
mod raw;

pub(crate) use io::message;
pub(super) use raw::KernelSocket;

use super::{
    c,
    task::{Net, User},
    wait::{events, Head},
};
use core::{
    marker::PhantomData,
    net::SocketAddr,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    fs::{file::flags::O_NONBLOCK, File, LocalFile},
    prelude::*,
    sync::aref::ARef,
};
use raw::{connect, name};

/// A TCP socket.
///
/// # Invariants
///
/// `raw` is the socket of `file`, which keeps it alive.
#[derive(Clone)]
pub(crate) struct Socket {
    file: ARef<File>,
    raw: *mut c::socket,
}

// SAFETY: A socket has its own locks.
unsafe impl Send for Socket {}
// SAFETY: As above.
unsafe impl Sync for Socket {}

impl Socket {
    /// The caller's descriptor `fd`, if it is a TCP socket.
    pub(crate) fn from_fd(fd: u32) -> Result<Self> {
        let file = LocalFile::fget(fd)?;
        // SAFETY: The file is alive, and keeps its socket alive. A socket has no position, so it
        // is never under `fdget_pos`.
        unsafe {
            let raw = NonNull::new(c::sock_from_file(file.as_ptr()))
                .ok_or(ENOTSOCK)?
                .as_ptr();
            if (*raw).sk.is_null() || !c::rdmafd_sk_is_tcp((*raw).sk) {
                return Err(EPROTOTYPE);
            }
            let file = LocalFile::assume_no_fdget_pos(file);
            Ok(Self { file, raw })
        }
    }

    /// A new socket, as if the caller had made it in `net`.
    pub(crate) fn new(net: &Net, family: u16) -> Result<Self> {
        let (family, kind) = (family.into(), c::C_SOCK_STREAM as c_int);
        let mut raw = ptr::null_mut();
        // SAFETY: The namespace is alive, and the socket takes its own reference.
        unsafe {
            to_result(c::__sock_create(net.as_raw(), family, kind, 0, &mut raw, 0))?;
            Self::open(raw)
        }
    }

    /// # Safety
    ///
    /// `raw` must be a TCP socket that has no file. It is released on failure.
    unsafe fn open(raw: *mut c::socket) -> Result<Self> {
        // SAFETY: The new file's reference is ours, and it is not under `fdget_pos`.
        let file = unsafe {
            let file = from_err_ptr(c::sock_alloc_file(raw, 0, ptr::null()))?;
            ARef::from_raw(NonNull::new_unchecked(file.cast()))
        };
        Ok(Self { file, raw })
    }

    pub(crate) fn into_file(self) -> ARef<File> {
        self.file
    }

    pub(super) fn as_raw(&self) -> *mut c::socket {
        self.raw
    }

    fn as_file(&self) -> *mut c::file {
        self.file.as_ptr()
    }

    pub(crate) fn inode_number(&self) -> u64 {
        // SAFETY: The file is alive, and keeps its inode, whose number never changes.
        unsafe { c::rdmafd_inode_number((*self.as_file()).f_inode) }
    }

    /// Sets or clears `O_NONBLOCK` on its file.
    pub(crate) fn set_nonblocking(&self, nonblocking: bool) {
        let (file, flag) = (self.as_file(), if nonblocking { O_NONBLOCK } else { 0 });
        // SAFETY: The file is alive, and its flags change under `f_lock`.
        unsafe {
            c::spin_lock(&raw mut (*file).f_lock);
            (*file).f_flags = (*file).f_flags & !O_NONBLOCK | flag;
            c::spin_unlock(&raw mut (*file).f_lock);
        }
    }

    fn sk(&self) -> *mut c::sock {
        // SAFETY: The socket is alive, and keeps its `sk` until it is released.
        unsafe { (*self.raw).sk }
    }

    /// Whether it is of `family`, in `net`, and neither connected nor listening.
    pub(crate) fn is_fresh(&self, net: &Net, family: u16) -> bool {
        // SAFETY: The socket is alive.
        unsafe {
            c::rdmafd_sock_net(self.sk()) == net.as_raw()
                && c::rdmafd_sk_family(self.sk()) == family.into()
                && c::rdmafd_sk_state(self.sk()) == c::C_TCP_CLOSE
        }
    }

    /// Whether `connect` may start a new connection.
    pub(crate) fn is_unconnected(&self) -> bool {
        // SAFETY: The socket is alive. The state is one word, and the answer a hint.
        unsafe { (&raw const (*self.raw).state).read_volatile() == c::C_SS_UNCONNECTED }
    }

    pub(crate) fn is_listening(&self) -> bool {
        // SAFETY: The socket is alive.
        unsafe { c::rdmafd_sk_state(self.sk()) == c::C_TCP_LISTEN }
    }

    /// The index of the interface that it is bound to, or zero.
    pub(crate) fn interface(&self) -> u32 {
        // SAFETY: The socket is alive.
        unsafe { c::rdmafd_sk_bound_dev_if(self.sk()) as u32 }
    }

    /// Its owner, as TCP's rules for sharing a port see it.
    pub(crate) fn user(&self) -> User {
        // SAFETY: The socket is alive.
        User::from_raw(unsafe { c::rdmafd_sk_uid(self.sk()) })
    }

    pub(crate) fn is_v6only(&self) -> bool {
        // SAFETY: The socket is alive.
        unsafe { c::rdmafd_ipv6_only_sock(self.sk()) }
    }

    pub(crate) fn reuses_port(&self) -> bool {
        // SAFETY: The socket is alive.
        unsafe { c::rdmafd_sk_reuseport(self.sk()) }
    }

    /// Takes the pending error.
    pub(crate) fn take_error(&self) -> Result {
        // SAFETY: The socket is alive.
        to_result(unsafe { c::rdmafd_sock_error(self.sk()) })
    }

    /// Resets its connection as `ss -K` does, or fails with `ENOTCONN`.
    pub(crate) fn abort(&self) -> Result {
        // SAFETY: The socket is alive, and is a TCP one, whose protocol always has `diag_destroy`.
        to_result(unsafe { c::rdmafd_sk_destroy(self.sk(), c::ECONNABORTED as c_int) })
            .map_err(|_| ENOTCONN)
    }

    pub(crate) fn local_address(&self) -> Result<SocketAddr> {
        // SAFETY: The socket is alive.
        unsafe { name(self.raw, c::kernel_getsockname) }
    }

    pub(crate) fn peer_address(&self) -> Result<SocketAddr> {
        // SAFETY: The socket is alive.
        unsafe { name(self.raw, c::kernel_getpeername) }
    }

    /// The peer of a socket just accepted, which `accept(2)` reports even if it has reset since.
    fn accepted_peer(&self) -> Result<SocketAddr> {
        /// # Safety
        ///
        /// As for `kernel_getpeername`.
        unsafe extern "C" fn get(socket: *mut c::socket, address: *mut c::sockaddr) -> c_int {
            // SAFETY: The socket is alive, and its operations are static.
            unsafe {
                (*(*socket).ops)
                    .getname
                    .map_or(EINVAL.to_errno(), |get| get(socket, address, 2))
            }
        }

        // SAFETY: The socket is alive.
        unsafe { name(self.raw, get) }
    }

    /// As `connect(2)`, but for the security modules' hook.
    pub(crate) fn connect(&self, peer: SocketAddr, nonblocking: bool) -> Result {
        // SAFETY: The socket is alive.
        unsafe { connect(self.raw, peer, if nonblocking { O_NONBLOCK } else { 0 }) }
    }

    /// Takes a waiting connection and its peer's address, or fails with `EAGAIN`.
    pub(crate) fn accept(&self) -> Result<(Self, SocketAddr)> {
        // This saves making a socket for nothing.
        if self.poll() & events::READABLE == 0 {
            return Err(EAGAIN);
        }
        let mut raw = ptr::null_mut();
        // SAFETY: The socket is alive, and the new one is ours.
        let accepted = unsafe {
            to_result(c::kernel_accept(self.raw, &mut raw, O_NONBLOCK as c_int))?;
            Self::open(raw)
        }?;
        let peer = accepted.accepted_peer()?;
        Ok((accepted, peer))
    }

    /// `how` is the argument of `shutdown(2)`.
    pub(crate) fn shutdown(&self, how: u32) -> Result {
        // SAFETY: The socket is alive, and checks `how`.
        to_result(unsafe { c::kernel_sock_shutdown(self.raw, how) })
    }

    /// Its readiness.
    pub(crate) fn poll(&self) -> u32 {
        // SAFETY: The file is alive, and without a table nothing is registered.
        unsafe { c::rdmafd_vfs_poll(self.as_file(), ptr::null_mut()) }
    }

    /// Has the caller of `poll` on another file woken by this socket too.
    ///
    /// # Safety
    ///
    /// `table` must be null or valid. The socket must be kept until that other file is released,
    /// which is when its last waiter has left.
    pub(super) unsafe fn register(&self, table: *mut c::poll_table) {
        // SAFETY: The file is alive, and the caller vouches for the rest.
        unsafe { c::rdmafd_vfs_poll(self.as_file(), table) };
    }

    /// Has the socket's events raise `SIGIO` for another file too, or stops that.
    ///
    /// # Safety
    ///
    /// `file` must be alive, and this must be turned off again before it is freed.
    pub(super) unsafe fn set_async(&self, fd: c_int, file: *mut c::file, on: c_int) -> Result {
        // SAFETY: The socket is alive, and its list and its flag change under its lock.
        to_result(unsafe {
            let list = &raw mut (*self.raw).wq.fasync_list;
            c::rdmafd_lock_sock(self.sk());
            let status = c::fasync_helper(fd, file, on, list);
            c::rdmafd_sock_valbool_flag(self.sk(), c::C_SOCK_FASYNC, !(*list).is_null());
            c::release_sock(self.sk());
            status
        })
    }

    /// The queue that the socket wakes.
    pub(crate) fn waiters(&self) -> Head<'_> {
        // SAFETY: The queue is part of the socket, which `self` keeps alive.
        Head(unsafe { &raw mut (*self.raw).wq.wait }, PhantomData)
    }
}
