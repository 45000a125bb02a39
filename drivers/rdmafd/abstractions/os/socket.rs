// SPDX-License-Identifier: GPL-2.0

//! IP sockets, used from the kernel on behalf of the process that owns them.

use super::{
    address::{self, RawAddress},
    c,
    task::Net,
    to_count,
    wait::{Head, PollTable},
};
use core::{
    marker::PhantomData,
    mem::zeroed,
    net::SocketAddr,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    fs::{file::flags::O_NONBLOCK, File, LocalFile},
    iov::{IovIterDest, IovIterSource},
    prelude::*,
    sync::aref::ARef,
};

/// Flags of `send` and `recv`.
pub(crate) mod message {
    use super::c;

    pub(crate) const DONTWAIT: u32 = c::MSG_DONTWAIT;
    pub(crate) const NOSIGNAL: u32 = c::MSG_NOSIGNAL;
    pub(crate) const MORE: u32 = c::MSG_MORE;
    pub(crate) const EOR: u32 = c::MSG_EOR;
    pub(crate) const PEEK: u32 = c::MSG_PEEK;
    pub(crate) const WAITALL: u32 = c::MSG_WAITALL;
    pub(crate) const TRUNC: u32 = c::MSG_TRUNC;

    /// Those that are safe to pass to a socket; others are for the kernel's own use.
    pub(super) const PLAIN: u32 =
        DONTWAIT | NOSIGNAL | MORE | EOR | PEEK | WAITALL | TRUNC | c::MSG_OOB | c::MSG_DONTROUTE;
}

/// The local address that `net` would use to reach `peer`.
pub(crate) fn route_source(net: &Net, peer: SocketAddr) -> Result<SocketAddr> {
    let (family, kind) = (address::family(&peer).into(), c::C_SOCK_DGRAM as c_int);
    let mut socket = ptr::null_mut();
    // SAFETY: The namespace outlives the socket, which is ours until it is released here.
    // Connecting a datagram socket sends nothing.
    unsafe {
        to_result(c::sock_create_kern(
            net.as_raw(),
            family,
            kind,
            0,
            &mut socket,
        ))?;
        let source = connect(socket, peer, 0).and_then(|()| name(socket, c::kernel_getsockname));
        c::sock_release(socket);
        source
    }
}

/// Whether a TCP socket in `net` has `address` already.
pub(crate) fn is_taken_by_tcp(net: &Net, address: SocketAddr) -> bool {
    let (family, kind) = (address::family(&address).into(), c::C_SOCK_STREAM as c_int);
    let (mut socket, mut raw) = (ptr::null_mut(), RawAddress::from(address));
    // SAFETY: The namespace outlives the socket, which is ours until it is released here. The
    // address is valid for its length.
    unsafe {
        if c::sock_create_kern(net.as_raw(), family, kind, 0, &mut socket) != 0 {
            return false;
        }
        let status = c::kernel_bind(socket, raw.as_ptr(), RawAddress::LENGTH);
        c::sock_release(socket);
        status == EADDRINUSE.to_errno()
    }
}

/// # Safety
///
/// `socket` must be alive.
unsafe fn connect(socket: *mut c::socket, peer: SocketAddr, flags: u32) -> Result {
    let mut peer = RawAddress::from(peer);
    // SAFETY: The address is valid for its length.
    to_result(unsafe {
        c::kernel_connect(socket, peer.as_ptr(), RawAddress::LENGTH, flags as c_int)
    })
}

