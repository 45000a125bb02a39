// SPDX-License-Identifier: GPL-2.0

//! A byte stream, from its handshake until its last byte has been flushed.
//!
//! Its decisions are in [`crate::protocol::stream`]. This layer gives them a lock, wait queues,
//! workers and a link, and carries out what they ask for.

mod calls;
mod holder;
mod kicks;
mod lifecycle;
mod platform;
mod poller;

pub(crate) use crate::protocol::stream::state::Phase;
pub(crate) use calls::WaitPolicy;
pub(crate) use poller::{lend_thread, Pollers, POLLERS};

use crate::{
    abstractions::{
        os::{
            module::ModuleRef,
            task,
            wait::{events, on_queues, WaitQueue},
            work,
        },
        rdma::{
            cm::{self, EventKind},
            device::CgroupCharge,
            verbs,
        },
    },
    common::{
        failure::Failure,
        identity::Identity,
        options::Options,
        queues,
        quota::{Charge, Resource},
        registry::{Listed, Reservation},
        uapi,
    },
    link::Link,
    protocol::{
        link::{
            disconnect::CmState,
            handshake::Mailbox,
            notifier::{Notifier, Reaper},
            verbs::QueuePair,
        },
        session::Role,
        stream::{
            actions::{Actions, RUN_SOON},
            engine::Engine,
            state::{HeldBy, State},
            timers::CONFIRM_AFTER,
            wait::{Runtime, Sleep},
        },
        wire::Hello,
    },
};
use core::{mem::take, net::SocketAddr, ops::DerefMut, time::Duration};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        new_mutex, new_spinlock, Arc, ArcBorrow, Mutex, SetOnce, SpinLock,
    },
    workqueue::{
        impl_has_delayed_work, impl_has_work, new_delayed_work, new_work, DelayedWork, Work,
        WorkItem,
    },
};
use lifecycle::Lifecycle;
use platform::{Kernel, Word};

/// An estimate of a queue pair, its completion queue and our own structures.
const QUEUE_MEMORY: usize = 46 << 10;

/// The ids of the work items.
const COMPLETIONS: u64 = 0;
const HOUSEKEEPING: u64 = 1;
const TEARDOWN: u64 = 2;
const LAZY_KICK: u64 = 3;

/// Where a responder's stream goes.
pub(crate) trait Backlog: Send + Sync {
    /// Called once, with the stream if its handshake succeeded.
    fn handshake_ended(&self, stream: Option<Arc<Stream>>);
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

/// What is handed from one thread to another. Take a value out before using or dropping it.
#[derive(Default)]
struct Slots {
    mailbox: Mailbox,
    cm_state: CmState,
    /// A responder's id and its place in the registry, until the worker's first run.
    request: Option<(cm::Id, Reservation)>,
    /// A responder's, until its handshake has ended.
    backlog: Option<Arc<dyn Backlog>>,
    /// An initiator's, until the peer has answered.
    connector: Option<Arc<dyn Connector>>,
    cgroup_charge: Option<CgroupCharge>,
}

#[pin_data]
pub(crate) struct Stream {
    identity: Arc<Identity>,
    role: Role,
    /// The local address and the peer's. Both are canonical.
    addresses: SetOnce<(SocketAddr, SocketAddr)>,
    /// The device's name and port, which outlast the link for the record.
    device: SetOnce<([u8; 64], u32)>,
    /// The handshake has succeeded. It saves I/O a look at the engine's state.
    opened: AtomicFlag,
    /// The link is an iWARP one that may still be waiting for its peer's answer.
    dialling_iwarp: AtomicFlag,

    #[pin]
    engine: Mutex<Engine<Kernel>>,
    notifier: Notifier<Word>,
    /// The threads in blocking calls.
    #[pin]
    callers: WaitQueue,
    interrupts: Atomic<u64>,
    wakeups: Atomic<u64>,

    #[pin]
    lifecycle: Mutex<Lifecycle>,
    #[pin]
    slots: SpinLock<Slots>,

    #[pin]
    completion_work: DelayedWork<Self, COMPLETIONS>,
    #[pin]
    housekeeping_work: DelayedWork<Self, HOUSEKEEPING>,
    #[pin]
    teardown_work: Work<Self, TEARDOWN>,
    #[pin]
    lazy_kick_work: DelayedWork<Self, LAZY_KICK>,

