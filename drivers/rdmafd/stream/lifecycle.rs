// SPDX-License-Identifier: GPL-2.0

//! Sets a connection up, and then keeps its time, in one work item.
//!
//! Every call that may sleep for long, or that rdma_cm's handler must not make, is made there, on a
//! note in the mailbox.

use super::{
    engine::{Engine, Phase},
    timers::CONFIRM_AFTER,
    Stream, LIFECYCLE,
};
use crate::{
    abstractions::{
        os::task::now,
        rdma::{
            cm::{self, EventKind},
            device::{CgroupCharge, Device},
            verbs::{QueuePair, DEPTH},
        },
    },
    common::{
        failure::Failure,
        identity::Identity,
        options::Options,
        queues,
        registry::{registry, Key, Reservation},
    },
    link::id as cm_id,
    protocol::{
        session::Role,
        wire::{Hello, Refusal},
    },
};
use core::{mem::take, net::SocketAddr, time::Duration};
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
    workqueue::WorkItem,
};

/// How long an initiator has to finish a handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// rdma_cm misses a neighbour's answer that comes at once, and finds it only when its time is up.
/// So the first try is this short, and each later one as long as all before it.
const FIRST_RESOLVE: Duration = Duration::from_millis(4);
/// How long to look for a neighbour; as long as ARP does.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);

/// siw overlooks a RING that comes before it has handed the socket to its queue pair, until more
/// bytes follow. So an initiator on iWARP sends some, first after this long.
const FIRST_NUDGE: Duration = Duration::from_millis(10);

/// Where a responder's connection goes.
pub(crate) trait Backlog: Send + Sync {
    /// Called once, with the connection if its handshake succeeded.
    fn handshake_ended(&self, connection: Option<Arc<Stream>>);
}

/// Whoever started a connect. It may have another way to reach the peer.
pub(crate) trait Connector: Send + Sync {
    /// When to stop waiting for the peer's answer, if there is another way to reach it.
    fn fallback_deadline(&self) -> Option<Duration>;

    /// The peer has accepted. Nothing is called after this.
    fn answered(&self);

    /// The handshake has failed. `Ok` means that something else has taken the stream's place, and
    /// an error is what the application is told.
    fn failed(&self, failure: Failure) -> Result;
}

/// The next step of a handshake. There is one at a time, since each follows from the last.
#[derive(Clone, Copy)]
enum Next {
    /// Look for the neighbour again, or fail thus.
    Resolve(Failure),
    Request,
    /// Answer this request.
    Accept(Hello),
    /// Our RING has been sent over iWARP.
    Nudge,
}

/// What rdma_cm's handler has left for the worker.
#[derive(Default)]
pub(super) struct Mailbox {
    /// A responder's id and its place in the registry.
    arrival: Option<(cm::Id, Reservation)>,
    next: Option<Next>,
    /// The peer was not reached. Once a connection is open, its queue pair is the judge of that.
    unreachable: Option<Failure>,
    end: Option<Failure>,
}

pub(super) struct Lifecycle {
    /// The id and its device, until the teardown.
    pub(super) link: Option<(Arc<cm::Id>, Arc<Device>)>,
    /// A responder's, until its handshake has ended.
    pub(super) backlog: Option<Arc<dyn Backlog>>,
    pub(super) key: Option<Key>,
    started: Duration,
    /// When to ping a responder that has not answered our RING, and the wait before that.
    nudge: Option<(Duration, Duration)>,
    pub(super) dismantled: bool,
}

impl Lifecycle {
    fn new(backlog: Option<Arc<dyn Backlog>>) -> Self {
        Self {
            link: None,
            backlog,
            key: None,
            started: now(),
            nudge: None,
            dismantled: false,
        }
    }
}

fn own_hello(iwarp: bool) -> Hello {
    Hello {
        receives: DEPTH,
        immediate: !iwarp,
    }
}

