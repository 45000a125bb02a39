// SPDX-License-Identifier: GPL-2.0

//! Runs the operations on a stream's links that may sleep for long, from its first link to its end.
//!
//! They run in workers, with the engine unlocked, so that no application waits for a card's firmware.

use super::{platform::Kernel, Ends, Stream};
use crate::{
    abstractions::{os::task::now, tcp::route_source},
    common::{
        failure::Failure,
        log,
        quota::{Charge, Pages},
    },
    link::{Disconnecting, Inbox, Link, QueuePair, Region, WarmLink},
    peer::{
        link_port::Candidate,
        routes::{self, Place},
        warm::{Destination, End, WARM_LINKS},
    },
    protocol::{
        frame::INBOX_SIZE,
        link::{
            handshake::{Mailbox, FIRST_RESOLVE},
            link_message::LINK_PORT,
            route::Route,
            warm::Terms,
        },
        session::Role,
        stream::{
            lifecycle::{
                housekeeping::{Housekeeper, LinkControl},
                search::{Dialler, LinkRequest},
            },
            syscalls::wait::Runtime,
        },
        wire::{Capabilities, Refusal},
    },
};
use core::{
    mem::replace,
    net::{IpAddr, SocketAddr},
    time::Duration,
};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

/// A stream's link, and what it needs to get another.
struct Links {
    /// A queue pair of the link that the engine does not have: a probe's, or a warm one at first.
    queue_pair: Option<QueuePair>,
    link: Option<Link>,
    ends: Ends,
    /// Whether its first link was iWARP's. No later one is of another kind.
    iwarp: Option<bool>,
    /// The CPU on which an initiator was made. Which thread will serve a responder is not known.
    cpu: Option<u32>,
    place: Option<Place>,
    /// Where it is dialling.
    dialled: Option<SocketAddr>,
    /// Where the next stream on its first link would come from.
    end: Option<End>,
}

/// A stream's links, and what its workers remember.
pub(super) struct Lifecycle {
    links: Links,
    housekeeper: Housekeeper,
    disconnecting: Option<Disconnecting>,
}

impl Lifecycle {
    pub(super) fn new(role: Role, ends: Ends) -> Self {
        let cpu = (role == Role::Initiator).then(|| CpuId::current().as_u32());
        Self {
            links: Links {
                queue_pair: None,
                link: None,
                ends,
                iwarp: None,
                cpu,
                place: None,
                dialled: None,
                end: None,
            },
            housekeeper: Housekeeper::new(now()),
            disconnecting: None,
        }
    }

    /// See [`Housekeeper::run`].
    pub(super) fn housekeep(&mut self, stream: &Arc<Stream>) -> Option<Duration> {
        let links = &mut self.links;
        let mail = links
            .link
            .as_ref()
            .map_or_else(Mailbox::default, Link::take_mail);
        self.housekeeper
            .run(stream, &mut LockedLinks { stream, links }, mail)
    }

    /// Destroys a link that the stream has lost, and leaves the stream nothing on its device.
    pub(super) fn discard_link(&mut self, stream: &Arc<Stream>) {
        let users = (
            stream.with(|engine| engine.take_link()),
            self.links.queue_pair.take(),
        );
        if let Some(link) = self.links.link.take() {
            link.destroy(users, false);
        }
        // The next link's completion queue starts unarmed.
        stream.notifier().disarm();
        stream.with(|engine| engine.unmap());
    }

    /// Parks or destroys the link of a stream that has stopped.
    ///
    /// Returns when to call again, if the link's id is waiting for the peer's answer.
    pub(super) fn end_link(&mut self, stream: &Arc<Stream>) -> Option<Duration> {
        let links = &mut self.links;
        links.place = None;
        let (terms, reachable, (queue_pair, regions)) = stream.with(|engine| {
            let cx = engine.context_mut();
            (
                cx.take_terms(),
                cx.is_peer_reachable() && cx.lost_link().is_none(),
                engine.take_link(),
            )
        });
        let queue_pair = queue_pair.or(links.queue_pair.take());
        let cgroup_charge = stream.slots.lock().cgroup_charge.take();
        match (links.link.take(), queue_pair, terms.zip(links.end.take())) {
            (Some(link), Some(queue_pair), Some((terms, end))) => {
                // This withdraws the ring's key, so that nothing of this stream can reach the next.
                drop(regions);
                stream.with(|engine| engine.unmap());
                let warm = WarmLink {
                    queue_pair,
                    link,
                    terms,
                    cgroup_charge,
                };
                if let Some(warm) = WARM_LINKS.get().park(stream.identity.owner(), end, warm) {
                    self.disconnecting = warm.link.destroy(warm.queue_pair, reachable);
                }
            }
            (link, queue_pair, _) => {
                if let Some(link) = link {
                    self.disconnecting = link.destroy((queue_pair, regions), reachable);
                }
                stream.with(|engine| engine.unmap());
            }
        }
        let left = self.disconnecting.as_ref()?.time_left();
        self.disconnecting.take_if(|_| left.is_none());
        left
    }
}

