// SPDX-License-Identifier: GPL-2.0

//! Makes and compares secrets, and signs with them.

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

/// SipHash-2-4 of `message`.
pub(crate) fn siphash(key: &[u8; 16], message: &[u8]) -> u64 {
    let key = u128::from_le_bytes(*key);
    // SAFETY: The message is readable for its length.
    unsafe {
        c::rdmafd_siphash(
            message.as_ptr().cast(),
            message.len(),
            key as u64,
            (key >> 64) as u64,
        )
    }
}

/// Compares two secrets, in a time that does not depend on where they differ.
pub(crate) fn are_equal<const N: usize>(a: &[u8; N], b: &[u8; N]) -> bool {
    // SAFETY: Both are readable for `N` bytes.
    unsafe { c::rdmafd_crypto_memneq(a.as_ptr().cast(), b.as_ptr().cast(), N) == 0 }
}
