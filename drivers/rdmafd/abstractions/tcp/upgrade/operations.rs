// SPDX-License-Identifier: GPL-2.0

//! The operations of an upgraded socket. They only convert their arguments.
//!
//! Each is called by the socket layer only, on a socket that stays alive for the call. The socket
//! may have been handed back meanwhile, or be one that `accept` has yet to return. TCP then answers.
#![expect(
    clippy::missing_safety_doc,
    reason = "the module states the one requirement"
)]

use super::{
    super::{to_count, Incoming, Name, Outgoing, Reply, Target, Value},
    c, ours_for, set_operations, underlying, Attached, Protocol, Socket,
};
use crate::abstractions::os::{inode::THIS_MODULE, module::ModuleRef, wait::PollTable};
use core::{
    ops::Deref,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_result, to_result},
    fs::{file::flags::O_NONBLOCK, LocalFile},
    mm::virt::VmaNew,
    prelude::*,
    seq_file::SeqFile,
    sync::{atomic::Release, Arc},
};

/// Our operations. What would move TCP's bytes behind the protocol's back is left out.
pub(super) fn over(tcp: c::proto_ops) -> c::proto_ops {
    c::proto_ops {
        owner: THIS_MODULE,
        release: Some(release),
        bind: Some(bind),
        connect: Some(connect),
        accept: Some(accept),
        getname: Some(getname),
        poll: Some(poll),
        ioctl: Some(ioctl),
        #[cfg(CONFIG_COMPAT)]
        compat_ioctl: Some(compat_ioctl),
        listen: Some(listen),
        shutdown: Some(shutdown),
        setsockopt: Some(setsockopt),
        getsockopt: Some(getsockopt),
        show_fdinfo: Some(show_fdinfo),
        sendmsg: Some(sendmsg),
        recvmsg: Some(recvmsg),
        mmap: Some(mmap),
        splice_read: Some(splice_read),
        read_sock: Some(read_sock),
        read_skb: None,
        sendmsg_locked: None,
        ..tcp
    }
}

/// The socket and what serves it, if anything does.
unsafe fn served<'a>(socket: *mut c::socket) -> Option<(&'a Socket, Arc<Attached>)> {
    // SAFETY: The socket is alive, and is checked to have what a `Socket` must.
    let socket = unsafe {
        (!(*socket).sk.is_null() && !(*socket).file.is_null()).then(|| Socket::from_raw(socket))
    }?;
    Some((socket, socket.sock().protocol()?))
}

/// Gives a call to the protocol, whose `None` leaves it to TCP's operation of this name.
macro_rules! serve {
    ($name:ident($($argument:expr),*) on $socket:ident, $call:expr) => {
        from_result(|| {
            let answer = served($socket).and_then(|(socket, attached)| $call(socket, &*attached));
            match (answer, underlying($socket).$name) {
                (Some(result), _) => result.and_then(|count: usize| count.try_into().map_err(|_| EOVERFLOW)),
                (None, Some(operation)) => Ok(operation($($argument),*)),
                (None, None) => Err(EOPNOTSUPP),
            }
        })
    };
}

fn done(result: Result) -> Option<Result<usize>> {
    Some(result.map(|()| 0))
}

/// A socket whose file has gone, and whose connection TCP is about to close.
pub(crate) struct Closing<'a>(&'a Socket);

impl Deref for Closing<'_> {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        self.0
    }
}

impl Closing<'_> {
    /// Keeps the connection open, with its protocol, until the result is dropped.
    pub(crate) fn keep(self) -> Result<KeptSocket> {
        let (old, sock) = (self.0.as_raw(), self.0.sock());
        // SAFETY: The new socket is ours. No other call runs on the old one now or later, and the
        // stack reaches a socket through its `sk` under that one's lock or RCU.
        unsafe {
            let kept = KeptSocket(NonNull::new(c::sock_alloc()).ok_or(ENOMEM)?);
            let (new, _locked) = (kept.0.as_ptr(), sock.lock());
            ((*new).type_, (*new).state, (*new).ops) =
                ((*old).type_, (*old).state, underlying(old));
            c::rdmafd_get_module((*(*new).ops).owner);
            // The `sk` takes its owner from the inode.
            (*c::rdmafd_socket_inode(new)).i_uid = (*c::rdmafd_socket_inode(old)).i_uid;
            c::rdmafd_sock_graft(sock.as_raw(), new);
            (*old).sk = ptr::null_mut();
            Ok(kept)
        }
    }
}

/// A connection that its program has closed. Dropping this has TCP close it, and may sleep.
///
/// # Invariants
///
/// It owns the socket, which has no file. It has TCP's operations and an `sk`, or neither.
pub(crate) struct KeptSocket(NonNull<c::socket>);