/// A stream's links, for as long as its lifecycle is locked.
struct LockedLinks<'a> {
    stream: &'a Arc<Stream>,
    links: &'a mut Links,
}

impl LockedLinks<'_> {
    fn link(&mut self) -> Result<&mut Link> {
        self.links.link.as_mut().ok_or(EPIPE)
    }

    fn is_first(&self) -> bool {
        !self.stream.lock().context().was_linked()
    }

    /// Makes `link` the stream's, with its events.
    fn set_link(&mut self, link: Link) -> &mut Link {
        self.links.iwarp = Some(link.is_iwarp());
        self.stream.slots.lock().device = Some(link.label());
        self.stream.slots.lock().device_index = Some(link.device_index());
        link.set_handler(self.stream.clone());
        if !link.is_connected() {
            self.stream.run_housekeeping();
        }
        self.links.link.insert(link)
    }

    fn set_warm_link(&mut self, warm: WarmLink) -> Terms {
        let earlier = replace(
            &mut self.stream.slots.lock().cgroup_charge,
            warm.cgroup_charge,
        );
        drop(earlier);
        self.links.queue_pair = Some(warm.queue_pair);
        self.set_link(warm.link);
        warm.terms
    }

    /// Gives the engine the link's queue pair, and a region for its receive ring.
    fn attach(&mut self) -> Result {
        let stream = self.stream;
        if let Some(pool) = self.link()?.bounce_pool() {
            stream.lock().context().platform().share_bounce_pool(pool)?;
        }
        let ring = stream.lock().receiver_ref().ring().clone();
        let region = self.register(ring)?;
        let queue_pair = self.links.queue_pair.take().ok_or(EPIPE)?;
        stream.with(|engine| engine.attach_link(queue_pair, region));
        Ok(())
    }

    fn register(&mut self, ring: Arc<Pages>) -> Result<Region> {
        let link = self.link()?;
        let region = link.create_region(ring);
        log_refusal(link, "a memory region", region)
    }
}

impl LinkControl<Kernel> for LockedLinks<'_> {
    fn create_region(&mut self, size: usize, charge: Charge) -> Result<Region> {
        let ring = self.stream.identity.owner().allocate(size, charge)?;
        self.register(ring)
    }

    fn create_inbox(&mut self, charge: Charge) -> Result<KBox<Inbox>> {
        let link = self.links.link.as_ref().ok_or(EPIPE)?;
        if !self.stream.may_make_inbox(link.device()) {
            return Err(ENOBUFS);
        }
        let pages = self.stream.identity.owner().allocate(INBOX_SIZE, charge)?;
        link.create_inbox(pages, self.links.cpu)
    }

    fn has_broken_device(&self) -> bool {
        self.links
            .link
            .as_ref()
            .is_some_and(Link::has_broken_device)
    }
}

