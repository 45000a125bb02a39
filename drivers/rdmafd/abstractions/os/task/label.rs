// SPDX-License-Identifier: GPL-2.0

//! A note of a process's name and id, which outlasts the process and keeps nothing alive.

use super::c;

/// A process as it was at one moment. The default stands for none.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProcessLabel {
    name: [u8; 16],
    /// Its id in the first pid namespace.
    global_pid: i32,
    /// Its own pid namespace, and its id there.
    namespace: u32,
    own_pid: i32,
}

impl ProcessLabel {
    /// The caller's process.
    pub(crate) fn current() -> Self {
        let mut name = [0; 16];
        // SAFETY: These only read the current task, and write no more than `name` holds.
        unsafe {
            c::rdmafd_get_process_name(name.as_mut_ptr(), name.len());
            Self {
                name,
                global_pid: c::rdmafd_current_tgid_nr(),
                namespace: c::rdmafd_current_pid_namespace(),
                own_pid: c::rdmafd_current_tgid_vnr(),
            }
        }
    }

    /// Its main thread's name, padded with NUL.
    pub(crate) fn name(&self) -> [u8; 16] {
        self.name
    }

    /// Its id for the caller, or 0 unless the caller is in its pid namespace or the first one.
    pub(crate) fn pid(&self) -> i32 {
        // SAFETY: It only reads the current task.
        match unsafe { c::rdmafd_current_pid_namespace() } {
            c::C_PROC_PID_INIT_INO => self.global_pid,
            namespace if namespace == self.namespace => self.own_pid,
            _ => 0,
        }
    }
}
