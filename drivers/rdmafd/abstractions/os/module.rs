// SPDX-License-Identifier: GPL-2.0

//! State and references that last as long as the module is loaded.

use super::c;
use core::ptr;
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Release},
};

/// Keeps the module loaded.
///
/// The last one must go in code that the module's exit waits for, or that something else keeps
/// loaded: a file operation, or work on one of the module's own queues.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    pub(crate) fn new() -> Self {
        // SAFETY: The module's code is running, so its reference count may be raised.
        unsafe { c::rdmafd_module_get() };
        Self(())
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: `new` took this reference.
        unsafe { c::rdmafd_module_put() };
    }
}

/// A value that the module's init creates and its exit destroys.
pub(crate) struct Global<T>(Atomic<*mut T>);

impl<T: Sync> Global<T> {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()))
    }

    /// Makes `value` available through [`Self::get`].
    ///
    /// # Safety
    ///
    /// `get` must not be called before this, and what it returns must not be used once `value` has
    /// been dropped.
    pub(crate) unsafe fn install(&self, value: &Pin<KBox<T>>) {
        self.0.store(ptr::from_ref::<T>(value).cast_mut(), Release);
    }

    pub(crate) fn get(&self) -> &T {
        // SAFETY: By the contract of `install`, the pointer is set and its target alive.
        unsafe { &*self.0.load(Acquire) }
    }
}
