// SPDX-License-Identifier: GPL-2.0

//! The module's work queues.

use crate::abstractions::os::{module::Global, work::WorkQueue};

pub(crate) static COMPLETIONS: Global<WorkQueue> = Global::new();
pub(crate) static HOUSEKEEPING: Global<WorkQueue> = Global::new();
pub(crate) static TEARDOWN: Global<WorkQueue> = Global::new();

/// Runs the engines of streams that no thread is waiting on.
pub(crate) fn completions() -> &'static WorkQueue {
    COMPLETIONS.get()
}

/// Sets streams up, and runs their timers.
pub(crate) fn housekeeping() -> &'static WorkQueue {
    HOUSEKEEPING.get()
}

/// Destroys queue pairs, a few at a time. A process that exits may leave thousands, and rxe spins
/// while it destroys one: with a worker for each, what they wait for would never run.
pub(crate) fn teardown() -> &'static WorkQueue {
    TEARDOWN.get()
}
