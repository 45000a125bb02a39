// SPDX-License-Identifier: GPL-2.0

//! The arguments of the calls on an upgraded socket.

use super::{
    attach, c, forward, lend, overlying, set_operations, tcp, underlying, Protocol, Socket,
};
use crate::abstractions::{
    os::{address::RawAddress, socket::NewSocket, stream_file::Splice},
    to_count,
};
use core::{marker::PhantomData, mem::zeroed, net::SocketAddr, ptr, slice};
use kernel::{
    error::{from_result, to_result},
    iov::{IovIterDest, IovIterSource},
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
};

/// The shortest `struct sockaddr_in6` that TCP takes, which has no scope.
const SHORT_IPV6_LENGTH: c_int = 24;

/// The address that a program has given to `connect`.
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

    /// The address, or `None` for `AF_UNSPEC`. The errors are those of TCP on `socket`.
    pub(crate) fn address(&self, socket: &Socket) -> Result<Option<SocketAddr>> {
        // SAFETY: The storage starts with its family.
        let family = unsafe { ptr::from_ref(&self.storage).cast::<u16>().read() };
        let shortest = match u32::from(socket.family()) {
            _ if family == 0 => size_of::<u16>() as c_int,
            c::AF_INET => 16,
            _ => SHORT_IPV6_LENGTH,
        };
        if self.length < shortest {
            return Err(EINVAL);
        }
        match family {
            0 => Ok(None),
            // SAFETY: The storage is valid for reading.
            _ if family == socket.family() => Ok(unsafe { RawAddress::read(&self.storage) }),
            _ => Err(EAFNOSUPPORT),
        }
    }

    /// Runs the `connect` programs of the socket's cgroup, which may refuse or change the address.
    pub(crate) fn run_cgroup_programs(&mut self, socket: &Socket) -> Result {
        let (address, length) = (ptr::from_mut(&mut self.storage).cast(), self.length);
        // SAFETY: The socket is locked, and as a TCP socket has this hook, which checks the length.
        socket.locked(|sk| to_result(unsafe { c::rdmafd_sk_pre_connect(sk, address, length) }))
    }
}

/// A call of `accept`, with the empty socket that it must fill in.
///
/// # Invariants
///
/// `new` is alive for `'a`, has a file, and nobody else can reach it. Until it has an `sk`, it has
/// our operations for the listener's family, and the listener keeps this module loaded.
pub(crate) struct Accept<'a> {
    new: *mut c::socket,
    nonblocking: bool,
    _call: PhantomData<&'a ()>,
}

impl Accept<'_> {
    /// # Safety
    ///
    /// `new` must be as the invariant says.
    pub(super) unsafe fn new(new: *mut c::socket, nonblocking: bool) -> Self {
        let _call = PhantomData;
        Self {
            new,
            nonblocking,
            _call,
        }
    }

    pub(crate) fn is_nonblocking(&self) -> bool {
        self.nonblocking
    }

    /// Answers with a plain socket.
    pub(crate) fn complete(&self, socket: NewSocket) -> Result {
        let from = socket.as_raw();
        // SAFETY: Both sockets are ours alone. The new one is checked to be empty and of the same
        // kind, and takes the inode number before the `sk` copies it.
        unsafe {
            let plain = underlying((*self.new).ops);
            if !(*self.new).sk.is_null() || plain != (*from).ops {
                return Err(EINVAL);
            }
            let number = c::rdmafd_inode_number(c::rdmafd_socket_inode(from));
            c::rdmafd_set_inode_number(c::rdmafd_socket_inode(self.new), number);
            socket.graft(self.new);
            set_operations(self.new, plain);
        }
        Ok(())
    }

    /// Answers with an upgraded socket, which the result of `make` serves.
    pub(crate) fn complete_upgraded(
        &self,
        socket: NewSocket,
        make: impl FnOnce(Socket) -> Result<Arc<dyn Protocol>>,
    ) -> Result {
        self.complete(socket)?;
        // SAFETY: The socket is now a plain TCP socket, whose file the caller of `accept` holds and
        // no process has yet. It is given a reference to this module.
        unsafe {
            let operations = overlying((*self.new).ops)?;
            let attached = lend(self.new, make)?;
            c::rdmafd_module_get();
            attach(self.new, operations, attached);
        }
        Ok(())
    }
}

/// A call of `sendmsg`.
///
/// # Invariants
///
/// The fields are the arguments of a call that lasts for `'a`.
pub(crate) struct Outgoing<'a> {
    socket: *mut c::socket,
    header: &'a mut c::msghdr,
}

