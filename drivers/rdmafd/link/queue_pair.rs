// SPDX-License-Identifier: GPL-2.0

//! Gives the core a device's queue pair and memory.

use crate::{
    abstractions::{
        os::pages::PipeBytes,
        rdma::{
            dma::{Direction, DmaBytes, DmaPages},
            loan::Loan,
            region,
            verbs::{self, Signal, DEPTH, MESSAGE_SIZE},
        },
    },
    common::quota::{Charge, Pages},
    protocol::{
        link::{event::Completion, flow::Ticket, verbs as core_verbs},
        wire::{Control, Immediate, Target, RECEIVE_SIZE},
    },
};
use kernel::{prelude::*, sync::Arc};

static_assert!(MESSAGE_SIZE >= RECEIVE_SIZE);

/// A link's queue pair.
pub(crate) type QueuePair = KBox<verbs::QueuePair>;
/// A receive ring as the device knows it.
pub(crate) type Region = Loan<region::Region<Charge>>;
type Mapped = Loan<Arc<DmaPages<Charge>>>;

/// Maps the first `length` of a pipe's bytes for the device of `queue_pair`.
pub(crate) fn map_pipe_bytes(
    queue_pair: &QueuePair,
    bytes: PipeBytes<'_>,
    length: usize,
) -> Result<Loan<DmaBytes>> {
    DmaBytes::new(queue_pair.device(), bytes, length).map(Loan::new)
}

fn signal(ticket: Ticket) -> Signal {
    Signal {
        id: ticket.id,
        wanted: ticket.signalled,
    }
}

impl core_verbs::Pages for Arc<Pages> {
    fn size(&self) -> usize {
        Pages::size(self)
    }

    fn copy_from(&self, other: &Self, position: usize, length: usize) {
        Pages::copy_from(self, other, position, length);
    }
}

impl core_verbs::Mapped<Arc<Pages>> for Mapped {
    fn pages(&self) -> &Arc<Pages> {
        DmaPages::pages(self)
    }

    fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(self, other)
    }
}

impl core_verbs::Region<Arc<Pages>> for Region {
    fn pages(&self) -> &Arc<Pages> {
        self.memory().pages()
    }

    fn key(&self) -> u32 {
        region::Region::key(self)
    }

    fn sync_for_cpu(&self, position: usize, length: usize) {
        self.memory().sync_for_cpu(position, length);
    }

    fn sync_for_device(&self, position: usize, length: usize) {
        self.memory().sync_for_device(position, length);
    }
}

impl core_verbs::QueuePair for QueuePair {
    type Pages = Arc<Pages>;
    type Mapped = Mapped;
    type PipeBytes = Loan<DmaBytes>;
    type Region = Region;

    fn depth(&self) -> u16 {
        DEPTH
    }

    fn is_iwarp(&self) -> bool {
        self.device().is_iwarp()
    }

    fn max_region(&self) -> usize {
        self.device().max_region()
    }

    fn map(&self, pages: Arc<Pages>) -> Result<Mapped> {
        let mapped = DmaPages::new(self.device(), pages, Direction::ToDevice)?;
        Ok(Loan::new(Arc::new(mapped, GFP_KERNEL_ACCOUNT)?))
    }

    fn gather(&mut self, from: &mut Mapped, position: usize, length: usize) -> Result<usize> {
        self.gather_pages(from, position, length)
    }

    fn gather_pipe(
        &mut self,
        from: &mut Loan<DmaBytes>,
        position: usize,
        length: usize,
    ) -> Result<usize> {
        self.gather_bytes(from, position, length)
    }

    fn write(&mut self, ticket: Ticket, target: Target, immediate: Option<Immediate>) -> Result {
        let immediate = immediate.map(|immediate| immediate.0);
        self.post_write(signal(ticket), target.address, target.key, immediate)
    }

    fn send(&mut self, ticket: Ticket, message: &Control) -> Result {
        self.post_send(signal(ticket), ticket.slot, &message.encode())
    }

    fn register(&mut self, ticket: Ticket, region: &mut Region) -> Result {
        self.post_registration(signal(ticket), region)
    }

    fn poll(&mut self, handle: impl FnMut(Completion<'_>)) -> Result<bool> {
        self.poll_completions(handle)
    }

    fn arm(&mut self) -> Result<bool> {
        self.request_interrupt()
    }
}
