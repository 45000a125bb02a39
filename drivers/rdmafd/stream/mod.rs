// SPDX-License-Identifier: GPL-2.0

//! A stream over one queue pair, from its handshake until its last byte has been flushed.
//!
//! All of its state is in the [`Engine`], under one mutex. Whoever has a reason to run the engine
//! does: a thread that kicks, writes or waits, and otherwise a worker.

mod buffers;
mod engine;
mod header;
mod holders;
mod io;
mod lease;
mod lifecycle;
mod rings;
mod spans;
mod status;
mod teardown;
mod timers;
mod wait;
mod window;

pub(crate) use engine::Phase;
pub(crate) use lifecycle::{Backlog, Connector};
pub(crate) use wait::WaitPolicy;

use crate::{
    abstractions::{
        os::{
            module::ModuleRef,
            wait::{events, WaitQueue},
            work,
        },
        rdma::verbs,
    },
    common::{
        direction::Direction,
        failure::Failure,
        identity::Identity,
        options::Options,
        queues,
        quota::{Charge, Resource},
        uapi,
    },
    protocol::session::Role,
};
use core::{mem::take, net::SocketAddr, time::Duration};
use engine::{Custody, Due, Engine};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Full, Relaxed},
        new_mutex, new_spinlock, Arc, ArcBorrow, Mutex, SetOnce, SpinLock,
    },
    workqueue::{
        impl_has_delayed_work, impl_has_work, new_delayed_work, new_work, DelayedWork, Work,
        WorkItem,
    },
};
use lifecycle::{Lifecycle, Mailbox};

/// An estimate of a queue pair, its completion queue and our own structures.
const QUEUE_MEMORY: usize = 46 << 10;

/// How long work is left to the pollers that were woken for it.
const POLLER_GRACE: Duration = Duration::from_millis(4);

/// The ids of the work items.
const COMPLETIONS: u64 = 0;
const LIFECYCLE: u64 = 1;
const TEARDOWN: u64 = 2;

#[pin_data]
pub(crate) struct Stream {
    identity: Arc<Identity>,
    role: Role,
    /// Both are canonical.
    addresses: SetOnce<(SocketAddr, SocketAddr)>,
    /// The handshake has succeeded. It saves I/O a look at the engine's phase.
    opened: AtomicFlag,
    #[pin]
    engine: Mutex<Engine>,

    /// Threads in a blocking call. They run the engine, so an interrupt needs no worker.
    #[pin]
    sleepers: WaitQueue,
    sleeper_count: Atomic<u32>,
    /// The next completion will cause an interrupt.
    armed: AtomicFlag,
    /// Nothing is waiting on the engine, so the next completion is most likely new data.
    quiet: AtomicFlag,
    /// The last interrupt woke the pollers, and none has looked since.
    announced: AtomicFlag,
    /// The device blames the peer for the queue pair's failure.
    trespassed: AtomicFlag,
    interrupts: Atomic<u64>,
    wakeups: Atomic<u64>,
    #[pin]
    completion_work: DelayedWork<Self, COMPLETIONS>,

    #[pin]
    lifecycle: Mutex<Lifecycle>,
    #[pin]
    mailbox: SpinLock<Mailbox>,
    #[pin]
    lifecycle_work: DelayedWork<Self, LIFECYCLE>,
    #[pin]
    teardown_work: Work<Self, TEARDOWN>,

    _queues: Charge,
    _module: ModuleRef,
}

impl_has_work! {
    impl HasWork<Self, TEARDOWN> for Stream { self.teardown_work }
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self, LIFECYCLE> for Stream { self.lifecycle_work }
    impl HasDelayedWork<Self, COMPLETIONS> for Stream { self.completion_work }
}

