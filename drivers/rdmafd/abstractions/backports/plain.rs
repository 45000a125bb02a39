// SPDX-License-Identifier: GPL-2.0

//! What the driver uses of zerocopy, for a kernel that lacks that crate.

use core::{mem, ptr, slice};

/// A type that is only its bytes. It stands for each of zerocopy's traits.
///
/// Kbuild implements it for the structures of the ABI. Newer series derive zerocopy's traits for the
/// same structures, which proves the conditions.
///
/// # Safety
///
/// The type has no padding and no interior mutability, and any bytes are a valid value of it.
pub unsafe trait Plain: Sized {
    /// Returns the value whose bytes are all zero.
    fn new_zeroed() -> Self {
        // SAFETY: Any bytes are a valid value.
        unsafe { mem::zeroed() }
    }

    /// Returns the value's bytes.
    fn as_bytes(&self) -> &[u8] {
        // SAFETY: Every byte is initialised, and none changes while `self` is borrowed.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    /// Returns the value's bytes, to change them.
    fn as_mut_bytes(&mut self) -> &mut [u8] {
        // SAFETY: Every byte is initialised, and any bytes are a valid value.
        unsafe { slice::from_raw_parts_mut(ptr::from_mut(self).cast(), size_of::<Self>()) }
    }

    /// Views the value as another type of the same size.
    fn view<T: Plain>(&self) -> &T {
        const { assert!(size_of::<T>() == size_of::<Self>() && align_of::<T>() <= align_of::<Self>()) };
        // SAFETY: The size and the alignment fit, and both types are only their bytes.
        unsafe { &*ptr::from_ref(self).cast() }
    }

    /// Views the value as another type of the same size, to change it.
    fn view_mut<T: Plain>(&mut self) -> &mut T {
        const { assert!(size_of::<T>() == size_of::<Self>() && align_of::<T>() <= align_of::<Self>()) };
        // SAFETY: The size and the alignment fit, and both types are only their bytes.
        unsafe { &mut *ptr::from_mut(self).cast() }
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        // SAFETY: An integer is only its bytes.
        unsafe impl Plain for $integer {}
    )*};
}
integers!(u8 u16 u32 u64 i32 i64);

// SAFETY: An array adds nothing to its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Views a reference as one to another type of the same size.
#[macro_export]
macro_rules! transmute_ref {
    ($value:expr) => {
        $crate::Plain::view($value)
    };
}

/// Views a mutable reference as one to another type of the same size.
#[macro_export]
macro_rules! transmute_mut {
    ($value:expr) => {
        $crate::Plain::view_mut($value)
    };
}
