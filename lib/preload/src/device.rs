// SPDX-License-Identifier: MIT OR Apache-2.0

//! The shim's own descriptor of `/dev/rdmafd`.
//!
//! It is opened for the first socket and kept at a high number, out of the program's way. The
//! program may close it, and it is then opened again, unless a chroot has made that impossible.

use std::ffi::{c_char, c_int};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use rdmafd::{Device, Errno, Family};

use crate::raw::{self, syscall, Fd};
use crate::{process, Result};

const NONE: RawFd = -1;
static KEPT: AtomicI32 = AtomicI32::new(NONE);
static IRREPLACEABLE: AtomicBool = AtomicBool::new(false);

fn with<T>(fd: RawFd, action: impl FnOnce(&Device) -> T) -> T {
    // SAFETY: The `Device` is never dropped, and another file would only refuse its ioctls.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    action(&ManuallyDrop::new(fd.into()))
}

/// The kept descriptor, if it is still the device.
fn kept() -> Option<RawFd> {
    let fd = KEPT.load(Relaxed);
    (fd != NONE && with(fd, Device::info).is_ok()).then_some(fd)
}

/// Copies `device` to one of the last numbers that select(2) could use.
fn copy_high(device: RawFd) -> Result<RawFd> {
    let limit = raw::descriptor_limit()?.min(libc::FD_SETSIZE as RawFd);
    raw::control(device, libc::F_DUPFD_CLOEXEC, limit - limit / 64 - 1)
}

fn open() -> Result<Fd> {
    let stale = KEPT.load(Relaxed);
    let device = Fd::new(OwnedFd::from(Device::open_raw()?));
    if !process::in_vfork_child() {
        if let Ok(copy) = copy_high(device.as_raw_fd()) {
            // If the copy has the stale number, another thread may be using it already.
            if KEPT
                .compare_exchange(stale, copy, Relaxed, Relaxed)
                .is_err()
                && copy != stale
            {
                drop(Fd::new(copy));
            }
        }
    }
    Ok(device)
}

/// Makes an endpoint that adopts `socket`; `flags` are those of [`Device::adopt`].
pub fn adopt(family: Family, flags: u32, socket: RawFd) -> Result<Fd> {
    let create = |device: &Device| {
        device
            .adopt(family, flags, raw::borrow(&socket))
            .map(Fd::new)
    };
    let result = match KEPT.load(Relaxed) {
        NONE => Err(Errno(libc::EBADF)),
        fd => with(fd, create),
    };
    match result {
        Err(_) if kept().is_none() => with(open()?.as_raw_fd(), create),
        result => result,
    }
}

/// The number that the program must not close, if there is one.
pub fn guarded() -> Option<RawFd> {
    IRREPLACEABLE.load(Relaxed).then(|| KEPT.load(Relaxed))
}

/// Whether `fd` is that number, and still the device.
pub fn guards(fd: RawFd) -> bool {
    guarded() == Some(fd) && process::may_use_table() && kept().is_some()
}

/// Moves the device away from a number that the program is about to replace.
pub fn make_way(fd: RawFd) {
    if guards(fd) {
        KEPT.store(copy_high(fd).unwrap_or(NONE), Relaxed);
    }
}

#[no_mangle]
unsafe extern "C" fn chroot(path: *const c_char) -> c_int {
    if process::may_use_table() && (kept().is_some() || open().is_ok()) {
        IRREPLACEABLE.store(true, Relaxed);
    }
    // SAFETY: The kernel checks the pointer.
    raw::deliver(unsafe { syscall!(SYS_chroot, path) })
}
