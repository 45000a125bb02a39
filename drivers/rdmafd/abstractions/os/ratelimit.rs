// SPDX-License-Identifier: GPL-2.0

//! Keeps a kind of message from flooding the kernel's log.

use super::{c, task::jiffies};
use core::time::Duration;
use kernel::{prelude::*, types::Opaque};

/// A `struct ratelimit_state`.
///
/// # Invariants
///
/// `state` is initialised.
#[pin_data]
pub(crate) struct RateLimit {
    #[pin]
    state: Opaque<c::ratelimit_state>,
}

// SAFETY: The state has its own lock, and belongs to no thread.
unsafe impl Send for RateLimit {}
// SAFETY: As above.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// Allows `burst` messages in each `interval`.
    pub(crate) fn new(burst: c_int, interval: Duration) -> impl PinInit<Self> {
        let ticks = c_int::try_from(jiffies(interval)).unwrap_or(c_int::MAX);
        pin_init!(Self {
            // SAFETY: The slot is valid for writing, and pinned.
            state <- Opaque::ffi_init(|slot| unsafe {
                c::rdmafd_ratelimit_state_init(slot, ticks, burst)
            }),
        })
    }

    /// Whether one more message may be printed. The kernel reports how many were not.
    pub(crate) fn allows(&self) -> bool {
        // SAFETY: By the invariant, the state is initialised. The name is a static C string.
        unsafe { c::___ratelimit(self.state.get(), c"rdmafd".as_char_ptr()) != 0 }
    }
}
