// SPDX-License-Identifier: MIT OR Apache-2.0

//! What each descriptor number is believed to be.
//!
//! A wrong belief costs time and nothing else. A file that is taken for an endpoint refuses the
//! ioctls, and the kernel has revoked any lease on the old one. An endpoint that is taken for
//! another file still reads and writes, and gives itself away with `ENOTSOCK`.

use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8};

use rdmafd::status::Cause;
use rdmafd::{Endpoint, Errno, FastPath, Opt};

use crate::process;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Not looked at yet. Its entry counts reads and writes, from 0 to [`PATIENCE`].
    Unknown = 0,
    Other = 252,
    /// A TCP socket that no endpoint could adopt.
    Orphan,
    /// An endpoint whose connect has yet to be reported.
    Unreported,
    Endpoint,
}

/// An unknown descriptor is probed after this many reads and writes, so most files never are.
const PATIENCE: u8 = 16;

/// Untouched pages cost nothing. A number beyond the end stays unknown, and on the kernel path.
static ROLES: [AtomicU8; 1 << 20] = [const { AtomicU8::new(0) }; 1 << 20];
/// The highest number that has had a role.
static HIGHEST: AtomicI32 = AtomicI32::new(0);

#[inline]
pub fn has_role(fd: RawFd, role: Role) -> bool {
    ROLES
        .get(fd as usize)
        .is_some_and(|entry| entry.load(Relaxed) == role as u8)
}

pub fn role(fd: RawFd) -> Role {
    let known = [Role::Endpoint, Role::Other, Role::Unreported, Role::Orphan];
    known
        .into_iter()
        .find(|role| has_role(fd, *role))
        .unwrap_or(Role::Unknown)
}

pub fn is_endpoint(fd: RawFd) -> bool {
    matches!(role(fd), Role::Endpoint | Role::Unreported)
}

/// Changes the belief about a descriptor that is still the same file.
pub fn set(fd: RawFd, role: Role) {
    if let Some(entry) = ROLES
        .get(fd as usize)
        .filter(|_| !process::in_vfork_child())
    {
        entry.store(role as u8, Relaxed);
        if role != Role::Unknown && fd > HIGHEST.load(Relaxed) {
            HIGHEST.fetch_max(fd, Relaxed);
        }
    }
}

/// Notes that `fd` names a new file, or is about to name none.
pub fn replace(fd: RawFd, role: Role) {
    if is_endpoint(fd) && process::may_use_table() {
        FastPath::of(fd).reset();
    }
    set(fd, role);
}

/// The numbers in `range` that may have a role.
pub fn within(range: RangeInclusive<u32>) -> RangeInclusive<RawFd> {
    let clamp = |number: u32| RawFd::try_from(number).unwrap_or(RawFd::MAX);
    clamp(*range.start())..=clamp(*range.end()).min(HIGHEST.load(Relaxed))
}

/// Gives up any lease on `fd`, which is being shared.
pub fn migrate(fd: RawFd, cause: Cause) {
    if is_endpoint(fd) && process::may_use_table() {
        let _ = FastPath::of(fd).migrate(endpoint(fd), cause);
    }
}

#[inline]
pub fn endpoint(fd: RawFd) -> Endpoint<'static> {
    // SAFETY: The program named this number in the call that is being served.
    unsafe { Endpoint::from_raw(fd) }
}

/// Asks the kernel whether `fd` is an endpoint, and remembers.
pub fn probe(fd: RawFd) -> bool {
    match endpoint(fd).option(Opt::Transports) {
        Ok(_) if is_endpoint(fd) => return true,
        Ok(_) => {
            set(fd, Role::Endpoint);
            return true;
        }
        Err(Errno(libc::EBADF)) => replace(fd, Role::Unknown),
        Err(_) => replace(fd, Role::Other),
    }
    false
}

/// Counts a read or a write on an unknown descriptor, and probes it when that is due.
pub fn count_use(fd: RawFd) {
    if let Some(entry) = ROLES.get(fd as usize) {
        match entry.load(Relaxed) {
            uses @ ..PATIENCE => drop(entry.compare_exchange(uses, uses + 1, Relaxed, Relaxed)),
            PATIENCE => drop(probe(fd)),
            _ => {}
        }
    }
}
