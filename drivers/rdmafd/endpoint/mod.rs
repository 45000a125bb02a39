// SPDX-License-Identifier: GPL-2.0

//! An endpoint: what the driver keeps for one upgraded TCP socket.
//!
//! The socket binds, listens, connects and accepts by itself. This layer adds the offer to its
//! handshakes, gives its connection streams, and passes each call to whichever transport has the
//! next byte. Its decisions are in [`crate::protocol::offer`] and [`crate::protocol::connection`].
//! It knows nothing of how a program holds the socket.

pub(crate) mod automatic;
mod client;
mod close;
mod control;
mod errors;
mod kernel_users;
mod listener;
mod marks;
mod options;
mod policy;
mod readiness;
mod receive;
mod send;
mod status;
mod streams;

pub(crate) use listener::{TicketKeys, TICKET_KEYS};
pub(crate) use marks::{Marks, MARKS};
pub(crate) use policy::Start;

use crate::{
    abstractions::{
        os::{module::UnloadGuard, task, wait::on_queue},
        tcp::{upgrade::KeptSocket, Sock, Socket},
    },
    common::{
        direction::Direction,
        events::Reporter,
        failure::Failure,
        identity::Identity,
        queues,
        quota::{Charge, Resource},
        registry::{registry, Key, Reservation},
        uapi::rdmafd_counters,
    },
    peer::{
        link_port::{LinkPort, Listing},
        warm::WARM_LINKS,
    },
    protocol::{
        connection::{
            error_copy::ErrorCopy,
            keepalive::LoneRecord,
            life::Connection,
            paths::{ReceivePath, SendPath},
            threshold::Threshold,
        },
        endpoint::address::canonical,
        events::ConnectionEvent,
        offer::terms::{Offering, Terms},
        options::micros,
        stream::lifecycle::keys::Keys,
    },
    stream::{Blocking, Kernel, Stream},
};

use core::{mem::take, net::SocketAddr, time::Duration};
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        new_mutex, new_spinlock, new_spinlock_irq, Arc, Mutex, SetOnce, SpinLock, SpinLockIrq,
    },
    task::Task,
    workqueue::{impl_has_delayed_work, new_delayed_work, DelayedWork},
};
use marks::Claim;
use policy::{Origin, Policy};
use streams::Mailbox;
use zerocopy::FromZeros;

/// An estimate of an endpoint, with its entries in the module's tables.
const ENDPOINT_MEMORY: usize = 2 << 10;
/// The most events that wait for the worker, and how long they may.
const MAX_NOTES: usize = 64;
const NOTE_DELAY: Duration = Duration::from_millis(10);
/// TCP wakes nobody when memory is to be had again, and itself looks this often at least.
const MEMORY_POLL: Duration = Duration::from_millis(200);

/// Who serves an endpoint's calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// TCP does, just as they were made.
    Plain,
    /// Its SYN has the offer, and the answer has yet to come.
    Offering,
    /// It requires RDMA, and the server has not answered that. It is about to be reset.
    Refused,
    /// TCP has connected, and `connect` waits for the link.
    Linking,
    /// Each direction is on TCP or on a stream, and may move to the other.
    Optional,
    /// One stream does.
    Required,
}

/// What a handshake has brought.
#[derive(Clone, Copy)]
struct Agreement {
    terms: Terms,
    /// They are a stream's while there is one.
    keys: Keys,
    /// TCP's positions of the first byte to be written, and of the first to be read.
    first: (u32, u32),
}

/// What TCP's soft interrupts share with the rest.
#[derive(Default)]
struct Shared {
    origin: Origin,
    policy: Policy,
    offering: Option<Offering>,
    /// When a `connect` that requires RDMA gives up.
    connect_deadline: Option<Duration>,
    agreement: Option<Agreement>,
    /// Why it has no link, or why its last `connect` or `listen` failed.
    why_tcp: Option<Failure>,
    /// A listener's, or why it offers no RDMA.
    port: Option<Result<LinkPort, Failure>>,
    listing: Option<Listing>,
    /// The error of a required connection's TCP side, which programs are not shown.
    tcp_error: Option<Error>,
    /// Events that wait for process context, with their addresses.
    notes: KVec<(ConnectionEvent, (SocketAddr, SocketAddr))>,
    rejections: u64,
}

