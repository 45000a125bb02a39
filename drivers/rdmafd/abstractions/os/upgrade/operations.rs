// SPDX-License-Identifier: GPL-2.0

//! The operations of an upgraded socket. They only convert their arguments.
//!
//! Each is called by the socket layer only, on a socket that stays alive for the call.

#![expect(
    clippy::missing_safety_doc,
    reason = "the module states the one requirement"
)]

use super::{
    attached, c, detach, forward, tcp, Accept, Incoming, Name, Outgoing, PollTable, Protocol, Side,
    Target, Value, THIS_MODULE,
};
use crate::{abstractions::os::address::RawAddress, protocol::endpoint::address::family};
use kernel::{
    error::from_result,
    fs::{file::flags::O_NONBLOCK, LocalFile},
    prelude::*,
    seq_file::SeqFile,
    uaccess::UserSlice,
};

/// Our operations. Those that are left to TCP do no harm on a socket that it has not connected.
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
        listen: Some(listen),
        shutdown: Some(shutdown),
        setsockopt: Some(setsockopt),
        getsockopt: Some(getsockopt),
        show_fdinfo: Some(show_fdinfo),
        sendmsg: Some(sendmsg),
        recvmsg: Some(recvmsg),
        splice_read: Some(splice_read),
        ..tcp
    }
}

unsafe fn protocol<'a>(socket: *mut c::socket) -> Option<&'a dyn Protocol> {
    // SAFETY: The socket is alive for the call, and so is what serves it.
    unsafe { attached(socket).map(|attached| &*attached.as_ref().protocol) }
}

/// As [`protocol`], for the calls that a socket gets only once `accept` has filled it in.
unsafe fn required<'a>(socket: *mut c::socket) -> Result<&'a dyn Protocol> {
    // SAFETY: The socket is alive for the call.
    unsafe { protocol(socket) }.ok_or(EBADF)
}

fn status(result: Result) -> c_int {
    from_result(|| result.map(|()| 0))
}

unsafe extern "C" fn release(socket: *mut c::socket) -> c_int {
    // SAFETY: This is the socket's release, and TCP's takes a socket with or without an `sk`.
    unsafe {
        detach(socket);
        forward!(release, socket)
    }
}

unsafe extern "C" fn bind(
    socket: *mut c::socket,
    address: *mut c::sockaddr_unsized,
    length: c_int,
) -> c_int {
    // SAFETY: The arguments are valid for the call.
    from_result(|| unsafe {
        required(socket)?.check_bind()?;
        Ok(forward!(bind, socket, address, length))
    })
}

unsafe extern "C" fn connect(
    socket: *mut c::socket,
    address: *mut c::sockaddr_unsized,
    length: c_int,
    flags: c_int,
) -> c_int {
    // SAFETY: The socket is alive, and the address is in kernel memory and has that length.
    let (protocol, target) = unsafe { (required(socket), Target::new(address.cast(), length)) };
    let nonblocking = flags as u32 & O_NONBLOCK != 0;
    let result = protocol.and_then(|protocol| protocol.connect(target, nonblocking));
    // io_uring calls again after any wake-up, and takes `EALREADY` for the end. TCP wakes nobody
    // until it has an answer, but a handshake over RDMA does, as when TCP takes over from it.
    // SAFETY: It only reads the current task.
    if result == Err(EALREADY) && unsafe { c::rdmafd_current_has_io_uring() } {
        return EINPROGRESS.to_errno();
    }
    status(result)
}

unsafe extern "C" fn accept(
    listener: *mut c::socket,
    new: *mut c::socket,
    argument: *mut kernel::bindings::proto_accept_arg,
) -> c_int {
    // SAFETY: The arguments are valid for the call. Unless the kernel accepts for itself, the new
    // socket has a file and the listener's operations, and nobody else can reach it.
    from_result(|| unsafe {
        let argument = &*argument.cast::<c::proto_accept_arg>();
        // The kernel's own servers wait on the `sk`, and would give a plain socket our operations.
        if argument.kern || (*new).file.is_null() {
            return Err(EOPNOTSUPP);
        }
        let request = Accept::new(new, argument.flags as u32 & O_NONBLOCK != 0);
        required(listener)?.accept(&request).map(|()| 0)
    })
}

unsafe extern "C" fn getname(socket: *mut c::socket, out: *mut c::sockaddr, peer: c_int) -> c_int {
    let side = match peer {
        0 => Side::Local,
        1 => Side::Peer,
        _ => Side::LastPeer,
    };
    // SAFETY: The socket is alive, and `out` has room for an address of its family. `accept(2)`
    // calls this for the listener's TCP clients too, which have no protocol.
    from_result(|| unsafe {
        let Some(name) = protocol(socket).and_then(|protocol| protocol.name(side)) else {
            return Ok(forward!(getname, socket, out, peer));
        };
        let name = name?;
        if c::rdmafd_sk_family((*socket).sk) != family(&name).into() {
            return Err(EAFNOSUPPORT);
        }
        let mut name = RawAddress::from(name);
        let length = name.length();
        out.cast::<u8>()
            .copy_from_nonoverlapping(name.as_ptr(), length as usize);
        Ok(length)
    })
}

