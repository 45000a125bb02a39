// SPDX-License-Identifier: MIT OR Apache-2.0

//! What holds for the whole process: its sandbox, and whether it is a child of vfork.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Seccomp filters that were installed under the shim's eyes.
static FILTERS: AtomicI32 = AtomicI32::new(0);

extern "C" {
    fn shim_in_vfork_child() -> bool;
}

/// Such a child shares the shim's memory with its parent, and has descriptors of its own.
pub fn in_vfork_child() -> bool {
    // SAFETY: This has no preconditions.
    unsafe { shim_in_vfork_child() }
}

/// Whether a filter may kill the process for any system call but a plain read or write.
#[inline]
pub fn is_sandboxed() -> bool {
    FILTERS.load(Relaxed) > 0
}

/// Whether leases and mappings may be touched.
pub fn may_use_table() -> bool {
    !is_sandboxed() && !in_vfork_child()
}

#[export_name = "shim_count_filter"]
pub extern "C" fn count_filter(change: c_int) {
    if !in_vfork_child() {
        FILTERS.fetch_add(change, SeqCst);
    }
}