impl Stream {
    /// Starts connecting to `peer` from `local`. Both are canonical, and `local` names a device.
    pub(crate) fn connect(
        identity: Arc<Identity>,
        options: &Options,
        local: SocketAddr,
        peer: SocketAddr,
        connector: Arc<dyn Connector>,
    ) -> Result<Arc<Self>, Failure> {
        let net = identity.owner().net();
        let this = Self::new(
            identity.clone(),
            options,
            Role::Initiator,
            Lifecycle::new(None),
        )?;
        let room = Reservation::new()?;
        let (mut id, local) = cm_id::bind(options, net, &this, local)?;
        cm_id::tune(options, &id)?;
        let device = id.device()?;
        let charge = CgroupCharge::new(device.clone())?;
        let id = Arc::new(id, GFP_KERNEL_ACCOUNT).map_err(Error::from)?;

        this.addresses.populate((local, peer));
        let mut lifecycle = this.lifecycle.lock();
        let mut engine = this.engine.lock();
        (engine.cgroup_charge, engine.connector) = (Some(charge), Some(connector));
        drop(engine);
        if let Err(error) = id.resolve(peer, FIRST_RESOLVE) {
            this.with(|engine| engine.fail(error.into()));
        }
        lifecycle.link = Some((id, device));
        lifecycle.key = Some(registry().insert(room, net.id(), this.clone()));
        let soonest = options
            .fallback_timeout
            .min(options.connect_timeout)
            .min(CONFIRM_AFTER);
        queues::housekeeping().run_after::<_, LIFECYCLE>(this.clone(), soonest);
        drop(lifecycle);
        Ok(this)
    }

    /// Takes a request, in rdma_cm's handler.
    pub(crate) fn respond(
        identity: Arc<Identity>,
        options: &Options,
        addresses: (SocketAddr, SocketAddr),
        request: &mut cm::Request<'_>,
        hello: Hello,
        backlog: Arc<dyn Backlog>,
    ) -> Result {
        let room = Reservation::new()?;
        let this = Self::new(
            identity,
            options,
            Role::Responder,
            Lifecycle::new(Some(backlog)),
        )?;
        this.addresses.populate(addresses);
        let id = request.take(this.clone()).ok_or(EINVAL)?;
        let mut mailbox = this.mailbox.lock();
        (mailbox.arrival, mailbox.next) = (Some((id, room)), Some(Next::Accept(hello)));
        drop(mailbox);
        this.run_lifecycle();
        Ok(())
    }

    /// Charges the rdma cgroup of the process that accepts.
    pub(crate) fn charge_cgroup(&self) -> Result {
        let mut engine = self.engine.lock();
        if let Some(queue_pair) = &engine.queue_pair {
            engine.cgroup_charge = Some(CgroupCharge::new(queue_pair.device().clone())?);
        }
        Ok(())
    }

    fn create_queue_pair(self: &Arc<Self>, id: &Arc<cm::Id>, device: &Arc<Device>) -> Result {
        let queue_pair = QueuePair::new(id, device, self.clone(), self.identity.id() as u32)?;
        let queue_pair = KBox::new(queue_pair, GFP_KERNEL_ACCOUNT)?;
        self.with(|engine| {
            engine.label = (device.name(), device.port());
            engine.queue_pair = Some(queue_pair);
            engine.iwarp = device.is_iwarp();
            engine.register_receive_ring()
        })
    }

