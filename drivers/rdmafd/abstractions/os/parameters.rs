// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, which `helpers.c` declares. Root may change each at any time.

use super::c;

/// The MiB of rings and queues that each user may have, or zero for the default.
pub(crate) fn user_memory_mb() -> u32 {
    // SAFETY: It only reads a variable.
    unsafe { c::rdmafd_parameter_user_memory_mb() }
}

/// The number of closing connections at which a user's new ones are refused, or zero for none.
pub(crate) fn max_closing() -> u32 {
    // SAFETY: It only reads a variable.
    unsafe { c::rdmafd_parameter_max_closing() }
}

/// Whether endpoints may adopt TCP sockets.
pub(crate) fn tcp_fallback() -> bool {
    // SAFETY: It only reads a variable.
    unsafe { c::rdmafd_parameter_tcp_fallback() }
}

/// Whether the module takes on nothing new, so that it can be unloaded.
pub(crate) fn drain() -> bool {
    // SAFETY: It only reads a variable.
    unsafe { c::rdmafd_parameter_drain() }
}
