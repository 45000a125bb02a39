// SPDX-License-Identifier: GPL-2.0

//! A listener's backlog. Handshakes complete without `accept`, as TCP's do.

use crate::{
    abstractions::{os::wait::events, rdma::cm},
    common::{address::canonical, identity::Identity, options::Options, uapi},
    protocol::{
        subnet::Subnet,
        wire::{Hello, Refusal},
    },
    stream::{Backlog, Stream},
};
use core::{mem::take, net::SocketAddr};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

pub(crate) const MAX_BACKLOG: u32 = 4096;
const MAX_HANDSHAKES: usize = 256;

/// What decides whether a request is taken, and how.
#[derive(Clone)]
pub(crate) struct Terms {
    /// The bound address, which is canonical.
    pub(crate) address: SocketAddr,
    pub(crate) backlog: u32,
    pub(crate) options: Options,
    /// The peers that are allowed, if not all are.
    pub(crate) subnets: Option<Arc<KVec<Subnet>>>,
}

impl Terms {
    /// rdma_cm matches on what the peer claims, so look at both addresses again.
    fn allow(&self, local: SocketAddr, peer: SocketAddr) -> bool {
        let (bound, local, peer) = (self.address.ip(), local.ip(), peer.ip());
        let is_host = |ip: core::net::IpAddr| !(ip.is_loopback() || ip.is_unspecified());
        let reaches_us = match bound {
            _ if !bound.is_unspecified() => local == bound,
            _ if bound.is_ipv4() => local.is_ipv4(),
            _ => local.is_ipv6() || self.options.v6only != Some(true),
        };
        let listed = |subnets: &Arc<KVec<Subnet>>| subnets.iter().any(|net| net.contains(peer));
        reaches_us && is_host(local) && is_host(peer) && self.subnets.as_ref().is_none_or(listed)
    }
}

struct State {
    terms: Terms,
    /// Connections ready for `accept`. It has room for every handshake too.
    queue: KVec<Arc<Stream>>,
    handshakes: usize,
    rejections: u64,
    open: bool,
}

#[pin_data]
pub(crate) struct Listener {
    identity: Arc<Identity>,
    #[pin]
    state: Mutex<State>,
}

impl Listener {
    pub(crate) fn new(identity: Arc<Identity>, terms: Terms) -> Result<Arc<Self>> {
        let listener = pin_init!(Self {
            identity,
            state <- new_mutex!(State {
                terms,
                queue: KVec::new(),
                handshakes: 0,
                rejections: 0,
                open: true,
            }),
        });
        Arc::pin_init(listener, GFP_KERNEL_ACCOUNT)
    }

    pub(crate) fn amend(&self, change: impl FnOnce(&mut Terms)) {
        change(&mut self.state.lock().terms);
    }

    /// Starts a handshake. It runs in rdma_cm's handler.
    pub(crate) fn request(self: &Arc<Self>, request: &mut cm::Request<'_>) -> Result<(), Refusal> {
        self.admit(request)
            .inspect_err(|_| self.state.lock().rejections += 1)
    }

    fn admit(self: &Arc<Self>, request: &mut cm::Request<'_>) -> Result<(), Refusal> {
        let hello = Hello::parse(request.data())?;
        let (local, peer) = request.addresses().ok_or(Refusal::Forbidden)?;
        let (local, peer) = (canonical(local), canonical(peer));

        let mut state = self.state.lock();
        if !state.terms.allow(local, peer) {
            return Err(Refusal::Forbidden);
        }
        // As in TCP, the queue is full when it has one more than the backlog.
        let full = state.queue.len() > state.terms.backlog as usize;
        if !state.open || full || state.handshakes >= MAX_HANDSHAKES {
            return Err(Refusal::Busy);
        }
        let handshakes = state.handshakes + 1;
        let started = self.identity.owner().cgroup().charge(|| {
            state.queue.reserve(handshakes, GFP_KERNEL_ACCOUNT)?;
            let (identity, options) = (self.identity.child()?, &state.terms.options);
            Stream::respond(
                identity,
                options,
                (local, peer),
                request,
                hello,
                self.clone(),
            )
        });
        started.map_err(|_| Refusal::Resources)?;
        state.handshakes = handshakes;
        Ok(())
    }

    pub(crate) fn is_ready(&self) -> bool {
        !self.state.lock().queue.is_empty()
    }

    pub(crate) fn take(&self) -> Option<Arc<Stream>> {
        let mut state = self.state.lock();
        let connection = state.queue.remove(0).ok()?;
        // Until it is settled, it keeps its room in the queue as a handshake does.
        state.handshakes += 1;
        Some(connection)
    }

    /// Follows [`Self::take`]. A connection that could not be given a file goes back in front.
    pub(crate) fn settle(&self, returned: Option<Arc<Stream>>) {
        self.finish(returned, |_| 0);
    }

    fn finish(&self, connection: Option<Arc<Stream>>, place: impl FnOnce(usize) -> usize) {
        let mut state = self.state.lock();
        state.handshakes -= 1;
        let Some(connection) = connection else {
            return;
        };
        let place = place(state.queue.len());
        if state.open
            && state
                .queue
                .insert_within_capacity(place, connection.clone())
                .is_ok()
        {
            drop(state);
            self.identity.wake(events::READABLE);
        } else {
            connection.abandon();
        }
    }

    /// Resets every connection that has not been accepted, now or when its handshake ends.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.open = false;
        for connection in take(&mut state.queue) {
            connection.abandon();
        }
    }

    pub(crate) fn describe(&self, status: &mut uapi::rdmafd_status) {
        let state = self.state.lock();
        status.queued = state.queue.len() as u32;
        status.backlog = state.terms.backlog;
        status.counters.rejections = state.rejections;
    }
}

impl Backlog for Listener {
    fn handshake_ended(&self, connection: Option<Arc<Stream>>) {
        self.finish(connection, |length| length);
    }
}
