// SPDX-License-Identifier: MIT OR Apache-2.0

//! A send and the receive that follows it, in one system call.
//!
//! A wait on a lane also sends what has been committed, so it can stand in for the kick.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL};

use super::lane::Kick;
use super::parts::Parts;
use super::transfer::{kick, known_flags};
use super::{FastPath, Progress, Transfer};
use crate::error::Result;
use crate::Direction::{Receive, Send};
use crate::Endpoint;

impl FastPath {
    /// The flags of an exchange that apply to its send. All of them apply to its receive.
    pub const EXCHANGE_SEND_FLAGS: c_int = MSG_DONTWAIT | MSG_NOSIGNAL;

    /// Sends all of `request`, and then does as recv(2).
    ///
    /// What has been sent is taken off `request`, so after an error the call can be made again.
    #[inline]
    pub fn exchange(
        &self,
        endpoint: Endpoint<'_>,
        request: &mut &[u8],
        reply: &mut [u8],
        flags: c_int,
    ) -> Result<usize> {
        let mut slot = MaybeUninit::uninit();
        // SAFETY: the slices are valid until the transfer is done, which it is before this returns.
        unsafe {
            if let Some(progress) = self.begin_exchange(endpoint, *request, reply, flags, &mut slot)
            {
                *request = &[];
                return Transfer::finish(&mut slot, progress);
            }
        }
        while !request.is_empty() {
            let sent = self.send(endpoint, request, flags & Self::EXCHANGE_SEND_FLAGS)?;
            *request = request.get(sent..).unwrap_or_default();
        }
        self.receive(endpoint, reply, flags)
    }

    /// Commits all of `request`, and starts a receive as [`Self::begin`] does. If it cannot do the
    /// first at once it does neither, and returns `None`.
    ///
    /// The request may not leave until the caller has made the ioctl that it is asked for.
    ///
    /// # Safety
    ///
    /// `request` must be null or readable, and `reply` null or writable until the transfer is done.
    #[inline(always)]
    pub unsafe fn begin_exchange<'a>(
        &'a self,
        endpoint: Endpoint<'a>,
        request: *const [u8],
        reply: *mut [u8],
        flags: c_int,
        slot: &mut MaybeUninit<Transfer<'a>>,
    ) -> Option<Progress> {
        if request.is_null() || flags & !known_flags(Receive) != 0 {
            return None;
        }
        let (data, length) = (reply.cast::<u8>(), reply.len());
        // SAFETY: by this function's contract; a send only reads.
        unsafe {
            let (_, owed) = self.at_once(Send, request.cast::<u8>().cast_mut(), request.len())?;
            if owed == Kick::Needed {
                if let (Some(holder), Some(parts)) = (self.reader(), Parts::single(data, length)) {
                    let transfer = slot.write(Transfer::new(self, endpoint, Receive, flags, 0));
                    return Some(transfer.start_waiting(parts, holder));
                }
            }
            kick(endpoint, owed);
            Some(self.begin(endpoint, Receive, data, length, flags, slot))
        }
    }

    /// The holder's id, if it has the lease to receive.
    #[inline(always)]
    fn reader(&self) -> Option<u64> {
        let mut guard = self.try_lock(Receive)?;
        guard.ring()?.available().ok()?;
        Some(guard.holder().id)
    }
}
