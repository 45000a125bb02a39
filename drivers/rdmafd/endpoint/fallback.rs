// SPDX-License-Identifier: GPL-2.0

//! Tries RDMA for a connect, and lets the adopted socket take over if that fails.

use super::reachability::Host;
use crate::{
    abstractions::os::{
        socket::{self, Socket},
        task::now,
    },
    common::{failure::Failure, identity::Identity, options::Options, registry::registry},
    driver,
    stream::{Connector, Stream},
};
use core::{net::SocketAddr, time::Duration};
use kernel::{
    prelude::*,
    sync::{new_spinlock, Arc, SpinLock},
};

/// One attempt to connect over RDMA.
#[pin_data]
struct Attempt {
    host: Host,
    /// The peer, as the socket's family writes it.
    peer: SocketAddr,
    /// The socket to connect if the attempt fails.
    socket: Option<Socket>,
    timeout: Duration,
    /// When the wait for a silent peer began, or was last extended.
    #[pin]
    waiting_since: SpinLock<Duration>,
}

/// Starts connecting to `peer` from `source`; both are canonical. `socket` is connected instead if
/// that fails later.
pub(super) fn connect(
    identity: &Arc<Identity>,
    options: &Options,
    source: Option<SocketAddr>,
    peer: SocketAddr,
    socket: Option<Socket>,
) -> Result<Arc<Stream>, Failure> {
    let net = identity.owner().net();
    let host = (net.id(), identity.owner().user(), peer.ip());
    if peer.ip().is_loopback() || peer.ip().is_unspecified() {
        return Err(Failure::Loopback);
    }
    if socket.is_some() && driver().reachability.is_silent(host) {
        return Err(Failure::Remembered);
    }
    // Binding to the route's address names the device now, while the caller's cgroup is at hand,
    // and fails at once if there is none.
    let mut local = match source {
        Some(source) if !source.ip().is_unspecified() => source,
        _ => socket::route_source(net, peer)?,
    };
    local.set_port(source.map_or(0, |source| source.port()));
    if local.ip().is_loopback() {
        return Err(Failure::Loopback);
    }
    let attempt = pin_init!(Attempt {
        host,
        peer: identity.in_family(peer),
        socket,
        timeout: options.fallback_timeout,
        waiting_since <- new_spinlock!(now()),
    });
    let attempt: Arc<Attempt> = Arc::pin_init(attempt, GFP_KERNEL_ACCOUNT)?;
    Stream::connect(identity.clone(), options, local, peer, attempt)
}

impl Connector for Attempt {
    fn fallback_deadline(&self) -> Option<Duration> {
        self.socket.as_ref()?;
        let (time, since) = (now(), *self.waiting_since.lock());
        // A host that is answering other requests is busy, not silent.
        if time >= since + self.timeout && driver().reachability.answered_since(self.host, since) {
            *self.waiting_since.lock() = time;
            return Some(time + self.timeout);
        }
        Some(since + self.timeout)
    }

    fn answered(&self) {
        driver().reachability.record(self.host, true);
    }

    fn failed(&self, failure: Failure) -> Result {
        let socket = self.socket.as_ref().ok_or(failure)?;
        if failure.is_silence() {
            driver().reachability.record(self.host, false);
        } else if matches!(failure, Failure::Cm(_) | Failure::Rejected(_)) {
            driver().reachability.record(self.host, true);
        }
        registry().count(|totals| totals.fallbacks += 1);
        match socket.connect(self.peer, true) {
            Err(error) if error == EINPROGRESS => Ok(()),
            result => result,
        }
    }
}
