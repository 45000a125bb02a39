// SPDX-License-Identifier: GPL-2.0

//! Carries out what a stream's engine asks for, and brings it the events of its link and its peer.

use super::{
    holder::Holder,
    platform::{Kernel, Word},
    Request, Stream, COMPLETIONS,
};
use crate::{
    abstractions::{
        os::{
            task,
            wait::{events, on_queue},
            work,
        },
        tcp::Band,
    },
    common::queues,
    link::Handler,
    peer::link_port::Call,
    protocol::{
        link::{
            notifier::{Notifier, Reaper},
            verbs::QueuePair,
        },
        session::Role,
        stream::{
            actions::{Actions, RUN_SOON},
            engine::Engine,
            lifecycle::relink,
            syscalls::wait::{Permit, Runtime, Sleep},
        },
        wire::Refusal,
    },
};
use core::{
    ops::{Deref, DerefMut},
    time::Duration,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, new_mutex, Arc, ArcBorrow, Mutex},
};

/// An engine and its mutex. Only this file can reach it for a change.
#[pin_data]
pub(super) struct EngineLock {
    #[pin]
    mutex: Mutex<Engine<Kernel>>,
}

impl EngineLock {
    /// An engine is large, so `make` runs in the initialiser. One that was made beforehand would be
    /// copied, on the stack, at each step that the initialiser is passed on.
    pub(super) fn new(make: impl FnOnce() -> Result<Engine<Kernel>>) -> impl PinInit<Self, Error> {
        try_pin_init!(Self { mutex <- new_mutex!(make()?) })
    }

    /// Locks the engine, to look at it.
    pub(super) fn lock(&self) -> impl Deref<Target = Engine<Kernel>> + '_ {
        self.mutex.lock()
    }
}

impl Runtime for Arc<Stream> {
    type Platform = Kernel;

    fn lock_mut(&self, _: Permit) -> impl DerefMut<Target = Engine<Kernel>> {
        self.engine.mutex.lock()
    }

    fn notifier(&self) -> &Notifier<Word> {
        &self.notifier
    }

    fn perform(&self, actions: Actions) {
        if actions.changed || actions.wake_all {
            self.observer.clone().stream_changed();
        }
        if actions.wake_callers || actions.wake_all {
            self.callers.wake_all();
        }
        let events = events::mask([
            (actions.readable, events::READABLE),
            (actions.writable, events::WRITABLE),
            (actions.urgent, events::URGENT),
        ]);
        if actions.signal_urgent {
            self.identity.sock().signal_urgent();
        }
        let woken = if actions.wake_all {
            self.identity.wake_all(Band::Readable)
        } else {
            events != 0 && self.identity.wake(events)
        };
        if woken {
            self.wakeups.add(1, Relaxed);
        }
        if actions.run_now {
            queues::completions().run_now::<_, COMPLETIONS>(self.clone());
        }
        if actions.run_soon {
            queues::completions().run_after::<_, COMPLETIONS>(self.clone(), RUN_SOON);
        }
        if actions.lazy_timer {
            self.set_lazy_timer();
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
        on_queue(self.callers.head(), timeout, |sleeper| {
            body(&mut || {
                sleeper.sleep()?;
                self.wakeups.add(1, Relaxed);
                self.charge_caller();
                Ok(())
            })
        })
    }

    fn has_waiters(&self) -> bool {
        let sock = self.identity.sock();
        sock.has_waiters() || sock.wants_signal()
    }

    fn signal_pending(&self) -> bool {
        current!().signal_pending()
    }

    fn relax(&self) {
        task::relax();
    }

    #[inline(always)]
    fn wake_poller(&self, holder: &Arc<Holder>) -> bool {
        holder.poller().hand_over(|| self.clone())
    }
}

impl Handler for Stream {
    fn interrupt(self: ArcBorrow<'_, Self>) {
        let this = self;
        this.interrupts.add(1, Relaxed);
        match this
            .notifier
            .interrupt(task::now, || this.identity.may_wake_early())
        {
            Reaper::Callers => {
                this.callers.wake_all();
            }
            Reaper::Waiters => {
                Self::run_soon(this);
                this.wakeups.add(1, Relaxed);
            }
            Reaper::Worker => queues::completions().run_now::<_, COMPLETIONS>(Arc::from(this)),
        }
    }

    /// A responder starts when it accepts, and learns nothing from this. An initiator on iWARP has
    /// a step left.
    fn established(self: Arc<Self>, reply: &[u8]) -> bool {
        self.set_dialling_iwarp(false);
        self.role == Role::Initiator
            && self.with(|engine| {
                relink::answered(engine, &self.notifier, reply);
                engine.context().queue_pair().is_ok_and(QueuePair::is_iwarp)
            })
    }

    fn wake(self: Arc<Self>) {
        self.run_housekeeping();
    }
}

impl Stream {
    /// Takes the link that the peer's `call` has come on, or says how to refuse it.
    pub(crate) fn on_call(self: &Arc<Self>, call: Call<'_>) -> Result<(), Refusal> {
        // The engine's lock keeps a second request from taking the slot meanwhile.
        self.with(|engine| {
            let arrival = call.arrival;
            let message = relink::on_link_message(
                engine,
                call.message,
                arrival.peer.ip(),
                !self.has_request(),
            )?;
            let link = (call.take)().map_err(|_| Refusal::Resources)?;
            self.slots.lock().request = Some(Request {
                link,
                message,
                arrival,
            });
            engine.context_mut().actions().housekeeping = true;
            Ok(())
        })
    }
}
