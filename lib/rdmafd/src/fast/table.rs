// SPDX-License-Identifier: MIT OR Apache-2.0

//! The process's fast paths, by descriptor number, in memory that `fork` wipes.

use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::{FastPath, Side};
use crate::syscall::Mapping;

type Chunk = [FastPath; 1024];

/// Chunks are mapped on first use and never unmapped. A child inherits them, zeroed.
static CHUNKS: [AtomicPtr<Chunk>; 4096] = [const { AtomicPtr::new(ptr::null_mut()) }; 4096];

/// Stands in where there is no chunk. Its locks are never free, so it only uses the kernel path.
static KERNEL_ONLY: FastPath = FastPath::with([locked(), locked()]);

const fn locked() -> Side {
    let mut side = Side::new();
    side.locked = AtomicBool::new(true);
    side
}

impl FastPath {
    /// One that never leaves the kernel path, and so suits any descriptor; for a child of `vfork`.
    pub fn kernel_only() -> &'static Self {
        &KERNEL_ONLY
    }

    /// The fast path of a descriptor of this process. After `fork`, the child's is a fresh one.
    ///
    /// This is async-signal-safe, and makes system calls only for the first of 1,024 neighbours.
    #[inline]
    pub fn of(fd: RawFd) -> &'static Self {
        const LENGTH: usize = size_of::<Chunk>() / size_of::<FastPath>();
        let Some(entry) = CHUNKS.get(fd as usize / LENGTH) else {
            return &KERNEL_ONLY;
        };
        let mut chunk = entry.load(Acquire);
        if chunk.is_null() {
            chunk = populate(entry);
        }
        // SAFETY: a chunk is mapped for ever, and starts as zeros, which are valid.
        unsafe { chunk.as_ref() }.map_or(&KERNEL_ONLY, |chunk| &chunk[fd as usize % LENGTH])
    }
}

#[cold]
fn populate(entry: &AtomicPtr<Chunk>) -> *mut Chunk {
    if let Ok(mapping) = Mapping::wiped_on_fork(size_of::<Chunk>()) {
        let (null, chunk) = (ptr::null_mut(), mapping.start.cast());
        if entry
            .compare_exchange(null, chunk, AcqRel, Acquire)
            .is_err()
        {
            // SAFETY: a mapping that was not published has no user.
            unsafe { mapping.unmap() };
        }
    }
    entry.load(Acquire)
}
