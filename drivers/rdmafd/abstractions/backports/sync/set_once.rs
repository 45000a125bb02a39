// SPDX-License-Identifier: GPL-2.0

//! A value that is set once and then read without a lock.

use core::cell::UnsafeCell;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed, Release};

const EMPTY: u32 = 0;
const FILLING: u32 = 1;
const FULL: u32 = 2;

/// A place for one value.
///
/// # Invariants
///
/// `state` only rises. Only the thread that made it `FILLING` touches `value` until it is `FULL`,
/// and `value` never changes after that.
pub struct SetOnce<T> {
    state: Atomic<u32>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: A shared `SetOnce` moves a value in from one thread, and lends it to any.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T> SetOnce<T> {
    /// Makes an empty place.
    #[expect(clippy::new_without_default, reason = "the driver has no use for it")]
    pub const fn new() -> Self {
        Self {
            state: Atomic::new(EMPTY),
            value: UnsafeCell::new(None),
        }
    }

    /// Sets the value and returns true, unless there is one already.
    pub fn populate(&self, value: T) -> bool {
        let first = self.state.cmpxchg(EMPTY, FILLING, Relaxed).is_ok();
        if first {
            // SAFETY: This thread made the state `FILLING`.
            unsafe { *self.value.get() = Some(value) };
            // Pairs with the acquire in `as_ref`.
            self.state.store(FULL, Release);
        }
        first
    }

    /// Returns the value, if it has been set.
    pub fn as_ref(&self) -> Option<&T> {
        if self.state.load(Acquire) != FULL {
            return None;
        }
        // SAFETY: The state is `FULL`, so the value no longer changes.
        unsafe { &*self.value.get() }.as_ref()
    }

    /// Returns a copy of the value, if it has been set.
    pub fn copy(&self) -> Option<T>
    where
        T: Copy,
    {
        self.as_ref().copied()
    }
}
