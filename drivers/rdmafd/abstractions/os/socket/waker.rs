// SPDX-License-Identifier: GPL-2.0

//! Wakes those who wait on a socket.

use super::{super::sigio::Band, c, Socket};
use core::ptr::{self, NonNull};
use kernel::{prelude::*, sync::rcu};

/// The way to a socket's wait queue. It may outlast the socket, and then wakes nobody.
///
/// Its methods are callable from any context.
///
/// # Invariants
///
/// It owns a reference to the `struct sock`.
pub(crate) struct Waker(*mut c::sock);

// SAFETY: The queue has its own lock, and the reference may be dropped from any thread.
unsafe impl Send for Waker {}
// SAFETY: As above.
unsafe impl Sync for Waker {}

impl Waker {
    pub(crate) fn new(socket: &Socket) -> Self {
        // SAFETY: The socket is alive.
        unsafe { c::rdmafd_sock_hold(socket.sk()) };
        Self(socket.sk())
    }

    /// Lends the queue to `body`, unless the socket has been closed.
    fn with_queue(&self, body: impl FnOnce(*mut c::socket_wq) -> bool) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: By the invariant the `sk` is alive, and its queue is freed after a grace period.
        NonNull::new(unsafe { c::rdmafd_sk_wq(self.0) }).is_some_and(|queue| body(queue.as_ptr()))
    }

    pub(crate) fn has_waiters(&self) -> bool {
        // SAFETY: The queue is alive while it is lent.
        self.with_queue(|queue| unsafe { c::rdmafd_wq_has_sleeper(&raw mut (*queue).wait) })
    }

    /// Wakes those who wait for any of `events`, but only one exclusive waiter. Returns whether
    /// there was a waiter.
    pub(crate) fn wake(&self, events: u32) -> bool {
        self.wake_some(1, events)
    }

    /// Wakes every waiter.
    pub(crate) fn wake_all(&self) -> bool {
        self.wake_some(0, 0)
    }

    fn wake_some(&self, exclusive: c_int, events: u32) -> bool {
        let key = ptr::without_provenance_mut(events as usize);
        // SAFETY: The queue is alive while it is lent, and a poll key is never dereferenced.
        self.with_queue(|queue| unsafe {
            let head = &raw mut (*queue).wait;
            let waited = c::rdmafd_wq_has_sleeper(head);
            if waited {
                c::__wake_up(head, c::TASK_INTERRUPTIBLE, exclusive, key);
            }
            waited
        })
    }

    /// Whether the socket has `O_ASYNC`.
    pub(crate) fn wants_signal(&self) -> bool {
        // SAFETY: By the invariant, the `sk` is alive.
        unsafe { c::rdmafd_sock_flag(self.0, c::C_SOCK_FASYNC) }
    }

    /// Raises `SIGIO`, if the socket has `O_ASYNC`.
    pub(crate) fn signal(&self, band: Band) {
        let how = c::C_SOCK_WAKE_IO as c_int;
        // SAFETY: The queue is alive while it is lent.
        self.with_queue(|queue| unsafe { c::sock_wake_async(queue, how, band as c_int) } == 0);
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this reference is ours.
        unsafe { c::rdmafd_sock_put(self.0) };
    }
}