impl Stream {
    fn new(
        identity: Arc<Identity>,
        options: &Options,
        role: Role,
        lifecycle: Lifecycle,
    ) -> Result<Arc<Self>> {
        let owner = identity.owner();
        let queues = owner.account().charge(Resource::Memory, QUEUE_MEMORY)?;
        let engine = Engine::new(owner.clone(), options, role)?;
        let connection = pin_init!(Self {
            identity,
            role,
            addresses: SetOnce::new(),
            opened: AtomicFlag::new(false),
            engine <- new_mutex!(engine),
            sleepers <- WaitQueue::new(),
            sleeper_count: Atomic::new(0),
            armed: AtomicFlag::new(false),
            quiet: AtomicFlag::new(false),
            announced: AtomicFlag::new(false),
            trespassed: AtomicFlag::new(false),
            interrupts: Atomic::new(0),
            wakeups: Atomic::new(0),
            completion_work <- new_delayed_work!("rdmafd::completions"),
            lifecycle <- new_mutex!(lifecycle),
            mailbox <- new_spinlock!(Mailbox::default()),
            lifecycle_work <- new_delayed_work!("rdmafd::lifecycle"),
            teardown_work <- new_work!("rdmafd::teardown"),
            _queues: queues,
            _module: ModuleRef::new(),
        });
        Arc::pin_init(connection, GFP_KERNEL_ACCOUNT)
    }

    /// Runs `body` on the engine, and then delivers what that made due.
    ///
    /// So every position is published before anyone is woken to look at it.
    fn with<R>(self: &Arc<Self>, body: impl FnOnce(&mut Engine) -> R) -> R {
        let (result, due) = {
            let mut engine = self.engine.lock();
            let result = body(&mut engine);
            let quiet = engine.is_quiet();
            // An interrupt that came just now may have been left to the pollers.
            if self.quiet.load(Relaxed) != quiet && self.quiet.xchg(quiet, Full) {
                engine.due.another_run |=
                    !self.armed.load(Relaxed) && self.sleeper_count.load(Relaxed) == 0;
            }
            (result, take(&mut engine.due))
        };
        self.deliver(due);
        result
    }

    fn deliver(self: &Arc<Self>, due: Due) {
        if due.progress || due.everyone {
            self.sleepers.wake_all();
        }
        let woken = if due.everyone {
            self.identity.wake_all()
        } else {
            due.events != 0 && self.identity.wake(due.events)
        };
        if woken {
            self.wakeups.add(1, Relaxed);
        }
        if due.another_run {
            queues::completions().run_now::<_, COMPLETIONS>(self.clone());
        } else if due.later_run {
            Self::leave_to_pollers(self.as_arc_borrow());
        }
        if due.lifecycle {
            self.run_lifecycle();
        }
        if due.teardown {
            queues::teardown().run::<_, TEARDOWN>(self.clone());
        }
    }

    /// Has the engine run by the next poller to look, or by the worker if none does.
    fn leave_to_pollers(this: ArcBorrow<'_, Self>) {
        queues::completions().run_after::<_, COMPLETIONS>(Arc::from(this), POLLER_GRACE);
        // The wake-up names no event, since none is certain.
        this.identity.wake_early();
    }

    fn run_lifecycle(self: &Arc<Self>) {
        queues::housekeeping().run_now::<_, LIFECYCLE>(self.clone());
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    /// The local address and the peer's.
    pub(crate) fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        self.addresses.copy().ok_or(ENOTCONN)
    }

    /// How the handshake stands.
    pub(crate) fn phase(&self) -> Phase {
        if self.opened.load(Relaxed) {
            return Phase::Open;
        }
        let engine = self.engine.lock();
        self.opened.store(engine.is_open(), Relaxed);
        engine.phase
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.engine.lock().failure
    }

    /// Whether it has a peer, in the sense of `getpeername`.
    pub(crate) fn has_peer(&self) -> bool {
        let engine = self.engine.lock();
        engine.is_open() && !engine.outcome.disconnected()
    }

