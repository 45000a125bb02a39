// SPDX-License-Identifier: MIT OR Apache-2.0

//! A growable array, whose memory comes from outside the core.

use super::Result;
use core::ops::DerefMut;

/// A vector that may fail to grow.
pub trait List<T>: Default + DerefMut<Target = [T]> {
    /// Makes sure that the next [`Self::append`] succeeds.
    fn make_room(&mut self) -> Result;

    /// Adds an item at the end.
    fn append(&mut self, item: T) -> Result;

    /// Drops the items that `keep` rejects.
    fn keep(&mut self, keep: impl FnMut(&T) -> bool);
}
