// SPDX-License-Identifier: GPL-2.0

//! Takes a connection that has stopped apart, in a worker. So neither `close` nor the removal of a
//! device waits for an application.

use super::{
    engine::{Custody, Phase},
    lifecycle::Lifecycle,
    Stream, LIFECYCLE, TEARDOWN,
};
use crate::{
    abstractions::os::work,
    common::{
        failure::Failure,
        registry::{registry, Listed},
    },
};
use kernel::{sync::Arc, workqueue::WorkItem};

impl WorkItem<TEARDOWN> for Stream {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // A step of the handshake may sleep for minutes, and must not keep one of our few workers
        // waiting. The next run of the lifecycle queues this again.
        let Some(mut lifecycle) = this.lifecycle.try_lock() else {
            return this.run_lifecycle();
        };
        if !lifecycle.dismantled {
            this.dismantle(&mut lifecycle);
        }
        this.retire(&mut lifecycle);
    }
}

impl Stream {
    fn dismantle(self: &Arc<Self>, lifecycle: &mut Lifecycle) {
        lifecycle.dismantled = true;
        work::cancel::<_, LIFECYCLE>(self);
        let remains = self.with(|engine| engine.dismantle());
        if let Some((id, _)) = &lifecycle.link {
            id.disconnect();
        }
        drop(remains);
        lifecycle.link = None;

        if let Some(backlog) = lifecycle.backlog.take() {
            backlog.handshake_ended(None);
            self.abandon();
        }
        self.conclude_handshake();
    }

    /// Reports a handshake that failed, or lets TCP take over from it.
    pub(super) fn conclude_handshake(self: &Arc<Self>) {
        let (failure, connector) = {
            let mut engine = self.engine.lock();
            match (engine.phase, engine.failure) {
                (Phase::Connecting, Some(failure)) => (failure, engine.connector.take()),
                _ => return,
            }
        };
        let result = connector.map_or(Err(failure.into()), |own| own.failed(failure));
        self.with(|engine| {
            engine.phase = result.map_or(Phase::Refused, |()| Phase::Replaced(failure));
            if let Err(error) = result {
                engine.outcome.fail(Failure::Local(error).fault());
            }
            engine.due.everyone = true;
        });
    }

    /// Leaves the registry, once nothing holds the connection and it has nothing left to do.
    fn retire(&self, lifecycle: &mut Lifecycle) {
        let (unheld, failed) = {
            let engine = self.engine.lock();
            let failed = engine.failure.is_some() && !matches!(engine.phase, Phase::Replaced(_));
            (matches!(engine.custody, Custody::Closing { .. }), failed)
        };
        let Some(key) = lifecycle.key.take_if(|_| unheld) else {
            return;
        };
        let (owner, registry) = (self.identity.owner(), registry());
        if failed {
            let mut status = self.status();
            status.held = 0;
            registry.record(owner.net().id(), owner.user(), status);
        }
        registry.remove(key, &self.counters());
    }
}