// SAFETY: A socket may be released from any thread.
unsafe impl Send for KeptSocket {}

impl Drop for KeptSocket {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the socket is ours.
        unsafe {
            end_protocol(self.0.as_ptr());
            c::sock_release(self.0.as_ptr());
        }
    }
}

/// TCP may keep the `sk` for minutes after its close, which must not keep the module.
unsafe fn end_protocol(socket: *mut c::socket) {
    // SAFETY: The socket is alive, and its `sk` is locked. That had a reference to this module.
    unsafe {
        if let Some(sk) = NonNull::new((*socket).sk) {
            c::rdmafd_lock_sock(sk.as_ptr());
            if Attached::detach(sk.as_ptr()) {
                c::rdmafd_module_put();
            }
            c::release_sock(sk.as_ptr());
        }
    }
}

unsafe extern "C" fn release(socket: *mut c::socket) -> c_int {
    // SAFETY: This is the socket's release, and TCP's takes a socket with or without an `sk`.
    unsafe {
        if let Some((socket, attached)) = served(socket) {
            attached.release(Closing(socket));
        }
        end_protocol(socket);
        underlying(socket)
            .release
            .map_or(0, |release| release(socket))
    }
}

unsafe extern "C" fn bind(
    socket: *mut c::socket,
    address: *mut c::sockaddr_unsized,
    length: c_int,
) -> c_int {
    // SAFETY: The socket is alive, and the address is in kernel memory and has that length.
    unsafe {
        let mut target = Target::new(address.cast(), length);
        serve!(bind(socket, address, length) on socket,
            |socket, own: &Attached| done(own.bind(socket, &mut target)))
    }
}

unsafe extern "C" fn connect(
    socket: *mut c::socket,
    address: *mut c::sockaddr_unsized,
    length: c_int,
    flags: c_int,
) -> c_int {
    let nonblocking = flags as u32 & O_NONBLOCK != 0;
    // SAFETY: The socket is alive, and the address is in kernel memory and has that length.
    unsafe {
        let mut target = Target::new(address.cast(), length);
        let status = serve!(connect(socket, address, length, flags) on socket,
            |socket, own: &Attached| done(own.connect(socket, &mut target, nonblocking)));
        // io_uring calls again after any wake-up, and takes `EALREADY` for the end. TCP's wake-up
        // comes too soon for a connect that waits for its link.
        if status == EALREADY.to_errno() && c::rdmafd_current_has_io_uring() {
            return EINPROGRESS.to_errno();
        }
        status
    }
}

unsafe extern "C" fn accept(
    listener: *mut c::socket,
    new: *mut c::socket,
    argument: *mut kernel::bindings::proto_accept_arg,
) -> c_int {
    // SAFETY: These are the arguments of an `accept`, and the operations are the listener's own.
    unsafe {
        let protocol = served(listener).map(|(_, attached)| attached);
        accept_from(underlying(listener), protocol, listener, new, argument)
    }
}

/// Gives our operations to a `client` that TCP has just accepted, if it has the protocol.
fn take_over(client: &Socket) -> Result<Option<Arc<Attached>>> {
    // A worker can reach the socket by now, and may be handing it back.
    let _locked = client.sock().lock().ok_or(EBADF)?;
    let Some(attached) = client.sock().protocol() else {
        return Ok(None);
    };
    // SAFETY: The socket is locked, and the operations are made from its own.
    unsafe { set_operations(client.as_raw(), ours_for(client.as_raw())?) };
    attached.has_operations.store(true, Release);
    Ok(Some(attached))
}

