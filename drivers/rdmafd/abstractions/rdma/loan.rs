// SPDX-License-Identifier: GPL-2.0

//! Keeps memory and regions alive for as long as a request on a send queue names them.

use core::{mem::ManuallyDrop, ops::Deref};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
    warn_on,
};

/// Numbers the requests of a send queue from 1, and knows how many the device is done with.
pub(super) struct Ledger {
    posted: u64,
    finished: Arc<Atomic<u64>>,
}

impl Ledger {
    /// The bits of a request's number that its completion must bring back.
    pub(super) const TAG: u64 = 0x7fff;

    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            posted: 0,
            finished: Arc::new(Atomic::new(0), GFP_KERNEL_ACCOUNT)?,
        })
    }

    /// Keeps `loan` for the next request. It fails if another queue has had that loan.
    pub(super) fn borrow<'a, T>(&self, loan: &'a mut Loan<T>) -> Result<&'a T> {
        let finished = loan.finished.get_or_insert_with(|| self.finished.clone());
        if !Arc::ptr_eq(finished, &self.finished) {
            return Err(EINVAL);
        }
        loan.until = self.posted + 1;
        Ok(&loan.value)
    }

    /// Numbers a request, and returns its tag.
    pub(super) fn post(&mut self) -> u64 {
        self.posted += 1;
        self.posted & Self::TAG
    }

    /// The request with this tag has succeeded, and so has every earlier one.
    pub(super) fn complete(&mut self, tag: u64) {
        let finished = self.finished.load(Acquire);
        let more = tag.wrapping_sub(finished) & Self::TAG;
        self.finished.store(finished + more, Release);
    }

    /// The queue has been destroyed.
    pub(super) fn close(&mut self) {
        self.finished.store(u64::MAX, Release);
    }
}

/// Something that requests may name.
///
/// Keep it until they are complete or their queue pair is gone. Dropping it sooner is a bug, which
/// leaks the value with a warning, so that the device never reaches freed memory.
pub(crate) struct Loan<T> {
    value: ManuallyDrop<T>,
    /// The number of the last request that names it.
    until: u64,
    /// The count of the [`Ledger`] that has borrowed it.
    finished: Option<Arc<Atomic<u64>>>,
}

impl<T> Loan<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: ManuallyDrop::new(value),
            until: 0,
            finished: None,
        }
    }

    fn is_in_use(&self) -> bool {
        let finished = self.finished.as_ref();
        finished.is_some_and(|finished| finished.load(Acquire) < self.until)
    }

    /// The value, to change or to lend to another queue, unless a request may still name it.
    pub(crate) fn reclaim(&mut self) -> Option<&mut T> {
        if self.is_in_use() {
            return None;
        }
        self.finished = None;
        Some(&mut self.value)
    }
}

/// A clone is a loan of its own, which no request names yet.
impl<T: Clone> Clone for Loan<T> {
    fn clone(&self) -> Self {
        Self::new(T::clone(self))
    }
}

impl<T> Deref for Loan<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        if !warn_on!(self.is_in_use()) {
            // SAFETY: The value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
