// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a seccomp filter before it is installed, to learn whether it allows the shim's ioctls.

use std::ffi::c_int;
use std::mem::offset_of;
use std::slice;

use libc::{seccomp_data, sock_filter, sock_fprog};
use rdmafd::sys;

use crate::raw::{copy_in, plausible};

/// The ioctls by which the shim serves an endpoint in a sandbox.
const REQUESTS: [u32; 14] = [
    sys::RDMAFD_IOC_ACCEPT,
    sys::RDMAFD_IOC_CONNECT,
    sys::RDMAFD_IOC_SHUTDOWN,
    sys::RDMAFD_IOC_LOCAL,
    sys::RDMAFD_IOC_PEER,
    sys::RDMAFD_IOC_SET_OPTION,
    sys::RDMAFD_IOC_GET_OPTION,
    sys::RDMAFD_IOC_SEND,
    sys::RDMAFD_IOC_RECEIVE,
    sys::RDMAFD_IOC_STATUS,
    sys::RDMAFD_IOC_SETSOCKOPT,
    sys::RDMAFD_IOC_GETSOCKOPT,
    sys::RDMAFD_IOC_SEND_MESSAGE,
    sys::RDMAFD_IOC_RECEIVE_MESSAGE,
];

/// `AUDIT_ARCH_*` from <linux/audit.h>. Elsewhere, a filter that asks counts as forbidding.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xc000_00b7)
} else {
    None
};

/// A word of the `seccomp_data` of an ioctl, unless it differs from call to call.
fn word_at(offset: usize, request: u32) -> Option<u32> {
    const NUMBER: usize = offset_of!(seccomp_data, nr);
    const ARCH: usize = offset_of!(seccomp_data, arch);
    const REQUEST: usize = offset_of!(seccomp_data, args) + size_of::<u64>();
    match offset {
        NUMBER => Some(libc::SYS_ioctl as u32),
        ARCH => ARCHITECTURE,
        _ => {
            let bytes = u64::from(request).to_ne_bytes();
            let word = bytes.get(offset.checked_sub(REQUEST)?..)?.first_chunk()?;
            Some(u32::from_ne_bytes(*word))
        }
    }
}

/// What a filter returns for an ioctl, or `None` if that cannot be told in advance.
///
/// This knows the instructions that libseccomp and hand-written filters use.
fn verdict(program: &[sock_filter], request: u32) -> Option<u32> {
    use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JMP, BPF_LD, BPF_RET};
    use libc::{BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET};

    let (mut next, mut accumulator) = (0, 0);
    loop {
        let &sock_filter { code, jt, jf, k } = program.get(next)?;
        let branch = |taken| usize::from(if taken { jt } else { jf });
        let (class, operation) = (u32::from(code) & 7, u32::from(code) & !7);
        next += 1;
        match (class, operation) {
            (BPF_RET, 0) => return Some(k),
            (BPF_LD, BPF_ABS) => accumulator = word_at(k as usize, request)?,
            (BPF_ALU, BPF_AND) => accumulator &= k,
            (BPF_JMP, BPF_JA) => next += k as usize,
            (BPF_JMP, BPF_JEQ) => next += branch(accumulator == k),
            (BPF_JMP, BPF_JGT) => next += branch(accumulator > k),
            (BPF_JMP, BPF_JGE) => next += branch(accumulator >= k),
            (BPF_JMP, BPF_JSET) => next += branch(accumulator & k != 0),
            _ => return None,
        }
    }
}

/// Whether a filter is certain to allow all of [`REQUESTS`]. One that the kernel will refuse for a
/// bad pointer, as when libseccomp tests for a feature, forbids nothing.
///
/// # Safety
///
/// Plausible pointers in `filter` must be as seccomp(2) takes them.
#[export_name = "shim_filter_allows_ioctls"]
unsafe extern "C" fn allows_ioctls(filter: *const sock_fprog) -> bool {
    // SAFETY: By this function's contract.
    let Ok(sock_fprog { len, filter }) = (unsafe { copy_in(filter) }) else {
        return true;
    };
    if !plausible(filter.cast(), 0) || c_int::from(len) > libc::BPF_MAXINSNS {
        return true;
    }
    // SAFETY: By this function's contract, there are `len` instructions.
    let read = || unsafe { slice::from_raw_parts(filter, len.into()) };
    let allows = |request| {
        let action = verdict(read(), request).map(|value| value & libc::SECCOMP_RET_ACTION_FULL);
        matches!(
            action,
            Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG)
        )
    };
    filter.is_aligned() && REQUESTS.into_iter().all(allows)
}
