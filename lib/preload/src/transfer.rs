// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sending and receiving, by every call that does either.

use std::ffi::{c_int, c_long, c_void};
use std::mem::MaybeUninit;

use libc::{iovec, MSG_DONTWAIT, MSG_ERRQUEUE, MSG_OOB, MSG_PEEK, MSG_TRUNC, MSG_WAITALL};
use rdmafd::Direction::{self, Receive, Send};
use rdmafd::{Errno, FastPath, Progress, Transfer};

use crate::call::{Answer, Call, Request, Returned};
use crate::dispatch::claims;
use crate::raw::{plausible, ProgramFd};
use crate::table::{self, Role};
use crate::{process, Result};

// How a transfer was asked for; see `shim.h`.
/// By a call that needs a socket, and not by read or write.
const SOCKET_CALL: c_int = 1 << 0;
/// The data is an array of `iovec`, and the length their number.
const VECTOR: c_int = 1 << 1;
/// The real call has just failed with `ENOTSOCK`.
const REFUSED: c_int = 1 << 2;

/// The flags that TCP acts on. It ignores the others.
pub const fn meaningful(direction: Direction) -> c_int {
    match direction {
        Send => MSG_DONTWAIT | MSG_OOB | libc::MSG_NOSIGNAL | libc::MSG_MORE | libc::MSG_EOR,
        Receive => MSG_DONTWAIT | MSG_OOB | MSG_PEEK | MSG_WAITALL | MSG_TRUNC | MSG_ERRQUEUE,
    }
}

/// What a transfer keeps while it is blocked.
struct State {
    kind: MaybeUninit<Kind>,
    /// Initialised while the kind is [`Kind::Library`].
    transfer: MaybeUninit<Transfer<'static>>,
}

