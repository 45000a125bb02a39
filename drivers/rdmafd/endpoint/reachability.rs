// SPDX-License-Identifier: GPL-2.0

//! Remembers which hosts answer over RDMA, so that a silent one delays only the first fallback.

use crate::abstractions::os::task::{now, NetId, User};
use core::{net::IpAddr, time::Duration};
use kernel::{
    prelude::*,
    sync::{new_spinlock, SpinLock},
};

/// How long a silent host is not tried again.
const SILENCE: Duration = Duration::from_secs(30);
const HOSTS: usize = 128;

/// A host as one user sees it. Anyone can make a host look silent, by not waiting for its answer.
pub(crate) type Host = (NetId, User, IpAddr);

#[derive(Clone, Copy)]
struct Observation {
    host: Host,
    answered: bool,
    at: Duration,
}

/// The latest observation of each of the hosts last tried.
#[pin_data]
pub(crate) struct Reachability {
    #[pin]
    hosts: SpinLock<KVec<Observation>>,
}

impl Reachability {
    pub(crate) fn new() -> Result<impl PinInit<Self>> {
        let hosts = KVec::with_capacity(HOSTS, GFP_KERNEL)?;
        Ok(pin_init!(Self { hosts <- new_spinlock!(hosts) }))
    }

    pub(crate) fn record(&self, host: Host, answered: bool) {
        let at = now();
        let mut hosts = self.hosts.lock();
        hosts.retain(|known| known.host != host);
        if hosts.len() == HOSTS {
            let _ = hosts.remove(0);
        }
        let _ = hosts.push_within_capacity(Observation { host, answered, at });
    }

    fn find(&self, host: Host) -> Option<Observation> {
        let hosts = self.hosts.lock();
        hosts.iter().find(|known| known.host == host).copied()
    }

    pub(crate) fn is_silent(&self, host: Host) -> bool {
        let seen = self.find(host);
        seen.is_some_and(|seen| !seen.answered && now() < seen.at + SILENCE)
    }

    pub(crate) fn answered_since(&self, host: Host, time: Duration) -> bool {
        self.find(host)
            .is_some_and(|seen| seen.answered && seen.at > time)
    }
}
