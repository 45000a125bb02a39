// SPDX-License-Identifier: GPL-2.0

//! How much a connection buffers. Both directions start small, grow with traffic, and shrink again
//! when it stops.

use super::{
    engine::Engine,
    spans::{Mapped, SPARE_SPANS},
    Stream,
};
use crate::{
    abstractions::{
        os::task,
        rdma::{
            dma::{self, DmaPages},
            loan::Loan,
            verbs::Region,
        },
    },
    common::{
        direction::Direction,
        identity::Owner,
        options::Options,
        quota::{Charge, Pages, Resource},
    },
    protocol::wire::{Ring, MIN_RING},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

/// A write of up to this many bytes joins the stream whole.
pub(super) const ATOMIC_WRITE: usize = 4096;
const GROWTH: usize = 4;
const FIRST_RECEIVE_RING: u32 = 32 << 10;
/// The smallest ring is one page where pages are large.
const SMALLEST: usize = if PAGE_SIZE > MIN_RING as usize {
    PAGE_SIZE
} else {
    MIN_RING as usize
};

fn charge(owner: &Owner, size: usize, first_size: usize) -> Result<Charge> {
    if size > first_size {
        owner.account().charge_growth(size)
    } else {
        owner.account().charge(Resource::Memory, size)
    }
}

/// The bytes that may be written and not yet complete, on either path.
pub(super) struct SendBuffer {
    /// Its amount is the buffer's size. It pays for `ring`, or for the pages of pipes.
    charge: Charge,
    /// Where writes on the kernel path go. They never use a holder's ring, into which a holder
    /// that has been revoked may still be copying.
    ring: Option<Mapped>,
    /// The quota refused growth; do not promise it again for a while.
    denied: bool,
}

impl SendBuffer {
    pub(super) fn new(owner: &Owner) -> Result<Self> {
        Ok(Self {
            charge: owner.account().charge(Resource::Memory, SMALLEST)?,
            ring: None,
            denied: false,
        })
    }

    pub(super) fn size(&self) -> usize {
        self.charge.amount()
    }

    pub(super) fn ring(&self) -> Option<&Mapped> {
        self.ring.as_ref()
    }

    pub(super) fn take_ring(&mut self) -> Option<Mapped> {
        self.ring.take()
    }
}

/// A receive ring as the device knows it.
pub(super) type Registered = Loan<Region<Charge>>;

/// The ring that the peer writes. Its pages outlast the queue pair, until they have been read.
pub(super) struct ReceiveRing {
    pages: Arc<Pages>,
    region: Option<Registered>,
    /// The replacement that has been offered to the peer.
    offered: Option<Registered>,
    denied: bool,
}

impl ReceiveRing {
    fn first_size(options: &Options) -> usize {
        SMALLEST.max(FIRST_RECEIVE_RING.min(options.receive_ring) as usize)
    }

    pub(super) fn new(owner: &Owner, options: &Options) -> Result<Self> {
        let size = Self::first_size(options);
        Ok(Self {
            pages: owner.allocate(size, charge(owner, size, size)?)?,
            region: None,
            offered: None,
            denied: false,
        })
    }

    pub(super) fn pages(&self) -> &Arc<Pages> {
        &self.pages
    }

    pub(super) fn newest_region(&mut self) -> Option<&mut Registered> {
        self.offered.as_mut().or(self.region.as_mut())
    }

    pub(super) fn take_regions(&mut self) -> impl Sized {
        (self.region.take(), self.offered.take())
    }

    /// The device has written these bytes, and the CPU is about to read them.
    pub(super) fn arrived(&self, offset: u64, length: u64) {
        if let Some(region) = &self.region {
            region.memory().reclaim(offset as usize, length as usize);
        }
    }

    /// The CPU has read these bytes, and the device may be given their place again.
    pub(super) fn vacated(&self, offset: u64, length: u64) {
        if let Some(region) = &self.region {
            region.memory().vacate(offset as usize, length as usize);
        }
    }
}

impl Engine {
    /// Maps pages for the device to send from.
    pub(super) fn map_for_sending(&self, pages: Arc<Pages>) -> Result<Mapped> {
        let device = self.queue_pair.as_ref().ok_or(EPIPE)?.device();
        let mapped = DmaPages::new(device, pages, dma::Direction::ToDevice)?;
        Ok(Arc::new(mapped, GFP_KERNEL_ACCOUNT)?)
    }

    /// Whether `ring` is as large as the send buffer is now.
    pub(super) fn fits_send_buffer(&self, ring: &Mapped) -> bool {
        ring.pages().size() == self.send_buffer.size()
    }

    /// A ring for a holder, which pays for itself because it may outlast the connection.
    pub(super) fn new_holder_ring(&self) -> Result<Mapped> {
        let size = self.send_buffer.size();
        self.map_for_sending(
            self.owner
                .allocate(size, charge(&self.owner, size, SMALLEST)?)?,
        )
    }

    /// The ring for writes on the kernel path.
    pub(super) fn kernel_ring(&mut self) -> Result<Mapped> {
        if let Some(ring) = self
            .send_buffer
            .ring()
            .filter(|ring| self.fits_send_buffer(ring))
        {
            return Ok(ring.clone());
        }
        let paid = self.owner.account().nothing();
        let ring = self.map_for_sending(self.owner.allocate(self.send_buffer.size(), paid)?)?;
        Ok(self.send_buffer.ring.insert(ring).clone())
    }

    fn unfinished(&self) -> usize {
        let outbound = self.session.outbound();
        (outbound.written() - outbound.completed()) as usize
    }

    /// The free part of the send buffer.
    pub(super) fn send_space(&self) -> usize {
        self.send_buffer.size().saturating_sub(self.unfinished())
    }

    /// How many bytes a new span may have now.
    pub(super) fn send_room(&self) -> usize {
        // Each span may hold a page for a single byte.
        if self.spans.len() >= 2 * self.send_buffer.size() / PAGE_SIZE + SPARE_SPANS {
            return 0;
        }
        self.send_space()
    }

    pub(super) fn send_buffer_may_grow(&self) -> bool {
        self.send_buffer.size() < self.options.send_ring as usize && !self.send_buffer.denied
    }

    /// Whether `poll` says that a write will not block. As in TCP, a third must be free.
    pub(super) fn is_writable(&self) -> bool {
        self.send_room() >= self.send_buffer.size() / 3 || self.send_buffer_may_grow()
    }

    /// Tries to make room for `wanted` more bytes. If it grows, revoke before the next publish.
    pub(super) fn grow_send_buffer(&mut self, wanted: usize) -> bool {
        if self.send_room() >= wanted || !self.send_buffer_may_grow() {
            return false;
        }
        let most = self.options.send_ring as usize;
        let needed = self.unfinished().saturating_add(wanted);
        let size = needed
            .max(self.send_buffer.size() * GROWTH)
            .min(most)
            .next_power_of_two();
        self.due.lifecycle |= self.timers.hasten();
        match self.owner.account().charge_growth(size) {
            Ok(charge) => self.send_buffer.charge = charge,
            Err(_) => self.send_buffer.denied = true,
        }
        !self.send_buffer.denied
    }

    fn register(&self, pages: Arc<Pages>) -> Result<Registered> {
        let mut salt = [0];
        task::random_bytes(&mut salt)?;
        let queue_pair = self.queue_pair.as_ref().ok_or(EPIPE)?;
        queue_pair.region(pages, salt[0]).map(Loan::new)
    }

    /// Registers the first ring, which the peer is told of by [`Self::offer_first_ring`].
    pub(super) fn register_receive_ring(&mut self) -> Result {
        self.receive_ring.region = Some(self.register(self.receive_ring.pages.clone())?);
        Ok(())
    }

    pub(super) fn offer_first_ring(&mut self, connection: &Stream) {
        match self.offer_receive_ring() {
            Ok(()) => self.run(connection, true),
            Err(error) => self.fail(error.into()),
        }
    }

    /// Offers the ring last registered.
    fn offer_receive_ring(&mut self) -> Result {
        let region = self.receive_ring.newest_region().ok_or(EPIPE)?;
        let size = region.memory().pages().size().try_into()?;
        self.session
            .offer(Ring::new(0, region.key(), size).map_err(|_| EINVAL)?);
        Ok(())
    }

    fn replace_receive_ring(&mut self, size: usize) -> Result {
        let charge = charge(&self.owner, size, ReceiveRing::first_size(&self.options))?;
        let pages = self.owner.allocate(size, charge)?;
        self.receive_ring.offered = Some(self.owner.cgroup().charge(|| self.register(pages))?);
        self.offer_receive_ring()
    }

    pub(super) fn grow_receive_ring(&mut self) {
        let Some(queue_pair) = self.queue_pair.as_ref().filter(|_| !self.stopped) else {
            return;
        };
        let most = queue_pair
            .device()
            .max_region()
            .min(self.options.receive_ring as usize);
        let size = self.receive_ring.pages.size();
        if size * 2 <= most && !self.receive_ring.denied {
            let larger = if size * GROWTH <= most {
                size * GROWTH
            } else {
                size * 2
            };
            self.receive_ring.denied = self.replace_receive_ring(larger).is_err();
            self.due.lifecycle |= self.timers.hasten();
        }
    }

    /// The peer has taken the offer: moves the unread bytes, and withdraws the old key.
    pub(super) fn switch_receive_ring(&mut self) {
        let Some(region) = self.receive_ring.offered.take() else {
            return;
        };
        self.revoke_to_resize(Direction::Receive);
        let inbound = self.session.inbound();
        let (pages, unread) = (region.memory().pages().clone(), inbound.unread() as usize);
        let start = inbound.consumed() as usize;
        pages.copy_from(&self.receive_ring.pages, start, unread);
        // A bounce buffer must have these bytes too, or unmapping would wipe them.
        region.memory().vacate(start, unread);
        self.receive_ring.pages = pages;
        self.receive_ring.region = Some(region);
        // A holder may be looking at unread bytes in place, and keeps the old ring until it asks
        // for the lease again.
        if unread == 0 {
            self.holders.hide_receive_rings();
        }
    }

    /// Whether [`Self::shrink`] may have something to do.
    pub(super) fn has_grown(&self) -> bool {
        let (send, receive) = (&self.send_buffer, &self.receive_ring);
        let large = receive.pages.size() > ReceiveRing::first_size(&self.options);
        send.size() > SMALLEST
            || send.denied
            || receive.denied
            || (large && self.session.inbound().can_offer())
    }

    /// Gives back the memory of a direction that is empty and has been idle.
    pub(super) fn shrink(&mut self, direction: Direction) {
        if self.side(direction).busy {
            return;
        }
        match direction {
            Direction::Send => self.shrink_send_buffer(),
            Direction::Receive => {
                self.receive_ring.denied = false;
                let (inbound, size) = (
                    self.session.inbound(),
                    ReceiveRing::first_size(&self.options),
                );
                if inbound.unread() == 0
                    && inbound.can_offer()
                    && self.receive_ring.pages.size() > size
                {
                    // Failure only leaves the ring as it is.
                    let _ = self.replace_receive_ring(size);
                }
            }
        }
    }

    fn shrink_send_buffer(&mut self) {
        self.send_buffer.denied = false;
        let is_empty =
            |engine: &Self| engine.session.delivered() == engine.session.outbound().written();
        if self.send_buffer.size() == SMALLEST || !is_empty(self) {
            return;
        }
        self.revoke_to_resize(Direction::Send);
        if let Some(small) = SendBuffer::new(&self.owner).ok().filter(|_| is_empty(self)) {
            self.send_buffer = small;
            self.holders.drop_send_rings();
            // An unsignalled request would keep its span, and so the large ring.
            self.session.flush();
        }
    }
}