/// Serves an `accept` on a `listener` that would have the operations `own`, and has this `protocol`.
pub(super) unsafe fn accept_from(
    own: &c::proto_ops,
    protocol: Option<Arc<Attached>>,
    listener: *mut c::socket,
    new: *mut c::socket,
    argument: *mut kernel::bindings::proto_accept_arg,
) -> c_int {
    // SAFETY: The arguments are valid for the call. Unless the kernel accepts for itself, the new
    // socket has a file and the listener's operations. Nobody else can reach it until TCP has given
    // it a connection, and then only through that connection's protocol.
    from_result(|| unsafe {
        let (accept, asked) = (
            own.accept.ok_or(EOPNOTSUPP)?,
            argument.cast::<c::proto_accept_arg>(),
        );
        // The kernel's own servers read the `sk` directly, and would give the new socket our operations.
        if (*asked).kern || (*new).file.is_null() {
            protocol.inspect(|protocol| protocol.found_kernel_user());
            return Err(EOPNOTSUPP);
        }
        let _loaded = ModuleRef::new()?;
        loop {
            // Multipath TCP replaces them for a plain client, and drops no reference to their module.
            set_operations(new, own);
            // This tells the protocol that the new socket is about to get ours.
            c::rdmafd_socket_assign_flag(new, c::C_SOCK_CUSTOM_SOCKOPT as c_int, true);
            let accept = || to_result(accept(listener, new, argument));
            match protocol
                .as_ref()
                .filter(|_| (*asked).flags as u32 & O_NONBLOCK == 0)
            {
                Some(protocol) => protocol.until_handed_back(accept),
                None => accept(),
            }?;
            if !c::rdmafd_sk_is_tcp((*new).sk) {
                return Ok(0);
            }
            let client = Socket::from_raw(new);
            if let Some(attached) = take_over(client)? {
                let accepted = attached.accepted(client);
                return accepted
                    .map(|()| 0)
                    .inspect_err(|_| _ = client.sock().abort(ECONNRESET));
            }
            if protocol.as_ref().is_none_or(|own| own.admits_plain(client)) {
                set_operations(new, (*new).ops);
                return Ok(0);
            }
            let _ = client.sock().abort(ECONNRESET);
            client.tcp().release.ok_or(EOPNOTSUPP)?(new);
        }
    })
}

unsafe extern "C" fn getname(socket: *mut c::socket, out: *mut c::sockaddr, peer: c_int) -> c_int {
    // SAFETY: The arguments are valid for the call.
    unsafe {
        serve!(getname(socket, out, peer) on socket,
            |socket, own: &Attached| (peer == 1 && !own.has_peer(socket)).then_some(Err(ENOTCONN)))
    }
}

unsafe extern "C" fn poll(
    file: *mut c::file,
    socket: *mut c::socket,
    table: *mut c::poll_table,
) -> c::__poll_t {
    // SAFETY: The socket and its file are alive, and the table is null or valid.
    unsafe {
        let Some((own, attached)) = served(socket) else {
            return underlying(socket)
                .poll
                .map_or(0, |poll| poll(file, socket, table));
        };
        c::rdmafd_sock_poll_wait(file, socket, table);
        let file = LocalFile::from_raw_file(own.raw_file());
        attached.poll(own, &PollTable { _file: file, table })
    }
}

unsafe extern "C" fn ioctl(socket: *mut c::socket, command: c_uint, argument: c_ulong) -> c_int {
    // SAFETY: The socket is alive, and TCP checks the argument as it would any caller's.
    unsafe {
        serve!(ioctl(socket, command, argument) on socket, |socket, own: &Attached| {
            Some(own.ioctl(socket, command, argument)?.map(|count| count as usize))
        })
    }
}

#[cfg(CONFIG_COMPAT)]
unsafe extern "C" fn compat_ioctl(
    socket: *mut c::socket,
    command: c_uint,
    argument: c_ulong,
) -> c_int {
    // SAFETY: As in `ioctl`. Our structures have one layout, and a pointer only needs widening.
    unsafe {
        serve!(compat_ioctl(socket, command, argument) on socket, |socket, own: &Attached| {
            Some(own.ioctl(socket, command, argument as u32 as usize)?.map(|count| count as usize))
        })
    }
}

unsafe extern "C" fn listen(socket: *mut c::socket, backlog: c_int) -> c_int {
    // SAFETY: The socket is alive.
    unsafe {
        serve!(listen(socket, backlog) on socket,
            |socket: &Socket, own: &Attached| {
            let listen = || socket.listen(backlog as u32);
            done(if socket.is_unconnected() { own.listen(&listen) } else { listen() })
        })
    }
}

unsafe extern "C" fn shutdown(socket: *mut c::socket, how: c_int) -> c_int {
    // SAFETY: The socket is alive.
    unsafe {
        serve!(shutdown(socket, how) on socket,
            |socket, own: &Attached| done(own.shutdown(socket, how as u32)))
    }
}

unsafe extern "C" fn setsockopt(
    socket: *mut c::socket,
    level: c_int,
    number: c_int,
    value: c::sockptr_t,
    length: c_uint,
) -> c_int {
    let name = Name::new(level, number);
    // Older series have this option, which would take our operations away, and our release too.
    if name == Name::IPV6_ADDRFORM {
        return ENOPROTOOPT.to_errno();
    }
    // SAFETY: The socket is alive, and these are the arguments of a `setsockopt`.
    unsafe {
        match served(socket) {
            Some((socket, own)) => from_result(|| {
                own.set_option(socket, name, &Value::new(value, length as usize))
                    .map(|()| 0)
            }),
            None if name.level() == c::SOL_SOCKET => {
                c::sock_setsockopt(socket, level, number, value, length)
            }
            None => c::sock_common_setsockopt(socket, level, number, value, length),
        }
    }
}

