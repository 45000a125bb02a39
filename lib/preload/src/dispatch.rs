// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides whether a call is for an endpoint or for the kernel's sockets.

use std::ffi::c_int;

use rdmafd::{Endpoint, Errno};

use crate::raw::{deliver, ProgramFd};
use crate::table::{probe, role, Role};
use crate::{process, report, Result};

/// Whether to treat `fd` as an endpoint. `refused` says that a socket call on it gave `ENOTSOCK`.
///
/// In a sandbox the program's own call always goes first, so a plain socket never gets another.
#[export_name = "shim_claims"]
pub extern "C" fn claims(fd: ProgramFd, refused: bool) -> bool {
    report::pending_connect(fd);
    match (process::is_sandboxed(), refused) {
        (false, false) => role(fd.raw()).is_endpoint(),
        (false, true) => probe(fd),
        (true, false) => false,
        (true, true) if process::may_ioctl() => role(fd.raw()).is_endpoint() || probe(fd),
        (true, true) => role(fd.raw()) != Role::Other,
    }
}

/// Whether `fd` is an endpoint, and is now known as one, so that [`claims`] will take it.
#[no_mangle]
extern "C" fn shim_is_endpoint(fd: ProgramFd) -> bool {
    process::may_use_table() && claims(fd, true) && claims(fd, false)
}

/// Returns `None` if `result` comes from a descriptor that is no endpoint after all.
pub fn confirm<T>(fd: ProgramFd, result: Result<T>) -> Option<Result<T>> {
    match result {
        Ok(_) | Err(Errno(libc::EAGAIN | libc::EINTR | libc::EINPROGRESS)) => Some(result),
        // Not every driver answers a foreign ioctl with ENOTTY.
        Err(_) => (!process::may_ioctl() || probe(fd)).then_some(result),
    }
}

/// Serves a socket call that does not block: by `ours` on an endpoint, and otherwise by `theirs`.
pub fn dispatch(
    fd: ProgramFd,
    ours: impl Fn(Endpoint<'_>) -> Result<()>,
    theirs: impl FnOnce() -> Result<c_int>,
) -> c_int {
    let attempt = |refused| {
        let claimed = process::may_ioctl() && claims(fd, refused);
        claimed.then(|| confirm(fd, ours(fd.endpoint()).map(|()| 0)))?
    };
    deliver(attempt(false).unwrap_or_else(|| match theirs() {
        refusal @ Err(Errno(libc::ENOTSOCK)) => attempt(true).unwrap_or(refusal),
        result => result,
    }))
}
