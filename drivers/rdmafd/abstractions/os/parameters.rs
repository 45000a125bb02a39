// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, which `helpers.c` declares. Root may change each at any time.

use super::c;
use kernel::ffi::c_int;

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

/// How many links each user may keep for later streams.
pub(crate) fn warm_links() -> u32 {
    // SAFETY: It only reads a variable.
    unsafe { c::rdmafd_parameter_warm_links() }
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

/// Whether `socket_group` lets the caller upgrade a TCP socket.
pub(crate) fn caller_may_upgrade() -> bool {
    // SAFETY: These only read a variable and the current task.
    unsafe {
        u32::try_from(c::rdmafd_parameter_socket_group()).map_or(true, |group| {
            c::rdmafd_in_group(group) || c::rdmafd_capable(c::CAP_NET_ADMIN as c_int)
        })
    }
}