    pub(crate) fn take_error(&self) -> Result {
        let fault = self.engine.lock().outcome.take_error();
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    pub(crate) fn set_options(self: &Arc<Self>, options: &Options) {
        self.with(|engine| {
            let old = core::mem::replace(&mut engine.options, *options);
            if old.receive_lowat != options.receive_lowat {
                engine.revoke(Direction::Receive, uapi::RDMAFD_CAUSE_REQUEST);
                engine.service();
                engine.due.everyone = true;
            }
            engine.due.lifecycle |=
                (old.keepalive, old.peer_timeout) != (options.keepalive, options.peer_timeout);
        });
    }

    /// Does the worker's next run in its place.
    fn run_for_worker(self: &Arc<Self>, engine: &mut Engine) {
        work::cancel::<_, COMPLETIONS>(self);
        engine.run(self, true);
    }

    /// Services the engine, and saves the worker its run if an interrupt has come.
    fn catch_up(self: &Arc<Self>, engine: &mut Engine) {
        let announced = self.announced.load(Relaxed) && self.announced.xchg(false, Relaxed);
        if self.armed.load(Relaxed) || self.sleeper_count.load(Relaxed) > 0 {
            return engine.service();
        }
        self.run_for_worker(engine);
        // Those who were woken have yet to look, and a second wake-up would be a second edge.
        if announced {
            engine.due.events &= !events::READABLE;
        }
    }

    /// Sends what holders have committed, and the credit that they have earned.
    pub(crate) fn kick(self: &Arc<Self>) {
        self.with(|engine| self.catch_up(engine));
    }

    /// Revokes nothing, but does what a holder that stopped before its kick left undone.
    pub(crate) fn poll(self: &Arc<Self>) -> u32 {
        self.with(|engine| {
            self.catch_up(engine);
            if matches!(engine.phase, Phase::Connecting | Phase::Replaced(_)) {
                return 0;
            }
            let writable = engine.outcome.write_ended() || engine.is_writable();
            engine.wants_space |= !writable;
            let outcome = &engine.outcome;
            [
                (engine.is_readable(), events::READABLE),
                (
                    outcome.read_ended(),
                    events::READABLE | events::READ_HANG_UP,
                ),
                (writable, events::WRITABLE),
                (outcome.hung_up(), events::HANG_UP),
                (outcome.has_error(), events::ERROR),
            ]
            .iter()
            .fold(
                0,
                |mask, &(holds, bits)| if holds { mask | bits } else { mask },
            )
        })
    }

    pub(crate) fn shutdown(self: &Arc<Self>, read: bool, write: bool) -> Result {
        self.with(|engine| {
            if matches!(engine.phase, Phase::Connecting) {
                engine.connector = None;
                engine.fail(Failure::Local(ECONNRESET));
                return Ok(());
            }
            let connected = engine.is_open() && !engine.outcome.disconnected();
            if read {
                engine.outcome.shut_read();
            }
            if write {
                // FIN follows the cursor that the revocation returns.
                engine.revoke(Direction::Send, uapi::RDMAFD_CAUSE_SHUTDOWN);
                engine.outcome.shut_write();
                engine.session.finish();
            }
            engine.service();
            engine.due.everyone = true;
            connected.then_some(()).ok_or(ENOTCONN)
        })
    }

    /// It leaves the backlog, for a file.
    pub(crate) fn accepted(&self) {
        self.engine.lock().custody = Custody::File;
    }

    pub(crate) fn options(&self) -> Options {
        self.engine.lock().options
    }

    /// Nobody holds it any more. It sends what is left in the background, and never blocks.
    pub(crate) fn release(self: &Arc<Self>) {
        self.with(|engine| engine.close(engine.options.linger.is_zero()));
    }

    /// It will never be accepted.
    pub(crate) fn abandon(self: &Arc<Self>) {
        self.with(|engine| engine.close(true));
    }
}

impl verbs::Handler for Stream {
    fn interrupt(this: ArcBorrow<'_, Self>) {
        this.interrupts.add(1, Relaxed);
        this.announced.store(false, Relaxed);
        // Pairs with the barrier in `Stream::wait`: either this sees a sleeper that is yet to
        // leave, or that sleeper sees that it must arm the queue.
        this.armed.xchg(false, Full);
        if this.sleeper_count.load(Relaxed) > 0 {
            this.sleepers.wake_all();
        } else if this.quiet.load(Relaxed) && this.identity.may_wake_early() {
            // A poller reaps when it looks, which spares a trip through the worker.
            this.announced.store(true, Relaxed);
            Self::leave_to_pollers(this);
            this.wakeups.add(1, Relaxed);
        } else {
            queues::completions().run_now::<_, COMPLETIONS>(Arc::from(this));
        }
    }

    fn trespass(&self) {
        self.trespassed.store(true, Relaxed);
    }
}

impl WorkItem<COMPLETIONS> for Stream {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let opened = this.with(|engine| {
            let was_open = engine.is_open();
            engine.run(&this, true);
            engine.is_open() && !was_open
        });
        if opened && this.role == Role::Responder {
            this.admit_now();
        }
    }
}
