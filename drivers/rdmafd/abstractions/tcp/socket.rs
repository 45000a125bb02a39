// SPDX-License-Identifier: GPL-2.0

//! The socket that a program holds for a TCP connection or listener.

use super::sock::Sock;
use crate::abstractions::{
    c,
    os::{address::RawAddress, inode::THIS_MODULE, wait::Head},
    to_count,
};
use core::{
    marker::PhantomData,
    mem::zeroed,
    net::SocketAddr,
    ops::Deref,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    fs::{file::flags::O_NONBLOCK, File, LocalFile},
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{atomic_load, Acquire},
        rcu,
    },
    types::Opaque,
};

/// # Safety
///
/// `socket` must be alive, and have operations.
unsafe fn operations<'a>(socket: *mut c::socket) -> &'a c::proto_ops {
    // SAFETY: A socket keeps the module of its operations loaded, and they are changed whole.
    unsafe {
        &*atomic_load(
            (&raw mut (*socket).ops).cast::<*mut c::proto_ops>(),
            Acquire,
        )
    }
}

/// # Safety
///
/// `socket` must be alive, and have operations.
pub(super) unsafe fn is_upgraded(socket: *mut c::socket) -> bool {
    // SAFETY: By this function's contract.
    unsafe { operations(socket) }.owner == THIS_MODULE
}

/// Whether it is upgraded, or is in the driver's `accept` and about to be. Only then does a socket with
/// TCP's own operations have `SOCK_CUSTOM_SOCKOPT`.
///
/// # Safety
///
/// `socket` must be alive, and have operations.
pub(super) unsafe fn is_ours(socket: *mut c::socket) -> bool {
    let tcp = [
        &raw const c::inet_stream_ops,
        &raw const c::inet6_stream_ops,
    ];
    // SAFETY: By this function's contract.
    unsafe {
        let is_flagged = c::rdmafd_socket_flag(socket, c::C_SOCK_CUSTOM_SOCKOPT as c_int);
        (is_flagged && tcp.contains(&ptr::from_ref(operations(socket)))) || is_upgraded(socket)
    }
}

/// The operations that `socket` would have if it had not been upgraded.
///
/// # Safety
///
/// `socket` must be alive, and have operations.
pub(super) unsafe fn underlying<'a>(socket: *mut c::socket) -> &'a c::proto_ops {
    // SAFETY: By this function's contract, and TCP's tables are constant.
    unsafe {
        match operations(socket) {
            other if other.owner != THIS_MODULE => other,
            ours if ours.family == c::AF_INET as c_int => &c::inet_stream_ops,
            _ => &c::inet6_stream_ops,
        }
    }
}

/// A `struct socket`. Unless they say otherwise, its methods reach TCP and not the upper-layer
/// protocol, and no security module sees them.
///
/// # Invariants
///
/// It has a file and a [`Sock`], and keeps both while it is borrowed.
#[repr(transparent)]
pub(crate) struct Socket(Opaque<c::socket>);

// SAFETY: A socket has its own locks.
unsafe impl Sync for Socket {}