/// The present stream, and the counters of those before it.
struct Streams {
    current: Option<Arc<Stream>>,
    past: rdmafd_counters,
}

/// What only process context touches.
struct Control {
    /// It is made when it is first needed, which for most short connections is never.
    connection: Option<Connection>,
    /// The mark that a program has got from it.
    claim: Option<Claim>,
    /// The connection of a socket that has been closed, until its stream has finished.
    kept: Option<KeptSocket>,
    /// The return record, while keepalive depends on it.
    lone_record: Option<LoneRecord>,
    /// The program has asked for kernel TLS, and has yet to give it a key.
    wants_tls: bool,
    /// It is there until the endpoint has finished.
    memory: Option<Charge>,
}

impl Control {
    fn new(memory: Charge) -> Self {
        Self {
            connection: None,
            claim: None,
            kept: None,
            lone_record: None,
            wants_tls: false,
            memory: Some(memory),
        }
    }

    /// A worker may hand the socket back while a call is on its way to this lock. That call must then
    /// do what it would on a plain socket, since nothing would undo or honour what it left here.
    fn is_finished(&self) -> bool {
        self.memory.is_none()
    }
}

/// It may be made and dropped in a soft interrupt. What may sleep goes when it is finished.
#[pin_data]
pub(crate) struct Endpoint {
    identity: Arc<Identity>,
    mode: Atomic<u32>,
    #[pin]
    shared: SpinLockIrq<Shared>,
    #[pin]
    control: Mutex<Control>,
    #[pin]
    streams: SpinLock<Streams>,
    #[pin]
    mailbox: SpinLock<Mailbox>,
    #[pin]
    send_path: Mutex<SendPath<Kernel>>,
    #[pin]
    receive_path: Mutex<ReceivePath<Kernel>>,
    /// These three say what those locks and `streams` would, to those who cannot take them.
    sends_on_rdma: AtomicFlag,
    receives_on_rdma: AtomicFlag,
    has_stream: AtomicFlag,
    /// When each direction took its present transport, in microseconds since boot.
    moved_at: [Atomic<u64>; 2],
    /// The next segment that leaves is to have the offer, if it is a bare ACK.
    repeats_offer: AtomicFlag,
    /// TCP has destroyed the connection, which no program has had.
    is_abandoned: AtomicFlag,
    /// Its program has closed it.
    is_closed: AtomicFlag,
    /// Its handshake has left it on TCP, which the program's next call is to report.
    owes_fallback: AtomicFlag,
    /// What is left of a client's threshold, and whether either end has chosen that.
    budget: Atomic<i64>,
    has_threshold: AtomicFlag,
    tcp_bytes: Atomic<u64>,
    /// How many files wrap its socket.
    files: Atomic<u32>,
    #[pin]
    error_copy: Mutex<ErrorCopy>,
    key: SetOnce<Key>,
    #[pin]
    work: DelayedWork<Self>,
    guard: UnloadGuard,
}

impl AsRef<UnloadGuard> for Endpoint {
    fn as_ref(&self) -> &UnloadGuard {
        &self.guard
    }
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for Endpoint { self.work }
}

impl Endpoint {
    /// For a `socket` that the caller is upgrading, and is locked. It lasts until [`Self::release`].
    pub(crate) fn open(socket: &Socket, start: Start) -> Result<Arc<Self>> {
        Self::open_for(current!(), socket.sock(), socket.inode_number(), start)
    }

    /// The same for `task`, whose credentials the caller has, and the `sock` of its socket `id`.
    pub(crate) fn open_for(task: &Task, sock: &Sock, id: u64, start: Start) -> Result<Arc<Self>> {
        let (room, identity) = (Reservation::new()?, Identity::new(sock, id, task)?);
        let account = identity.owner().account();
        if account.used(Resource::Memory) + ENDPOINT_MEMORY > Resource::Memory.limit() {
            WARM_LINKS.get().yield_to(account.user());
        }
        let memory = account.charge(Resource::Memory, ENDPOINT_MEMORY)?;
        let this = Self::new(identity, start, memory, GFP_KERNEL_ACCOUNT)?;
        this.enlist(room);

        Ok(this)
    }

