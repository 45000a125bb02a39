// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the demo and the tests need from the guest, beyond the standard library.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::{env, mem};

/// The result of a C function that returns -1 on failure.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

/// A setting of the lab's guest.
pub fn setting(name: &str) -> io::Result<String> {
    let missing = |_| io::Error::other(format!("{name} is unset; this runs in the lab's guest"));
    env::var(name).map_err(missing)
}

/// Moves the calling thread into the peer's network namespace.
pub fn enter_peer() -> io::Result<()> {
    let namespace = File::open(setting("PEER_NETNS")?)?;
    // SAFETY: the call touches no memory.
    check(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }).map(drop)
}

/// Counts the system calls of this thread and its later children, with the kernel's tracepoint.
pub struct SystemCalls(File);

impl SystemCalls {
    /// Starts from zero.
    pub fn start() -> io::Result<Self> {
        /// The first version of `struct perf_event_attr`.
        #[repr(C)]
        #[derive(Default)]
        struct Attributes {
            kind: u32,
            size: u32,
            config: u64,
            sampling: [u64; 3],
            flags: u64,
            rest: [u64; 2],
        }
        const TRACEPOINT: u32 = 2;
        const INHERIT: u64 = 1 << 1;
        const FD_CLOEXEC: libc::c_ulong = 1 << 3;

        let id = fs::read_to_string("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id")?;
        let attributes = Attributes {
            kind: TRACEPOINT,
            size: size_of::<Attributes>() as u32,
            config: id.trim().parse().map_err(io::Error::other)?,
            flags: INHERIT,
            ..Default::default()
        };
        // SAFETY: the attributes are valid, and the call returns a new descriptor.
        unsafe {
            let fd = libc::syscall(
                libc::SYS_perf_event_open,
                &attributes,
                0,
                -1,
                -1,
                FD_CLOEXEC,
            );
            Ok(Self(File::from_raw_fd(check(fd)? as i32)))
        }
    }

    /// How many have been made, this one included.
    pub fn count(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count))
    }
}

/// A child of a bare `fork`.
#[must_use]
pub struct Forked(libc::pid_t);

impl Forked {
    /// Runs `work` in a child.
    ///
    /// # Safety
    ///
    /// No other thread may hold a lock that `work` takes.
    pub unsafe fn run(work: impl FnOnce() -> io::Result<()>) -> io::Result<Self> {
        // SAFETY: by this function's contract; the child never returns.
        unsafe {
            match check(libc::fork())? {
                0 => {
                    let report = || {
                        work()
                            .inspect_err(|error| eprintln!("child: {error}"))
                            .is_ok()
                    };
                    libc::_exit((!catch_unwind(AssertUnwindSafe(report)).unwrap_or(false)).into())
                }
                child => Ok(Self(child)),
            }
        }
    }

    /// Waits for the child, and fails if it did.
    pub fn join(self) -> io::Result<()> {
        let mut status = 0;
        // SAFETY: the pointer is valid.
        check(unsafe { libc::waitpid(self.0, &mut status, 0) })?;
        match status {
            0 => Ok(()),
            _ => Err(io::Error::other(format!(
                "the child ended with wait status {status:#x}"
            ))),
        }
    }
}

/// Calls fstat(2) itself, where the standard library would use statx(2).
pub fn fstat(file: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: zeros are a valid `stat`, and the pointer is valid.
    check(unsafe { libc::fstat(file.as_raw_fd(), &mut mem::zeroed()) }).map(drop)
}

/// Calls read(2), as a program that knows nothing of rdmafd does.
pub fn plain_read(file: &impl AsRawFd, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the slice is writable.
    let result = unsafe { libc::read(file.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len()) };
    Ok(check(result)? as usize)
}

/// Calls write(2), likewise.
pub fn plain_write(file: &impl AsRawFd, bytes: &[u8]) -> io::Result<usize> {
    // SAFETY: the slice is readable.
    let result = unsafe { libc::write(file.as_raw_fd(), bytes.as_ptr().cast(), bytes.len()) };
    Ok(check(result)? as usize)
}

/// Calls sendfile(2).
pub fn sendfile(to: &impl AsRawFd, from: &File, offset: usize, length: usize) -> io::Result<usize> {
    let mut offset = offset as libc::off_t;
    // SAFETY: the pointer is valid.
    let result = unsafe { libc::sendfile(to.as_raw_fd(), from.as_raw_fd(), &mut offset, length) };
    Ok(check(result)? as usize)
}
