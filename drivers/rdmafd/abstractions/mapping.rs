// SPDX-License-Identifier: GPL-2.0

//! User mappings that the kernel can take back.
//!
//! Each is backed by a file of its own, so that it neither keeps the mapped descriptor's file open
//! nor shares an address space with other mappings of it. Pages go in by frame number, which takes
//! no reference and gives the process no way to pin them.

use super::{c, inode, pages::Pages};
use core::{marker::PhantomData, mem::zeroed, ops::Range};
use kernel::{
    fs::File,
    mm::virt::{flags, VmaNew, VmaRef},
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// Pages mapped on one fault.
const FAULT_AROUND: usize = 16;

/// Supplies the pages of a [`Backing`].
pub(crate) trait Faults: Send + Sync + 'static {
    /// Resolves a fault with [`Fault::map`]. An error kills the process.
    fn fault(&self, fault: &Fault<'_>) -> Result;
}

/// A page fault.
///
/// # Invariants
///
/// `area` is a locked `VM_PFNMAP` mapping that contains `address`, which is at `offset` of its file.
pub(crate) struct Fault<'a> {
    area: &'a VmaRef,
    address: usize,
    offset: usize,
}

impl Fault<'_> {
    /// The offset in the file of the page that is missing.
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    /// Maps the page at `position` of `pages`, and some that follow it.
    ///
    /// Call [`Backing::unmap`] before dropping `pages` while a mapping may exist, and keep faults
    /// from mapping them again. Otherwise the process keeps access to memory that has been freed.
    pub(crate) fn map<T>(&self, pages: &Pages<T>, position: usize) -> Result {
        let (area, end) = (self.area.as_ptr(), self.area.end());
        let pages = pages
            .raw()
            .iter()
            .skip(position / PAGE_SIZE)
            .take(FAULT_AROUND);
        for (address, &page) in (self.address..end).step_by(PAGE_SIZE).zip(pages) {
            // SAFETY: By the invariant the mapping is of the right kind, and the address is in it.
            let result = unsafe { c::vmf_insert_pfn(area, address, c::rdmafd_page_to_pfn(page)) };
            if result != c::C_VM_FAULT_NOPAGE && address == self.address {
                return Err(ENOMEM);
            }
        }
        Ok(())
    }
}

/// The file behind some mappings. They keep it, and so its `T`, alive.
pub(crate) struct Backing<T> {
    file: ARef<File>,
    _faults: PhantomData<Arc<T>>,
}

impl<T: Faults> Backing<T> {
    const FILE_OPERATIONS: &'static c::file_operations = &c::file_operations {
        owner: inode::THIS_MODULE,
        release: Some(release),
        // SAFETY: Zero is valid for every field.
        ..unsafe { zeroed() }
    };

    const AREA_OPERATIONS: &'static c::vm_operations_struct = &c::vm_operations_struct {
        fault: Some(fault::<T>),
        // SAFETY: Zero is valid for every field.
        ..unsafe { zeroed() }
    };

    pub(crate) fn new(faults: Arc<T>) -> Result<Self> {
        let number = inode::next_number();
        Ok(Self {
            // SAFETY: The operations are static and ours, and `release` calls `released`.
            file: unsafe { inode::create(faults, number, 0, Self::FILE_OPERATIONS, None) }?,
            _faults: PhantomData,
        })
    }

    /// Backs a new shared mapping, which a child will not inherit.
    pub(crate) fn back(&self, area: &VmaNew) -> Result {
        // The kernel takes `SHARED` from mappings of a file that is not open for writing; ours are.
        if area.flags() & flags::SHARED == 0 {
            return Err(EINVAL);
        }
        area.try_clear_mayexec()?;
        area.set_io();
        area.set_dontcopy();
        area.set_dontdump();
        area.set_dontexpand();
        // SAFETY: The mapping is being set up, so its flags, operations and file may change.
        unsafe {
            c::rdmafd_vm_flags_set(area.as_ptr(), c::C_VM_PFNMAP as c_ulong);
            (*area.as_ptr()).vm_ops = Self::AREA_OPERATIONS;
            c::vma_set_file(area.as_ptr(), self.file.as_ptr());
        }
        Ok(())
    }

    /// Removes the pages at these offsets from every mapping.
    pub(crate) fn unmap(&self, offsets: Range<usize>) {
        let (start, length) = (offsets.start as i64, offsets.len() as i64);
        // SAFETY: The file keeps its address space alive.
        unsafe { c::unmap_mapping_range((*self.file.as_ptr()).f_mapping, start, length, 1) };
    }
}

/// The offset in the file at which a new mapping starts, if it fits a `usize`.
pub(crate) fn file_offset(area: &VmaNew) -> Option<usize> {
    // SAFETY: The mapping is alive, and nothing else changes it while it is set up.
    unsafe { (*area.as_ptr()).vm_pgoff }.checked_mul(PAGE_SIZE)
}

/// # Safety
///
/// To be called by the VFS only.
unsafe extern "C" fn release(_: *mut c::inode, _: *mut c::file) -> c_int {
    // SAFETY: A file is released once.
    unsafe { inode::released() };
    0
}

/// # Safety
///
/// To be called only on a fault in a mapping that `Backing::<T>::back` set up.
unsafe extern "C" fn fault<T: Faults>(raw: *mut c::vm_fault) -> c::vm_fault_t {
    // SAFETY: The fault is valid and its mapping locked. The mapping keeps its file alive, whose
    // `private_data` is a `T`.
    let (faults, fault) = unsafe {
        let raw = &(*raw).__bindgen_anon_1;
        let fault = Fault {
            area: VmaRef::from_raw(raw.vma),
            address: raw.address,
            offset: raw.pgoff << PAGE_SHIFT,
        };
        (&*(*(*raw.vma).vm_file).private_data.cast::<T>(), fault)
    };
    match faults.fault(&fault) {
        Ok(()) => c::C_VM_FAULT_NOPAGE,
        Err(error) if error == ENOMEM => c::C_VM_FAULT_OOM,
        Err(_) => c::C_VM_FAULT_SIGBUS,
    }
}
