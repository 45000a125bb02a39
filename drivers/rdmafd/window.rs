// SPDX-License-Identifier: GPL-2.0

//! What a holder has mapped: its control page, and two ranges in which rings come and go.
//!
//! A window keeps the pages that it shows alive, and unmaps them before it lets them go. Where it
//! has no ring, it shows a blank page that belongs to the holder alone.

use crate::{
    abstractions::{
        mapping::{self, Backing, Fault, Faults},
        pages::{self, SharedWords},
    },
    identity::Owner,
    protocol::lane::{Field, Memory},
    quota::{Charge, Pages, Resource},
    uapi,
};
use core::{
    mem::{offset_of, replace},
    ops::Range,
};
use kernel::{
    mm::virt::VmaNew,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        barrier::smp_mb,
        new_mutex, Arc, Mutex,
    },
};

/// The largest ring of ours. rxe registers no more than this at once.
pub(crate) const MAX_RING: u32 = 2 << 20;
/// The mmap offsets that each window takes.
const SPAN: usize = 4 * MAX_RING as usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Send = uapi::RDMAFD_SEND as isize,
    Receive = uapi::RDMAFD_RECEIVE as isize,
}

impl Direction {
    pub(crate) const BOTH: [Self; 2] = [Self::Send, Self::Receive];

    pub(crate) fn from_abi(value: u32) -> Result<Self> {
        Self::BOTH.get(value as usize).copied().ok_or(EINVAL)
    }

    /// Where in a window this direction's ring is. The control page comes first.
    fn range(self) -> Range<usize> {
        let start = match self {
            Self::Send => PAGE_SIZE,
            Self::Receive => SPAN / 2,
        };
        start..start + MAX_RING as usize
    }
}

/// What one of the two ranges shows.
enum View {
    Blank,
    Ring(Arc<Pages>),
    /// Bytes that the holder needs could not be kept, and it must not take others for them.
    Lost,
}

type Blank = pages::Pages<()>;

struct Pane {
    view: View,
    blank: Option<Blank>,
}

/// The part of a window that its mappings keep alive.
#[pin_data]
struct Contents {
    control: SharedWords<Charge>,
    #[pin]
    rings: Mutex<[Pane; 2]>,
}

impl Faults for Contents {
    fn fault(&self, fault: &Fault<'_>) -> Result {
        let offset = fault.offset() % SPAN;
        if offset < PAGE_SIZE {
            return fault.map(self.control.pages(), 0);
        }
        let mut directions = Direction::BOTH.into_iter();
        let direction = directions.find(|direction| direction.range().contains(&offset));
        let direction = direction.ok_or(EFAULT)?;
        let position = offset - direction.range().start;

        let mut rings = self.rings.lock();
        let pane = &mut rings[direction as usize];
        match (&pane.view, &mut pane.blank) {
            (View::Lost, _) => Err(EFAULT),
            (View::Ring(ring), _) if position < ring.size() => fault.map(ring, position),
            (_, Some(blank)) => fault.map(blank, 0),
            (_, blank) => fault.map(blank.insert(Blank::zeroed(PAGE_SIZE, ())?), 0),
        }
    }
}

pub(crate) struct Window {
    contents: Arc<Contents>,
    backing: Backing<Contents>,
    /// Tells this window's mmap offsets from those of the connection's other recent ones.
    serial: u8,
}

impl Window {
    pub(crate) fn new(owner: &Owner, serial: u8) -> Result<Self> {
        let charge = owner.account.charge(Resource::Memory, PAGE_SIZE)?;
        let blank = || Pane {
            view: View::Blank,
            blank: None,
        };
        let contents = try_pin_init!(Contents {
            control: SharedWords::new(charge)?,
            rings <- new_mutex!([blank(), blank()]),
        });
        let contents = Arc::pin_init(contents, GFP_KERNEL_ACCOUNT)?;
        Ok(Self {
            backing: Backing::new(contents.clone())?,
            contents,
            serial,
        })
    }

    fn base(&self) -> usize {
        usize::from(self.serial) * SPAN
    }

    /// Tells the holder what to map.
    pub(crate) fn describe(&self, attach: &mut uapi::rdmafd_attach) {
        attach.send_offset = self.base() as u64;
        attach.send_length = Direction::Send.range().end as u32;
        attach.send_ring = Direction::Send.range().start as u32;
        attach.receive_offset = (self.base() + Direction::Receive.range().start) as u64;
        attach.receive_length = MAX_RING;
    }

    /// Backs a mapping, or returns `None` if its offset is not of this window.
    pub(crate) fn map(&self, area: &VmaNew) -> Option<Result> {
        let start = mapping::file_offset(area)?.checked_sub(self.base())?;
        let end = start.checked_add(area.end() - area.start())?;
        let receive = Direction::Receive.range();
        let allowed = if end <= Direction::Send.range().end {
            Ok(())
        } else if start >= receive.start && end <= receive.end {
            area.try_clear_maywrite().map_err(|_| EACCES)
        } else {
            return None;
        };
        Some(allowed.and_then(|()| self.backing.back(area)))
    }

    /// Shows `ring`, or blank pages.
    pub(crate) fn show(&self, direction: Direction, ring: Option<&Arc<Pages>>) {
        let mut rings = self.contents.rings.lock();
        let view = &mut rings[direction as usize].view;
        match (&*view, ring) {
            (View::Ring(shown), Some(ring)) if Arc::ptr_eq(shown, ring) => {}
            (View::Blank, None) => {}
            _ => {
                self.unmap(direction);
                *view = ring.cloned().map_or(View::Blank, View::Ring);
            }
        }
    }

    /// Replaces the send ring with a copy, through which nothing of the stream can be reached.
    pub(crate) fn keep_copy(&self, owner: &Owner) {
        let mut rings = self.contents.rings.lock();
        let view = &mut rings[Direction::Send as usize].view;
        let View::Ring(ring) = replace(view, View::Lost) else {
            *view = View::Blank;
            return;
        };
        // Unmap first, so that a write in progress waits in its fault for the copy.
        self.unmap(Direction::Send);
        let charge = owner.account.charge(Resource::Memory, ring.size());
        if let Ok(copy) = charge.and_then(|charge| owner.allocate(ring.size(), charge)) {
            copy.copy_from(&ring, 0, ring.size());
            *view = View::Ring(copy);
        }
    }

    fn unmap(&self, direction: Direction) {
        let range = direction.range();
        self.backing
            .unmap(self.base() + range.start..self.base() + range.end);
    }

    pub(crate) fn lane(&self, direction: Direction) -> Lane<'_> {
        Lane {
            control: &self.contents.control,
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