    _queues: Charge,
    _module: ModuleRef,
}

impl_has_work! {
    impl HasWork<Self, TEARDOWN> for Stream { self.teardown_work }
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self, HOUSEKEEPING> for Stream { self.housekeeping_work }
    impl HasDelayedWork<Self, COMPLETIONS> for Stream { self.completion_work }
    impl HasDelayedWork<Self, LAZY_KICK> for Stream { self.lazy_kick_work }
}

impl Stream {
    fn new(
        identity: Arc<Identity>,
        options: &Options,
        role: Role,
        addresses: (SocketAddr, SocketAddr),
        slots: Slots,
    ) -> Result<Arc<Self>> {
        let account = identity.owner().account();
        account.check_below_limit(Resource::Closing)?;
        let queues = account.charge(Resource::Memory, QUEUE_MEMORY)?;
        let engine = Engine::new(Kernel::new(&identity, addresses), options, role)?;
        let stream = pin_init!(Self {
            identity,
            role,
            addresses: SetOnce::new(),
            device: SetOnce::new(),
            opened: AtomicFlag::new(false),
            dialling_iwarp: AtomicFlag::new(false),
            engine <- new_mutex!(engine),
            notifier: Notifier::default(),
            callers <- WaitQueue::new(),
            interrupts: Atomic::new(0),
            wakeups: Atomic::new(0),
            lifecycle <- new_mutex!(Lifecycle::new(*role)),
            slots <- new_spinlock!(slots),
            completion_work <- new_delayed_work!("rdmafd::completions"),
            housekeeping_work <- new_delayed_work!("rdmafd::housekeeping"),
            teardown_work <- new_work!("rdmafd::teardown"),
            lazy_kick_work <- new_delayed_work!("rdmafd::lazy_kick"),
            _queues: queues,
            _module: ModuleRef::new(),
        });
        Arc::pin_init(stream, GFP_KERNEL_ACCOUNT)
    }

    /// Starts connecting to `peer` from `local`. Both are canonical, and `local` names a device.
    pub(crate) fn connect(
        identity: Arc<Identity>,
        options: &Options,
        local: SocketAddr,
        peer: SocketAddr,
        connector: Arc<dyn Connector>,
    ) -> Result<Arc<Self>, Failure> {
        let slots = Slots {
            connector: Some(connector),
            ..Slots::default()
        };
        let this = Self::new(identity, options, Role::Initiator, (local, peer), slots)?;
        let room = Reservation::new()?;
        let mut lifecycle = this.lifecycle.lock();
        let (link, local) = Link::bind(options, this.identity.owner().net(), &this, local)?;
        link.check_fit()?;
        // The caller's cgroup is at hand only now.
        let charge = link.charge_cgroup()?;
        this.slots.lock().cgroup_charge = Some(charge);
        this.addresses.populate((local, peer));
        this.device.populate(link.label());
        this.dialling_iwarp.store(link.is_iwarp(), Relaxed);
        lifecycle.connect(&this, link, room);
        let soonest = options
            .fallback_timeout
            .min(options.connect_timeout)
            .min(CONFIRM_AFTER);
        queues::housekeeping().run_after::<_, HOUSEKEEPING>(this.clone(), soonest);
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
        let slots = Slots {
            mailbox: Mailbox::request(hello),
            backlog: Some(backlog),
            ..Slots::default()
        };
        let this = Self::new(identity, options, Role::Responder, addresses, slots)?;
        this.addresses.populate(addresses);
        let id = request.take(this.clone()).ok_or(EINVAL)?;
        this.slots.lock().request = Some((id, room));
        this.run_housekeeping();
        Ok(())
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    /// The local address and the peer's.
    pub(crate) fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        self.addresses.copy().ok_or(ENOTCONN)
    }

    /// How the handshake stands.
    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        if self.opened.load(Relaxed) {
            return Phase::Open;
        }
        let engine = self.engine.lock();
        self.opened
            .store(engine.context().state().was_opened(), Relaxed);
        engine.context().state().phase()
    }

    /// Charges the rdma cgroup of the process that accepts.
    pub(crate) fn charge_cgroup(&self) -> Result {
        let engine = self.engine.lock();
        if let Some(queue_pair) = engine.context().attached_queue_pair() {
            let charge = CgroupCharge::new(queue_pair.device().clone())?;
            let _earlier = self.slots.lock().cgroup_charge.replace(charge);
        }
        Ok(())
    }

    fn cm_state(&self) -> CmState {
        self.slots.lock().cm_state
    }

    /// Makes sure that nothing takes the place of a handshake that fails from now on.
    fn forget_connector(&self) {
        let _connector = self.slots.lock().connector.take();
    }

