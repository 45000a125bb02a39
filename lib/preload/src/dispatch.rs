// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides whether a call is for an endpoint or for the kernel's sockets.

use std::ffi::c_int;
use std::os::fd::RawFd;

use rdmafd::{Endpoint, Errno};

use crate::raw::deliver;
use crate::table::{endpoint, is_endpoint, probe, role, Role};
use crate::{process, report, Result};

/// Whether to treat `fd` as an endpoint. `refused` says that a socket call on it gave `ENOTSOCK`.
#[export_name = "shim_claims"]
pub extern "C" fn claims(fd: RawFd, refused: bool) -> bool {
    report::pending_connect(fd);
    match (refused, process::is_sandboxed()) {
        (false, _) => is_endpoint(fd),
        (true, false) => probe(fd),
        (true, true) => role(fd) != Role::Other,
    }
}

/// Returns `None` if `result` comes from a descriptor that is no endpoint after all.
pub fn confirm<T>(fd: RawFd, result: Result<T>) -> Option<Result<T>> {
    match result {
        Ok(_) | Err(Errno(libc::EAGAIN | libc::EINTR | libc::EINPROGRESS)) => Some(result),
        // Not every driver answers a foreign ioctl with ENOTTY.
        Err(_) => (process::is_sandboxed() || probe(fd)).then_some(result),
    }
}

/// Serves a socket call that does not block: by `ours` on an endpoint, and otherwise by `theirs`.
pub fn dispatch(
    fd: RawFd,
    ours: impl Fn(Endpoint<'_>) -> Result<()>,
    theirs: impl FnOnce() -> Result<c_int>,
) -> c_int {
    let attempt = |refused| {
        let claimed = !process::is_sandboxed() && claims(fd, refused);
        claimed.then(|| confirm(fd, ours(endpoint(fd)).map(|()| 0)))?
    };
    deliver(attempt(false).unwrap_or_else(|| match theirs() {
        refusal @ Err(Errno(libc::ENOTSOCK)) => attempt(true).unwrap_or(refusal),
        result => result,
    }))
}
