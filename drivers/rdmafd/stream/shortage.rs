// SPDX-License-Identifier: GPL-2.0

//! Finds room for a stream when the user's quota, the rdma cgroup or the device has none.
//!
//! Warm links go first. Then the least busy stream that allows TCP goes back there, as
//! [`demand::displaced`] decides.

use super::Stream;
use crate::{
    abstractions::{
        os::{
            module::{Clear, Global},
            task::{now, User},
        },
        rdma::accounting::{CgroupCharge, CgroupId},
    },
    common::{
        failure::Failure,
        identity::{Identity, Owner},
        log,
        quota::Resource,
    },
    link::{Link, QUEUE_MEMORY},
    peer::warm::WARM_LINKS,
    protocol::{
        link::demand::{self, Meter, REQUIRED, STAND_ASIDE},
        stream::{lifecycle::state::StreamState, syscalls::wait::Runtime},
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
    time::{delay::fsleep, Delta},
};

/// The most streams that one shortage compares. The next goes on from there.
const SAMPLE: usize = 64;
/// How long a worker waits for the seat of a link that is being destroyed.
const SEAT_PATIENCE: Duration = Duration::from_secs(1);
/// More than a new stream takes of the quota, with its first rings.
const STREAM_MEMORY: usize = 3 * QUEUE_MEMORY;

/// What has run short, and so which streams could help. A device is known by its index.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Quota(User),
    Listener(&'a Arc<Owner>),
    Device(u32),
    Cgroup(u32, CgroupId),
}

impl Scope<'_> {
    fn has(self, stream: &Stream) -> bool {
        let (owner, slots) = (stream.identity.owner(), stream.slots.lock());
        let cgroup = slots.cgroup_charge.as_ref().map(CgroupCharge::cgroup);
        match self {
            Self::Quota(user) => owner.account().user() == user,
            Self::Listener(listener) => Arc::ptr_eq(owner, listener),
            Self::Device(index) => slots.device_index == Some(index),
            Self::Cgroup(index, id) => slots.device_index == Some(index) && cgroup == Some(id),
        }
    }
}

struct Table {
    /// Their keys are their addresses.
    streams: RBTree<usize, Arc<Stream>>,
    last_compared: usize,
}

pub(crate) static OPTIONAL_STREAMS: Global<OptionalStreams> = Global::new();

/// The streams that could make way, from their start until they have stopped.
#[pin_data]
pub(crate) struct OptionalStreams {
    #[pin]
    table: Mutex<Table>,
}

impl OptionalStreams {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { table <- new_mutex!(Table { streams: RBTree::new(), last_compared: 0 }) })
    }

    fn sample(&self, scope: Scope<'_>) -> Result<KVec<Arc<Stream>>> {
        let mut sample = KVec::with_capacity(SAMPLE, GFP_KERNEL)?;
        let table = &mut *self.table.lock();
        let start = table.last_compared;
        let later = table.streams.iter().filter(|(key, _)| **key > start);
        let earlier = table.streams.iter().take_while(|(key, _)| **key <= start);
        let helpful = Iterator::chain(later, earlier).filter(|(_, stream)| scope.has(stream));
        for (key, stream) in helpful.take(SAMPLE) {
            sample.push(stream.clone(), GFP_KERNEL)?;
            table.last_compared = *key;
        }
        Ok(sample)
    }

    /// Has a stream in `scope` make way for this `demand`, and returns it. No engine may be locked.
    fn displace(&self, scope: Scope<'_>, demand: u64) -> Option<Arc<Stream>> {
        let sample = demand::may_displace(demand).then(|| self.sample(scope))?;
        let rated = |stream: Arc<Stream>| stream.settled_rate().map(|rate| (stream, rate));
        let stream = demand::displaced(demand, sample.ok()?.into_iter().filter_map(rated))?;
        stream.identity.stand_aside_until(now() + STAND_ASIDE);
        stream.is_displaced.store(true, Relaxed);
        stream.run_housekeeping();
        Some(stream)
    }
}

impl Clear for OptionalStreams {
    fn clear(&self) {
        self.table.lock().streams = RBTree::new();
    }
}

impl Stream {
    /// What a new stream of `identity` asks with. It is `ENOBUFS` if that has just made way.
    pub(super) fn demand(identity: &Identity, optional: bool) -> Result<u64> {
        match optional {
            true => identity.demand().ok_or(ENOBUFS),
            false => Ok(REQUIRED),
        }
    }

    /// `owner` could not pay for a stream. Frees memory for its next try, which comes too late for this one.
    pub(super) fn free_memory(owner: &Arc<Owner>, demand: u64) {
        let account = owner.account();
        let scope = if account.used(Resource::Memory) + STREAM_MEMORY > Resource::Memory.limit() {
            Scope::Quota(account.user())
        } else if demand != REQUIRED && account.used(Resource::Closing) < Resource::Closing.limit()
        {
            Scope::Listener(owner)
        } else {
            return;
        };
        // A quiet stream has less memory than a new one needs.
        for _ in 0..2 {
            OPTIONAL_STREAMS.get().displace(scope, demand);
        }
    }

