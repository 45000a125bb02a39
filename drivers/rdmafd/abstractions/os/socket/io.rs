// SPDX-License-Identifier: GPL-2.0

//! Moves bytes through a socket, and passes ioctls on to it.

use super::{super::to_count, c, Socket};
use core::mem::zeroed;
use kernel::{
    iov::{IovIterDest, IovIterSource},
    prelude::*,
};

/// Flags of `send` and `recv`.
pub(crate) mod message {
    use super::c;

    pub(crate) const DONTWAIT: u32 = c::MSG_DONTWAIT;
    pub(crate) const NOSIGNAL: u32 = c::MSG_NOSIGNAL;
    pub(crate) const MORE: u32 = c::MSG_MORE;
    pub(crate) const EOR: u32 = c::MSG_EOR;
    pub(crate) const PEEK: u32 = c::MSG_PEEK;
    pub(crate) const WAITALL: u32 = c::MSG_WAITALL;
    pub(crate) const TRUNC: u32 = c::MSG_TRUNC;
    pub(crate) const OOB: u32 = c::MSG_OOB;
    pub(crate) const ERRQUEUE: u32 = c::MSG_ERRQUEUE;

    /// Those that are safe to pass to a socket; others are for the kernel's own use.
    pub(super) const PLAIN: u32 =
        DONTWAIT | NOSIGNAL | MORE | EOR | PEEK | WAITALL | TRUNC | c::MSG_OOB | c::MSG_DONTROUTE;
}

impl Socket {
    /// # Safety
    ///
    /// `iter` must be valid, and of the direction that `transfer` needs.
    pub(super) unsafe fn transfer(
        iter: *mut c::iov_iter,
        flags: u32,
        transfer: impl FnOnce(*mut c::msghdr) -> c_int,
    ) -> Result<usize> {
        if flags & !message::PLAIN != 0 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: Zero is valid for every field. The iterator is lent to the message, and taken
        // back advanced.
        unsafe {
            let mut header: c::msghdr = zeroed();
            header.msg_flags = flags;
            header.msg_iter = iter.read();
            let result = transfer(&mut header);
            iter.write(header.msg_iter);
            to_count(result as isize)
        }
    }

    pub(crate) fn send(&self, from: &mut IovIterSource<'_>, flags: u32) -> Result<usize> {
        // SAFETY: The socket is alive, and the iterator is a source.
        unsafe {
            Self::transfer(from.as_raw(), flags, |header| {
                c::sock_sendmsg(self.as_raw(), header)
            })
        }
    }

    pub(crate) fn receive(&self, to: &mut IovIterDest<'_>, flags: u32) -> Result<usize> {
        // SAFETY: The socket is alive, and the iterator is a destination.
        unsafe {
            Self::transfer(to.as_raw(), flags, |header| {
                c::sock_recvmsg(self.as_raw(), header, flags as c_int)
            })
        }
    }

    fn operations(&self) -> &c::file_operations {
        // SAFETY: An open file's operations are fixed, and outlive it.
        unsafe { &*(*self.as_file()).f_op }
    }

    /// # Safety
    ///
    /// `pipe` must be alive and unlocked.
    pub(in crate::abstractions) unsafe fn splice_write(
        &self,
        pipe: *mut c::pipe_inode_info,
        length: usize,
        flags: c_uint,
        nonblocking: bool,
    ) -> Result<usize> {
        let splice = self.operations().splice_write.ok_or(EINVAL)?;
        // The file's flag is the only way to tell a socket's splice not to block.
        self.set_nonblocking(nonblocking);
        // SAFETY: The file is alive, and the caller vouches for the pipe.
        to_count(unsafe { splice(pipe.cast(), self.as_file(), &mut 0, length, flags) })
    }

    /// Sends what a splice that came short has left corked.
    pub(crate) fn splice_eof(&self) {
        if let Some(splice_eof) = self.operations().splice_eof {
            // SAFETY: The file is alive.
            unsafe { splice_eof(self.as_file()) };
        }
    }

    /// Passes on an ioctl of the calling task.
    pub(crate) fn ioctl(&self, command: u32, argument: usize) -> Result<isize> {
        let operations = self.operations();
        // SAFETY: It only reads the current task.
        let compat = unsafe { c::rdmafd_in_compat_syscall() };
        let ioctl = if compat {
            operations.compat_ioctl
        } else {
            operations.unlocked_ioctl
        };
        // SAFETY: The file is alive, and checks the argument as it would any caller's.
        to_count(unsafe { ioctl.ok_or(ENOTTY)?(self.as_file(), command, argument) })
            .map(|result| result as isize)
    }
}
