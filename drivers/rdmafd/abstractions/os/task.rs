// SPDX-License-Identifier: GPL-2.0

//! What the calling task is, has and may do, and the clocks.

use super::c;
use core::{ptr::NonNull, time::Duration};
use kernel::{prelude::*, task::Kuid};

/// The time since boot, to within a tick. It costs no access to a clock device.
pub(crate) fn now() -> Duration {
    // SAFETY: Callable from any context.
    Duration::from_nanos(unsafe { c::rdmafd_coarse_ns() })
}

/// A fast and fine clock in nanoseconds, which may jump a little when the task changes CPU.
pub(crate) fn local_clock() -> u64 {
    // SAFETY: Callable from any context.
    unsafe { c::rdmafd_local_clock() }
}

/// Rounds a time up to ticks.
pub(crate) fn jiffies(time: Duration) -> c_ulong {
    let millis = time.as_secs().saturating_mul(1000);
    let millis = millis.saturating_add(time.subsec_nanos().div_ceil(1_000_000).into());
    kernel::time::msecs_to_jiffies(millis.min(i32::MAX as u64) as u32)
}

/// Whether no other task wants this CPU.
pub(crate) fn has_cpu_to_itself() -> bool {
    // SAFETY: Callable from any context; the answer is a hint.
    unsafe { c::single_task_running() }
}

/// Lets another task have this CPU, without going to sleep.
pub(crate) fn yield_cpu() {
    kernel::task::might_sleep();
    // SAFETY: Callable from process context.
    unsafe { c::yield_() }
}

/// Sends `SIGPIPE` to the calling thread.
pub(crate) fn raise_sigpipe() {
    // SAFETY: The current task is alive.
    unsafe { c::send_sig(c::SIGPIPE as c_int, current!().as_ptr(), 0) };
}

/// Fills `bytes` from the kernel's cryptographic generator.
pub(crate) fn random_bytes(bytes: &mut [u8]) -> Result {
    // SAFETY: Callable from process context.
    kernel::error::to_result(unsafe { c::wait_for_random_bytes() })?;
    // SAFETY: The slice is writable for its length.
    unsafe { c::get_random_bytes(bytes.as_mut_ptr().cast(), bytes.len()) };
    Ok(())
}

/// The size of the machine's memory, in bytes.
pub(crate) fn total_memory() -> usize {
    // SAFETY: Callable from any context.
    unsafe { c::rdmafd_totalram_pages() }.saturating_mul(kernel::page::PAGE_SIZE)
}

/// How many bytes the caller may pin.
pub(crate) fn memlock_limit() -> usize {
    // SAFETY: Both only read the current task.
    unsafe {
        if c::rdmafd_capable(c::CAP_IPC_LOCK as c_int) {
            usize::MAX
        } else {
            c::rdmafd_memlock_limit()
        }
    }
}

/// Whether the caller may look into other users' processes.
pub(crate) fn may_inspect_others() -> bool {
    // SAFETY: It only reads the current task.
    unsafe { c::rdmafd_capable(c::CAP_SYS_PTRACE as c_int) }
}

/// Whether the caller is in the initial user namespace.
pub(crate) fn in_initial_user_namespace() -> bool {
    // SAFETY: The caller's credentials keep its namespace alive.
    unsafe { (*c::current_user_ns()).parent.is_null() }
}

/// A user, as the initial namespace numbers it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct User(u32);

impl User {
    /// The caller's effective user.
    pub(crate) fn effective() -> Self {
        Self(Kuid::current_euid().into_raw().val)
    }

    /// The user who answers for the caller's use of resources.
    ///
    /// That is its real user, unless it is in a user namespace that an ordinary user made: then it
    /// is that one, who could otherwise multiply a limit by the ids at hand.
    pub(crate) fn accountable() -> Self {
        // SAFETY: The caller's credentials keep its namespace alive, and each namespace its parent.
        unsafe {
            let mut user = c::rdmafd_current_uid().val;
            let mut namespace = c::current_user_ns();
            while !(*namespace).parent.is_null() {
                if (*namespace).owner.val != 0 {
                    user = (*namespace).owner.val;
                }
                namespace = (*namespace).parent;
            }
            Self(user)
        }
    }

