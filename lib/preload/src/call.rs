// SPDX-License-Identifier: MIT OR Apache-2.0

//! An operation that may block. The core describes each system call, and `blocking.c` makes it.

use std::ffi::{c_long, c_void};
use std::mem::{needs_drop, MaybeUninit};
use std::os::fd::RawFd;

use rdmafd::{Errno, Transfer};

use crate::connection::{Accept, Connect};
use crate::transfer::{Managed, Plain};
use crate::{dispatch, Result};

/// What an operation gives its C caller: a result, a negated errno, or one of two requests.
#[repr(transparent)]
pub struct Answer(c_long);

impl Answer {
    /// The descriptor is no endpoint; call the C library.
    pub const PASS: Self = Self(-5000);
    /// Make the system call in the [`Call`], and give its result to [`shim_resume`].
    const BLOCK: Self = Self(-5001);

    /// The end of an operation on `fd`, which may have turned out to be no endpoint.
    pub fn confirmed(fd: RawFd, result: Result<usize>) -> Self {
        dispatch::confirm(fd, result).map_or(Self::PASS, Self::from)
    }
}

impl From<Result<usize>> for Answer {
    #[inline]
    fn from(result: Result<usize>) -> Self {
        Self(result.map_or_else(|Errno(code)| -c_long::from(code), |value| value as c_long))
    }
}

pub enum Operation {
    Managed(Managed),
    Plain(Plain),
    Accept(Accept),
    Connect(Connect),
}

/// `struct shim_call`. It arrives uninitialised, does not move, and may be abandoned.
#[repr(C)]
pub struct Call {
    pub request: Request,
    pub operation: MaybeUninit<Operation>,
    /// Initialised while the operation is [`Operation::Managed`].
    pub transfer: MaybeUninit<Transfer<'static>>,
}

const _: () = assert!(size_of::<Call>() <= size_of::<[u64; 4 + 40]>() && align_of::<Call>() <= 8);
const _: () = assert!(!needs_drop::<Operation>() && !needs_drop::<Transfer<'_>>());

/// A system call's number and arguments.
#[repr(transparent)]
pub struct Request(MaybeUninit<[usize; 4]>);

impl Request {
    pub fn syscall(&mut self, number: c_long, fd: RawFd, arguments: [usize; 2]) -> Answer {
        self.0
            .write([number as usize, fd as usize, arguments[0], arguments[1]]);
        Answer::BLOCK
    }

    pub fn ioctl(&mut self, fd: RawFd, request: u32, argument: *mut c_void) -> Answer {
        self.syscall(libc::SYS_ioctl, fd, [request as usize, argument as usize])
    }
}

impl Call {
    /// Stores an operation where its system call can point into it, and asks for that call.
    pub fn begin(&mut self, operation: Operation) -> Answer {
        match self.operation.write(operation) {
            Operation::Managed(managed) => managed.ask(&mut self.request),
            Operation::Plain(plain) => plain.ask(&mut self.request),
            Operation::Accept(accept) => accept.ask(&mut self.request),
            Operation::Connect(connect) => connect.ask(&mut self.request),
        }
    }
}

#[no_mangle]
unsafe extern "C" fn shim_resume(call: &mut Call, result: c_long) -> Answer {
    let result = usize::try_from(result).map_err(|_| Errno(-result as i32));
    // SAFETY: The last answer was `BLOCK`, which follows `Call::begin`.
    match unsafe { call.operation.assume_init_mut() } {
        Operation::Managed(managed) => {
            // SAFETY: By the field's invariant.
            let progress = unsafe { call.transfer.assume_init_mut() }.resume(result);
            managed.resume(progress, &mut call.request)
        }
        Operation::Plain(plain) => plain.resume(result, &mut call.request),
        Operation::Accept(accept) => accept.finish(result),
        Operation::Connect(connect) => connect.finish(result),
    }
}
