// SPDX-License-Identifier: MIT OR Apache-2.0

//! The shim's own system calls, the descriptors that they take, and callers' pointers.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use rdmafd::{sockaddr, Endpoint, Errno};
use rdmafd_settings::SHIM_MARK;

use crate::{process, Result};

/// Makes a system call that returns an `int`, and leaves `errno` alone.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => {
        rdmafd::raw_syscall(libc::$number, [$($argument as usize),*])
            .map(|value| value as std::ffi::c_int)
    };
}
pub(crate) use syscall;

/// Gives a result in the C library's way.
pub fn deliver(result: Result<c_int>) -> c_int {
    result.unwrap_or_else(|Errno(code)| {
        // SAFETY: Every thread has an `errno`.
        unsafe { *libc::__errno_location() = code };
        -1
    })
}

/// Takes the result of a function of the C library, and leaves `errno` alone.
pub fn capture(call: impl FnOnce() -> c_int) -> Result<c_int> {
    // SAFETY: Every thread has an `errno`.
    let swap_errno = |value| unsafe { libc::__errno_location().replace(value) };
    let saved = swap_errno(0);
    match (call(), swap_errno(saved)) {
        (-1, code) => Err(Errno(code)),
        (value, _) => Ok(value),
    }
}

/// A number that the program has passed to the call that is being served. It need not be open.
///
/// It has the layout of an `int`, so an entry point takes it straight from its caller.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ProgramFd(RawFd);

impl ProgramFd {
    /// # Safety
    ///
    /// The call that is being served must concern this number, and the result must not outlive it.
    pub unsafe fn new(fd: RawFd) -> Self {
        Self(fd)
    }

    #[inline]
    pub fn raw(self) -> RawFd {
        self.0
    }

    /// The descriptor, taken for an endpoint. Any other file refuses the ioctls.
    #[inline]
    pub fn endpoint(self) -> Endpoint<'static> {
        // SAFETY: The program has lent the number for the length of the call.
        unsafe { Endpoint::from_raw(self.0) }
    }

    /// Its `SOCK_NONBLOCK` and `SOCK_CLOEXEC`.
    pub fn socket_flags(self) -> Result<c_int> {
        // SAFETY: The two commands below touch no memory, and change nothing.
        let get = |command: c_int| unsafe { syscall!(SYS_fcntl, self.0, command) };
        let nonblocking = get(libc::F_GETFL)? & libc::SOCK_NONBLOCK;
        Ok(match get(libc::F_GETFD)? & libc::FD_CLOEXEC {
            0 => nonblocking,
            _ => nonblocking | libc::SOCK_CLOEXEC,
        })
    }
}

/// An owned descriptor. Dropping the standard library's would be a cancellation point.
pub struct Fd(RawFd);

impl Fd {
    pub fn new(fd: OwnedFd) -> Self {
        Self(fd.into_raw_fd())
    }

    pub fn endpoint(&self) -> Endpoint<'_> {
        Endpoint::new(self.as_fd())
    }
}

impl FromRawFd for Fd {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        Self(fd)
    }
}

impl IntoRawFd for Fd {
    fn into_raw_fd(self) -> RawFd {
        ManuallyDrop::new(self).0
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: The descriptor is owned, so it is open for as long as `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl AsRawFd for Fd {
    fn as_raw_fd(&self) -> RawFd {
        self.0
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: The descriptor is owned.
        let _ = unsafe { syscall!(SYS_close, self.0) };
    }
}

/// A new TCP socket, for the shim's own use.
pub fn tcp_socket(family: u32) -> Result<Fd> {
    process::check_unconfined()?;
    // SAFETY: This touches no memory.
    unsafe {
        syscall!(
            SYS_socket,
            family,
            libc::SOCK_STREAM | libc::SOCK_CLOEXEC,
            0,
            SHIM_MARK
        )
    }
    .map(Fd)
}

/// A close-on-exec copy of `fd`, at the first free number from `lowest`.
pub fn duplicate(fd: BorrowedFd<'_>, lowest: RawFd) -> Result<Fd> {
    // SAFETY: This touches no memory, and closes nothing.
    unsafe { syscall!(SYS_fcntl, fd.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) }.map(Fd)
}

/// The soft limit on descriptor numbers.
pub fn descriptor_limit() -> Result<RawFd> {
    let mut limit = [0u64; 2];
    // SAFETY: `limit` has the layout of a `struct rlimit64`.
    unsafe { syscall!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, 0, &raw mut limit) }?;
    Ok(limit[0].try_into().unwrap_or(RawFd::MAX))
}

/// Whether a range could be the program's memory: not null, or nearly, and not the kernel's.
///
/// Knowing for certain would take a system call.
#[inline]
#[export_name = "shim_plausible"]
pub extern "C" fn plausible(start: *const c_void, length: usize) -> bool {
    const FIRST_PAGE: usize = 4096;
    start as usize >= FIRST_PAGE && (start as usize | length) <= isize::MAX as usize
}

/// Reads a caller's value.
///
/// # Safety
///
/// If the pointer is plausible, it must point to a `T`, which need not be aligned.
pub unsafe fn copy_in<T>(from: *const T) -> Result<T> {
    if !plausible(from.cast(), size_of::<T>()) {
        return Err(Errno(libc::EFAULT));
    }
    // SAFETY: By this function's contract.
    Ok(unsafe { from.read_unaligned() })
}

/// Reads a caller's address as connect(2) does. `None` is `AF_UNSPEC`.
///
/// # Safety
///
/// If the pointer is plausible, it must have `length` bytes.
pub unsafe fn address_in(
    from: *const libc::sockaddr,
    length: libc::socklen_t,
) -> Result<Option<SocketAddr>> {
    let from = if plausible(from.cast(), 0) {
        from
    } else {
        std::ptr::null()
    };
    // SAFETY: By this function's contract.
    unsafe { sockaddr::read(from, length) }
}

/// A caller's buffer for a result, with the `socklen_t` that gives its size and takes the length.
#[derive(Clone, Copy)]
pub struct Output {
    start: *mut u8,
    length: *mut libc::socklen_t,
    capacity: usize,
}

impl Output {
    /// # Safety
    ///
    /// Plausible pointers must be valid for as long as the result is used.
    pub unsafe fn new(start: *mut c_void, length: *mut libc::socklen_t) -> Result<Self> {
        // SAFETY: By this function's contract.
        let capacity = unsafe { copy_in(length) }? as c_int;
        let capacity = usize::try_from(capacity).map_err(|_| Errno(libc::EINVAL))?;
        if capacity > 0 && !plausible(start, capacity) {
            return Err(Errno(libc::EFAULT));
        }
        let start = start.cast();
        Ok(Self {
            start,
            length,
            capacity,
        })
    }

    /// Stores as much of an option's value as fits, and the length stored.
    pub fn put_option(self, value: &[u8]) {
        self.put(value, value.len().min(self.capacity));
    }

    /// Stores as much of an address as fits, and its full length.
    pub fn put_address(self, address: SocketAddr) {
        let bytes = sockaddr::encode(address);
        self.put(&bytes, bytes.len());
    }

    fn put(self, bytes: &[u8], length: usize) {
        let count = bytes.len().min(self.capacity);
        // SAFETY: By the contract of `new`, and `count` is within the capacity.
        unsafe {
            self.start.copy_from_nonoverlapping(bytes.as_ptr(), count);
            self.length.write_unaligned(length as libc::socklen_t);
        }
    }
}
