// SPDX-License-Identifier: GPL-2.0

//! A queue pair that only occupies a number, so that the device gives the next one another.

use super::{c, completion_queue::CompletionQueue, region::Domain};
use core::{marker::PhantomData, mem::zeroed, ptr};
use kernel::{error::from_err_ptr, prelude::*};

/// # Invariants
///
/// It owns `raw`, whose domain and completion queue live for `'a`. That stays in the reset state,
/// in which it takes no packet.
pub(super) struct Placeholder<'a> {
    raw: *mut c::ib_qp,
    users: PhantomData<(&'a Domain, &'a CompletionQueue)>,
}

impl<'a> Placeholder<'a> {
    /// # Safety
    ///
    /// `domain` and `completions` must be of one device.
    pub(super) unsafe fn new(domain: &'a Domain, completions: &'a CompletionQueue) -> Result<Self> {
        // SAFETY: Zero is valid for every field. The domain and the completion queue are of one
        // device, and are borrowed for as long as the queue pair lives.
        let raw = from_err_ptr(unsafe {
            let mut attributes: c::ib_qp_init_attr = zeroed();
            attributes.send_cq = completions.as_raw();
            attributes.recv_cq = completions.as_raw();
            // Some drivers refuse an empty queue.
            (attributes.cap.max_send_wr, attributes.cap.max_send_sge) = (1, 1);
            (attributes.cap.max_recv_wr, attributes.cap.max_recv_sge) = (1, 1);
            attributes.sq_sig_type = c::IB_SIGNAL_REQ_WR;
            attributes.qp_type = c::IB_QPT_RC;
            c::ib_create_qp_kernel(domain.as_raw(), &mut attributes, c"rdmafd".as_char_ptr())
        })?;
        Ok(Self {
            raw,
            users: PhantomData,
        })
    }
}

impl Drop for Placeholder<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the queue pair is ours, and is not in use.
        unsafe { c::ib_destroy_qp_user(self.raw, ptr::null_mut()) };
    }
}