impl Socket {
    /// # Safety
    ///
    /// `raw` must be as the invariant says for `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut c::socket) -> &'a Self {
        // SAFETY: By this function's contract, and `Self` is transparent.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut c::socket {
        self.0.get()
    }

    pub(super) fn tcp(&self) -> &c::proto_ops {
        // SAFETY: The socket is alive.
        unsafe { underlying(self.as_raw()) }
    }

    pub(crate) fn sock(&self) -> &Sock {
        // SAFETY: By the invariant.
        unsafe { Sock::from_raw((*self.as_raw()).sk) }
    }

    pub(super) fn raw_file(&self) -> *mut c::file {
        // SAFETY: The socket is alive.
        unsafe { (*self.as_raw()).file }
    }

    /// Whether `file` is its own.
    pub(crate) fn has_file(&self, file: &LocalFile) -> bool {
        file.as_ptr() == self.raw_file()
    }

    /// Whether its file has `O_NONBLOCK`.
    pub(crate) fn is_nonblocking(&self) -> bool {
        // SAFETY: By the invariant, the file has not been freed.
        unsafe { (&raw const (*self.raw_file()).f_flags).read_volatile() & O_NONBLOCK != 0 }
    }

    /// The number by which `/proc/PID/fd` names it.
    pub(crate) fn inode_number(&self) -> u64 {
        // SAFETY: A socket is a part of its inode.
        unsafe { c::rdmafd_inode_number(c::rdmafd_socket_inode(self.as_raw())) }
    }

    /// Changes that number, for a socket that `accept` has yet to return.
    pub(crate) fn set_inode_number(&self, number: u64) {
        // SAFETY: A socket is a part of its inode, whose number is only ever shown.
        unsafe { c::rdmafd_socket_set_number(self.as_raw(), number) };
    }

    /// Whether a `connect` would start a new connection.
    pub(crate) fn is_unconnected(&self) -> bool {
        // SAFETY: The socket is alive. The state is one word, and the answer a hint.
        unsafe { (&raw const (*self.as_raw()).state).read_volatile() == c::C_SS_UNCONNECTED }
    }

    /// Whether a `connect` has succeeded, or `accept` has returned it.
    pub(crate) fn is_connected(&self) -> bool {
        // SAFETY: The socket is alive. The state is one word, and the answer a hint.
        unsafe { (&raw const (*self.as_raw()).state).read_volatile() == c::C_SS_CONNECTED }
    }

    fn name(&self, side: c_int) -> Result<SocketAddr> {
        // SAFETY: The socket is alive, and has these operations.
        unsafe { name(self.as_raw(), self.tcp(), side) }
    }

    pub(crate) fn local_address(&self) -> Result<SocketAddr> {
        self.name(0)
    }

    pub(crate) fn peer_address(&self) -> Result<SocketAddr> {
        self.name(1)
    }

    pub(crate) fn bind(&self, target: &mut Target) -> Result {
        let (bind, (address, length)) = (self.tcp().bind.ok_or(EOPNOTSUPP)?, target.as_raw());
        // SAFETY: The socket is alive, and the address is valid for its length.
        to_result(unsafe { bind(self.as_raw(), address, length) })
    }

    pub(crate) fn connect(&self, target: &mut Target, nonblocking: bool) -> Result {
        let (connect, (address, length)) = (self.tcp().connect.ok_or(EOPNOTSUPP)?, target.as_raw());
        let flags = if nonblocking { O_NONBLOCK } else { 0 };
        // SAFETY: The socket is alive, and the address is valid for its length.
        to_result(unsafe { connect(self.as_raw(), address, length, flags as c_int) })
    }

    pub(crate) fn listen(&self, backlog: u32) -> Result {
        let listen = self.tcp().listen.ok_or(EOPNOTSUPP)?;
        // SAFETY: The socket is alive.
        to_result(unsafe { listen(self.as_raw(), backlog as c_int) })
    }

    /// `how` is the argument of `shutdown(2)`.
    pub(crate) fn shutdown(&self, how: u32) -> Result {
        let shutdown = self.tcp().shutdown.ok_or(EOPNOTSUPP)?;
        // SAFETY: The socket is alive, and checks `how`.
        to_result(unsafe { shutdown(self.as_raw(), how as c_int) })
    }

    /// Its readiness.
    pub(crate) fn poll(&self) -> u32 {
        // SAFETY: The socket and its file are alive, and without a table nothing is registered.
        self.tcp().poll.map_or(0, |poll| unsafe {
            poll(self.raw_file(), self.as_raw(), ptr::null_mut())
        })
    }

    /// The queue that the socket wakes.
    pub(crate) fn waiters(&self) -> Head<'_> {
        // SAFETY: The queue is a part of the socket.
        Head(unsafe { &raw mut (*self.as_raw()).wq.wait }, PhantomData)
    }
}

/// # Safety
///
/// `socket` must be alive, and `operations` must be those of its protocol.
pub(super) unsafe fn name(
    socket: *mut c::socket,
    operations: &c::proto_ops,
    side: c_int,
) -> Result<SocketAddr> {
    let get = operations.getname.ok_or(EOPNOTSUPP)?;
    // SAFETY: Zero is a valid storage, and any address fits it.
    unsafe {
        let mut storage: c::__kernel_sockaddr_storage = zeroed();
        to_result(get(socket, ptr::from_mut(&mut storage).cast(), side))?;
        RawAddress::read(&storage).ok_or(EAFNOSUPPORT)
    }
}

/// The address that a program has given to `bind` or `connect`.
///
/// # Invariants
///
/// `length` is at most the size of `storage`, whose other bytes are zero.
pub(crate) struct Target {
    storage: c::__kernel_sockaddr_storage,
    length: c_int,
}