const _: () = assert!(!std::mem::needs_drop::<(Kind, Transfer<'_>)>());

enum Kind {
    Library(LibraryTransfer),
    Sandboxed(SandboxedTransfer),
}

#[derive(Clone, Copy)]
struct Arguments {
    fd: ProgramFd,
    direction: Direction,
    data: *mut c_void,
    length: usize,
    flags: c_int,
    how: c_int,
}

/// Defines the entry point of one direction.
///
/// This is the hot path, so it does the least that it can for the two common cases: one buffer on
/// an endpoint, and anything on another file.
macro_rules! entry_point {
    ($name:ident, $direction:ident) => {
        #[no_mangle]
        unsafe extern "C" fn $name(
            call: &mut Call<State>,
            fd: ProgramFd,
            data: *mut c_void,
            length: usize,
            flags: c_int,
            how: c_int,
        ) -> Answer {
            let (direction, flags) = ($direction, flags & meaningful($direction));
            let usual = how & (VECTOR | REFUSED) == 0 && length > 0 && plausible(data, length);
            if table::is_settled_as(fd.raw(), Role::Endpoint) && usual && process::may_lease() {
                let (path, endpoint) = (FastPath::of(fd.raw()), fd.endpoint());
                let slot = &mut call.parts().1.transfer;
                // SAFETY: By this function's contract.
                match unsafe { path.begin(endpoint, direction, data.cast(), length, flags, slot) } {
                    Progress::Done(Ok(moved)) => Ok(moved).into(),
                    // SAFETY: The progress is that of the transfer in the call.
                    progress => unsafe {
                        LibraryTransfer::begin(call, fd, direction, flags, progress)
                    },
                }
            } else if table::is_settled_as(fd.raw(), Role::Other) && how & REFUSED == 0 {
                Answer::PASS
            } else {
                // SAFETY: By this function's contract.
                unsafe {
                    Arguments {
                        fd,
                        direction,
                        data,
                        length,
                        flags,
                        how,
                    }
                    .begin(call)
                }
            }
        }
    };
}

entry_point!(shim_send, Send);
entry_point!(shim_receive, Receive);

#[no_mangle]
unsafe extern "C" fn shim_transfer_resume(call: &mut Call<State>, returned: Returned) -> Answer {
    let (request, state) = call.parts();
    // SAFETY: The kind was stored before the transfer blocked, and the program's buffers are valid
    // until its call returns.
    unsafe {
        match state.kind.assume_init_mut() {
            Kind::Library(this) => {
                let progress = state.transfer.assume_init_mut().resume(returned.into());
                this.answer(progress, request)
            }
            Kind::Sandboxed(this) => this.resume(returned.into(), request),
        }
    }
}

impl Arguments {
    /// Whether there are bytes to move, all at addresses that are worth copying to or from.
    ///
    /// # Safety
    ///
    /// A plausible vector must be readable.
    unsafe fn suit_fast_path(&self) -> bool {
        if self.how & VECTOR == 0 {
            return self.length > 0 && plausible(self.data, self.length);
        }
        let vector = self.data.cast::<iovec>();
        if self.length > libc::UIO_MAXIOV as usize || !plausible(self.data, 0) {
            return false;
        }
        // SAFETY: By this function's contract.
        let parts = (0..self.length).map(|i| unsafe { vector.add(i).read_unaligned() });
        let mut parts = parts.filter(|part| part.iov_len > 0).peekable();
        parts.peek().is_some() && parts.all(|part| plausible(part.iov_base, part.iov_len))
    }

    /// # Safety
    ///
    /// The arguments must be valid for the call that they came from.
    #[inline(never)]
    unsafe fn begin(self, call: &mut Call<State>) -> Answer {
        let Self {
            fd,
            direction,
            data,
            length,
            flags,
            how,
        } = self;
        let is_file_call = how & SOCKET_CALL == 0;
        if is_file_call && !process::is_sandboxed() {
            table::count_use(fd);
        }
        if !claims(fd, how & REFUSED != 0) {
            return Answer::PASS;
        }
        if !process::may_ioctl() {
            if is_file_call {
                return Answer::PASS;
            }
            // SAFETY: By this function's contract.
            return unsafe { SandboxedTransfer::begin(call, self) };
        }
        let may_lease = table::is_settled_as(fd.raw(), Role::Endpoint)
            && process::may_lease()
            && !process::in_vfork_child();
        // SAFETY: By this function's contract.
        let path = match may_lease && unsafe { self.suit_fast_path() } {
            true => FastPath::of(fd.raw()),
            false if is_file_call => return Answer::PASS,
            false => FastPath::kernel_only(),
        };
        let (endpoint, slot) = (fd.endpoint(), &mut call.parts().1.transfer);
        // SAFETY: By this function's contract. Only the kernel sees buffers that are not plausible,
        // and a null vector stands for one that is not.
        let progress = unsafe {
            if how & VECTOR == 0 {
                path.begin(endpoint, direction, data.cast(), length, flags, slot)
            } else {
                let vector = if plausible(data, 0) {
                    data.cast()
                } else {
                    std::ptr::null()
                };
                path.begin_vectored(endpoint, direction, vector, length, flags, slot)
            }
        };
        // SAFETY: The progress is that of the transfer in the call.
        unsafe { LibraryTransfer::begin(call, fd, direction, flags, progress) }
    }
}

/// A transfer that the library runs, on whichever path suits.
struct LibraryTransfer {
    fd: ProgramFd,
    direction: Direction,
    flags: c_int,
}

impl LibraryTransfer {
    /// # Safety
    ///
    /// `progress` must be the latest of the transfer in `call`.
    #[inline(never)]
    unsafe fn begin(
        call: &mut Call<State>,
        fd: ProgramFd,
        direction: Direction,
        flags: c_int,
        progress: Progress,
    ) -> Answer {
        let this = Self {
            fd,
            direction,
            flags,
        };
        let (request, state) = call.parts();
        // SAFETY: By this function's contract.
        let answer = unsafe { this.answer(progress, request) };
        state.kind.write(Kind::Library(this));
        answer
    }

    /// # Safety
    ///
    /// `progress` must be the latest of a transfer that stays where it is.
    unsafe fn answer(&self, progress: Progress, next: &mut Request) -> Answer {
        match progress {
            // SAFETY: By this function's contract, the argument is valid for the ioctl.
            Progress::Blocked { request, argument } => unsafe {
                next.ioctl(self.fd, request, argument)
            },
            Progress::Done(result) => {
                Answer::confirmed(self.fd, result.map_err(|e| self.as_tcp(e)))
            }
        }
    }

    /// RDMA has no error queue, and an endpoint without a socket has no urgent data, so TCP's
    /// answers for empty ones are true.
    fn as_tcp(&self, errno: Errno) -> Errno {
        match (errno.0, self.direction) {
            (libc::EOPNOTSUPP, Receive) if self.flags & MSG_ERRQUEUE != 0 => Errno(libc::EAGAIN),
            (libc::EOPNOTSUPP, Receive) if self.flags & MSG_OOB != 0 => Errno(libc::EINVAL),
            _ => errno,
        }
    }
}

/// A socket call in a sandbox that forbids ioctls, made of plain reads or writes.
///
/// # Invariants
///
/// The arguments are valid for the call that they came from, and `done` is within their length.
struct SandboxedTransfer {
    arguments: Arguments,
    done: usize,
}

impl SandboxedTransfer {
    /// # Safety
    ///
    /// The arguments must be valid for the call that they came from.
    unsafe fn begin(call: &mut Call<State>, arguments: Arguments) -> Answer {
        let mut impossible = MSG_DONTWAIT | MSG_OOB | MSG_PEEK | MSG_TRUNC | MSG_ERRQUEUE;
        if arguments.how & VECTOR != 0 {
            impossible |= MSG_WAITALL;
        }
        if arguments.flags & impossible != 0 {
            return Err(Errno(libc::EOPNOTSUPP)).into();
        }
        let (this, (request, state)) = (Self { arguments, done: 0 }, call.parts());
        let answer = this.ask(request);
        state.kind.write(Kind::Sandboxed(this));
        answer
    }

    fn ask(&self, request: &mut Request) -> Answer {
        let Arguments {
            fd,
            direction,
            data,
            length,
            how,
            ..
        } = self.arguments;
        let number: c_long = match (direction, how & VECTOR != 0) {
            (Send, false) => libc::SYS_write,
            (Send, true) => libc::SYS_writev,
            (Receive, false) => libc::SYS_read,
            (Receive, true) => libc::SYS_readv,
        };
        // SAFETY: By the invariants.
        unsafe { request.syscall(number, fd, [data as usize + self.done, length - self.done]) }
    }

    fn resume(&mut self, result: Result<usize>, request: &mut Request) -> Answer {
        let wants_all = self.arguments.flags & MSG_WAITALL != 0;
        match result {
            Ok(moved @ 1..) if wants_all && self.done + moved < self.arguments.length => {
                self.done += moved;
                self.ask(request)
            }
            Err(_) if self.done == 0 => result.into(),
            _ => Ok(self.done + result.unwrap_or(0)).into(),
        }
    }
}
