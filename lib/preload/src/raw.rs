// SPDX-License-Identifier: MIT OR Apache-2.0

//! System calls that neither come back into the shim nor disturb `errno`, and callers' pointers.

use std::ffi::{c_int, c_long, c_void};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};

use rdmafd::{sockaddr, Errno};

use crate::Result;

/// Makes a system call; each argument is cast to a machine word.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => {
        $crate::raw::invoke(libc::$number, &[$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// # Safety
///
/// The arguments must be valid for the system call.
pub unsafe fn invoke(number: c_long, arguments: &[usize]) -> Result<c_int> {
    let [a, b, c, d, e] = std::array::from_fn(|i| arguments.get(i).copied().unwrap_or(0));
    // SAFETY: The caller vouches for the arguments, and every thread has an `errno`.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        match libc::syscall(number, a, b, c, d, e) {
            -1 => Err(Errno(errno.replace(saved))),
            value => Ok(value as c_int),
        }
    }
}

/// Gives a result in the C library's way.
pub fn deliver(result: Result<c_int>) -> c_int {
    result.unwrap_or_else(|Errno(code)| {
        // SAFETY: Every thread has an `errno`.
        unsafe { *libc::__errno_location() = code };
        -1
    })
}

/// An owned descriptor. Dropping the standard library's would be a cancellation point.
pub struct Fd(RawFd);

impl Fd {
    pub fn new(fd: impl IntoRawFd) -> Self {
        Self(fd.into_raw_fd())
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
    // SAFETY: This touches no memory.
    unsafe {
        syscall!(
            SYS_socket,
            family,
            libc::SOCK_STREAM | libc::SOCK_CLOEXEC,
            0
        )
    }
    .map(Fd)
}

/// Borrows a descriptor that the current call has just made.
pub fn borrow(fd: &RawFd) -> BorrowedFd<'_> {
    // SAFETY: The program does not have the number yet, so it stays open.
    unsafe { BorrowedFd::borrow_raw(*fd) }
}

/// An fcntl(2) whose argument is a number.
pub fn control(fd: RawFd, command: c_int, argument: c_int) -> Result<c_int> {
    // SAFETY: The callers' commands touch no memory and close nothing.
    unsafe { syscall!(SYS_fcntl, fd, command, argument) }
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