/// # Safety
///
/// `socket` must be alive, and `get` must be sound to call as `kernel_getsockname` is.
unsafe fn name(
    socket: *mut c::socket,
    get: unsafe extern "C" fn(*mut c::socket, *mut c::sockaddr) -> c_int,
) -> Result<SocketAddr> {
    // SAFETY: Zero is a valid storage, and any address fits it.
    unsafe {
        let mut storage: c::__kernel_sockaddr_storage = zeroed();
        to_result(get(socket, ptr::from_mut(&mut storage).cast()))?;
        RawAddress::read(&storage).ok_or(EAFNOSUPPORT)
    }
}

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
            Self::open(raw, 0)
        }
    }

    /// # Safety
    ///
    /// `raw` must be a TCP socket that has no file. It is released on failure.
    unsafe fn open(raw: *mut c::socket, flags: u32) -> Result<Self> {
        // SAFETY: The new file's reference is ours, and it is not under `fdget_pos`.
        let file = unsafe {
            let file = from_err_ptr(c::sock_alloc_file(raw, flags as c_int, ptr::null()))?;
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

    pub(crate) fn is_bound_to_device(&self) -> bool {
        // SAFETY: The socket is alive.
        unsafe { c::rdmafd_sk_bound_dev_if(self.sk()) != 0 }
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

    pub(crate) fn local_address(&self) -> Result<SocketAddr> {
        // SAFETY: The socket is alive.
        unsafe { name(self.raw, c::kernel_getsockname) }
    }

    pub(crate) fn peer_address(&self) -> Result<SocketAddr> {
        // SAFETY: The socket is alive.
        unsafe { name(self.raw, c::kernel_getpeername) }
    }

    /// The peer of a socket just accepted, which `accept(2)` reports even if it has reset since.
    pub(crate) fn accepted_peer(&self) -> Result<SocketAddr> {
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

    /// Takes a waiting connection, or fails with `EAGAIN`. The flag is for the new socket.
    pub(crate) fn accept(&self, nonblocking: bool) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: The socket is alive, and the new one is ours.
        unsafe {
            to_result(c::kernel_accept(self.raw, &mut raw, O_NONBLOCK as c_int))?;
            Self::open(raw, if nonblocking { O_NONBLOCK } else { 0 })
        }
    }

    /// `how` is the argument of `shutdown(2)`.
    pub(crate) fn shutdown(&self, how: u32) -> Result {
        // SAFETY: The socket is alive, and checks `how`.
        to_result(unsafe { c::kernel_sock_shutdown(self.raw, how) })
    }

    /// # Safety
    ///
    /// `iter` must be valid, and of the direction that `transfer` needs.
    unsafe fn transfer(
        iter: *mut c::iov_iter,
        flags: u32,
        transfer: impl FnOnce(*mut c::msghdr) -> c_int,
    ) -> Result<usize> {
        if flags & !message::PLAIN != 0 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: Zero is valid for every field. The iterator is lent to the message, and taken
        // back advanced.
        unsafe {
            let mut header: c::msghdr = zeroed();
            header.msg_flags = flags;
            header.msg_iter = iter.read();
            let result = transfer(&mut header);
            iter.write(header.msg_iter);
            to_count(result as isize)
        }
    }

    pub(crate) fn send(&self, from: &mut IovIterSource<'_>, flags: u32) -> Result<usize> {
        // SAFETY: The socket is alive, and the iterator is a source.
        unsafe {
            Self::transfer(from.as_raw(), flags, |header| {
                c::sock_sendmsg(self.raw, header)
            })
        }
    }

    pub(crate) fn receive(&self, to: &mut IovIterDest<'_>, flags: u32) -> Result<usize> {
        // SAFETY: The socket is alive, and the iterator is a destination.
        unsafe {
            Self::transfer(to.as_raw(), flags, |header| {
                c::sock_recvmsg(self.raw, header, flags as c_int)
            })
        }
    }

    fn operations(&self) -> &c::file_operations {
        // SAFETY: An open file's operations are fixed, and outlive it.
        unsafe { &*(*self.file.as_ptr()).f_op }
    }

    /// # Safety
    ///
    /// `pipe` must be alive and unlocked.
    pub(super) unsafe fn splice_write(
        &self,
        pipe: *mut c::pipe_inode_info,
        length: usize,
        flags: c_uint,
        nonblocking: bool,
    ) -> Result<usize> {
        let splice = self.operations().splice_write.ok_or(EINVAL)?;
        let file = self.file.as_ptr();
        // SAFETY: The file is alive, and its flags change under `f_lock`. They are the only way
        // to tell a socket's splice not to block.
        to_count(unsafe {
            c::spin_lock(&raw mut (*file).f_lock);
            (*file).f_flags =
                (*file).f_flags & !O_NONBLOCK | if nonblocking { O_NONBLOCK } else { 0 };
            c::spin_unlock(&raw mut (*file).f_lock);
            splice(pipe.cast(), file, &mut 0, length, flags)
        })
    }

    /// Sends what a splice that came short has left corked.
    pub(crate) fn splice_eof(&self) {
        if let Some(splice_eof) = self.operations().splice_eof {
            // SAFETY: The file is alive.
            unsafe { splice_eof(self.file.as_ptr()) };
        }
    }

    /// Passes on an ioctl of the calling task.
    pub(crate) fn ioctl(&self, command: u32, argument: usize) -> Result<isize> {
        let operations = self.operations();
        // SAFETY: It only reads the current task.
        let compat = unsafe { c::rdmafd_in_compat_syscall() };
        let ioctl = if compat {
            operations.compat_ioctl
        } else {
            operations.unlocked_ioctl
        };
        // SAFETY: The file is alive, and checks the argument as it would any caller's.
        to_count(unsafe { ioctl.ok_or(ENOTTY)?(self.file.as_ptr(), command, argument) })
            .map(|result| result as isize)
    }

    /// Its readiness. With a table, also has the caller woken by the socket.
    ///
    /// A file that is polled this way must keep the socket until it is released.
    pub(crate) fn poll(&self, table: Option<&PollTable<'_>>) -> u32 {
        let table = table.map_or(ptr::null_mut(), |table| table.table);
        // SAFETY: The file is alive, and the table is null or valid.
        unsafe { c::rdmafd_vfs_poll(self.file.as_ptr(), table) }
    }

    /// The queue that the socket wakes.
    pub(crate) fn waiters(&self) -> Head<'_> {
        // SAFETY: The queue is part of the socket, which `self` keeps alive.
        Head(unsafe { &raw mut (*self.raw).wq.wait }, PhantomData)
    }
}
