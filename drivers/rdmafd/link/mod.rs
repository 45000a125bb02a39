// SPDX-License-Identifier: GPL-2.0

//! One connected queue pair: its rdma_cm id, its device and its protection domain.
//!
//! A link knows nothing of streams. Its events go to a [`Handler`], and its queue pair to whoever
//! posts on it, so that a stream can be given another link.

pub(crate) mod id;
mod inbox;
mod queue_pair;
mod relay;

pub(crate) use inbox::Inbox;
pub(crate) use queue_pair::{take_pipe_bytes, QueuePair, Region};
pub(crate) use relay::Handler;

use crate::{
    abstractions::{
        os::task::{now, Net},
        rdma::{
            accounting::{CgroupCharge, Seat},
            address_watch::AddressWatch,
            cm,
            device::Device,
            loan::Loan,
            region::{self, Domain},
            verbs::{self, DEPTH},
        },
    },
    common::{failure::Failure, log, quota::Pages},
    protocol::{
        link::{
            disconnect::Disconnect,
            handshake::{Mailbox, ACK_TIMEOUT},
            warm::Terms,
        },
        wire::{Capabilities, Refusal},
    },
};
use core::{net::SocketAddr, time::Duration};
use kernel::{prelude::*, sync::Arc};
use relay::Relay;

/// An estimate of a queue pair, its completion queue and our own structures.
pub(crate) const QUEUE_MEMORY: usize = 42 << 10;

/// The id that came with a request, until a worker makes a link of it.
pub(crate) struct Incoming {
    id: cm::Id,
    relay: Arc<Relay>,
}

impl Incoming {
    /// Takes the id of `request`. Its events wait for a handler.
    ///
    /// Hand it to another thread, since a handler of rdma_cm must not drop it.
    pub(crate) fn new(request: &mut cm::Request<'_>) -> Result<Self> {
        let relay = Relay::new()?;
        let id = request.take(relay.clone()).ok_or(EINVAL)?;
        Ok(Self { id, relay })
    }

    /// Refuses the request after all.
    pub(crate) fn reject(self, refusal: Refusal) {
        self.id.reject(&refusal.encode());
    }
}

/// A connected link that has no stream. Dropping it destroys it, and may sleep for long.
pub(crate) struct WarmLink {
    pub(crate) queue_pair: QueuePair,
    pub(crate) link: Link,
    pub(crate) terms: Terms,
    /// What its last stream has paid for it.
    pub(crate) cgroup_charge: Option<CgroupCharge>,
}

/// What is left of a link while its disconnect request waits for an answer.
pub(crate) struct Disconnecting {
    id: Disconnect<Arc<cm::Id>>,
    relay: Arc<Relay>,
}

impl Disconnecting {
    /// How much longer to keep it. The link's handler is woken if the answer comes sooner.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.id.time_left(self.relay.cm_state(), now())
    }
}

/// A link. Its methods may sleep for long, since on a card most are commands to the firmware.
pub(crate) struct Link {
    id: Arc<cm::Id>,
    relay: Arc<Relay>,
    device: Arc<Device>,
    /// These two are made with the queue pair.
    watch: Option<AddressWatch<Relay>>,
    domain: Option<Arc<Domain>>,
    seat: Option<Seat>,
}

impl Link {
    /// Makes a link to dial from `local`, on a device that is `iwarp`, or is not, if that is given.
    pub(crate) fn bind(
        net: &Net,
        local: SocketAddr,
        iwarp: Option<bool>,
        traffic_class: Option<u8>,
    ) -> Result<Self, Failure> {
        let relay = Relay::new()?;
        let id = id::bind_to_dial(net, &relay, local, iwarp)?;
        traffic_class.inspect(|class| id.set_traffic_class(*class));
        Ok(Self::new(Incoming { id, relay })?)
    }

    /// Makes a link of an id that came with a request.
    pub(crate) fn new(Incoming { id, relay }: Incoming) -> Result<Self> {
        Ok(Self {
            device: id.device()?,
            id: Arc::new(id, GFP_KERNEL_ACCOUNT)?,
            relay,
            watch: None,
            domain: None,
            seat: None,
        })
    }

    /// The index of the network interface that has its address.
    pub(crate) fn interface(&self) -> u32 {
        self.id.interface()
    }

