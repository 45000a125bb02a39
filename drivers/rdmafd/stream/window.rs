// SPDX-License-Identifier: GPL-2.0

//! What a holder has mapped: its control page, and two ranges in which rings come and go.

use crate::{
    abstractions::os::{
        mapping::{self, Backing, View},
        pages::SharedWords,
    },
    common::{
        direction::Direction,
        identity::Owner,
        options::MAX_RING,
        quota::{Charge, Pages, Resource},
        uapi,
    },
    protocol::lane::{Field, Memory},
};
use core::{mem::offset_of, ops::Range};
use kernel::{
    mm::virt::VmaNew,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        barrier::smp_mb,
        Arc,
    },
};

/// The mmap offsets that each window takes.
const SPAN: usize = 4 * MAX_RING as usize;

/// Where in a window its parts are.
const CONTROL: Range<usize> = 0..PAGE_SIZE;
const SEND: Range<usize> = CONTROL.end..CONTROL.end + MAX_RING as usize;
const RECEIVE: Range<usize> = SPAN / 2..SPAN / 2 + MAX_RING as usize;

/// The control page's pane comes after those of the rings, which [`Direction`] indexes.
const CONTROL_PANE: usize = Direction::BOTH.len();

pub(crate) struct Window {
    control: SharedWords<Charge>,
    backing: Backing<Charge>,
    /// Tells this window's mmap offsets from those of the connection's other recent ones.
    base: usize,
}

impl Window {
    pub(crate) fn new(owner: &Owner, serial: u8) -> Result<Self> {
        let control = SharedWords::new(owner.account().charge(Resource::Memory, PAGE_SIZE)?)?;
        let base = usize::from(serial) * SPAN;
        let backing =
            Backing::new([SEND, RECEIVE, CONTROL].map(|part| base + part.start..base + part.end))?;
        backing.show(CONTROL_PANE, Some(control.pages()));
        Ok(Self {
            control,
            backing,
            base,
        })
    }

    /// Tells the holder what to map.
    pub(crate) fn describe(&self, attach: &mut uapi::rdmafd_attach) {
        attach.send_offset = self.base as u64;
        attach.send_length = SEND.end as u32;
        attach.send_ring = SEND.start as u32;
        attach.receive_offset = (self.base + RECEIVE.start) as u64;
        attach.receive_length = MAX_RING;
    }

    /// Backs a mapping, or returns `None` if its offset is not of this window.
    pub(crate) fn map(&self, area: &VmaNew) -> Option<Result> {
        let start = mapping::file_offset(area)?.checked_sub(self.base)?;
        let end = start.checked_add(area.end() - area.start())?;
        let allowed = if end <= SEND.end {
            Ok(())
        } else if start >= RECEIVE.start && end <= RECEIVE.end {
            area.try_clear_maywrite().map_err(|_| EACCES)
        } else {
            return None;
        };
        Some(allowed.and_then(|()| self.backing.back(area)))
    }

    /// Shows `ring`, or blank pages.
    pub(crate) fn show(&self, direction: Direction, ring: Option<&Arc<Pages>>) {
        self.backing.show(direction as usize, ring);
    }

    /// Replaces the send ring with a copy, through which nothing of the stream can be reached.
    pub(crate) fn keep_copy(&self, owner: &Owner) {
        self.backing.change(Direction::Send as usize, |view| {
            let View::Pages(ring) = view else {
                return View::Blank;
            };
            let charge = owner.account().charge(Resource::Memory, ring.size());
            // Without a copy, the holder must not take other bytes for its own.
            let Ok(copy) = charge.and_then(|charge| owner.allocate(ring.size(), charge)) else {
                return View::Lost;
            };
            copy.copy_from(ring, 0, ring.size());
            View::Pages(copy)
        });
    }

    pub(crate) fn lane(&self, direction: Direction) -> Lane<'_> {
        Lane {
            control: &self.control,
            base: direction as usize * size_of::<uapi::rdmafd_lane>(),
        }
    }
}

/// One `struct rdmafd_lane`. The holder may write anything to it at any time.
pub(crate) struct Lane<'a> {
    control: &'a SharedWords<Charge>,
    base: usize,
}

impl Lane<'_> {
    fn lease_word(&self) -> &Atomic<u64> {
        self.control
            .word64(self.base + offset_of!(uapi::rdmafd_lane, lease))
    }

    fn field(&self, field: Field) -> &Atomic<u32> {
        let offset = match field {
            Field::Reserving => offset_of!(uapi::rdmafd_lane, reserving),
            Field::Limit => offset_of!(uapi::rdmafd_lane, limit),
            Field::KickAt => offset_of!(uapi::rdmafd_lane, kick_at),
        };
        self.control.word32(self.base + offset)
    }
}

impl Memory for Lane<'_> {
    fn lease(&self) -> u64 {
        self.lease_word().load(Acquire)
    }

    fn replace_lease(&self, old: u64, new: u64) -> bool {
        self.lease_word().cmpxchg(old, new, Full).is_ok()
    }

    fn swap_lease(&self, new: u64) -> u64 {
        self.lease_word().xchg(new, Full)
    }

    fn load(&self, field: Field) -> u32 {
        self.field(field).load(Acquire)
    }

    fn store(&self, field: Field, value: u32) {
        self.field(field).store(value, Release);
    }

    fn fence(&self) {
        smp_mb(Full);
    }
}