    fn new(
        identity: Arc<Identity>,
        Start { origin, policy }: Start,
        memory: Charge,
        flags: Flags,
    ) -> Result<Arc<Self>> {
        let (guard, now) = (UnloadGuard::new()?, micros(task::now()));
        let endpoint = pin_init!(Self {
            identity,
            mode: Atomic::new(Mode::Plain as u32),
            shared <- new_spinlock_irq!(Shared { origin, policy, ..Shared::default() }),
            control <- new_mutex!(Control::new(memory)),
            streams <- new_spinlock!(Streams { current: None, past: FromZeros::new_zeroed() }),
            mailbox <- new_spinlock!(Mailbox::Empty),
            send_path <- new_mutex!(SendPath::default()),
            receive_path <- new_mutex!(ReceivePath::default()),
            sends_on_rdma: AtomicFlag::new(false),
            receives_on_rdma: AtomicFlag::new(false),
            has_stream: AtomicFlag::new(false),
            moved_at: [Atomic::new(now), Atomic::new(now)],
            repeats_offer: AtomicFlag::new(false),
            is_abandoned: AtomicFlag::new(false), is_closed: AtomicFlag::new(false), owes_fallback: AtomicFlag::new(false),
            budget: Atomic::new(0),
            has_threshold: AtomicFlag::new(false),
            tcp_bytes: Atomic::new(0),
            files: Atomic::new(0),
            error_copy <- new_mutex!(ErrorCopy::Absent),
            key: SetOnce::new(),
            work <- new_delayed_work!("rdmafd::Endpoint"),
            guard,
        });
        Arc::pin_init(endpoint, flags)
    }

