// SPDX-License-Identifier: MIT OR Apache-2.0

//! What holds for the whole process: its settings, its sandbox and its forks.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::OnceLock;

use rdmafd::status::Cause;
use rdmafd_settings::Settings;

use crate::{environment, report, table};

/// The status for bad settings: what env(1) gives when it cannot start a program.
const BAD_SETTINGS: c_int = 125;

/// Seccomp filters that were installed under the shim's eyes.
static FILTERS: AtomicI32 = AtomicI32::new(0);

extern "C" {
    fn shim_in_vfork_child() -> bool;
}

#[used]
#[link_section = ".init_array"]
static START: extern "C" fn() = start;

extern "C" fn start() {
    // SAFETY: Every thread has an `errno`, and the handler lives as long as the process.
    unsafe {
        let saved = *libc::__errno_location();
        settings();
        environment::remember();
        libc::pthread_atfork(Some(before_fork), None, None);
        *libc::__errno_location() = saved;
    }
}

/// Read at load time, or earlier if another library's constructor makes a socket.
pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| match Settings::read(|v| std::env::var_os(v.name())) {
        Ok(settings) => {
            FILTERS.fetch_add(settings.sandboxed.into(), SeqCst);
            settings
        }
        Err(problem) => {
            report::say(format_args!("{problem}"));
            // SAFETY: This has no preconditions.
            unsafe { libc::_exit(BAD_SETTINGS) }
        }
    })
}

extern "C" fn before_fork() {
    // The check also clears the mark of a finished vfork, which a child must not inherit.
    if may_use_table() {
        table::within(0..=u32::MAX).for_each(|fd| table::migrate(fd, Cause::Fork));
    }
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

#[no_mangle]
extern "C" fn shim_count_filter(change: c_int) {
    if !in_vfork_child() {
        FILTERS.fetch_add(change, SeqCst);
    }
}
