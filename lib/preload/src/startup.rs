// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the shim does when it is loaded, and before each fork.

use rdmafd::status::Cause;

use crate::settings::settings;
use crate::{environment, process, table};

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

extern "C" fn before_fork() {
    // The check also clears the mark of a finished vfork, which a child must not inherit.
    if process::may_use_table() {
        table::within(0..=u32::MAX).for_each(|fd| table::migrate(fd, Cause::Fork));
    }
}
