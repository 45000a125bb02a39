// SPDX-License-Identifier: GPL-2.0

//! Work queues of the module's own, which its exit can drain.

use super::{c, task};
use core::{ptr::NonNull, time::Duration};
use kernel::{
    container_of,
    prelude::*,
    sync::Arc,
    workqueue::{HasDelayedWork, Queue, RawDelayedWorkItem, RawWorkItem, Work, WorkItem},
};

/// A work queue.
///
/// # Invariants
///
/// It owns the queue.
pub(crate) struct WorkQueue(NonNull<c::workqueue_struct>);

// SAFETY: A work queue may be used and destroyed from any thread.
unsafe impl Send for WorkQueue {}
// SAFETY: As above.
unsafe impl Sync for WorkQueue {}

/// What a queue is for.
pub(crate) enum Kind {
    /// Short work, which runs ahead of ordinary tasks on the CPU that queued it.
    Urgent,
    /// Work that may sleep for long.
    Unbound,
    /// As `Unbound`, with at most this many items running at once.
    Limited(c_int),
}

impl WorkQueue {
    /// # Safety
    ///
    /// When the queue is dropped, no work on it may be waiting for its delay. The kernel cannot
    /// find such work, and its timer would use the freed queue.
    pub(crate) unsafe fn new(name: &CStr, kind: Kind) -> Result<Self> {
        let (flags, limit) = match kind {
            Kind::Urgent => (c::C_WQ_PERCPU | c::C_WQ_HIGHPRI, 0),
            Kind::Unbound => (c::C_WQ_UNBOUND, 0),
            Kind::Limited(limit) => (c::C_WQ_UNBOUND, limit),
        };
        // SAFETY: `name` is a C string, which is copied.
        let queue = unsafe { c::rdmafd_alloc_workqueue(name.as_char_ptr(), flags, limit) };
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    fn queue(&self) -> &Queue {
        // SAFETY: By the invariant, the queue lives as long as `self`.
        unsafe { Queue::from_raw(self.0.as_ptr()) }
    }

    /// Queues `work`, unless it is pending.
    pub(crate) fn run<W: RawWorkItem<ID> + Send + 'static, const ID: u64>(&self, work: W) {
        self.queue().enqueue(work);
    }

    /// Queues `work` after `delay`, unless it is pending.
    pub(crate) fn run_after<W, const ID: u64>(&self, work: W, delay: Duration)
    where
        W: RawDelayedWorkItem<ID> + Send + 'static,
    {
        self.queue().enqueue_delayed(work, task::jiffies(delay));
    }

    /// Queues `work` at once, even if it was waiting for its delay.
    pub(crate) fn run_now<W: RawDelayedWorkItem<ID> + Send + 'static, const ID: u64>(
        &self,
        work: W,
    ) {
        let cpu = c::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
        // SAFETY: `RawDelayedWorkItem` guarantees that the pointer is into a `delayed_work`. The
        // closure returns false exactly when the work was pending already, and so owns a reference.
        unsafe {
            work.__enqueue(|work| {
                let work = container_of!(work, c::delayed_work, work);
                !c::mod_delayed_work_on(cpu, self.0.as_ptr(), work, 0)
            })
        };
    }

    /// Waits until no work is queued or running. Work that waits for its delay does not count.
    pub(crate) fn drain(&self) {
        // SAFETY: By the invariant, the queue is alive.
        unsafe { c::drain_workqueue(self.0.as_ptr()) };
    }
}

/// Withdraws delayed work that is pending. It does not wait for a run that has begun.
pub(crate) fn cancel<T, const ID: u64>(item: &Arc<T>)
where
    T: WorkItem<ID, Pointer = Arc<T>> + HasDelayedWork<T, ID>,
{
    let pointer = Arc::as_ptr(item);
    // SAFETY: `item` is alive, and `HasDelayedWork` guarantees that its work is a `delayed_work`.
    // Pending work owns a reference to the item, which becomes ours when it is withdrawn.
    unsafe {
        let work = Work::raw_get(T::raw_get_work(pointer.cast_mut()));
        if c::cancel_delayed_work(container_of!(work, c::delayed_work, work)) {
            drop(Arc::from_raw(pointer));
        }
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        // SAFETY: By the invariant the queue is ours, and by the contract of `new` no timer
        // refers to it.
        unsafe { c::destroy_workqueue(self.0.as_ptr()) };
    }
}
