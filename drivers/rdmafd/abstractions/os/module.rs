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
///
/// # Invariants
///
/// The pointer is null, or to the value of an [`Installed`].
pub(crate) struct Global<T>(Atomic<*mut T>);

impl<T: Sync> Global<T> {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()))
    }

    /// Makes a value available through [`Self::get`], until the result is dropped.
    ///
    /// # Safety
    ///
    /// When the result is dropped, no call of `get` may be running, and no reference that one has
    /// returned may be in use.
    pub(crate) unsafe fn install<E>(&'static self, init: impl PinInit<T, E>) -> Result<Installed<T>>
    where
        Error: From<E>,
    {
        let value = KBox::pin_init(init, GFP_KERNEL)?;
        self.0.store(ptr::from_ref::<T>(&value).cast_mut(), Release);
        Ok(Installed {
            global: self,
            _value: value,
        })
    }

    /// # Panics
    ///
    /// If no value is installed. Init installs each before it lets any other code of ours run.
    pub(crate) fn get(&self) -> &T {
        // SAFETY: By the invariant, a pointer that is not null is to a live value, and by the
        // contract of `install` that value outlasts the reference.
        unsafe { self.0.load(Acquire).as_ref() }.expect("used outside the module's lifetime")
    }
}

/// Owns the value of a [`Global`].
pub(crate) struct Installed<T: 'static> {
    global: &'static Global<T>,
    _value: Pin<KBox<T>>,
}

impl<T> Drop for Installed<T> {
    fn drop(&mut self) {
        self.global.0.store(ptr::null_mut(), Release);
    }
}