unsafe extern "C" fn poll(
    file: *mut c::file,
    socket: *mut c::socket,
    table: *mut c::poll_table,
) -> c::__poll_t {
    // SAFETY: The socket and its file are alive, and the table is null or valid.
    let (protocol, waits, table) = unsafe {
        c::rdmafd_sock_poll_wait(file, socket, table);
        let waits = table.as_ref().is_some_and(|table| table._qproc.is_some());
        let file = LocalFile::from_raw_file((*socket).file);
        (protocol(socket), waits, PollTable { file, table })
    };
    protocol.map_or(0, |protocol| protocol.poll(&table, waits))
}

unsafe extern "C" fn ioctl(socket: *mut c::socket, command: c_uint, argument: c_ulong) -> c_int {
    // SAFETY: The socket is alive, and TCP checks the argument as it would any caller's.
    from_result(|| unsafe {
        let Some(number) = required(socket)?.ioctl(command) else {
            return Ok(forward!(ioctl, socket, command, argument));
        };
        let out = UserSlice::new(UserPtr::from_addr(argument), size_of::<u32>());
        out.writer().write(&number?).map(|()| 0)
    })
}

unsafe extern "C" fn listen(socket: *mut c::socket, backlog: c_int) -> c_int {
    // SAFETY: The socket is alive.
    status(unsafe { required(socket) }.and_then(|protocol| protocol.listen(backlog as u32)))
}

unsafe extern "C" fn shutdown(socket: *mut c::socket, how: c_int) -> c_int {
    // SAFETY: The socket is alive.
    status(unsafe { required(socket) }.and_then(|protocol| protocol.shutdown(how as u32)))
}

unsafe extern "C" fn setsockopt(
    socket: *mut c::socket,
    level: c_int,
    name: c_int,
    value: c::sockptr_t,
    length: c_uint,
) -> c_int {
    let name = Name::new(level, name);
    // Older series have this option, which would take our operations away, and our release too.
    if name == Name::IPV6_ADDRFORM {
        return ENOPROTOOPT.to_errno();
    }
    // SAFETY: The socket is alive, and these are the arguments of a `setsockopt`.
    let (protocol, value) = unsafe { (required(socket), Value::new(value, length as usize)) };
    status(protocol.and_then(|protocol| protocol.set_option(name, &value)))
}

unsafe extern "C" fn getsockopt(
    socket: *mut c::socket,
    level: c_int,
    name: c_int,
    value: *mut c_char,
    length: *mut c_int,
) -> c_int {
    let (out, room) = (
        UserPtr::from_ptr(value.cast()),
        UserPtr::from_ptr(length.cast()),
    );
    // SAFETY: The socket is alive, and TCP checks the user's pointers.
    from_result(|| unsafe {
        match required(socket)?.get_option(Name::new(level, name), out, room) {
            Some(result) => result.map(|()| 0),
            None => Ok(forward!(getsockopt, socket, level, name, value, length)),
        }
    })
}

unsafe extern "C" fn show_fdinfo(out: *mut c::seq_file, socket: *mut c::socket) {
    // SAFETY: Both are valid for the call, and nothing else writes to `out`.
    let (protocol, out) = unsafe { (protocol(socket), SeqFile::from_raw(out)) };
    if let Some(protocol) = protocol {
        protocol.show_fdinfo(out);
    }
}

unsafe extern "C" fn sendmsg(socket: *mut c::socket, header: *mut c::msghdr, _: usize) -> c_int {
    // SAFETY: These are the arguments of a `sendmsg`.
    let (protocol, mut message) = unsafe { (required(socket), Outgoing::new(socket, header)) };
    from_result(|| Ok(protocol?.send(&mut message)? as c_int))
}

unsafe extern "C" fn recvmsg(
    socket: *mut c::socket,
    header: *mut c::msghdr,
    _: usize,
    flags: c_int,
) -> c_int {
    // SAFETY: These are the arguments of a `recvmsg`.
    let (protocol, mut message) = unsafe {
        (
            required(socket),
            Incoming::new(socket, header, flags as u32),
        )
    };
    from_result(|| Ok(protocol?.receive(&mut message)? as c_int))
}

unsafe extern "C" fn splice_read(
    socket: *mut c::socket,
    position: *mut c::loff_t,
    pipe: *mut kernel::bindings::pipe_inode_info,
    length: usize,
    flags: c_uint,
) -> isize {
    // SAFETY: The arguments are valid for the call, and an upgraded socket has a file.
    from_result(|| unsafe {
        Ok(if required(socket)?.receives_from_tcp() {
            forward!(splice_read, socket, position, pipe, length, flags)
        } else {
            c::copy_splice_read((*socket).file, position, pipe, length, flags)
        })
    })
}
