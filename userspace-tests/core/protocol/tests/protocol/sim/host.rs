// SPDX-License-Identifier: MIT OR Apache-2.0

//! One simulated kernel: an engine, its device, and the workers and wake-ups that it asks for.

use std::cell::{Cell, OnceCell, RefCell};
use std::marker::PhantomData;
use std::net::IpAddr;
use std::ops::DerefMut;
use std::rc::{Rc, Weak};
use std::time::Duration;

use proptest::prelude::*;
use rdmafd_protocol::failure::Failure;
use rdmafd_protocol::frame::INBOX_SIZE;
use rdmafd_protocol::link::event::EventKind;
use rdmafd_protocol::link::link_message::{
    Credentials, LinkMessage, Position, Purpose, Unverified,
};
use rdmafd_protocol::link::notifier::{Notifier, Reaper, Word};
use rdmafd_protocol::link::route::{Route, Turns};
use rdmafd_protocol::link::warm::Terms;
use rdmafd_protocol::options::Options;
use rdmafd_protocol::session::Role;
use rdmafd_protocol::stream::actions::{Actions, RUN_SOON};
use rdmafd_protocol::stream::context::Plan;
use rdmafd_protocol::stream::engine::Engine;
use rdmafd_protocol::stream::lifecycle::housekeeping::{Housekeeper, LinkControl};
use rdmafd_protocol::stream::lifecycle::keys::Keys;
use rdmafd_protocol::stream::lifecycle::relink;
use rdmafd_protocol::stream::lifecycle::search::{Dialler, LinkRequest};
use rdmafd_protocol::stream::lifecycle::state::StreamState;
use rdmafd_protocol::stream::syscalls::wait::{Interruption, Permit, Runtime, Sleep};
use rdmafd_protocol::uapi::{self, rdmafd_status};
use rdmafd_protocol::wire::{Capabilities, ControlMessage, Refusal, MIN_RING};
use rdmafd_protocol::Result;

use super::device::{Device, Habits, QueuePair, Region};
use super::inbox::{Fate, Inbox};
use super::manager::{Manager, Packet, ADDRESS};
use super::memory::{Charge, Pages};
use super::platform::{sign, Plain, Simulated, World};

pub const CREDENTIALS: Credentials = Credentials {
    id: 7,
    secret: [9; 16],
};

/// The plan of a stream whose connection requires RDMA.
pub fn required(role: Role, options: &Options) -> Plan {
    Plan {
        keys: Keys::new(CREDENTIALS, role),
        optional: false,
        patience: options.connect_timeout,
        hold: Duration::ZERO,
    }
}

/// The private data of a peer that has received nothing yet.
pub fn link_message(purpose: Purpose, link: u64, capabilities: Capabilities) -> Vec<u8> {
    let message = LinkMessage {
        purpose,
        stream: CREDENTIALS.id,
        link,
        capabilities,
        position: Position::default(),
    };
    let from = (purpose != Purpose::Reply).then_some(ADDRESS);
    message.encode(&CREDENTIALS.secret, from, sign).to_vec()
}

/// What differs from host to host.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub habits: Habits,
    /// The sizes to which the rings may grow, if the application chooses them.
    pub send_ring: Option<u32>,
    pub receive_ring: Option<u32>,
}

impl Shape {
    /// The smallest of everything.
    pub fn small(iwarp: bool) -> Self {
        Self {
            habits: Habits {
                depth: 8,
                iwarp,
                gather_limit: usize::MAX,
                misses_events: false,
            },
            send_ring: Some(MIN_RING),
            receive_ring: Some(MIN_RING),
        }
    }

    /// What the module has by default on RoCE.
    pub fn usual() -> Self {
        Self {
            habits: Habits {
                depth: 31,
                gather_limit: 64 << 10,
                ..Self::small(false).habits
            },
            send_ring: None,
            receive_ring: None,
        }
    }

    pub fn with_depth(mut self, depth: u16) -> Self {
        self.habits.depth = depth;
        self
    }

    pub fn any() -> impl Strategy<Value = Self> {
        let depth = prop_oneof![3 => 8..12u16, 1 => 12..200u16, 1 => Just(1024)];
        let gather_limit = prop_oneof![3 => Just(usize::MAX), 1 => 1000..20_000usize];
        let habits = (
            depth,
            prop::bool::weighted(0.2),
            gather_limit,
            prop::bool::weighted(0.3),
        )
            .prop_map(|(depth, iwarp, gather_limit, misses_events)| Habits {
                depth,
                iwarp,
                gather_limit,
                misses_events,
            });
        let ring = || prop::option::weighted(0.7, ring_size());
        (habits, ring(), ring()).prop_map(|(habits, send_ring, receive_ring)| Self {
            habits,
            send_ring,
            receive_ring,
        })
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities::of_device(self.habits.depth, self.habits.iwarp)
    }

