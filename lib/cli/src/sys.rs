// SPDX-License-Identifier: MIT OR Apache-2.0

//! The system calls that `nix` lacks.

use std::ffi::CStr;
use std::path::Path;
use std::ptr;

use nix::NixPath;

/// Whether a file has an extended attribute with a value.
pub fn has_attribute(path: &Path, name: &CStr) -> bool {
    let length = |path: &CStr| {
        // SAFETY: Both strings are terminated, and a size of zero asks only for the value's length.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), ptr::null_mut(), 0) }
    };
    path.with_nix_path(length).is_ok_and(|length| length > 0)
}

/// Whether two threads are known to have one file table.
pub fn share_files(a: u32, b: u32) -> bool {
    const KCMP_FILES: libc::c_long = 2;
    let [a, b, unused] = [a, b, 0].map(|number| number as libc::c_long);
    // SAFETY: With `KCMP_FILES`, `kcmp` takes only numbers and touches no memory of ours.
    unsafe { libc::syscall(libc::SYS_kcmp, a, b, KCMP_FILES, unused, unused) == 0 }
}
