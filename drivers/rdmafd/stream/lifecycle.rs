// SPDX-License-Identifier: GPL-2.0

//! Makes the calls on a stream's link that may sleep for long, from its handshake to its end.
//!
//! They run in workers, with the engine unlocked, so that no application waits for a card's firmware.

use super::{platform::Kernel, Stream};
use crate::{
    abstractions::{os::task::now, rdma::cm},
    common::{
        log,
        quota::{Charge, Pages},
        registry::{registry, Key, Reservation},
    },
    link::{Link, Region},
    protocol::{
        link::{
            disconnect::Disconnect,
            handshake::{Command, Handshake, Mailbox, FIRST_RESOLVE},
        },
        session::Role,
        stream::{
            housekeeping::{self, LinkControl},
            state::{HeldBy, Phase},
            wait::Runtime,
        },
        wire::Refusal,
    },
};
use core::time::Duration;
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

/// A stream's link and its place in the registry.
pub(super) struct Lifecycle {
    link: Option<Link>,
    handshake: Handshake,
    disconnect: Option<Disconnect<Arc<cm::Id>>>,
    /// The CPU of the thread that connected. Which thread will serve a responder is not known.
    cpu: Option<u32>,
    key: Option<Key>,
}

impl Lifecycle {
    pub(super) fn new(role: Role) -> Self {
        Self {
            link: None,
            handshake: Handshake::new(now()),
            disconnect: None,
            cpu: (role == Role::Initiator).then(|| CpuId::current().as_u32()),
            key: None,
        }
    }

    fn list(&mut self, stream: &Arc<Stream>, room: Reservation) {
        let net = stream.identity().owner().net().id();
        self.key = Some(registry().insert(room, net, stream.clone()));
    }

    fn control<'a>(&'a mut self, stream: &'a Arc<Stream>) -> (Control<'a>, &'a mut Handshake) {
        let (link, cpu) = (&mut self.link, self.cpu);
        (Control { stream, link, cpu }, &mut self.handshake)
    }

    /// Starts an initiator's handshake on `link`.
    pub(super) fn connect(&mut self, stream: &Arc<Stream>, link: Link, room: Reservation) {
        self.list(stream, room);
        self.link = Some(link);
        if let Err(error) = self
            .control(stream)
            .0
            .execute(Command::Resolve(FIRST_RESOLVE))
        {
            stream.with(|engine| engine.context_mut().fail(error.into()));
        }
    }

    /// Makes a responder's link of the id that its request came with, and returns its device's label.
    pub(super) fn adopt(
        &mut self,
        stream: &Arc<Stream>,
        id: cm::Id,
        room: Reservation,
    ) -> Option<([u8; 64], u32)> {
        self.list(stream, room);
        let link = Link::new(id)
            .map_err(|error| stream.with(|engine| engine.context_mut().fail(error.into())));
        Some(self.link.insert(link.ok()?).label())
    }

    /// See [`housekeeping::run`].
    pub(super) fn housekeep(
        &mut self,
        stream: &Arc<Stream>,
        mail: Mailbox,
        fallback: Option<Duration>,
    ) -> Option<Duration> {
        let (mut control, handshake) = self.control(stream);
        housekeeping::run(stream, &mut control, handshake, mail, fallback)
    }

    /// Destroys the link, if there is one, with everything that the stream has on its device.
    ///
    /// Returns when to call again, if the link's id is waiting for the peer's answer.
    pub(super) fn destroy_link(&mut self, stream: &Arc<Stream>) -> Option<Duration> {
        let before = stream.cm_state();
        if let Some(id) = self.control(stream).0.destroy() {
            let reachable = stream.lock().context().is_peer_reachable();
            self.disconnect = Disconnect::new(id, before, reachable, now());
        }
        let left = self
            .disconnect
            .as_ref()?
            .time_left(stream.cm_state(), now());
        self.disconnect.take_if(|_| left.is_none());
        left
    }

    /// Takes a stream that has stopped out of the registry, if nothing holds it any more.
    pub(super) fn retire(&mut self, stream: &Arc<Stream>) {
        let unheld = matches!(stream.lock().context().held_by(), HeldBy::Closing(_));
        let Some(key) = self.key.take_if(|_| unheld) else {
            return;
        };
        let (owner, mut status) = (stream.identity().owner(), stream.status());
        if stream.failure().is_some() && !matches!(stream.phase(), Phase::Replaced(_)) {
            status.held = 0;
            registry().record(owner.net().id(), owner.user(), status);
        }
        registry().remove(key, &status.counters);
    }
}

/// A stream's link, for as long as its lifecycle is locked.
struct Control<'a> {
    stream: &'a Arc<Stream>,
    link: &'a mut Option<Link>,
    cpu: Option<u32>,
}

impl Control<'_> {
    fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().ok_or(EPIPE)
    }

    /// Gives the engine a queue pair, and a region for its receive ring.
    fn equip(&mut self) -> Result {
        let (stream, cpu) = (self.stream, self.cpu);
        if let Some(pool) = self.link()?.bounce_pool() {
            stream.lock().context().platform().share_bounce_pool(pool)?;
        }
        let link = self.link()?;
        let queue_pair = link.create_queue_pair(stream.clone(), cpu);
        let queue_pair = log_refusal(link, "a queue pair", queue_pair)?;
        let ring = stream.lock().receiver().0.ring().clone();
        let region = self.register(ring)?;
        stream.with(|engine| engine.attach_link(queue_pair, region));
        Ok(())
    }

    fn register(&mut self, ring: Arc<Pages>) -> Result<Region> {
        let link = self.link()?;
        let region = link.create_region(ring);
        log_refusal(link, "a memory region", region)
    }

    /// Returns what [`Link::destroy`] does.
    fn destroy(&mut self) -> Option<Arc<cm::Id>> {
        let id = self
            .link
            .take()?
            .destroy(self.stream.with(|engine| engine.detach_link()));
        // The next link's completion queue starts unarmed.
        self.stream.notifier().disarm();
        id
    }
}

impl LinkControl<Kernel> for Control<'_> {
    fn execute(&mut self, command: Command) -> Result {
        let (stream, (local, peer)) = (self.stream, self.stream.addresses()?);
        match command {
            Command::Resolve(timeout) => self.link()?.resolve(peer, timeout),
            Command::Connect => self.equip().and_then(|()| self.link()?.connect()),
            Command::Accept(hello) => {
                let equipped = self
                    .link()?
                    .tune(&stream.options())
                    .and_then(|()| self.equip());
                let link = self.link()?;
                equipped.inspect_err(|_| link.reject(Refusal::Resources))?;
                link.accept(hello)
            }
            Command::Restart => {
                self.destroy();
                let net = stream.identity().owner().net();
                let (link, _) = Link::bind(&stream.options(), net, stream, local)?;
                self.link.insert(link).resolve(peer, FIRST_RESOLVE)
            }
        }
    }

    fn create_region(&mut self, size: usize, charge: Charge) -> Result<Region> {
        let ring = self.stream.identity().owner().allocate(size, charge)?;
        self.register(ring)
    }
}

/// Passes on what the link's device has answered, and logs a refusal.
fn log_refusal<T>(link: &Link, wanted: &str, answer: Result<T>) -> Result<T> {
    answer.inspect_err(|error| log::device_refused(&link.label().0, wanted, *error))
}