    fn run_housekeeping(self: &Arc<Self>) {
        queues::housekeeping().run_now::<_, HOUSEKEEPING>(self.clone());
    }

    /// Has the engine run by the next poller to look, or by the worker if none does.
    fn run_soon(this: ArcBorrow<'_, Self>) {
        queues::completions().run_after::<_, COMPLETIONS>(Arc::from(this), RUN_SOON);
        this.identity.wake_early();
    }

    fn run_teardown(self: &Arc<Self>) {
        // Destroying an iWARP link waits until its TCP connect has ended, which can take minutes.
        // That must not occupy one of the few teardown workers.
        let queue = if self.dialling_iwarp.load(Relaxed) {
            queues::housekeeping()
        } else {
            queues::teardown()
        };
        queue.run::<_, TEARDOWN>(self.clone());
    }

    /// Hands a responder's stream to its backlog, unless that has been done.
    fn admit(self: &Arc<Self>) {
        let Some(backlog) = self.slots.lock().backlog.take() else {
            return;
        };
        // The RING may have overtaken the handshake's last step, but `rdma_notify` is not called:
        // a disconnect just after it leaves the reply being sent again, and the id stuck, for a minute.
        backlog.handshake_ended(Some(self.clone()));
        self.with(|engine| engine.offer_first_ring());
    }

    /// Starts an initiator on the responder's reply, and returns whether it is on iWARP.
    fn start(self: &Arc<Self>, reply: &[u8]) -> bool {
        self.dialling_iwarp.store(false, Relaxed);
        self.with(|engine| {
            // Our RING makes the peer offer the stream, so nothing else may be tried too.
            if engine.answered(&self.notifier, reply) {
                let connector = self.slots.lock().connector.take();
                connector.inspect(|connector| connector.answered());
            }
            engine.context().queue_pair().is_ok_and(QueuePair::is_iwarp)
        })
    }

    /// Reports a handshake that failed, or lets its connector put something else in its place.
    fn conclude_handshake(self: &Arc<Self>) {
        let State::Aborted(failure) = self.engine.lock().context().state() else {
            return;
        };
        let connector = self.slots.lock().connector.take();
        let result = connector.map_or(Err(failure.into()), |own| own.failed(failure));
        self.with(|engine| engine.conclude(result));
    }

    pub(crate) fn status(&self) -> uapi::rdmafd_status {
        let mut status = self.identity.status();
        status.transports = uapi::RDMAFD_TRANSPORT_RDMA;
        if let Ok((local, peer)) = self.addresses() {
            (status.local, status.peer) =
                (self.identity.present(local), self.identity.present(peer));
        }
        if let Some(device) = self.device.copy() {
            (status.device, status.port) = device;
        }
        status.counters.interrupts = self.interrupts.load(Relaxed);
        status.counters.wakeups = self.wakeups.load(Relaxed);
        let engine = self.engine.lock();
        engine.describe(&mut status);
        status.qp_number = engine
            .context()
            .attached_queue_pair()
            .map_or(0, |own| own.number());
        status
    }
}

impl Runtime for Arc<Stream> {
    type Platform = Kernel;

    fn lock(&self) -> impl DerefMut<Target = Engine<Kernel>> {
        self.engine.lock()
    }

    fn notifier(&self) -> &Notifier<Word> {
        &self.notifier
    }

    fn perform(&self, actions: Actions) {
        if actions.wake_callers || actions.wake_all {
            self.callers.wake_all();
        }
        let events = events::mask([
            (actions.readable, events::READABLE),
            (actions.writable, events::WRITABLE),
        ]);
        let woken = if actions.wake_all {
            self.identity.wake_all()
        } else {
            events != 0 && self.identity.wake(events)
        };
        if woken {
            self.wakeups.add(1, Relaxed);
        }
        if actions.run_now {
            queues::completions().run_now::<_, COMPLETIONS>(self.clone());
        } else if actions.run_soon {
            Stream::run_soon(self.as_arc_borrow());
        }
        if actions.lazy_timer {
            self.set_lazy_timer();
        }
        if actions.admit {
            self.admit();
        }
        if actions.housekeeping {
            self.run_housekeeping();
        }
        if actions.teardown {
            self.run_teardown();
        }
    }

    fn cancel_worker(&self) {
        work::cancel::<_, COMPLETIONS>(self);
    }