impl Target {
    /// # Safety
    ///
    /// `address` must be valid for reading `length` bytes, if that is positive.
    pub(super) unsafe fn new(address: *const u8, length: c_int) -> Self {
        let length = length.clamp(0, size_of::<c::__kernel_sockaddr_storage>() as c_int);
        // SAFETY: Zero is a valid storage, as are any bytes, and both sides have `length` of them.
        unsafe {
            let mut storage: c::__kernel_sockaddr_storage = zeroed();
            let start = ptr::from_mut(&mut storage).cast::<u8>();
            start.copy_from_nonoverlapping(address, length as usize);
            Self { storage, length }
        }
    }

    pub(super) fn as_raw<T>(&mut self) -> (*mut T, c_int) {
        (ptr::from_mut(&mut self.storage).cast(), self.length)
    }

    /// Whether it is `AF_UNSPEC`, with which `connect` ends a connection.
    pub(crate) fn is_unspecified(&self) -> bool {
        // SAFETY: The storage starts with its family.
        self.length >= 2 && unsafe { ptr::from_ref(&self.storage).cast::<u16>().read() } == 0
    }

    /// Its family alone. With that, `connect` tells how a handshake has ended, but starts none: it is
    /// `EINVAL` instead.
    pub(crate) fn without_address(&self) -> Self {
        // SAFETY: The storage has more than two bytes.
        unsafe { Self::new(ptr::from_ref(&self.storage).cast(), self.length.min(2)) }
    }

    /// The address, unless TCP will refuse it for its length or its family.
    pub(crate) fn address(&self, socket: &Socket) -> Option<SocketAddr> {
        // SAFETY: The storage is valid for reading.
        let address = unsafe { RawAddress::read(&self.storage) }?;
        let (family, shortest) = match address {
            SocketAddr::V4(_) => (c::AF_INET, 16),
            SocketAddr::V6(_) => (c::AF_INET6, 24),
        };
        (u32::from(socket.sock().family()) == family && self.length >= shortest).then_some(address)
    }
}

/// Keeps a [`Socket`] open.
///
/// # Invariants
///
/// The file is that of a process's TCP socket.
#[derive(Clone)]
pub(crate) struct SocketFile(ARef<File>);

impl SocketFile {
    /// A new socket, as if the caller had called `socket(2)`.
    pub(crate) fn new(family: u16) -> Result<Self> {
        let (kind, mut raw) = (c::C_SOCK_STREAM as c_int, ptr::null_mut());
        // SAFETY: The file takes the new socket over, which is released if there can be none. The
        // new file's reference is ours, and it is not under `fdget_pos`.
        Self::checked(unsafe {
            to_result(c::sock_create(family.into(), kind, 0, &mut raw))?;
            let file = from_err_ptr(c::sock_alloc_file(raw, 0, ptr::null()))?;
            ARef::from_raw(NonNull::new_unchecked(file.cast()))
        })
    }

    /// The caller's descriptor `fd`.
    pub(crate) fn from_fd(fd: u32) -> Result<Self> {
        // SAFETY: Nothing here uses a position, and a socket has none.
        Self::checked(unsafe { LocalFile::assume_no_fdget_pos(LocalFile::fget(fd)?) })
    }

    fn checked(file: ARef<File>) -> Result<Self> {
        // SAFETY: The file is alive, and keeps its socket alive.
        let is_tcp = unsafe {
            let raw = NonNull::new(c::sock_from_file(file.as_ptr())).ok_or(ENOTSOCK)?;
            let sk = (*raw.as_ptr()).sk;
            !sk.is_null() && c::rdmafd_sk_is_tcp(sk) && !c::rdmafd_sk_is_kernels(sk)
        };
        is_tcp.then_some(Self(file)).ok_or(EPROTOTYPE)
    }

    pub(crate) fn file(&self) -> ARef<File> {
        self.0.clone()
    }

    /// Sets or clears `O_NONBLOCK`.
    pub(crate) fn set_nonblocking(&self, nonblocking: bool) {
        let (file, flag) = (self.0.as_ptr(), if nonblocking { O_NONBLOCK } else { 0 });
        // SAFETY: The file is alive, and its flags change under `f_lock`.
        unsafe {
            c::spin_lock(&raw mut (*file).f_lock);
            (*file).f_flags = (*file).f_flags & !O_NONBLOCK | flag;
            c::spin_unlock(&raw mut (*file).f_lock);
        }
    }

    fn file_operations(&self) -> &c::file_operations {
        // SAFETY: An open file's operations are fixed, and outlive it.
        unsafe { &*(*self.0.as_ptr()).f_op }
    }

