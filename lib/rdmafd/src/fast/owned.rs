// SPDX-License-Identifier: MIT OR Apache-2.0

//! A fast path that is not found by descriptor number.

use std::ops::Deref;

use super::FastPath;
use crate::error::Result;
use crate::syscall::Mapping;

/// A [`FastPath`] that only its owner can reach, to be used with one connection.
///
/// Whoever gets the descriptor's number next cannot find these leases, so the descriptor may be
/// closed in any way. A child of `fork` finds it in the initial state. It takes a page of memory.
#[derive(Debug)]
pub struct OwnedFastPath(Mapping);

// SAFETY: the mapping is owned, and holds a `FastPath`, which is `Send` and `Sync`.
unsafe impl Send for OwnedFastPath {}
// SAFETY: as above.
unsafe impl Sync for OwnedFastPath {}

impl OwnedFastPath {
    /// Makes one in the initial state.
    pub fn new() -> Result<Self> {
        Mapping::wiped_on_fork(size_of::<FastPath>()).map(Self)
    }
}

impl Deref for OwnedFastPath {
    type Target = FastPath;

    #[inline]
    fn deref(&self) -> &FastPath {
        // SAFETY: the page stays mapped until `self` is dropped, and zeros are a valid `FastPath`.
        unsafe { &*self.0.start.cast() }
    }
}

impl Drop for OwnedFastPath {
    fn drop(&mut self) {
        self.reset();
        // SAFETY: nothing borrows from `self` any more.
        unsafe { self.0.unmap() };
    }
}