    fn step(self: &Arc<Self>, lifecycle: &mut Lifecycle, next: Next) -> Result<(), Failure> {
        let (id, device) = lifecycle.link.as_ref().ok_or(EINVAL)?;
        let own = own_hello(device.is_iwarp());
        match next {
            Next::Resolve(failure) => {
                let spent = now().saturating_sub(lifecycle.started);
                let left = RESOLVE_TIMEOUT.checked_sub(spent).ok_or(failure)?;
                id.resolve(self.addresses()?.1, spent.min(left).max(FIRST_RESOLVE))?;
            }
            Next::Request => {
                self.create_queue_pair(id, device)?;
                id.connect(&own.encode())?;
            }
            Next::Accept(peer) => {
                let prepared = cm_id::tune(&self.options(), id)
                    .and_then(|()| self.create_queue_pair(id, device));
                prepared.inspect_err(|_| id.reject(&Refusal::Resources.encode()))?;
                let immediate = own.immediate && peer.immediate;
                id.accept(&Hello { immediate, ..own }.encode())?;
                self.with(|engine| {
                    engine.session.start(own, peer);
                    engine.run(self, true);
                });
            }
            Next::Nudge => lifecycle.nudge = Some((now() + FIRST_NUDGE, FIRST_NUDGE)),
        }
        Ok(())
    }

    /// Handles the mail, and returns how long to wait before the next run.
    fn advance(self: &Arc<Self>, lifecycle: &mut Lifecycle) -> Result<Option<Duration>, Failure> {
        let mail = take(&mut *self.mailbox.lock());
        if let Some((mut id, room)) = mail.arrival {
            let net = self.identity.owner().net().id();
            lifecycle.key = Some(registry().insert(room, net, self.clone()));
            let device = id.device()?;
            lifecycle.link = Some((
                Arc::new(id, GFP_KERNEL_ACCOUNT).map_err(Error::from)?,
                device,
            ));
        }
        let (open, stopped) = self.with(|engine| {
            // What arrived before the end still counts, and a CLOSE among it makes the end clean.
            if mail.end.is_some() {
                engine.run(self, false);
            }
            (engine.is_open(), engine.stopped)
        });
        if mail.end.is_some() {
            self.admit(lifecycle);
        }
        if let Some(failure) = mail.end.or(mail.unreachable.filter(|_| !open)) {
            // A peer whose id never saw that last step rejects where it would disconnect.
            return Err(if open && Error::from(failure) == ECONNREFUSED {
                Failure::PeerReset
            } else {
                failure
            });
        }
        if let Some(next) = mail.next.filter(|_| !stopped) {
            self.step(lifecycle, next)?;
        }
        self.admit(lifecycle);
        let wait = self.with(|engine| {
            if engine.is_open() {
                Ok(engine.tick())
            } else {
                self.watch_handshake(engine, lifecycle).map(Some)
            }
        })?;
        Ok([wait, self.nudge(lifecycle)].into_iter().flatten().min())
    }

    /// Hands a responder's connection to its backlog, if the initiator's RING has come.
    fn admit(self: &Arc<Self>, lifecycle: &mut Lifecycle) {
        let Some(backlog) = lifecycle
            .backlog
            .take_if(|_| matches!(self.phase(), Phase::Open))
        else {
            return;
        };
        // The RING may have overtaken the handshake's last step, but `rdma_notify` is not called:
        // a disconnect just after it leaves the reply being sent again, and the id stuck, for a minute.
        backlog.handshake_ended(Some(self.clone()));
        // Our RING comes last, so that when connect returns, accept will not block.
        self.with(|engine| engine.offer_first_ring(self));
    }

    /// As [`Self::admit`], from the worker that has reaped that RING.
    pub(super) fn admit_now(self: &Arc<Self>) {
        match self.lifecycle.try_lock() {
            Some(mut lifecycle) => self.admit(&mut lifecycle),
            None => self.run_lifecycle(),
        }
    }

    /// Starts an initiator on the responder's reply, and returns whether it is on iWARP.
    fn start(self: &Arc<Self>, reply: &[u8]) -> bool {
        self.with(|engine| {
            match Hello::parse(reply) {
                _ if engine.stopped => {}
                Ok(peer) => {
                    // Our RING makes the peer offer the connection, so TCP must not be tried too.
                    if let Some(connector) = engine.connector.take() {
                        connector.answered();
                    }
                    engine.session.start(own_hello(engine.iwarp), peer);
                    engine.offer_first_ring(self);
                }
                Err(_) => engine.fail(Failure::Protocol),
            }
            engine.iwarp
        })
    }

