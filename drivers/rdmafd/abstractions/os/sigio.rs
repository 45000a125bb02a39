// SPDX-License-Identifier: GPL-2.0

//! The signal that a file with `O_ASYNC` raises, and the process that gets it.

use super::c;
use core::ptr::{self, NonNull};
use kernel::{
    error::to_result,
    fs::File,
    prelude::*,
    sync::atomic::{atomic_load, Relaxed},
    types::Opaque,
};

/// What a signal reports, in its `si_code`.
#[derive(Clone, Copy)]
pub(crate) enum Band {
    Readable = c::POLL_IN as isize,
    Writable = c::POLL_OUT as isize,
    Error = c::POLL_ERR as isize,
}

/// The files that want `SIGIO`.
///
/// # Invariants
///
/// It is the head of a list that only `fasync_helper` changes, and whose files are alive.
pub(crate) struct Sigio(Opaque<*mut c::fasync_struct>);

// SAFETY: The list has the kernel's own lock, and RCU.
unsafe impl Send for Sigio {}
// SAFETY: As above.
unsafe impl Sync for Sigio {}

impl Sigio {
    pub(crate) fn new() -> Self {
        Self(Opaque::new(ptr::null_mut()))
    }

    /// Whether any file wants the signal.
    pub(crate) fn is_wanted(&self) -> bool {
        // SAFETY: The head is valid, and writers store it whole.
        !unsafe { atomic_load(self.0.get(), Relaxed) }.is_null()
    }

    /// Signals the owner of each file. Callable from any context.
    pub(crate) fn raise(&self, band: Band) {
        // SAFETY: By the invariant, the list is valid.
        unsafe { c::kill_fasync(self.0.get(), c::SIGIO as c_int, band as c_int) };
    }

    /// Adds `file` to the list, or removes it.
    ///
    /// # Safety
    ///
    /// `file` must be alive, and must be removed again before it is freed.
    pub(super) unsafe fn set(&self, fd: c_int, file: *mut c::file, on: c_int) -> Result {
        // SAFETY: The list is valid by the invariant, which the caller upholds for `file`.
        to_result(unsafe { c::fasync_helper(fd, file, on, self.0.get()) })
    }
}

/// As `fcntl(F_SETOWN)`.
pub(crate) fn set_owner(file: &File, owner: i32) -> Result {
    // SAFETY: The file is alive.
    to_result(unsafe { c::f_setown(file.as_ptr(), owner, 1) })
}

/// As `fcntl(F_GETOWN)`, whose function is not exported.
pub(crate) fn owner(file: &File) -> i32 {
    // SAFETY: The file is alive, and keeps its owner's structure, whose lock keeps the pid alive.
    unsafe {
        let Some(owner) = NonNull::new(c::rdmafd_file_f_owner(file.as_ptr())) else {
            return 0;
        };
        let owner = owner.as_ptr();
        c::rdmafd_read_lock_irq(&raw mut (*owner).lock);
        let (number, kind) = (c::pid_vnr((*owner).pid), (*owner).pid_type);
        c::rdmafd_read_unlock_irq(&raw mut (*owner).lock);
        if kind == c::pid_type_PIDTYPE_PGID {
            -number
        } else {
            number
        }
    }
}
