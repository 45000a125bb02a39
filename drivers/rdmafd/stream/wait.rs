// SPDX-License-Identifier: GPL-2.0

//! Blocking calls. A thread that waits reaps completions itself, first polling and then asleep.

use super::{
    engine::{Engine, Phase},
    Stream,
};
use crate::{
    abstractions::os::{
        task,
        wait::{on_queues, Interruption, Sleeper},
    },
    common::direction::Direction,
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Relaxed},
        Arc,
    },
};

/// How a call may wait.
#[derive(Clone, Copy)]
pub(crate) struct WaitPolicy {
    pub(super) nonblocking: bool,
    /// It has moved bytes, so it must not be restarted.
    pub(super) partial: bool,
    /// A timeout covers a whole call, however often that waits.
    started: Duration,
}

impl WaitPolicy {
    /// For a call that starts now.
    pub(crate) fn new(nonblocking: bool) -> Self {
        Self::resumed(nonblocking, false, Duration::ZERO)
    }

    /// For a call that began on the fast path, and has `waited` there.
    pub(crate) fn resumed(nonblocking: bool, partial: bool, waited: Duration) -> Self {
        Self {
            nonblocking,
            partial,
            started: task::now().saturating_sub(waited),
        }
    }

    pub(crate) fn waited(self) -> Duration {
        task::now().saturating_sub(self.started)
    }

    /// The errno of a wait that ended early, as on a socket.
    pub(crate) fn error(self, why: Interruption, timeout: Option<Duration>) -> Error {
        match why {
            Interruption::Timeout => EAGAIN,
            Interruption::Signal if self.partial || timeout.is_some() => EINTR,
            Interruption::Signal => ERESTARTSYS,
        }
    }
}

/// Whether a call can go on.
pub(super) enum Step<T> {
    Ready(T),
    /// Not until the peer or the device has acted.
    Pending,
    /// Not until another call has finished its copy. Even a non-blocking call waits for that, as
    /// it would for a socket's lock.
    Busy,
}

impl<T> Step<Result<T>> {
    pub(super) fn and_then<U>(self, next: impl FnOnce(T) -> Result<U>) -> Step<Result<U>> {
        match self {
            Self::Ready(result) => Step::Ready(result.and_then(next)),
            Self::Pending => Step::Pending,
            Self::Busy => Step::Busy,
        }
    }
}

impl Stream {
    /// Calls `step` on the engine until it is ready, under the timeout of `direction`.
    pub(super) fn wait<T>(
        self: &Arc<Self>,
        direction: Direction,
        policy: WaitPolicy,
        mut step: impl FnMut(&mut Engine) -> Step<T>,
    ) -> Result<T> {
        let (first, timeout, spin) = self.with(|engine| {
            engine.harvest();
            let mut first = step(engine);
            if matches!(first, Step::Pending) {
                // A holder may have stopped before its kick, or a worker not have run yet.
                self.catch_up(engine);
                first = step(engine);
            }
            let options = &engine.options;
            let timeout = match direction {
                Direction::Send => options.send_timeout,
                Direction::Receive => options.receive_timeout,
            };
            let spin = if engine.is_open() {
                options.busy_poll
            } else {
                Duration::ZERO
            };
            (first, timeout, (spin, engine.spin_pays))
        });
        match first {
            Step::Ready(value) => return Ok(value),
            Step::Pending if policy.nonblocking => return Err(EAGAIN),
            _ => {}
        }

        self.sleeper_count.fetch_add(1, Relaxed);
        let left = timeout.map(|timeout| timeout.saturating_sub(policy.waited()));
        let result = on_queues([Some(self.sleepers.head())], false, left, |sleeper| {
            self.sleep(sleeper, spin, policy.nonblocking, step)
        });
        // Pairs with the barrier in `interrupt`.
        self.sleeper_count.fetch_sub(1, Full);
        if !self.armed.load(Relaxed) {
            self.with(|engine| engine.run(self, true));
        }
        result.map_err(|why| policy.error(why, timeout))
    }

    fn sleep<T>(
        self: &Arc<Self>,
        sleeper: &mut Sleeper<'_>,
        (budget, mut spinning): (Duration, bool),
        nonblocking: bool,
        mut step: impl FnMut(&mut Engine) -> Step<T>,
    ) -> Result<T, Interruption> {
        let start = task::local_clock();
        let within_budget =
            || Duration::from_nanos(task::local_clock().saturating_sub(start)) < budget;
        loop {
            spinning = spinning && within_budget() && !current!().signal_pending();
            let outcome = self.with(|engine| {
                engine.run(self, !spinning);
                let outcome = step(engine);
                if matches!(outcome, Step::Ready(_)) {
                    engine.spin_pays = within_budget();
                }
                outcome
            });
            match outcome {
                Step::Ready(value) => return Ok(value),
                Step::Pending if nonblocking => return Err(Interruption::Timeout),
                _ if spinning && task::has_cpu_to_itself() => kernel::processor::cpu_relax(),
                _ if spinning => task::yield_cpu(),
                _ => {
                    sleeper.sleep()?;
                    self.wakeups.add(1, Relaxed);
                }
            }
        }
    }

    /// Waits until the handshake has ended, one way or another.
    pub(crate) fn wait_for_handshake(
        self: &Arc<Self>,
        direction: Direction,
        policy: WaitPolicy,
    ) -> Result {
        self.wait(direction, policy, |engine| match engine.phase {
            Phase::Connecting => Step::Pending,
            _ => Step::Ready(()),
        })
    }
}
