// SPDX-License-Identifier: MIT OR Apache-2.0

//! How an operation that may block talks to `blocking.c`.
//!
//! The Rust side never blocks. It describes a system call and returns; the C side makes that call,
//! and hands the result to the operation's `shim_*_resume` function.

use std::ffi::{c_long, c_void};
use std::mem::{needs_drop, MaybeUninit};

use rdmafd::Errno;

use crate::raw::ProgramFd;
use crate::{dispatch, Result};

/// What an operation gives its C caller: a result, a negated errno, or one of two requests.
#[repr(transparent)]
pub struct Answer(c_long);

impl Answer {
    /// The descriptor is no endpoint; call the C library.
    pub const PASS: Self = Self(-5000);
    /// Make the system call in the [`Request`], and resume the operation with its result.
    const BLOCK: Self = Self(-5001);

    /// The end of an operation on `fd`, which may have turned out to be no endpoint.
    pub fn confirmed(fd: ProgramFd, result: Result<usize>) -> Self {
        dispatch::confirm(fd, result).map_or(Self::PASS, Self::from)
    }
}

impl From<Result<usize>> for Answer {
    #[inline]
    fn from(result: Result<usize>) -> Self {
        Self(result.map_or_else(|Errno(code)| -c_long::from(code), |value| value as c_long))
    }
}

/// What the system call in a [`Request`] returned: a result, or a negated errno.
#[repr(transparent)]
pub struct Returned(c_long);

impl From<Returned> for Result<usize> {
    fn from(Returned(value): Returned) -> Self {
        usize::try_from(value).map_err(|_| Errno(-value as i32))
    }
}

/// `struct shim_call`: the next system call, and the state `T` that the operation keeps across it.
///
/// It arrives uninitialised, so every part of `T` must be a `MaybeUninit`. It does not move, so
/// the system call may point into the state. It may be abandoned, so `T` has no destructor.
#[repr(C)]
pub struct Call<T> {
    request: Request,
    state: T,
}

impl<T> Call<T> {
    #[inline]
    pub fn parts(&mut self) -> (&mut Request, &mut T) {
        const {
            assert!(size_of::<T>() <= size_of::<[u64; 40]>() && align_of::<T>() <= 8);
            assert!(!needs_drop::<T>());
        }
        (&mut self.request, &mut self.state)
    }
}

/// A system call's number and arguments.
#[repr(transparent)]
pub struct Request(MaybeUninit<[usize; 4]>);

impl Request {
    /// # Safety
    ///
    /// The arguments must be valid for the system call until the operation resumes.
    pub unsafe fn syscall(&mut self, number: c_long, fd: ProgramFd, [a, b]: [usize; 2]) -> Answer {
        self.0.write([number as usize, fd.raw() as usize, a, b]);
        Answer::BLOCK
    }

    /// # Safety
    ///
    /// As for [`Self::syscall`].
    pub unsafe fn ioctl(&mut self, fd: ProgramFd, request: u32, argument: *mut c_void) -> Answer {
        // SAFETY: By this function's contract.
        unsafe { self.syscall(libc::SYS_ioctl, fd, [request as usize, argument as usize]) }
    }
}