    fn on_wait_queue<R>(&self, timeout: Option<Duration>, body: impl FnOnce(Sleep<'_>) -> R) -> R {
        on_queues([Some(self.callers.head())], false, timeout, |sleeper| {
            body(&mut || sleeper.sleep().inspect(|()| self.wakeups.add(1, Relaxed)))
        })
    }

    fn signal_pending(&self) -> bool {
        current!().signal_pending()
    }

    fn relax(&self) {
        task::relax();
    }

    #[inline(always)]
    fn wake_poller(&self, holder: &Arc<holder::Holder>) -> bool {
        holder.poller().hand_over(|| self.clone())
    }
}

impl verbs::Handler for Stream {
    fn interrupt(this: ArcBorrow<'_, Self>) {
        this.interrupts.add(1, Relaxed);
        match this
            .notifier
            .interrupt(task::now, || this.identity.may_wake_early())
        {
            Reaper::Callers => {
                this.callers.wake_all();
            }
            Reaper::Pollers => {
                Self::run_soon(this);
                this.wakeups.add(1, Relaxed);
            }
            Reaper::Worker => queues::completions().run_now::<_, COMPLETIONS>(Arc::from(this)),
        }
    }
}

impl cm::Handler for Stream {
    fn event(this: ArcBorrow<'_, Self>, event: cm::Event, data: &[u8]) {
        let this = Arc::from(this);
        {
            let state = &mut this.slots.lock().cm_state;
            *state = state.after(event.kind);
        }
        // A responder starts when it accepts, and learns nothing from being established.
        if event.kind == EventKind::Established
            && !(this.role == Role::Initiator && this.start(data))
        {
            return;
        }
        if this.slots.lock().mailbox.post(event, data) {
            this.run_housekeeping();
        }
    }
}

impl WorkItem<COMPLETIONS> for Stream {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.with(|engine| engine.run(&this.notifier, true));
    }
}

impl WorkItem<HOUSEKEEPING> for Stream {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let mut lifecycle = this.lifecycle.lock();
        let (mail, request, connector) = {
            let mut slots = this.slots.lock();
            (
                take(&mut slots.mailbox),
                slots.request.take(),
                slots.connector.clone(),
            )
        };
        let fallback = connector.and_then(|connector| connector.fallback_deadline());
        let next = this.identity.owner().cgroup().charge(|| {
            if let Some(label) = request.and_then(|(id, room)| lifecycle.adopt(&this, id, room)) {
                this.device.populate(label);
            }
            lifecycle.housekeep(&this, mail, fallback)
        });
        if !this.engine.lock().context().state().has_stopped() {
            if let Some(wait) = next {
                queues::housekeeping().run_after::<_, HOUSEKEEPING>(this.clone(), wait);
            }
            return;
        }
        // A fallback need not wait for the teardown. An error does, so that a retry finds its port free.
        if fallback.is_some() {
            this.conclude_handshake();
        }
        drop(lifecycle);
        this.run_teardown();
    }
}

/// Takes a stream that has stopped apart. So neither `close` nor the removal of a device waits for
/// an application.
impl WorkItem<TEARDOWN> for Stream {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // A step of the handshake may sleep for minutes, and must not keep one of our few workers
        // waiting. The next housekeeping queues this again.
        let Some(mut lifecycle) = this.lifecycle.try_lock() else {
            return this.run_housekeeping();
        };
        work::cancel::<_, HOUSEKEEPING>(&this);
        if let Some(wait) = lifecycle.destroy_link(&this) {
            queues::housekeeping().run_after::<_, HOUSEKEEPING>(this.clone(), wait);
        }
        let charge = this.slots.lock().cgroup_charge.take();
        drop(charge);

        // It may have earned its place in the backlog just before it stopped.
        if this.engine.lock().context().held_by() == HeldBy::Backlog {
            this.admit();
        }
        let backlog = this.slots.lock().backlog.take();
        if let Some(backlog) = backlog {
            backlog.handshake_ended(None);
            this.abandon();
        }
        this.conclude_handshake();
        lifecycle.retire(&this);
    }
}

impl Listed for Stream {
    fn listing(&self) -> Option<uapi::rdmafd_status> {
        // Once something else has taken over, the endpoint speaks for itself.
        Some(self.status()).filter(|status| status.state != uapi::RDMAFD_STATE_TCP)
    }

    fn counters(&self) -> uapi::rdmafd_counters {
        self.status().counters
    }

    fn identity(&self) -> Option<&Identity> {
        Some(&self.identity)
    }

    fn kill(self: Arc<Self>) -> Result {
        self.with(|engine| engine.kill())
    }
}
