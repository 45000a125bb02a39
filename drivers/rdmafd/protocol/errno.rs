// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's error numbers. The host's tests have an enum with the same names in their place.

pub use kernel::error::{code::*, Error};

/// An error as user space numbers it.
pub fn number(error: Error) -> u32 {
    error.to_errno().unsigned_abs()
}