    /// Pings if it is time to, and returns the wait until the next time.
    fn nudge(self: &Arc<Self>, lifecycle: &mut Lifecycle) -> Option<Duration> {
        lifecycle
            .nudge
            .take_if(|_| !matches!(self.phase(), Phase::Connecting));
        let (time, (due, wait)) = (now(), lifecycle.nudge.as_mut()?);
        if time >= *due {
            *wait *= 4;
            *due = time + *wait;
            self.with(|engine| {
                engine.session.ping();
                engine.service();
            });
        }
        Some(*due - time)
    }

    /// Fails a handshake whose time is up, and returns how long to wait before looking again.
    fn watch_handshake(&self, engine: &mut Engine, lifecycle: &mut Lifecycle) -> Result<Duration> {
        let options = engine.options;
        let time = now();
        let mut deadline = lifecycle.started
            + lifecycle
                .backlog
                .as_ref()
                .map_or(options.connect_timeout, |_| HANDSHAKE_TIMEOUT);
        if let Some(sooner) = engine
            .connector
            .as_ref()
            .and_then(|own| own.fallback_deadline())
        {
            deadline = deadline.min(sooner);
        }
        if time >= deadline {
            engine.fail(Failure::Timeout);
        }
        // This soon at the latest, so that a connection needs no new timer when it opens.
        Ok(deadline.saturating_sub(time).min(CONFIRM_AFTER))
    }
}

impl WorkItem<LIFECYCLE> for Stream {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let mut lifecycle = this.lifecycle.lock();
        let cgroup = this.identity.owner().cgroup();
        let wait = if lifecycle.dismantled {
            Ok(None)
        } else {
            cgroup.charge(|| this.advance(&mut lifecycle))
        };
        let (stopped, may_fall_back, due) = {
            let mut engine = this.engine.lock();
            if let Err(failure) = wait {
                engine.fail(failure);
            }
            engine.due.teardown = engine.stopped;
            (
                engine.stopped,
                engine
                    .connector
                    .as_ref()
                    .is_some_and(|own| own.fallback_deadline().is_some()),
                take(&mut engine.due),
            )
        };
        // TCP need not wait for the teardown. An error does, so that a retry finds its port free.
        if stopped && may_fall_back {
            this.conclude_handshake();
        } else if let Some(wait) = wait.ok().flatten().filter(|_| !stopped) {
            queues::housekeeping().run_after::<_, LIFECYCLE>(this.clone(), wait);
        }
        drop(lifecycle);
        this.deliver(due);
    }
}

impl cm::Handler for Stream {
    fn event(this: ArcBorrow<'_, Self>, event: cm::Event, data: &[u8]) {
        let this = Arc::from(this);
        // A responder starts when it accepts, and learns nothing from being established.
        if event.kind == EventKind::Established
            && !(this.role == Role::Initiator && this.start(data))
        {
            return;
        }
        let mut mailbox = this.mailbox.lock();
        match event.kind {
            EventKind::NoNeighbour => mailbox.next = Some(Next::Resolve(Failure::Cm(event))),
            EventKind::Resolved => mailbox.next = Some(Next::Request),
            EventKind::Established => mailbox.next = Some(Next::Nudge),
            EventKind::Unreachable => mailbox.unreachable = Some(Failure::Cm(event)),
            EventKind::AddressChange => return,
            _ => {
                let reason =
                    Refusal::parse_reason(data).filter(|_| event.kind == EventKind::Rejected);
                mailbox
                    .end
                    .get_or_insert(reason.map_or(Failure::Cm(event), Failure::Rejected));
            }
        }
        drop(mailbox);
        this.run_lifecycle();
    }
}