unsafe extern "C" fn getsockopt(
    socket: *mut c::socket,
    level: c_int,
    name: c_int,
    value: *mut c_char,
    length: *mut c_int,
) -> c_int {
    let reply = Reply {
        value: UserPtr::from_ptr(value.cast()),
        length: UserPtr::from_ptr(length.cast()),
    };
    // SAFETY: The socket is alive, and TCP checks the user's pointers.
    unsafe {
        serve!(getsockopt(socket, level, name, value, length) on socket,
            |socket, own: &Attached| done(own.get_option(socket, Name::new(level, name), &reply)?))
    }
}

unsafe extern "C" fn show_fdinfo(out: *mut c::seq_file, socket: *mut c::socket) {
    // SAFETY: Both are valid for the call, and nothing else writes to `out`.
    unsafe {
        if let Some((_, attached)) = served(socket) {
            attached.show_fdinfo(SeqFile::from_raw(out));
        }
    }
}

unsafe extern "C" fn sendmsg(
    socket: *mut c::socket,
    header: *mut c::msghdr,
    length: usize,
) -> c_int {
    // SAFETY: These are the arguments of a `sendmsg`.
    unsafe {
        serve!(sendmsg(socket, header, length) on socket,
            |socket, own: &Attached| Some(own.send(&mut Outgoing::new(socket, header))))
    }
}

unsafe extern "C" fn recvmsg(
    socket: *mut c::socket,
    header: *mut c::msghdr,
    length: usize,
    flags: c_int,
) -> c_int {
    // SAFETY: These are the arguments of a `recvmsg`.
    unsafe {
        serve!(recvmsg(socket, header, length, flags) on socket, |socket, own: &Attached| {
            Some(own.receive(&mut Incoming::new(socket, header, flags as u32)))
        })
    }
}

/// Only a part of the kernel that has taken the socket over calls this, as KCM does.
unsafe extern "C" fn read_sock(
    sk: *mut c::sock,
    descriptor: *mut c::read_descriptor_t,
    actor: c::sk_read_actor_t,
) -> c_int {
    // SAFETY: These are the arguments of a `read_sock`, whose caller has the TCP socket locked.
    unsafe {
        if let Some(attached) = Attached::of(sk) {
            attached.found_kernel_user();
        }
        let read = c::inet_stream_ops.read_sock;
        read.map_or(0, |read| read(sk, descriptor, actor))
    }
}

unsafe extern "C" fn mmap(
    file: *mut c::file,
    socket: *mut c::socket,
    area: *mut c::vm_area_struct,
) -> c_int {
    // SAFETY: The socket is alive, and the mapping is being set up.
    unsafe {
        serve!(mmap(file, socket, area) on socket,
            |_, own: &Attached| done(own.mmap(VmaNew::from_raw(area))?))
    }
}

/// A call of `splice` from a socket to a pipe.
///
/// # Invariants
///
/// The fields are the arguments of a `splice_read` that is under way.
pub(crate) struct SpliceRead<'a> {
    socket: &'a Socket,
    position: *mut c::loff_t,
    pipe: *mut kernel::bindings::pipe_inode_info,
    length: usize,
    flags: c_uint,
}

impl<'a> SpliceRead<'a> {
    pub(crate) fn socket(&self) -> &'a Socket {
        self.socket
    }

    /// Leaves the call to TCP, which waits only if it has nothing to give.
    pub(crate) fn forward(&mut self) -> Result<usize> {
        let splice = self.socket.tcp().splice_read.ok_or(EINVAL)?;
        // SAFETY: By the invariant.
        to_count(unsafe {
            splice(
                self.socket.as_raw(),
                self.position,
                self.pipe,
                self.length,
                self.flags,
            )
        })
    }

    /// Fills new pages through the socket's `recvmsg`.
    pub(crate) fn copy(&mut self) -> Result<usize> {
        let file = self.socket.raw_file();
        // SAFETY: By the invariant.
        to_count(unsafe {
            c::copy_splice_read(file, self.position, self.pipe, self.length, self.flags)
        })
    }
}

unsafe extern "C" fn splice_read(
    socket: *mut c::socket,
    position: *mut c::loff_t,
    pipe: *mut kernel::bindings::pipe_inode_info,
    length: usize,
    flags: c_uint,
) -> isize {
    // SAFETY: These are the arguments of a `splice_read`.
    unsafe {
        serve!(splice_read(socket, position, pipe, length, flags) on socket, |socket, own: &Attached| {
            Some(own.splice_read(&mut SpliceRead { socket, position, pipe, length, flags }))
        })
    }
}
