// SPDX-License-Identifier: GPL-2.0

//! Makes and compares secrets.

use super::c;
use kernel::prelude::*;

/// Fills `bytes` from the kernel's cryptographic generator.
pub(crate) fn random_bytes(bytes: &mut [u8]) -> Result {
    // SAFETY: Callable from process context.
    kernel::error::to_result(unsafe { c::wait_for_random_bytes() })?;
    // SAFETY: The slice is writable for its length.
    unsafe { c::get_random_bytes(bytes.as_mut_ptr().cast(), bytes.len()) };
    Ok(())
}

/// Compares two secrets, in a time that does not depend on where they differ.
pub(crate) fn are_equal<const N: usize>(a: &[u8; N], b: &[u8; N]) -> bool {
    // SAFETY: Both are readable for `N` bytes.
    unsafe { c::rdmafd_crypto_memneq(a.as_ptr().cast(), b.as_ptr().cast(), N) == 0 }
}