    /// Lets busier connections displace it, if it is optional.
    pub(super) fn offer_to_make_way(self: &Arc<Self>) -> Result {
        if self.demand != REQUIRED {
            self.slots.lock().meter = Some(Meter::new(now()));
            let streams = &mut OPTIONAL_STREAMS.get().table.lock().streams;
            streams.try_create_and_insert(Arc::as_ptr(self).addr(), self.clone(), GFP_KERNEL)?;
        }
        Ok(())
    }

    /// It has stopped, and has nothing left to give.
    pub(super) fn withdraw_offer(self: &Arc<Self>) {
        if self.demand != REQUIRED {
            let streams = &mut OPTIONAL_STREAMS.get().table.lock().streams;
            streams.remove(&Arc::as_ptr(self).addr());
        }
    }

    /// Stops, if it has been displaced. That destroys the link, which a clean end would keep warm.
    pub(super) fn make_way_if_displaced(self: &Arc<Self>) {
        if self.is_displaced.load(Relaxed) && self.lock().context().may_use_link() {
            self.stop(Failure::Local(ENOBUFS));
        }
    }

    /// Its bytes per second in both directions, if it has a link that it could give up.
    fn settled_rate(&self) -> Option<u64> {
        let engine = self.engine.lock();
        let (state, session) = (engine.context().state(), engine.context().session());
        let total = session.outbound().sent() + session.inbound().received();
        drop(engine);
        let rate = self.slots.lock().meter.as_mut()?.settled_rate(total, now());
        rate.filter(|_| state == StreamState::Open && !self.is_displaced.load(Relaxed))
    }

    /// Has a link on the device with this `index` destroyed soon, and returns whether one will be.
    pub(super) fn free_device(&self, index: u32) -> bool {
        let streams = OPTIONAL_STREAMS.get();
        WARM_LINKS.get().yield_one(index, None)
            || streams
                .displace(Scope::Device(index), self.demand)
                .is_some()
    }

    /// Gives `link` a seat on its device, or fails with `ENOBUFS`. It may sleep for long.
    pub(super) fn take_seat(&self, link: &mut Link) -> Result {
        let mut seated = link.take_seat();
        if seated == Err(ENOBUFS) && self.free_device(link.device_index()) {
            let deadline = now() + SEAT_PATIENCE;
            while seated == Err(ENOBUFS) && now() < deadline {
                fsleep(Delta::from_millis(2));
                seated = link.take_seat();
            }
        }
        if seated == Err(ENOBUFS) {
            log::device_full(&link.label().0);
        }
        seated
    }

    /// Charges the link to the caller's rdma cgroup, unless that has been done. A refusal ends the
    /// stream. Links are made by workers, which cannot charge a program's cgroup.
    #[inline(always)]
    pub(crate) fn charge_caller(self: &Arc<Self>) {
        if !self.is_charged.load(Relaxed) {
            self.charge_link();
        }
    }

    /// Has waiters look again if it has a link that is not paid for, so that one of them pays.
    pub(crate) fn wake_a_payer(&self) {
        if !self.identity.owner().has_rdma_cgroup() {
            return;
        }
        // The lock keeps this from coming after a program has paid, and gone on to watch for edges.
        let engine = self.engine.lock();
        if !self.is_charged.load(Relaxed) && !engine.context().state().needs_link() {
            self.identity.wake_early();
        }
    }

    #[cold]
    fn charge_link(self: &Arc<Self>) {
        let device = {
            let engine = self.lock();
            let cx = engine.context();
            match cx.queue_pair().ok().filter(|_| !cx.state().needs_link()) {
                Some(queue_pair) if !self.is_charged.xchg(true, Relaxed) => {
                    queue_pair.device().clone()
                }
                _ => return,
            }
        };
        // A warm link brings a charge, and a lost one leaves its own.
        let kept = self.slots.lock().cgroup_charge.take();
        let Some(cgroup) = CgroupId::of(current!()) else {
            return;
        };
        let kept = kept.filter(|charge| charge.cgroup() == cgroup && charge.is_for(&device));
        let mut charge = kept.map_or_else(|| CgroupCharge::new(&device), Ok);
        let is_refused = |charge: &Result<_>| charge.as_ref().err() == Some(&ENOBUFS);
        while is_refused(&charge) && WARM_LINKS.get().yield_one(device.index(), Some(cgroup)) {
            charge = CgroupCharge::new(&device);
        }
        let scope = Scope::Cgroup(device.index(), cgroup);
        let displace = || OPTIONAL_STREAMS.get().displace(scope, self.demand);
        if let Some(displaced) = is_refused(&charge).then(displace).flatten() {
            let freed = displaced.slots.lock().cgroup_charge.take();
            drop(freed);
            charge = CgroupCharge::new(&device);
        }
        // A stream that has stopped has given up its charge, and must not be left another.
        let _unused = self.with(|engine| match charge {
            Ok(charge) if engine.context().state().has_stopped() => Some(charge),
            Ok(charge) => self.slots.lock().cgroup_charge.replace(charge),
            // The device is being removed, and the link with it.
            Err(error) if error == ENODEV => None,
            Err(error) => {
                engine.context_mut().fail(error.into());
                None
            }
        });
    }
}
