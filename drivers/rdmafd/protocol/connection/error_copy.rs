// SPDX-License-Identifier: MIT OR Apache-2.0

//! Has a required stream's error reported once, although it is kept in two places.
//!
//! Reads and writes take it from the stream. `SO_ERROR` and io_uring take the socket's `sk_err`
//! without asking the module, so that has a copy. If both are taken, the copy counts, and the call
//! that took the stream's error is made again.

use crate::protocol::errno::Error;

/// A socket's `sk_err`. The program may take it between any two calls.
pub trait ErrorSlot {
    /// Whether it has an error.
    fn is_full(&self) -> bool;
    /// Gives it one.
    fn put(&mut self, error: Error);
    /// Empties it, and returns whether it had one.
    fn take(&mut self) -> bool;
}

/// What has become of the socket's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCopy {
    /// It has not been made, or has been withdrawn because the stream reported the error.
    Absent,
    /// It waits in the slot.
    Given,
    /// The program has had it, so the stream must not report this error.
    Taken(Error),
}

impl ErrorCopy {
    /// Brings `slot` up to date with a stream that has failed with `error`.
    ///
    /// It is `pending` until the stream has reported it. It is `forestalled` if the program has
    /// taken TCP's own error, which stands for the same reset.
    pub fn update(
        &mut self,
        slot: &mut impl ErrorSlot,
        error: Error,
        pending: bool,
        forestalled: bool,
    ) {
        *self = match (*self, pending) {
            (Self::Absent, _) if forestalled => Self::Taken(error),
            (Self::Absent, true) => {
                slot.put(error);
                Self::Given
            }
            (Self::Given, true) if slot.is_full() => Self::Given,
            (Self::Given, false) if slot.take() => Self::Absent,
            (Self::Given, _) => Self::Taken(error),
            (unchanged @ (Self::Absent | Self::Taken(_)), _) => unchanged,
        };
    }
}
