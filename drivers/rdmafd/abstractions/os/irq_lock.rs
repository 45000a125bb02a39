// SPDX-License-Identifier: GPL-2.0

//! A spinlock that an interrupt handler may take. Older series of the `kernel` crate have none.

use super::c;
use kernel::{
    prelude::*,
    sync::lock::{spinlock::SpinLockBackend, Backend, Lock},
};

/// A spinlock that is held with interrupts off.
pub(crate) type IrqLock<T> = Lock<T, IrqBackend>;

/// Makes the initialiser of an [`IrqLock`], with a lock class of its own.
macro_rules! new_irq_lock {
    ($value:expr) => {
        $crate::abstractions::os::irq_lock::IrqLock::new(
            $value,
            kernel::optional_name!(),
            kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_irq_lock;

/// `spin_lock_irqsave`. Its guard keeps the saved flags.
pub(crate) struct IrqBackend;

// SAFETY: A spinlock admits one holder at a time, and the default `relock` saves the flags anew.
unsafe impl Backend for IrqBackend {
    type State = <SpinLockBackend as Backend>::State;
    type GuardState = c_ulong;

    unsafe fn init(lock: *mut Self::State, name: *const c_char, key: *mut c::lock_class_key) {
        // SAFETY: The state is a plain spinlock's, and so are this function's requirements.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    unsafe fn lock(lock: *mut Self::State) -> c_ulong {
        // SAFETY: The caller vouches that the lock has been initialised.
        unsafe { c::rdmafd_spin_lock_irqsave(lock) }
    }

    unsafe fn try_lock(lock: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: As in `lock`.
        unsafe { c::rdmafd_spin_trylock_irqsave(lock, &mut flags) }.then_some(flags)
    }

    unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock, and has the flags that taking it gave.
        unsafe { c::rdmafd_spin_unlock_irqrestore(lock, *flags) }
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: As in `init`.
        unsafe { SpinLockBackend::assert_is_held(lock) }
    }
}
