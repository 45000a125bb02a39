// SPDX-License-Identifier: MIT OR Apache-2.0

//! When a connect gives RDMA up for TCP.

use super::super::{failure::Failure, wire::Refusal};
use core::time::Duration;

/// How long a silent host is not tried again.
pub const SILENCE: Duration = Duration::from_secs(30);
/// How long a host that is out of resources is not tried again. Each try costs both hosts a queue pair.
pub const SHORTAGE: Duration = Duration::from_millis(100);
const OUT_OF_RESOURCES: Failure = Failure::Rejected(Refusal::Resources as u8);
/// How many hosts are remembered.
pub const HOSTS: usize = 128;

/// The latest news of one host.
#[derive(Clone, Copy, Debug)]
pub struct Observation<H> {
    host: H,
    answered: bool,
    /// Its answer was that it is out of resources.
    short: bool,
    at: Duration,
}

/// Remembers which hosts answer over RDMA, so that a silent one delays only the first fallback.
///
/// `S` is the memory for the observations. Once it is full, the oldest one is forgotten.
#[derive(Debug)]
pub struct Reachability<S>(S);

impl<H, S> Reachability<S>
where
    H: Copy + PartialEq,
    S: core::ops::DerefMut<Target = [Option<Observation<H>>]>,
{
    /// Takes memory that is filled with `None`.
    pub fn new(memory: S) -> Self {
        Self(memory)
    }

    /// The host has accepted a request.
    pub fn answered(&mut self, host: H, now: Duration) {
        self.record(host, true, false, now);
    }

    /// A handshake with the host has failed. A refusal is an answer too.
    pub fn failed(&mut self, host: H, failure: Failure, now: Duration) {
        if failure.is_silence() {
            self.record(host, false, false, now);
        } else if matches!(failure, Failure::Cm(_) | Failure::Rejected(_)) {
            self.record(host, true, failure == OUT_OF_RESOURCES, now);
        }
    }

    /// Whether the host gave no answer a short while ago.
    pub fn is_silent(&self, host: H, now: Duration) -> bool {
        let seen = self.find(host);
        seen.is_some_and(|seen| !seen.answered && now < seen.at + SILENCE)
    }

    /// Fails if a connect that may use TCP should not try RDMA, for either reason.
    pub fn check(&self, host: H, now: Duration) -> Result<(), Failure> {
        match self.find(host) {
            _ if self.is_silent(host, now) => Err(Failure::Remembered),
            Some(seen) if seen.short && now < seen.at + SHORTAGE => Err(OUT_OF_RESOURCES),
            _ => Ok(()),
        }
    }

    /// When a connect that has waited `since` then should give up.
    ///
    /// A host that is answering other requests is busy and not silent, so the wait starts again.
    pub fn deadline(
        &self,
        host: H,
        since: &mut Duration,
        timeout: Duration,
        now: Duration,
    ) -> Duration {
        let is_busy = |seen: Observation<H>| seen.answered && seen.at > *since;
        if now >= *since + timeout && self.find(host).is_some_and(is_busy) {
            *since = now;
        }
        *since + timeout
    }

    fn find(&self, host: H) -> Option<Observation<H>> {
        let mut observations = self.0.iter().flatten();
        observations.find(|seen| seen.host == host).copied()
    }

    fn record(&mut self, host: H, answered: bool, short: bool, at: Duration) {
        // The host's own slot comes first in this order, then a free one, and then the oldest.
        let slots = self.0.iter_mut();
        let slot = slots.min_by_key(|slot| match slot {
            Some(seen) => (seen.host != host, Some(seen.at)),
            None => (true, None),
        });
        if let Some(slot) = slot {
            *slot = Some(Observation {
                host,
                answered,
                short,
                at,
            });
        }
    }
}