impl Dialler for LockedLinks<'_> {
    fn has_link(&self) -> bool {
        self.links.link.is_some()
    }

    fn is_iwarp(&self) -> bool {
        self.links.iwarp == Some(true)
    }

    fn take_turn(&mut self) -> Result<Option<Route>> {
        let (stream, (local, peer)) = (self.stream, self.links.ends.link);
        let owner = stream.identity.owner();
        let key = routes::Key {
            net: owner.net().id(),
            user: owner.account().user(),
            local: local.ip(),
            peer: peer.ip(),
            initiator: stream.role == Role::Initiator,
            first: self.is_first(),
        };
        let place = self.links.place.take().filter(|place| place.key() == key);
        let place = place.map_or_else(|| Place::new(key, stream.clone()), Ok)?;
        let heard_from = stream.lock().context().keys().peer_address();
        Ok(self.links.place.insert(place).next_turn(heard_from))
    }

    fn take_warm(&mut self) -> Option<Result<(Terms, Capabilities, IpAddr)>> {
        let (ends, class) = (self.links.ends, self.stream.options().traffic_class);
        let destination = Destination::new(
            self.stream.identity.owner(),
            ends.link,
            (ends.network, ends.mtu),
            class,
        );
        self.links.end = Some(End::Initiator(destination));
        let terms = self.set_warm_link(WARM_LINKS.get().take(destination)?);
        Some(
            self.equip(false, 0)
                .map(|own| (terms, own, ends.link.0.ip())),
        )
    }

    fn report(&mut self, answered: bool) {
        self.links
            .place
            .as_ref()
            .inspect(|place| place.report(answered));
    }

    fn end_turn(&mut self) {
        self.links.place = None;
    }

    fn dial(&mut self, route: Route) -> Result<IpAddr, Failure> {
        let (stream, is_first) = (self.stream, self.is_first());
        let (mut local, mut peer) = self.links.ends.link;
        peer.set_port(LINK_PORT);
        peer.set_ip(route.peer.unwrap_or(peer.ip()));
        let (class, net) = (
            stream.options().traffic_class,
            stream.identity.owner().net(),
        );
        let bind = |local| Link::bind(net, local, self.links.iwarp, class);
        let link = match route.own_address.then(|| bind(local)) {
            Some(bound) if is_first || bound.is_ok() => bound?,
            _ => {
                local = route_source(net, peer)?;
                bind(local)?
            }
        };
        if is_first && !self.links.ends.network.admits(local.ip(), link.interface()) {
            return Err(Failure::OtherNetwork);
        }
        self.links.dialled = Some(peer);
        stream.set_dialling_iwarp(link.is_iwarp());
        self.set_link(link).resolve(peer, FIRST_RESOLVE)?;
        Ok(local.ip())
    }

    fn resolve(&mut self, timeout: Duration) -> Result {
        let peer = self.links.dialled.ok_or(EPIPE)?;
        self.link()?.resolve(peer, timeout)
    }

    fn has_request(&self) -> bool {
        self.stream.has_request()
    }

    fn take_request(&mut self) -> Option<Result<LinkRequest>> {
        let request = self.stream.take_request()?;
        if self.is_first() {
            self.links.ends.link = (request.arrival.local, request.arrival.peer);
            self.links.end = Some(End::Responder(request.arrival));
        }
        let ring = match request.link {
            Candidate::Warm(warm) => Ok(self.set_warm_link(warm).request().map(|(_, ring)| ring)),
            Candidate::New(incoming) => Link::new(incoming).map(|link| {
                self.set_link(link);
                None
            }),
        };
        Some(ring.map(|ring| (request.message, ring)))
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.links
            .link
            .as_ref()
            .inspect(|link| link.reject(refusal));
    }

    fn equip(&mut self, probe: bool, skip: u8) -> Result<Capabilities> {
        if self.links.queue_pair.is_none() {
            let (stream, cpu) = (self.stream, self.links.cpu);
            let link = self.link()?;
            stream.take_seat(link)?;
            let queue_pair = link.create_queue_pair(cpu, skip);
            // Other programs may have taken more than was left to them.
            if queue_pair
                .as_ref()
                .is_err_and(|error| [ENOMEM, ENOSPC].contains(error))
            {
                stream.free_device(link.device_index());
            }
            self.links.queue_pair = Some(log_refusal(link, "a queue pair", queue_pair)?);
        }
        if !probe {
            self.attach()?;
        }
        Ok(self.link()?.capabilities())
    }

    fn send(&mut self, data: &[u8], reply: bool) -> Result {
        match reply {
            true => self.link()?.accept(data),
            false => {
                let mtu = self.links.ends.mtu;
                self.link()?.connect(data, mtu)
            }
        }
    }
}

/// Passes on what the link's device has answered, and logs a refusal.
fn log_refusal<T>(link: &Link, wanted: &str, answer: Result<T>) -> Result<T> {
    answer.inspect_err(|error| {
        // `ECONNABORTED` means that the peer has left, and is no fault of the device.
        if *error != ECONNABORTED {
            log::device_refused(&link.label().0, wanted, *error);
        }
    })
}