    pub fn device(&self) -> QueuePair {
        QueuePair(Rc::new(RefCell::new(Device::new(self.habits))))
    }

    /// Its options. A schedule may hold an answer back for any time, so it does not probe.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        (options.keepalive, options.busy_poll) = (None, Duration::ZERO);
        let rings = [
            (uapi::RDMAFD_OPT_SEND_RING, self.send_ring),
            (uapi::RDMAFD_OPT_RECEIVE_RING, self.receive_ring),
        ];
        for (name, size) in rings {
            size.inspect(|size| options.set(name, (*size).into()).unwrap());
        }
        options
    }
}

pub fn ring_size() -> impl Strategy<Value = u32> {
    prop_oneof![0..2, 0..8].prop_map(|shift| MIN_RING << shift)
}

/// Gives an engine a queue pair on `device`.
pub fn equip<W: Word>(engine: &mut Engine<Simulated<W>>, device: &QueuePair) {
    let region = device.region(engine.receiver().0.ring().clone());
    engine.attach_link(device.clone(), region);
}

/// Why a waiter has been woken since it last looked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wakeups {
    pub readable: bool,
    pub writable: bool,
    /// No event was named, so epoll reports all that hold.
    pub any: bool,
}

pub struct Host {
    pub shape: Shape,
    pub world: Rc<World>,
    pub device: QueuePair,
    pub peer: OnceCell<Weak<Host>>,
    engine: RefCell<Engine<Simulated<Plain>>>,
    notifier: Notifier<Plain>,
    housekeeper: RefCell<Housekeeper>,
    pub manager: RefCell<Manager>,
    /// It keeps its link when the stream has ended cleanly, and these are then the terms.
    pub parks: Cell<bool>,
    pub parked: Cell<Option<Terms>>,

    /// When each worker is to run.
    worker_at: Cell<Option<Duration>>,
    housekeeping_at: Cell<Option<Duration>>,
    teardown_due: Cell<bool>,
    callers_woken: Cell<bool>,
    pub wakeups: Cell<Wakeups>,
    /// Its connection has been asked to look at it.
    pub changed: Cell<bool>,
}

impl Host {
    /// A host whose stream requires RDMA.
    pub fn new(role: Role, shape: Shape, options: &Options, clock: &Rc<Cell<Duration>>) -> Self {
        let world = Rc::new(World {
            clock: clock.clone(),
            ..World::default()
        });
        Self::with_plan(
            required(role, options),
            shape,
            options,
            world,
            shape.device(),
        )
    }

    pub fn with_plan(
        plan: Plan,
        shape: Shape,
        options: &Options,
        world: Rc<World>,
        device: QueuePair,
    ) -> Self {
        let now = world.clock.get();
        let engine = Engine::new(Simulated(world.clone(), PhantomData), options, plan);
        Self {
            shape,
            world,
            device,
            peer: OnceCell::new(),
            engine: RefCell::new(engine.unwrap()),
            notifier: Notifier::default(),
            housekeeper: RefCell::new(Housekeeper::new(now)),
            manager: RefCell::default(),
            parks: Cell::new(false),
            parked: Cell::new(None),
            worker_at: Cell::new(None),
            housekeeping_at: Cell::new(Some(now)),
            teardown_due: Cell::new(false),
            callers_woken: Cell::new(false),
            wakeups: Cell::default(),
            changed: Cell::new(false),
        }
    }

    /// Takes the handshake of a host without a peer as far as the first message.
    pub fn connect(&self, role: Role, peer: Capabilities) {
        while self.housekeep() {}
        self.receive(match role {
            Role::Initiator => Packet::Reply(2, link_message(Purpose::Reply, 1, peer)),
            Role::Responder => {
                let request = link_message(Purpose::LinkRequest, 1, peer);
                Packet::Request(2, Unverified::parse(&request).unwrap())
            }
        });
        while self.housekeep() {}
        assert!(self.lock().context().session().is_started());
    }

    pub fn now(&self) -> Duration {
        self.world.clock.get()
    }

