// SPDX-License-Identifier: GPL-2.0

//! Memory that is mapped for an RDMA device.

use super::{c, device::Device};
use crate::abstractions::os::pages::{pieces, Pages, PipeBytes};
use crate::protocol::check;
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

/// Which way the device moves the bytes.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    ToDevice,
    FromDevice,
}

impl Direction {
    fn raw(self) -> c::dma_data_direction {
        match self {
            Self::ToDevice => c::DMA_TO_DEVICE,
            Self::FromDevice => c::DMA_FROM_DEVICE,
        }
    }
}

/// Bytes that a device can read, for as long as the mapping that they came from exists.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) address: u64,
    pub(super) length: u32,
}

/// # Safety
///
/// The range must be inside a folio that stays alive until it is unmapped.
unsafe fn map(
    device: &Device,
    page: *mut c::page,
    offset: usize,
    length: usize,
    direction: Direction,
) -> Result<u64> {
    // SAFETY: The device is registered, and the caller vouches for the memory.
    unsafe {
        let device = device.as_raw();
        let address = c::rdmafd_ib_dma_map_page(device, page, offset, length, direction.raw());
        if c::rdmafd_ib_dma_mapping_error(device, address) != 0 {
            return Err(ENOMEM);
        }
        Ok(address)
    }
}

/// Unmaps without a sync. Whatever the CPU is to see has been synced already, and it may have
/// written bytes since that a bounce buffer does not have.
///
/// # Safety
///
/// The arguments must be those of a mapping that [`map`] made, and that is not used again.
unsafe fn unmap(device: &Device, address: u64, length: usize, direction: Direction) {
    // SAFETY: The device is registered, and the caller vouches for the mapping. A device that
    // uses no DMA has nothing to unmap.
    unsafe {
        if !c::rdmafd_ib_uses_virt_dma(device.as_raw()) {
            c::rdmafd_ib_dma_unmap_page_without_sync(
                device.as_raw(),
                address,
                length,
                direction.raw(),
            );
        }
    }
}

/// [`Pages`], mapped.
///
/// # Invariants
///
/// `addresses[i]` maps page `i` for `device`, in `direction`.
pub(crate) struct DmaPages<T> {
    pages: Arc<Pages<T>>,
    addresses: KVVec<u64>,
    direction: Direction,
    device: Arc<Device>,
}

impl<T> DmaPages<T> {
    pub(crate) fn new(
        device: &Arc<Device>,
        pages: Arc<Pages<T>>,
        direction: Direction,
    ) -> Result<Self> {
        check(matches!(direction, Direction::ToDevice) || !pages.writable().is_empty())?;
        let mut this = Self {
            addresses: KVVec::with_capacity(pages.size() / PAGE_SIZE, GFP_KERNEL_ACCOUNT)?,
            pages,
            direction,
            device: device.clone(),
        };
        for page in this.pages.raw() {
            // SAFETY: `this` keeps the page until it has unmapped it.
            let address = unsafe { map(device, page, 0, PAGE_SIZE, direction) }?;
            this.addresses.push(address, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(this)
    }

    pub(crate) fn pages(&self) -> &Arc<Pages<T>> {
        &self.pages
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    pub(super) fn segments(
        &self,
        position: usize,
        length: usize,
    ) -> impl Iterator<Item = Segment> + '_ {
        pieces(self.addresses.len(), position, length).map(|(index, offset, length)| Segment {
            address: self.addresses[index] + offset as u64,
            length: length as u32,
        })
    }

    /// Hands a range to the device, a page at a time, as far as the iterator is taken.
    pub(super) fn lend(
        &self,
        position: usize,
        length: usize,
    ) -> impl Iterator<Item = Segment> + '_ {
        self.segments(position, length).inspect(|segment| {
            let (device, length) = (self.device.as_raw(), segment.length as usize);
            // SAFETY: By the invariant, the segment is inside a mapping of this direction.
            unsafe {
                c::rdmafd_ib_dma_sync_for_device(
                    device,
                    segment.address,
                    length,
                    self.direction.raw(),
                )
            };
        })
    }

    /// Hands a range back to the device, once the CPU has finished with it.
    pub(crate) fn sync_for_device(&self, position: usize, length: usize) {
        self.lend(position, length).for_each(drop);
    }

    /// Makes what the device wrote to a range visible to the CPU.
    pub(crate) fn sync_for_cpu(&self, position: usize, length: usize) {
        for segment in self.segments(position, length) {
            let (device, length) = (self.device.as_raw(), segment.length as usize);
            // SAFETY: By the invariant, the segment is inside a mapping of this direction.
            unsafe {
                c::rdmafd_ib_dma_sync_for_cpu(device, segment.address, length, self.direction.raw())
            };
        }
    }
}

impl<T> Drop for DmaPages<T> {
    fn drop(&mut self) {
        for &address in &self.addresses {
            // SAFETY: By the invariant, this is how the page was mapped.
            unsafe { unmap(&self.device, address, PAGE_SIZE, self.direction) };
        }
    }
}

/// Bytes taken from a pipe without a copy, mapped for the device to read.
///
/// # Invariants
///
/// It owns a reference to `page`, of which `segment` is a mapping for `device`.
pub(crate) struct DmaBytes {
    page: *mut c::page,
    segment: Segment,
    device: Arc<Device>,
}

// SAFETY: A page may be unmapped and released from any thread.
unsafe impl Send for DmaBytes {}

impl DmaBytes {
    /// Takes at most the first `length` bytes.
    pub(crate) fn new(device: &Arc<Device>, bytes: PipeBytes<'_>, length: usize) -> Result<Self> {
        let length = u32::try_from(length.min(bytes.length))?;
        let direction = Direction::ToDevice;
        // SAFETY: The range is inside a live folio by `PipeBytes`'s invariant, and the reference
        // taken here keeps it alive.
        let address = unsafe {
            let address = map(device, bytes.page, bytes.offset, length as usize, direction)?;
            c::rdmafd_get_page(bytes.page);
            address
        };
        Ok(Self {
            page: bytes.page,
            segment: Segment { address, length },
            device: device.clone(),
        })
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    /// At most `length` of the bytes from `position`.
    pub(super) fn lend(&self, position: usize, length: usize) -> Segment {
        let position = position.min(self.segment.length as usize);
        Segment {
            address: self.segment.address + position as u64,
            length: length.min(self.segment.length as usize - position) as u32,
        }
    }
}

impl Drop for DmaBytes {
    fn drop(&mut self) {
        let Segment { address, length } = self.segment;
        // SAFETY: By the invariant, this is how the page was mapped, and the reference is ours.
        unsafe {
            unmap(&self.device, address, length as usize, Direction::ToDevice);
            c::rdmafd_put_page(self.page);
        }
    }
}