    /// Whether its device is known to be unable to make any connection, which is logged.
    pub(crate) fn has_broken_device(&self) -> bool {
        let broken = self.device.has_lost_management_queue();
        if broken {
            log::device_broken(&self.device.name());
        }
        broken
    }

    /// Takes the events that have come since the last call.
    pub(crate) fn take_mail(&self) -> Mailbox {
        self.relay.with_mailbox(Mailbox::take)
    }

    /// Whether nothing has said that the connection is over.
    pub(crate) fn is_connected(&self) -> bool {
        self.relay.with_mailbox(|mailbox| !mailbox.has_ended())
    }

    /// Gives later events to `handler`, which must look at the link once for any that came before.
    pub(crate) fn set_handler(&self, handler: Arc<dyn Handler>) {
        self.relay.set_handler(handler);
    }

    /// The name and the port of its device.
    pub(crate) fn label(&self) -> ([u8; 64], u32) {
        (self.device.name(), self.device.port())
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn device_index(&self) -> u32 {
        self.device.index()
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.device.is_iwarp()
    }

    /// The size of the pool of bounce buffers, if its device's memory goes through one.
    pub(crate) fn bounce_pool(&self) -> Option<usize> {
        self.device.bounce_pool()
    }

    /// Starts looking for the peer's neighbour entry, and then for the route to it.
    pub(crate) fn resolve(&self, peer: SocketAddr, timeout: Duration) -> Result {
        self.id.resolve(peer, timeout)
    }

    /// Counts the link against its device's limits, unless that has been done, or fails with `ENOBUFS`.
    pub(crate) fn take_seat(&mut self) -> Result {
        if self.seat.is_none() {
            self.seat = Some(Seat::new(&self.device)?);
        }
        Ok(())
    }

    /// Creates the queue pair. Its interrupts go to `cpu`, or else to one that is near the device.
    /// It has none of the device's next `skip` numbers.
    pub(crate) fn create_queue_pair(&mut self, cpu: Option<u32>, skip: u8) -> Result<QueuePair> {
        self.take_seat()?;
        self.watch = AddressWatch::new(&self.id, self.relay.clone())?;
        // rdma_cm's default grows with the delay that a card may take to acknowledge.
        self.id.set_ack_timeout(ACK_TIMEOUT)?;
        let domain = self.domain.insert(Domain::new(&self.device)?);
        let vector = self.device.completion_vector(cpu);
        let queue_pair = verbs::QueuePair::new(&self.id, domain, self.relay.clone(), vector, skip)?;
        Ok(KBox::new(queue_pair, GFP_KERNEL_ACCOUNT)?)
    }

    /// Prepares `pages` for the peer to write.
    pub(crate) fn create_region(&self, pages: Arc<Pages>) -> Result<Region> {
        region::Region::new(self.domain.as_ref().ok_or(EPIPE)?, pages).map(Loan::new)
    }

    /// What this end of the link can do.
    pub(crate) fn capabilities(&self) -> Capabilities {
        Capabilities::of_device(DEPTH, self.is_iwarp())
    }

    /// Sends the request, once there is a queue pair. Both ends keep their packets within `mtu`.
    pub(crate) fn connect(&self, data: &[u8], mtu: Option<u32>) -> Result {
        self.id.connect(data, mtu)
    }

    /// Accepts the request, once there is a queue pair.
    pub(crate) fn accept(&self, data: &[u8]) -> Result {
        self.id.accept(data)
    }

    /// Refuses the request.
    pub(crate) fn reject(&self, refusal: Refusal) {
        self.id.reject(&refusal.encode());
    }

    /// Tells the peer that the link is over, and destroys it. `users` holds its queue pair and
    /// whatever else belongs to its device.
    ///
    /// If the peer is `reachable`, it returns what repeats the disconnect request. On iWARP, TCP does.
    pub(crate) fn destroy(self, users: impl Sized, reachable: bool) -> Option<Disconnecting> {
        let (before, repeats) = (self.relay.cm_state(), reachable && !self.is_iwarp());
        self.id.disconnect();
        drop(users);
        let id = Disconnect::new(self.id, before, repeats, now())?;
        Some(Disconnecting {
            id,
            relay: self.relay,
        })
    }
}