impl Outgoing<'_> {
    /// # Safety
    ///
    /// The arguments must be as the invariant says.
    pub(super) unsafe fn new(socket: *mut c::socket, header: *mut c::msghdr) -> Self {
        // SAFETY: The header is the callee's for the call.
        let header = unsafe { &mut *header };
        Self { socket, header }
    }

    pub(crate) fn flags(&self) -> u32 {
        self.header.msg_flags
    }

    /// Where `MSG_FASTOPEN` asks to connect. The rest of the call is then an ordinary send.
    pub(crate) fn take_fast_open(&mut self) -> Option<Target> {
        let header = &mut *self.header;
        if header.msg_flags & c::MSG_FASTOPEN == 0 || header.msg_name.is_null() {
            return None;
        }
        header.msg_flags &= !c::MSG_FASTOPEN;
        // SAFETY: The core has copied the name to kernel memory.
        Some(unsafe { Target::new(header.msg_name.cast(), header.msg_namelen) })
    }

    pub(crate) fn bytes(&mut self) -> &mut IovIterSource<'_> {
        // SAFETY: The iterator of a send is a source, and is borrowed with `self`.
        unsafe { IovIterSource::from_raw(&raw mut self.header.msg_iter) }
    }

    /// The pages of a `splice` or a `sendfile`, which may be sent without a copy.
    pub(crate) fn pages(&mut self) -> Option<Splice<'_>> {
        let (flags, iter) = (self.flags(), &mut self.header.msg_iter);
        // SAFETY: The iterator is valid.
        if flags & c::MSG_SPLICE_PAGES == 0 || !unsafe { c::rdmafd_iov_iter_is_bvec(iter) } {
            return None;
        }
        // SAFETY: An iterator of pages has `nr_segs` pieces, whose pages are alive.
        let may_lend = unsafe {
            let count = iter.__bindgen_anon_2.nr_segs;
            let pieces = slice::from_raw_parts(c::rdmafd_iov_iter_bvec(iter), count);
            pieces.iter().all(|piece| {
                let end = piece.bv_offset as usize + piece.bv_len as usize;
                piece.bv_len != 0 && end <= PAGE_SIZE && c::rdmafd_sendpage_ok(piece.bv_page)
            })
        };
        // SAFETY: The iterator has just been checked, and `MSG_SPLICE_PAGES` lends its pages.
        may_lend.then(|| unsafe { Splice::of_pages(iter, flags & c::MSG_DONTWAIT != 0) })
    }

    /// Leaves the call to TCP.
    pub(crate) fn forward(&mut self) -> Result<usize> {
        let length = self.bytes().len();
        // SAFETY: By the invariant, these are the arguments of a `sendmsg`.
        to_count(unsafe { forward!(sendmsg, self.socket, self.header, length) } as isize)
    }
}

/// A call of `recvmsg`.
///
/// # Invariants
///
/// The fields are the arguments of a call that lasts for `'a`.
pub(crate) struct Incoming<'a> {
    socket: *mut c::socket,
    header: &'a mut c::msghdr,
    flags: u32,
}

impl Incoming<'_> {
    /// # Safety
    ///
    /// The arguments must be as the invariant says.
    pub(super) unsafe fn new(socket: *mut c::socket, header: *mut c::msghdr, flags: u32) -> Self {
        // SAFETY: The header is the callee's for the call.
        let header = unsafe { &mut *header };
        Self {
            socket,
            header,
            flags,
        }
    }

    pub(crate) fn flags(&self) -> u32 {
        self.flags
    }

    pub(crate) fn room(&mut self) -> &mut IovIterDest<'_> {
        // SAFETY: The iterator of a receive is a destination, and is borrowed with `self`.
        unsafe { IovIterDest::from_raw(&raw mut self.header.msg_iter) }
    }

    /// Ends a receive of the urgent byte that TCP did not serve.
    pub(crate) fn finish_urgent(&mut self, truncated: bool) {
        self.header.msg_namelen = 0;
        self.header.msg_flags |= c::MSG_OOB | if truncated { c::MSG_TRUNC } else { 0 };
    }

    /// Ends a receive that TCP did not serve. `unread` is called if the socket has `TCP_INQ`.
    pub(crate) fn finish(&mut self, unread: impl FnOnce() -> u32) {
        self.header.msg_namelen = 0;
        // SAFETY: The socket is alive, and `put_cmsg` checks the room that the header has.
        unsafe {
            if c::rdmafd_sk_reports_inq((*self.socket).sk) {
                let (level, kind) = (c::SOL_TCP as c_int, c::TCP_INQ as c_int);
                let (mut count, size) = (unread(), size_of::<u32>() as c_int);
                c::put_cmsg(
                    self.header,
                    level,
                    kind,
                    size,
                    ptr::from_mut(&mut count).cast(),
                );
            }
        }
    }

    /// Leaves the call to TCP.
    pub(crate) fn forward(&mut self) -> Result<usize> {
        let (length, flags) = (self.room().len(), self.flags as c_int);
        // SAFETY: By the invariant, these are the arguments of a `recvmsg`.
        to_count(unsafe { forward!(recvmsg, self.socket, self.header, length, flags) } as isize)
    }
}
