// SPDX-License-Identifier: GPL-2.0

//! Who the calling task is, and what it may do.

use super::{c, Net};
use kernel::{prelude::*, task::Kuid};

/// How many bytes the caller may pin.
pub(crate) fn memlock_limit() -> usize {
    // SAFETY: Both only read the current task.
    unsafe {
        if c::rdmafd_capable(c::CAP_IPC_LOCK as c_int) {
            usize::MAX
        } else {
            c::rdmafd_memlock_limit()
        }
    }
}

/// Whether the caller may look into other users' processes.
pub(crate) fn may_inspect_others() -> bool {
    // SAFETY: It only reads the current task.
    unsafe { c::rdmafd_capable(c::CAP_SYS_PTRACE as c_int) }
}

/// Whether the caller may configure the initial network namespace.
///
/// `CAP_NET_ADMIN` alone does not show that, since containers are given it for their own networks.
/// The caller must also be in that namespace, or have the capability to enter it.
pub(crate) fn administers_host() -> bool {
    // SAFETY: It only reads the current task.
    let capable = |capability| unsafe { c::rdmafd_capable(capability as c_int) };
    capable(c::CAP_NET_ADMIN)
        && (Net::current().is_ok_and(|net| net.is_initial()) || capable(c::CAP_SYS_ADMIN))
}

/// Runs `body` with the kernel's credentials in place of the caller's.
pub(crate) fn as_kernel<R>(body: impl FnOnce() -> R) -> R {
    // SAFETY: The kernel's credentials are never freed.
    let own = unsafe { c::rdmafd_override_creds(c::rdmafd_kernel_cred()) };
    let result = body();
    // SAFETY: These are the credentials that were replaced above, and they are still alive.
    unsafe { c::rdmafd_revert_creds(own) };
    result
}

/// Whether the caller is in the initial user namespace.
pub(crate) fn in_initial_user_namespace() -> bool {
    // SAFETY: The caller's credentials keep its namespace alive.
    unsafe { (*c::current_user_ns()).parent.is_null() }
}

/// A user, as the initial namespace numbers it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct User(u32);

impl User {
    /// Its number in the initial namespace.
    pub(crate) fn id(self) -> u32 {
        self.0
    }

    /// The caller's effective user.
    pub(crate) fn effective() -> Self {
        Self(Kuid::current_euid().into_raw().val)
    }

    /// The user who answers for the caller's use of resources.
    ///
    /// That is its real user, unless it is in a user namespace that an ordinary user made: then it
    /// is that one, who could otherwise multiply a limit by the ids at hand.
    pub(crate) fn accountable() -> Self {
        // SAFETY: The caller's credentials keep its namespace alive, and each namespace its parent.
        unsafe {
            let mut user = c::rdmafd_current_uid().val;
            let mut namespace = c::current_user_ns();
            while !(*namespace).parent.is_null() {
                if (*namespace).owner.val != 0 {
                    user = (*namespace).owner.val;
                }
                namespace = (*namespace).parent;
            }
            Self(user)
        }
    }

    /// The user that the caller's namespace calls `uid`.
    pub(crate) fn from_uid(uid: u32) -> Option<Self> {
        // SAFETY: It only reads the current task.
        let user = unsafe { c::rdmafd_make_kuid(uid) }.val;
        (user != u32::MAX).then_some(Self(user))
    }

    /// What the caller's namespace calls this user.
    pub(crate) fn to_uid(self) -> u32 {
        // SAFETY: It only reads the current task.
        unsafe { c::rdmafd_from_kuid(c::kuid_t { val: self.0 }) }
    }
}