    pub fn device(&self) -> std::cell::RefMut<'_, Device> {
        self.device.0.borrow_mut()
    }

    pub fn state(&self) -> StreamState {
        self.lock().context().state()
    }

    /// Sets `RDMAFD_OPT_CORK`.
    pub fn set_cork(&self, on: bool) {
        self.with(|engine| {
            let mut options = *engine.context().options();
            options.set(uapi::RDMAFD_OPT_CORK, on.into()).unwrap();
            engine.set_options(&options);
        });
    }

    pub fn stop(&self, why: Failure) {
        self.with(|engine| engine.stop(&self.notifier, why));
    }

    pub fn status(&self) -> rdmafd_status {
        let mut status = rdmafd_status::default();
        self.lock().describe(&mut status);
        status
    }

    fn peer(&self) -> Option<Rc<Host>> {
        self.peer.get()?.upgrade()
    }

    /// An event of the connection manager comes.
    pub fn post(&self, kind: EventKind) {
        self.post_with(kind, 0, &[]);
    }

    pub fn post_with(&self, kind: EventKind, status: i32, data: &[u8]) {
        if self.manager.borrow_mut().post(kind, status, data) {
            self.housekeeping_at.set(Some(self.now()));
        }
    }

    /// Has the device carry out up to `most` requests. Each of these returns whether it did anything.
    pub fn execute(&self, most: usize) -> bool {
        let peer = self.peer();
        if peer.as_ref().is_some_and(|peer| !self.reaches(peer)) {
            return false;
        }
        let packets = peer.as_ref().is_some_and(|peer| self.deliver_packets(peer));
        self.device
            .execute(most, peer.as_ref().map(|peer| &peer.device))
            || packets
    }

    /// Has the oldest datagram that it has sent meet its `fate`.
    pub fn deliver(&self, fate: Fate) -> bool {
        self.peer()
            .is_some_and(|peer| self.device().deliver(&mut peer.device(), fate))
    }

    fn reaches(&self, peer: &Host) -> bool {
        !(self.world.cut_off.get() || peer.world.cut_off.get())
    }

    /// Sends a packet of the connection manager, which is lost if the peer cannot be reached.
    fn transmit(&self, packet: Packet) {
        if self.peer().is_none_or(|peer| self.reaches(&peer)) {
            self.manager.borrow_mut().outbox.push(packet);
        }
    }

    fn deliver_packets(&self, peer: &Host) -> bool {
        let packets = std::mem::take(&mut self.manager.borrow_mut().outbox);
        packets
            .into_iter()
            .map(|packet| peer.receive(packet))
            .count()
            > 0
    }

    /// Handles a packet of the peer's connection manager.
    pub fn receive(&self, packet: Packet) {
        let current = self.manager.borrow().link;
        match packet {
            Packet::Request(link, message) => {
                if let Err(refusal) = self.on_call(link, message, None) {
                    self.transmit(Packet::Reject(link, refusal));
                }
            }
            Packet::Reply(link, data) if current == Some(link) => {
                self.with(|engine| relink::answered(engine, &self.notifier, &data));
            }
            Packet::Reply(link, _) => self.transmit(Packet::Disconnect(link)),
            Packet::Reject(link, refusal) if current == Some(link) => {
                self.post_with(EventKind::Rejected, 0, &refusal.encode());
            }
            Packet::Disconnect(link) if current == Some(link) => {
                self.disconnect();
                self.post(EventKind::Disconnected);
            }
            _ => {}
        }
    }

    /// Takes the peer's request for this `link`. One that has come on a warm link has a `ring`.
    pub fn on_call(
        &self,
        link: u32,
        message: Unverified,
        ring: Option<ControlMessage>,
    ) -> Result<(), Refusal> {
        let has_room = self.manager.borrow().request.is_none();
        let message =
            self.with(|engine| relink::on_link_message(engine, message, ADDRESS, has_room))?;
        self.manager.borrow_mut().request = Some((link, (message, ring)));
        self.housekeeping_at.set(Some(self.now()));
        Ok(())
    }

    /// Handles an interrupt that has been raised. The application is always in `epoll_wait`.
    pub fn interrupt(&self) -> bool {
        if !std::mem::take(&mut self.device().interrupt) {
            return false;
        }
        match self.notifier.interrupt(|| self.now(), || true) {
            Reaper::Callers => self.callers_woken.set(true),
            Reaper::Waiters => {
                self.wakeups.set(Wakeups {
                    any: true,
                    ..self.wakeups.get()
                });
                self.worker_at
                    .set(self.worker_at.get().or(Some(self.now() + RUN_SOON)));
            }
            Reaper::Worker => self.worker_at.set(Some(self.now())),
        }
        true
    }

    fn is_due(&self, work: &Cell<Option<Duration>>) -> bool {
        work.get().is_some_and(|time| time <= self.now()) && work.take().is_some()
    }

    pub fn work(&self) -> bool {
        let due = self.is_due(&self.worker_at);
        if due {
            self.with(|engine| engine.work(&self.notifier));
        }
        due
    }

    pub fn housekeep(&self) -> bool {
        if self.teardown_due.take() {
            self.tear_down();
        } else if self.is_due(&self.housekeeping_at) {
            let mail = self.manager.borrow_mut().mailbox.take();
            let next = self.housekeeper.borrow_mut().run(self, &mut &*self, mail);
            self.housekeeping_at.set(
                self.housekeeping_at
                    .get()
                    .or(next.map(|wait| self.now() + wait)),
            );
            self.teardown_due.set(!self.lock().context().may_use_link());
        } else {
            return false;
        }
        true
    }

    /// Stops the present link's queue pair, if it has one.
    fn disconnect(&self) {
        self.device().disconnected |= self.manager.borrow().has_queue_pair;
    }

    fn tear_down(&self) {
        let stopped = self.state().has_stopped();
        if !stopped && self.lock().context().lost_link().is_none() {
            return;
        }
        let terms = self
            .with(|engine| engine.context_mut().take_terms())
            .filter(|_| self.parks.get());
        self.parked.set(self.parked.get().or(terms));
        if self.parked.get().is_none() {
            self.disconnect();
            let link = self.manager.borrow().link;
            link.inspect(|link| self.transmit(Packet::Disconnect(*link)));
        }
        self.manager.borrow_mut().set_link(None);
        let request = self.manager.borrow_mut().request.take_if(|_| stopped);
        request.inspect(|(link, _)| self.transmit(Packet::Reject(*link, Refusal::Busy)));
        drop(self.with(|engine| engine.take_link()));
        self.notifier.disarm();
        self.with(|engine| engine.unmap());
        self.housekeeping_at.set((!stopped).then(|| self.now()));
    }

    /// Does everything that needs neither an application nor the passing of time.
    pub fn run_kernel(&self) -> bool {
        self.execute(usize::MAX) | self.interrupt() | self.work() | self.housekeep()
    }

    /// When one of its workers is to run next.
    pub fn next_timer(&self) -> Option<Duration> {
        self.worker_at
            .get()
            .into_iter()
            .chain(self.housekeeping_at.get())
            .min()
    }

    /// Whether work has been left to a waiter, and the worker waits for it to look.
    pub fn worker_waits(&self) -> bool {
        self.worker_at.get().is_some()
    }

    /// Lets both kernels run, and time pass, until a blocked call is woken or `deadline` has come.
    fn sleep(&self, deadline: Option<Duration>) -> Result<(), Interruption> {
        let peer = self.peer().unwrap();
        while !self.callers_woken.take() {
            if !(self.run_kernel() | peer.run_kernel()) {
                let next = [self.next_timer(), peer.next_timer(), deadline]
                    .into_iter()
                    .flatten()
                    .min();
                self.world.clock.set(next.expect("a call sleeps for ever"));
                if next == deadline {
                    return Err(Interruption::Timeout);
                }
            }
        }
        Ok(())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // The queue pair is destroyed before the regions.
        if let Ok(mut device) = self.device.0.try_borrow_mut() {
            device.disconnected |= self.manager.get_mut().has_queue_pair;
        }
    }
}