    /// The user that the caller's namespace calls `uid`.
    pub(crate) fn from_uid(uid: u32) -> Option<Self> {
        // SAFETY: It only reads the current task.
        let user = unsafe { c::rdmafd_make_kuid(uid) }.val;
        (user != u32::MAX).then_some(Self(user))
    }

    /// What the caller's namespace calls this user.
    pub(crate) fn to_uid(self) -> u32 {
        // SAFETY: It only reads the current task.
        unsafe { c::rdmafd_from_kuid(c::kuid_t { val: self.0 }) }
    }
}

/// Identifies a table of file descriptors, for as long as that table exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileTable(pub(in crate::abstractions) usize);

impl FileTable {
    pub(crate) fn current() -> Self {
        // SAFETY: It only reads the current task.
        Self(unsafe { c::rdmafd_current_files() } as usize)
    }
}

/// A process's id.
///
/// # Invariants
///
/// It owns a reference to the `struct pid`.
pub(crate) struct Process(*mut c::pid);

// SAFETY: A `struct pid` may be read and released from any thread.
unsafe impl Send for Process {}
// SAFETY: As above.
unsafe impl Sync for Process {}

impl Process {
    pub(crate) fn current() -> Self {
        // SAFETY: It only reads the current task, and returns a new reference.
        Self(unsafe { c::rdmafd_get_current_tgid() })
    }

    /// Its number in the caller's namespace, or 0 if it has none there.
    pub(crate) fn number(&self) -> i32 {
        // SAFETY: By the invariant, the pid is alive.
        unsafe { c::pid_vnr(self.0) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this reference is ours.
        unsafe { c::put_pid(self.0) };
    }
}

/// Identifies a network namespace. No other ever has the same value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NetId(u64);

/// A network namespace.
///
/// # Invariants
///
/// It owns a reference to the `struct net`.
pub(crate) struct Net(NonNull<c::net>);

// SAFETY: A namespace may be used and released from any thread.
unsafe impl Send for Net {}
// SAFETY: As above.
unsafe impl Sync for Net {}

impl Net {
    /// The namespace of a caller that is in a system call.
    pub(crate) fn current() -> Self {
        // SAFETY: A task in a system call has a namespace, and this returns a new reference to it.
        Self(unsafe { NonNull::new_unchecked(c::rdmafd_get_current_net()) })
    }

    pub(crate) fn id(&self) -> NetId {
        // SAFETY: By the invariant, the namespace is alive.
        NetId(unsafe { c::rdmafd_net_cookie(self.as_raw()) })
    }

    pub(in crate::abstractions) fn as_raw(&self) -> *mut c::net {
        self.0.as_ptr()
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this reference is ours.
        unsafe { c::rdmafd_put_net(self.as_raw()) };
    }
}

/// A memory cgroup.
///
/// # Invariants
///
/// It owns a reference to the cgroup, or is null where there is no controller.
pub(crate) struct MemoryCgroup(*mut c::mem_cgroup);

// SAFETY: A cgroup may be charged and released from any thread.
unsafe impl Send for MemoryCgroup {}
// SAFETY: As above.
unsafe impl Sync for MemoryCgroup {}

impl MemoryCgroup {
    pub(crate) fn current() -> Self {
        // SAFETY: It only reads the current task, and returns a new reference or null.
        Self(unsafe { c::rdmafd_get_current_memcg() })
    }

    /// Runs `allocate` with its accounted allocations charged to this cgroup.
    pub(crate) fn charge<R>(&self, allocate: impl FnOnce() -> R) -> R {
        // SAFETY: The cgroup stays alive until the previous one is put back below.
        let previous = unsafe { c::rdmafd_set_active_memcg(self.0) };
        let result = allocate();
        // SAFETY: Whoever made `previous` active keeps it alive.
        unsafe { c::rdmafd_set_active_memcg(previous) };
        result
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this reference is ours, and null is allowed.
        unsafe { c::rdmafd_mem_cgroup_put(self.0) };
    }
}