    /// Enters the listing, unless that has been done.
    fn enlist(self: &Arc<Self>, room: Reservation) {
        if self.key.as_ref().is_none() {
            self.key.populate(registry().insert(
                room,
                self.identity.owner().net().id(),
                self.clone(),
            ));
        }
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn sock(&self) -> &Sock {
        self.identity.sock()
    }

    /// Its addresses, in canonical form.
    fn addresses(&self) -> (SocketAddr, SocketAddr) {
        let (local, peer) = self.sock().addresses();
        (canonical(local), canonical(peer))
    }

    /// The mode as it was last set. Callable from any context.
    #[inline(always)]
    fn last_mode(&self) -> Mode {
        use Mode::*;
        const MODES: &[Mode] = &[Plain, Offering, Refused, Linking, Optional, Required];
        *MODES
            .get(self.mode.load(Acquire) as usize)
            .unwrap_or(&Plain)
    }

    fn set_mode(&self, mode: Mode) {
        self.mode.store(mode as u32, Release);
    }

    /// The mode, with what has become of an offer.
    #[inline(always)]
    fn mode(self: &Arc<Self>) -> Mode {
        match self.last_mode() {
            Mode::Offering => self.mode_of_offer(),
            Mode::Plain => {
                self.report_fallback();
                Mode::Plain
            }
            mode => mode,
        }
    }

    fn agreement(&self) -> Option<Agreement> {
        self.shared.lock().agreement
    }

    /// Its stream, in whatever state.
    #[inline(always)]
    pub(crate) fn stream(&self) -> Option<Arc<Stream>> {
        self.has_stream
            .load(Acquire)
            .then(|| self.streams.lock().current.clone())
            .flatten()
    }

    /// Its stream, if it is connected and requires RDMA.
    fn stream_if_required(&self) -> Option<Arc<Stream>> {
        self.stream().filter(|_| self.last_mode() == Mode::Required)
    }

    /// As [`Self::stream`], for a program that is about to use it.
    #[inline(always)]
    fn stream_for_call(self: &Arc<Self>) -> Option<Arc<Stream>> {
        let stream = self.stream()?;
        stream.charge_caller();
        if self.sock().has_kernel_user() {
            self.found_kernel_user();
        }
        Some(stream)
    }

    /// Has the worker look at it. Callable from any context.
    fn run_now(self: &Arc<Self>) {
        queues::housekeeping().run_now(self.clone());
    }

    /// Counts a call that has moved `bytes` over TCP, and has a link made once that is worth it.
    #[inline(always)]
    fn count_towards_switch(self: &Arc<Self>, bytes: usize) {
        if self.budget.load(Relaxed) > 0 {
            let weight = Threshold(self.has_threshold.load(Relaxed).then_some(0)).weight(bytes);
            if self.budget.fetch_sub(weight, Relaxed) <= weight {
                self.run_now();
            }
        }
    }

    /// Starts to count towards `threshold`.
    fn start_counting(&self, threshold: Option<u32>) {
        self.has_threshold.store(threshold.is_some(), Relaxed);
        self.budget.store(Threshold(threshold).total(), Relaxed);
    }

    fn report(&self, event: ConnectionEvent, addresses: (SocketAddr, SocketAddr)) {
        Reporter::new(&self.identity, addresses).event(event);
    }

    /// Has an event reported soon. Callable from any context.
    fn note(self: &Arc<Self>, event: ConnectionEvent, addresses: (SocketAddr, SocketAddr)) {
        let mut shared = self.shared.lock();
        shared.rejections += u64::from(matches!(event, ConnectionEvent::Rejection(_)));
        let is_kept = shared.notes.len() < MAX_NOTES
            && shared.notes.push((event, addresses), GFP_ATOMIC).is_ok();
        drop(shared);
        if is_kept {
            queues::housekeeping().run_after(self.clone(), NOTE_DELAY);
        }
    }

    #[inline(always)]
    fn report_fallback(&self) {
        if self.owes_fallback.load(Relaxed) && self.owes_fallback.xchg(false, Relaxed) {
            let why = self.shared.lock().why_tcp.unwrap_or(Failure::TcpServer);
            self.report(ConnectionEvent::Fallback(why), self.addresses());
        }
    }

    fn report_notes(&self) {
        self.report_fallback();
        let notes = take(&mut self.shared.lock().notes);
        for (event, addresses) in notes {
            self.report(event, addresses);
        }
    }

    /// Repeats `attempt` whenever the socket wakes its waiters, until that gives something, and for as
    /// long as a call that waits in `direction` may.
    #[inline(always)]
    fn wait_for<T>(
        &self,
        socket: &Socket,
        direction: Direction,
        blocking: Blocking,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        match attempt() {
            Some(result) => return Ok(result),
            None if blocking.nonblocking => return Err(EAGAIN),
            None => {}
        }
        let disconnects = self.sock().disconnects();
        let timeout = self.sock().timeout(direction);
        let left = timeout.map(|timeout| {
            blocking
                .started
                .saturating_add(timeout)
                .saturating_sub(task::now())
        });
        on_queue(socket.waiters(), left, |sleeper| loop {
            if let Some(result) = attempt() {
                return Ok(result);
            }
            // A call that went on sleeping here would keep the module from being unloaded.
            let has_done_nothing = direction == Direction::Receive && !blocking.partial;
            if has_done_nothing && !socket.is_upgraded() && task::can_restart() {
                return Err(task::restart());
            }
            let slept = match direction {
                Direction::Send => sleeper.nap(MEMORY_POLL),
                Direction::Receive => sleeper.sleep(),
            };
            slept.map_err(|why| blocking.error(why, timeout))?;
            if direction == Direction::Receive {
                self.check_disconnects(disconnects)?;
            }
        })
    }

    /// The mode, once a `connect` that is under way has ended.
    #[inline(always)]
    fn settled_mode(
        self: &Arc<Self>,
        socket: &Socket,
        direction: Direction,
        blocking: Blocking,
    ) -> Result<Mode> {
        self.wait_for(socket, direction, blocking, || {
            Some(self.mode()).filter(|mode| !mode.is_connecting())
        })
    }
}

impl Mode {
    fn is_connecting(self) -> bool {
        matches!(self, Self::Offering | Self::Refused | Self::Linking)
    }
}
