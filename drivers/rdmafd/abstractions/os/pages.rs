// SPDX-License-Identifier: GPL-2.0

//! Pages that user space or a device may change at any time.
//!
//! No reference to their contents is ever made, except to atomics. They are copied by C functions,
//! for which a racing writer means only that the bytes copied are of either version.

use super::c;
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::to_result,
    iov::{IovIterDest, IovIterSource},
    page::PAGE_SIZE,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

/// Splits a range of bytes into (page index, offset in the page, length), going round `count` pages.
pub(in crate::abstractions) fn pieces(
    count: usize,
    mut position: usize,
    mut length: usize,
) -> impl Iterator<Item = (usize, usize, usize)> {
    core::iter::from_fn(move || {
        let index = (position / PAGE_SIZE).checked_rem(count)?;
        let offset = position % PAGE_SIZE;
        let piece = length.min(PAGE_SIZE - offset);
        position = index * PAGE_SIZE + offset + piece;
        length -= piece;
        (piece > 0).then_some((index, offset, piece))
    })
}

/// Pages that count as one ring of bytes: a position past the end goes round to the start.
///
/// `T` is dropped after them, and so suits whatever pays for them.
///
/// # Invariants
///
/// Each page is pinned by this value if `pinned`. Otherwise this value allocated it, in low memory,
/// and initialised it.
pub(crate) struct Pages<T> {
    pages: KVVec<*mut c::page>,
    pinned: bool,
    _payment: T,
}

// SAFETY: Pages may be accessed and released from any thread.
unsafe impl<T: Send> Send for Pages<T> {}
// SAFETY: As above; the contents are never assumed to be stable.
unsafe impl<T: Sync> Sync for Pages<T> {}

impl<T> Pages<T> {
    fn with_capacity(count: usize, pinned: bool, payment: T) -> Result<Self> {
        Ok(Self {
            pages: KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT)?,
            pinned,
            _payment: payment,
        })
    }

    /// Allocates zeroed pages for `size` bytes, charged to the active memory cgroup.
    pub(crate) fn zeroed(size: usize, payment: T) -> Result<Self> {
        let count = size.div_ceil(PAGE_SIZE);
        let mut this = Self::with_capacity(count, false, payment)?;
        let flags = c::GFP_KERNEL_ACCOUNT | c::__GFP_ZERO | c::__GFP_NOWARN;
        for _ in 0..count {
            // SAFETY: Callable from process context.
            let page = NonNull::new(unsafe { c::alloc_pages(flags, 0) }).ok_or(ENOMEM)?;
            this.pages.push(page.as_ptr(), GFP_KERNEL_ACCOUNT)?;
        }
        Ok(this)
    }

    /// Pins `count` of the caller's writable pages, from the one that holds `address`.
    pub(crate) fn pin(address: usize, count: usize, payment: T) -> Result<Self> {
        let mut this = Self::with_capacity(count, true, payment)?;
        let first = address - address % PAGE_SIZE;
        while this.pages.len() < count {
            let done = this.pages.len();
            let start = first.checked_add(done * PAGE_SIZE).ok_or(EFAULT)?;
            let wanted = c_int::try_from(count - done)?;
            let room = this.pages.spare_capacity_mut().as_mut_ptr().cast();
            let flags = c::C_FOLL_WRITE | c::C_FOLL_LONGTERM;
            // SAFETY: The vector has room for `wanted` more pointers.
            let pinned = unsafe { c::pin_user_pages_fast(start, wanted, flags, room) };
            // An address range that wraps is reported as an overflow.
            to_result(pinned).map_err(|error| if error == EOVERFLOW { EFAULT } else { error })?;
            if pinned == 0 {
                return Err(EFAULT);
            }
            // SAFETY: That many pointers were written.
            unsafe { this.pages.inc_len(pinned as usize) };
        }
        Ok(this)
    }

    /// The size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.pages.len() * PAGE_SIZE
    }

    pub(in crate::abstractions) fn raw(&self) -> &[*mut c::page] {
        &self.pages
    }

    /// Calls `copy` on each page's share of a range until it comes short, and sums its results.
    fn copy(
        &self,
        position: usize,
        length: usize,
        mut copy: impl FnMut(*mut c::page, usize, usize) -> usize,
    ) -> usize {
        let mut done = 0;
        for (index, offset, piece) in pieces(self.pages.len(), position, length) {
            let copied = copy(self.pages[index], offset, piece);
            done += copied;
            if copied < piece {
                break;
            }
        }
        done
    }

    /// Copies in up to `length` bytes, and returns how many; fewer after a fault.
    pub(crate) fn fill(
        &self,
        position: usize,
        length: usize,
        from: &mut IovIterSource<'_>,
    ) -> usize {
        // SAFETY: The page is alive and the range is inside it.
        self.copy(position, length, |page, offset, piece| unsafe {
            c::copy_page_from_iter(page, offset, piece, from.as_raw())
        })
    }

    /// Copies out up to `length` bytes, and returns how many; fewer after a fault.
    pub(crate) fn drain(&self, position: usize, length: usize, to: &mut IovIterDest<'_>) -> usize {
        // SAFETY: The page is alive and the range is inside it.
        self.copy(position, length, |page, offset, piece| unsafe {
            c::copy_page_to_iter(page, offset, piece, to.as_raw())
        })
    }

    /// The kernel's address of a position, if `length` bytes from it are in one allocated page.
    fn address(&self, position: usize, length: usize) -> Option<*mut u8> {
        let (index, offset, piece) = pieces(self.pages.len(), position, length).next()?;
        // SAFETY: By the invariant the page is in low memory, and the offset is inside it.
        (piece == length && !self.pinned).then(|| unsafe {
            c::rdmafd_page_address(self.pages[index])
                .cast::<u8>()
                .add(offset)
        })
    }

    /// Copies a range from the same position of `other`. Both must be allocated, not pinned.
    pub(crate) fn copy_from(&self, other: &Self, mut position: usize, length: usize) {
        for (_, _, piece) in pieces(self.pages.len(), position, length) {
            if let Some((to, from)) = self
                .address(position, piece)
                .zip(other.address(position, piece))
            {
                // SAFETY: Both addresses are valid for `piece` bytes.
                unsafe { c::memmove(to.cast(), from.cast(), piece) };
            }
            position = position.wrapping_add(piece);
        }
    }

    /// Copies out bytes that lie in one allocated page.
    pub(in crate::abstractions) fn read(&self, position: usize, bytes: &mut [u8]) {
        if let Some(from) = self.address(position, bytes.len()) {
            // SAFETY: Both are valid for the length, and the slice is not in the page.
            unsafe { c::memcpy(bytes.as_mut_ptr().cast(), from.cast(), bytes.len()) };
        }
    }

    /// Copies in bytes that lie in one allocated page.
    pub(in crate::abstractions) fn write(&self, position: usize, bytes: &[u8]) {
        if let Some(to) = self.address(position, bytes.len()) {
            // SAFETY: Both are valid for the length, and the slice is not in the page.
            unsafe { c::memcpy(to.cast(), bytes.as_ptr().cast(), bytes.len()) };
        }
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        for &page in &self.pages {
            // SAFETY: By the invariant, this undoes how the page was had. Nothing wrote to a
            // pinned one through us.
            unsafe {
                if self.pinned {
                    c::unpin_user_page(page);
                } else {
                    c::__free_pages(page, 0);
                }
            }
        }
    }
}

