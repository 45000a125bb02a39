// SPDX-License-Identifier: GPL-2.0

//! One connected queue pair: its rdma_cm id, its device and its protection domain.
//!
//! A link knows nothing of streams. Its events go to a [`Handler`], and its queue pair to whoever
//! posts on it, so that a stream can be given another link.

pub(crate) mod id;
mod queue_pair;

pub(crate) use queue_pair::{map_pipe_bytes, QueuePair, Region};

use crate::{
    abstractions::{
        os::task::Net,
        rdma::{
            cm,
            device::{CgroupCharge, Device},
            loan::Loan,
            region::{self, Domain},
            verbs::{self, DEPTH},
        },
    },
    common::{failure::Failure, options::Options, quota::Pages},
    protocol::{
        link::handshake::own_hello,
        wire::{Hello, Refusal},
    },
};
use core::{net::SocketAddr, time::Duration};
use kernel::{prelude::*, sync::Arc};

/// Receives a link's connection events and interrupts.
pub(crate) trait Handler: cm::Handler + verbs::Handler {}

impl<H: cm::Handler + verbs::Handler> Handler for H {}

/// A link. Its calls may sleep for long, since on a card most are commands to the firmware.
pub(crate) struct Link {
    id: Arc<cm::Id>,
    device: Arc<Device>,
    /// It is made with the queue pair.
    domain: Option<Arc<Domain>>,
}

impl Link {
    /// Makes an initiator's link on `local`, and returns it with the port that it got.
    pub(crate) fn bind(
        options: &Options,
        net: &Net,
        handler: &Arc<impl Handler>,
        local: SocketAddr,
    ) -> Result<(Self, SocketAddr)> {
        let (id, local) = id::bind(options, net, handler, local)?;
        id::tune(options, &id)?;
        Ok((Self::new(id)?, local))
    }

    /// Makes a link of an id that is bound to a device, or that came with a request.
    pub(crate) fn new(id: cm::Id) -> Result<Self> {
        Ok(Self {
            device: id.device()?,
            id: Arc::new(id, GFP_KERNEL_ACCOUNT)?,
            domain: None,
        })
    }

    /// Fails if its device could carry no connection.
    pub(crate) fn check_fit(&self) -> Result<(), Failure> {
        id::check_fit(&self.device)
    }

    /// The name and the port of its device.
    pub(crate) fn label(&self) -> ([u8; 64], u32) {
        (self.device.name(), self.device.port())
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.device.is_iwarp()
    }

    /// The size of the pool of bounce buffers, if its device's memory goes through one.
    pub(crate) fn bounce_pool(&self) -> Option<usize> {
        self.device.bounce_pool()
    }

    /// Charges the link to the caller's rdma cgroup.
    pub(crate) fn charge_cgroup(&self) -> Result<CgroupCharge> {
        CgroupCharge::new(self.device.clone())
    }

    /// Starts looking for the peer's neighbour entry, and then for the route to it.
    pub(crate) fn resolve(&self, peer: SocketAddr, timeout: Duration) -> Result {
        self.id.resolve(peer, timeout)
    }

    /// Creates the queue pair. Its interrupts go to `cpu`, or else to one that is near the device.
    pub(crate) fn create_queue_pair(
        &mut self,
        handler: Arc<impl Handler>,
        cpu: Option<u32>,
    ) -> Result<QueuePair> {
        let domain = self.domain.insert(Domain::new(&self.device)?);
        let vector = self.device.completion_vector(cpu);
        let queue_pair = verbs::QueuePair::new(&self.id, domain, handler, vector)?;
        Ok(KBox::new(queue_pair, GFP_KERNEL_ACCOUNT)?)
    }

    /// Prepares `pages` for the peer to write.
    pub(crate) fn create_region(&self, pages: Arc<Pages>) -> Result<Region> {
        region::Region::new(self.domain.as_ref().ok_or(EPIPE)?, pages).map(Loan::new)
    }

    /// Sends the request, once there is a queue pair.
    pub(crate) fn connect(&self) -> Result {
        self.id.connect(&own_hello(DEPTH, self.is_iwarp()).encode())
    }

    /// Applies a listener's options to a link that came with a request.
    pub(crate) fn tune(&self, options: &Options) -> Result {
        id::tune(options, &self.id)
    }

    /// Accepts the request that carried the `peer`'s hello, once there is a queue pair.
    pub(crate) fn accept(&self, peer: Hello) -> Result {
        self.id
            .accept(&own_hello(DEPTH, self.is_iwarp()).reply_to(peer).encode())
    }

    /// Refuses the request.
    pub(crate) fn reject(&self, refusal: Refusal) {
        self.id.reject(&refusal.encode());
    }

    /// Tells the peer that the link is over, and destroys it. `users` holds its queue pair and
    /// whatever else belongs to its device.
    ///
    /// Returns the id if that is what repeats the disconnect request. On iWARP, TCP does.
    pub(crate) fn destroy(self, users: impl Sized) -> Option<Arc<cm::Id>> {
        self.id.disconnect();
        drop(users);
        (!self.is_iwarp()).then_some(self.id)
    }
}