    /// Makes an ioctl of the calling task on the file, as that task could.
    pub(crate) fn ioctl(&self, command: u32, argument: usize) -> Result<isize> {
        let operations = self.file_operations();
        // SAFETY: It only reads the current task.
        let ioctl = match unsafe { c::rdmafd_in_compat_syscall() } {
            true => operations.compat_ioctl,
            false => operations.unlocked_ioctl,
        };
        // SAFETY: The file is alive, and checks the argument as it would any caller's.
        let result = unsafe { ioctl.ok_or(ENOTTY)?(self.0.as_ptr(), command, argument) };
        to_count(result).map(|result| result as isize)
    }

    /// Splices into the file, as the calling task could.
    ///
    /// # Safety
    ///
    /// `pipe` must be alive and unlocked.
    pub(in crate::abstractions) unsafe fn splice_write(
        &self,
        pipe: *mut kernel::bindings::pipe_inode_info,
        length: usize,
        flags: c_uint,
    ) -> isize {
        let Some(splice) = self.file_operations().splice_write else {
            return EINVAL.to_errno() as isize;
        };
        // SAFETY: The file is alive, and the caller vouches for the pipe.
        unsafe { splice(pipe, self.0.as_ptr(), &mut 0, length, flags) }
    }

    /// Tells the file that a splice has come short, so that it sends what it has held back.
    pub(in crate::abstractions) fn splice_eof(&self) {
        if let Some(splice_eof) = self.file_operations().splice_eof {
            // SAFETY: The file is alive.
            unsafe { splice_eof(self.0.as_ptr()) };
        }
    }

    /// Has the socket's events raise `SIGIO` for another `file` too, or stops that.
    ///
    /// # Safety
    ///
    /// `file` must be alive, and this must be turned off again before it is freed.
    pub(in crate::abstractions) unsafe fn set_async(
        &self,
        fd: c_int,
        file: *mut c::file,
        on: c_int,
    ) -> c_int {
        let _locked = self.sock().lock();
        // SAFETY: The socket is alive, and its list and its flag change under its lock.
        unsafe {
            let list = &raw mut (*self.as_raw()).wq.fasync_list;
            let status = c::fasync_helper(fd, file, on, list);
            c::rdmafd_sock_valbool_flag(self.sock().as_raw(), c::C_SOCK_FASYNC, !(*list).is_null());
            status.min(0)
        }
    }

    /// Has the caller of `poll` on another file woken by this socket.
    ///
    /// # Safety
    ///
    /// `table` must be null or valid. The socket must be kept until that other file is released,
    /// which is when its last waiter has left.
    pub(in crate::abstractions) unsafe fn register(&self, table: *mut c::poll_table) {
        // SAFETY: The socket and its file are alive, and the caller vouches for the rest.
        unsafe { c::rdmafd_sock_poll_wait(self.0.as_ptr(), self.as_raw(), table) };
    }
}

impl Sock {
    /// The file that a program has for it, and that file's socket, whose own `sk` may be another.
    pub(super) fn open_file(&self) -> Option<(ARef<File>, *mut c::socket)> {
        let _rcu = rcu::read_lock();
        // SAFETY: RCU keeps a socket's memory a socket, and its file's a file. The reference that is
        // taken is ours, and a socket has no position.
        unsafe {
            let socket = NonNull::new(c::rdmafd_sk_socket(self.as_raw()))?.as_ptr();
            // A socket points to its file until the end of its release, which may be our caller.
            // `get_file_rcu` would spin until then.
            let file = NonNull::new(c::get_file_active(&raw mut (*socket).file))?;
            Some((ARef::from_raw(file.cast()), socket))
        }
    }

    /// Its socket, if a program has that open.
    pub(crate) fn socket(&self) -> Option<SocketFile> {
        // Until `accept` has returned it, its file may not have been given this connection.
        SocketFile::checked(self.open_file()?.0)
            .ok()
            .filter(|socket| ptr::eq(socket.sock(), self))
    }

    /// Raises `SIGURG` for its socket's owner. It may sleep.
    pub(crate) fn signal_urgent(&self) {
        if let Some(_socket) = self.socket() {
            // SAFETY: The socket is open, and so has its owner.
            unsafe { c::sk_send_sigurg(self.as_raw()) };
        }
    }
}

impl Deref for SocketFile {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        // SAFETY: By the invariant the file is a TCP socket's, which keeps its `sk` while it is open.
        unsafe { Socket::from_raw((*self.0.as_ptr()).private_data.cast()) }
    }
}
