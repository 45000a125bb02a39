// SPDX-License-Identifier: GPL-2.0

//! The module's work queues.

use crate::{abstractions::os::work::WorkQueue, driver};

/// Runs the engines of streams that no thread is waiting on.
pub(crate) fn completions() -> &'static WorkQueue {
    &driver().completions
}

/// Sets streams up, and runs their timers.
pub(crate) fn housekeeping() -> &'static WorkQueue {
    &driver().housekeeping
}

/// Destroys queue pairs, a few at a time.
pub(crate) fn teardown() -> &'static WorkQueue {
    &driver().teardown
}
