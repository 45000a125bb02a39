// SPDX-License-Identifier: GPL-2.0

//! Sends and receives on a socket with control messages, as `sendmsg` and `recvmsg` do.

use super::{c, Socket};
use kernel::{
    iov::{IovIterDest, IovIterSource},
    prelude::*,
};

/// What a receive gave.
pub(crate) struct Received {
    pub(crate) bytes: usize,
    /// How much of the buffer for control messages it filled.
    pub(crate) control_bytes: usize,
    /// Such as `MSG_EOR` and `MSG_CTRUNC`.
    pub(crate) flags: u32,
}

impl Socket {
    /// Sends with the control messages in `control`, which the socket checks.
    pub(crate) fn send_message(
        &self,
        from: &mut IovIterSource<'_>,
        mut control: KVec<u8>,
        flags: u32,
    ) -> Result<usize> {
        // SAFETY: The socket is alive, and the iterator is a source. `control` comes from kmalloc,
        // so it is aligned for a `cmsghdr`, and it outlives the call.
        unsafe {
            Self::transfer(from.as_raw(), flags, |header| {
                if !control.is_empty() {
                    (*header).__bindgen_anon_1.msg_control = control.as_mut_ptr().cast();
                    (*header).msg_controllen = control.len();
                }
                c::sock_sendmsg(self.as_raw(), header)
            })
        }
    }

    /// Receives, and puts control messages in the caller's `room` bytes at `control`.
    pub(crate) fn receive_message(
        &self,
        to: &mut IovIterDest<'_>,
        (control, room): (UserPtr, usize),
        flags: u32,
    ) -> Result<Received> {
        let (mut unused, mut returned_flags) = (room, 0);
        // SAFETY: The socket is alive, and the iterator is a destination. `control` is marked as
        // the user's, so the socket checks it.
        let bytes = unsafe {
            Self::transfer(to.as_raw(), flags & !c::MSG_ERRQUEUE, |header| {
                let header = &mut *header;
                header.msg_flags = 0;
                header.__bindgen_anon_1.msg_control_user = control.as_mut_ptr();
                header.set_msg_control_is_user(true);
                header.msg_controllen = room;
                let result = c::sock_recvmsg(self.as_raw(), header, flags as c_int);
                (unused, returned_flags) = (header.msg_controllen, header.msg_flags);
                result
            })
        }?;
        Ok(Received {
            bytes,
            control_bytes: room.saturating_sub(unused),
            flags: returned_flags,
        })
    }
}