impl LinkControl<Simulated<Plain>> for &Host {
    fn has_broken_device(&self) -> bool {
        false
    }

    fn create_inbox(&mut self, charge: Charge) -> Result<Inbox> {
        Ok(Inbox::new(
            &mut self.device(),
            Pages::new(INBOX_SIZE, Some(charge)),
        ))
    }

    fn create_region(&mut self, size: usize, charge: Charge) -> Result<Region> {
        assert!(
            self.engine.try_borrow_mut().is_ok(),
            "a region is made under the lock"
        );
        Ok(self.device.region(Pages::new(size, Some(charge))))
    }
}

impl Dialler for &Host {
    fn has_link(&self) -> bool {
        self.manager.borrow().link.is_some()
    }

    fn is_iwarp(&self) -> bool {
        self.shape.habits.iwarp
    }

    fn take_turn(&mut self) -> Result<Option<Route>> {
        let manager = &mut *self.manager.borrow_mut();
        manager.end_turn();
        manager.turn = match self.lock().context().was_linked() {
            true => manager.turns.start(),
            false => Turns::new(true).start(),
        };
        Ok(manager.turn)
    }

    fn take_warm(&mut self) -> Option<Result<(Terms, Capabilities, IpAddr)>> {
        let terms = self.manager.borrow_mut().warm.take()?;
        {
            let manager = &mut *self.manager.borrow_mut();
            manager.set_link(Some(self.device().link));
            manager.has_queue_pair = true;
        }
        Some(self.equip(false, 0).map(|own| (terms, own, ADDRESS)))
    }

