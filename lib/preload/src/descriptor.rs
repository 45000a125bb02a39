// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calls that close, copy and pass descriptors.

use std::ffi::{c_int, c_uint};
use std::os::fd::RawFd;

use libc::msghdr;
use rdmafd::status::Cause;

use crate::raw::{self, deliver, syscall};
use crate::table::{self, Role};
use crate::{device, report, Result};

/// Forgets a number before it is closed; afterwards it could be another thread's.
fn forget(fd: RawFd) {
    report::pending_connect(fd);
    table::replace(fd, Role::Unknown);
}

#[no_mangle]
extern "C" fn shim_may_close(fd: RawFd) -> bool {
    forget(fd);
    !device::guards(fd)
}

unsafe fn close_numbers(first: c_uint, last: c_uint, flags: c_int) -> Result<c_int> {
    // SAFETY: The program has asked for these numbers to be closed.
    let close = |first, last| unsafe { syscall!(SYS_close_range, first, last, flags) };
    table::within(first..=last).for_each(forget);
    let inside = |fd: &RawFd| (first..=last).contains(&(*fd as c_uint)) && device::guards(*fd);
    let Some(spared) = device::guarded().filter(inside).map(|fd| fd as c_uint) else {
        return close(first, last);
    };
    if first < spared {
        close(first, spared - 1)?;
    }
    if spared < last {
        close(spared + 1, last)?;
    }
    Ok(0)
}

#[no_mangle]
unsafe extern "C" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
    // SAFETY: By this function's contract.
    deliver(unsafe {
        if flags as c_uint == libc::CLOSE_RANGE_CLOEXEC {
            syscall!(SYS_close_range, first, last, flags)
        } else {
            close_numbers(first, last, flags)
        }
    })
}

#[no_mangle]
unsafe extern "C" fn closefrom(first: c_int) {
    let first = first.max(0);
    // SAFETY: By this function's contract.
    if unsafe { close_numbers(first as c_uint, c_uint::MAX, 0) }.is_err() {
        // The kernel is older than close_range(2), or a container forbids it.
        let numbers = first..raw::descriptor_limit().unwrap_or(0);
        numbers
            .filter(|fd| !device::guards(*fd))
            .for_each(|fd| drop(raw::Fd::new(fd)));
    }
}

#[export_name = "shim_duplicated"]
extern "C" fn duplicated(fd: RawFd, copy: RawFd) {
    table::migrate(fd, Cause::Dup);
    let role = match table::role(fd) {
        Role::Unreported => Role::Endpoint,
        role => role,
    };
    table::replace(copy, role);
}

#[no_mangle]
extern "C" fn dup(fd: RawFd) -> c_int {
    // SAFETY: This touches no memory and closes nothing.
    deliver(unsafe { syscall!(SYS_dup, fd) }.inspect(|copy| duplicated(fd, *copy)))
}

#[no_mangle]
unsafe extern "C" fn dup3(fd: RawFd, copy: RawFd, flags: c_int) -> c_int {
    device::make_way(copy);
    // SAFETY: The program has asked for `copy` to be replaced.
    deliver(unsafe { syscall!(SYS_dup3, fd, copy, flags) }.inspect(|_| duplicated(fd, copy)))
}

#[no_mangle]
unsafe extern "C" fn dup2(fd: RawFd, copy: RawFd) -> c_int {
    if fd == copy {
        return deliver(raw::control(fd, libc::F_GETFD, 0).map(|_| fd));
    }
    // SAFETY: By this function's contract.
    unsafe { dup3(fd, copy, 0) }
}

/// Visits the descriptors in a message's `SCM_RIGHTS`.
///
/// # Safety
///
/// The kernel must have just accepted the message, or filled it.
unsafe fn each_right(message: &msghdr, visit: impl Fn(RawFd)) {
    // SAFETY: By this function's contract, the control data is well formed.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(message);
        while !next.is_null() {
            let header = next.read_unaligned();
            if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let bytes = header.cmsg_len.saturating_sub(libc::CMSG_LEN(0) as usize);
                let fds = libc::CMSG_DATA(next).cast::<RawFd>();
                (0..bytes / size_of::<RawFd>()).for_each(|i| visit(fds.add(i).read_unaligned()));
            }
            next = libc::CMSG_NXTHDR(message, next);
        }
    }
}

#[no_mangle]
unsafe extern "C" fn shim_rights_sent(message: &msghdr) {
    // SAFETY: The caller's sendmsg has just succeeded.
    unsafe { each_right(message, |fd| table::migrate(fd, Cause::Pass)) }
}

#[no_mangle]
unsafe extern "C" fn shim_rights_received(message: &msghdr) {
    // SAFETY: The caller's recvmsg has just succeeded.
    unsafe { each_right(message, |fd| table::replace(fd, Role::Unknown)) }
}