/// A zeroed page of atomic words that user space shares.
///
/// # Invariants
///
/// `base` is the address of the only page of `pages`.
pub(crate) struct SharedWords<T> {
    pages: Arc<Pages<T>>,
    base: *mut u8,
}

// SAFETY: The page is accessed only atomically.
unsafe impl<T: Send + Sync> Send for SharedWords<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for SharedWords<T> {}

impl<T> SharedWords<T> {
    pub(crate) fn new(payment: T) -> Result<Self> {
        let pages = Arc::new(Pages::zeroed(PAGE_SIZE, payment)?, GFP_KERNEL_ACCOUNT)?;
        let base = pages.address(0, PAGE_SIZE).ok_or(ENOMEM)?;
        Ok(Self { pages, base })
    }

    pub(crate) fn pages(&self) -> &Arc<Pages<T>> {
        &self.pages
    }

    /// The word at a byte offset, rounded down and into the page.
    pub(crate) fn word64(&self, offset: usize) -> &Atomic<u64> {
        // SAFETY: The word is aligned, inside the page, and accessed only atomically by the kernel.
        unsafe { Atomic::from_ptr(self.base.add(offset & (PAGE_SIZE - 8)).cast()) }
    }

    /// As [`Self::word64`].
    pub(crate) fn word32(&self, offset: usize) -> &Atomic<u32> {
        // SAFETY: As in `word64`.
        unsafe { Atomic::from_ptr(self.base.add(offset & (PAGE_SIZE - 4)).cast()) }
    }
}

/// Bytes of a page, or of a folio, that a pipe holds.
///
/// # Invariants
///
/// The page is alive for `'a`, and the range is inside its folio.
#[derive(Clone, Copy)]
pub(crate) struct PipeBytes<'a> {
    pub(in crate::abstractions) page: *mut c::page,
    pub(in crate::abstractions) offset: usize,
    pub(in crate::abstractions) length: usize,
    pub(in crate::abstractions) _pipe: PhantomData<&'a ()>,
}

impl PipeBytes<'_> {
    pub(crate) fn len(&self) -> usize {
        self.length
    }
}