    fn report(&mut self, answered: bool) {
        let manager = &mut *self.manager.borrow_mut();
        manager
            .turn
            .inspect(|route| manager.turns.report(*route, answered));
    }

    fn end_turn(&mut self) {
        self.manager.borrow_mut().end_turn();
    }

    fn dial(&mut self, _: Route) -> Result<IpAddr, Failure> {
        // The initiator's links have even numbers, and the responder's odd ones.
        let odd = self.lock().context().session().role() == Role::Responder;
        {
            let manager = &mut *self.manager.borrow_mut();
            manager.dialled.push(self.now());
            self.world.links.set(self.world.links.get() + 1);
            manager.set_link(Some(2 * self.world.links.get() + u32::from(odd)));
        }
        self.post(EventKind::Resolved);
        Ok(ADDRESS)
    }

    fn resolve(&mut self, _: Duration) -> Result {
        unreachable!("the simulated hosts know their neighbours");
    }

    fn has_request(&self) -> bool {
        self.manager.borrow().request.is_some()
    }

    fn take_request(&mut self) -> Option<Result<LinkRequest>> {
        let manager = &mut *self.manager.borrow_mut();
        let (link, request) = manager.request.take()?;
        manager.set_link(Some(link));
        manager.has_queue_pair = request.1.is_some();
        Some(Ok(request))
    }

    fn refuse(&mut self, refusal: Refusal) {
        let link = self.manager.borrow().link.unwrap();
        self.transmit(Packet::Reject(link, refusal));
    }

    fn equip(&mut self, probe: bool, skip: u8) -> Result<Capabilities> {
        self.manager.borrow_mut().skipped.push(skip);
        if !probe {
            if !std::mem::replace(&mut self.manager.borrow_mut().has_queue_pair, true) {
                self.device().renew(self.manager.borrow().link.unwrap());
            }
            self.with(|engine| equip(engine, &self.device));
        }
        Ok(self.shape.capabilities())
    }

    fn send(&mut self, data: &[u8], reply: bool) -> Result {
        let link = self.manager.borrow().link.unwrap();
        if reply {
            if std::mem::take(&mut self.manager.borrow_mut().reply_fails) {
                return Err(rdmafd_protocol::errno::EINVAL);
            }
            self.transmit(Packet::Reply(link, data.to_vec()));
        } else {
            self.manager.borrow_mut().requests.push(data.to_vec());
            self.transmit(Packet::Request(link, Unverified::parse(data).unwrap()));
        }
        Ok(())
    }
}

impl Runtime for Host {
    type Platform = Simulated<Plain>;

    fn lock_mut(&self, _: Permit) -> impl DerefMut<Target = Engine<Self::Platform>> {
        self.engine.borrow_mut()
    }

    fn notifier(&self) -> &Notifier<Plain> {
        &self.notifier
    }

    fn perform(&self, actions: Actions) {
        let mut wakeups = self.wakeups.get();
        wakeups.readable |= actions.readable;
        wakeups.writable |= actions.writable;
        wakeups.any |= actions.wake_all;
        self.wakeups.set(wakeups);
        self.callers_woken
            .set(self.callers_woken.get() || actions.wake_callers || actions.wake_all);
        if actions.run_now {
            self.worker_at.set(Some(self.now()));
        }
        if actions.changed || actions.wake_all {
            self.changed.set(true);
        }
        if actions.housekeeping {
            self.housekeeping_at.set(Some(self.now()));
        }
        self.teardown_due
            .set(self.teardown_due.get() || actions.teardown);
    }

    fn cancel_worker(&self) {
        self.worker_at.set(None);
    }

    fn on_wait_queue<R>(&self, timeout: Option<Duration>, body: impl FnOnce(Sleep<'_>) -> R) -> R {
        let deadline = timeout.map(|timeout| self.now() + timeout);
        self.callers_woken.set(false);
        body(&mut || self.sleep(deadline))
    }

    fn has_waiters(&self) -> bool {
        true
    }

    fn signal_pending(&self) -> bool {
        false
    }

    fn relax(&self) {
        unreachable!("the simulated hosts do not poll");
    }
}
