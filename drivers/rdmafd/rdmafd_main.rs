// SPDX-License-Identifier: GPL-2.0

//! rdmafd: an RDMA connection as a file descriptor.
//!
//! `docs/architecture.md` is the map. Imports point down this list, and every layer may use
//! `protocol`: `front`, `endpoint`, `stream`, `peer`, `link`, `common`, `abstractions`.
//!
//! # Lock order
//!
//! Outermost first. Only the first two kinds, and a socket's own lock, are held while user memory is
//! touched. None is held while waiting for a process or a peer.
//!
//! 1. `Endpoint::control`; or `Stream::lifecycle`, then `Parked::state`
//! 2. `Endpoint::send_path` or `Endpoint::receive_path`; or `LinkPorts::ports`
//! 3. rdma_cm's handler mutex
//! 4. `Endpoint::error_copy`
//! 5. A socket's lock, then `mmap_lock`
//! 6. `Stream::engine`
//! 7. `Stream::inbox_charge`; or `Pollers::tables`; or `Poller::inbox`; or `WarmLinks::table`;
//!    or `OptionalStreams::table`
//! 8. The rest, of which none is held around another

#![deny(unsafe_code)]
// A panic stops the whole kernel.
#![deny(clippy::indexing_slicing)]

mod abstractions;
mod common;
mod endpoint;
mod front;
mod link;
mod peer;
#[expect(
    dead_code,
    unreachable_pub,
    reason = "the library and the host tests compile these files too"
)]
mod protocol;
mod stream;

use abstractions::{
    os::module::{Driver, Module, Resources},
    rdma::accounting::{self, DeviceAccounts, DEVICE_ACCOUNTS},
};
use common::{
    events::{Events, EVENTS},
    host_policy::{HostPolicy, HOST_POLICY},
    log::{Log, LOG},
    queues,
    quota::{Accounts, ACCOUNTS},
    registry::{Registry, REGISTRY},
};
use endpoint::{Marks, TicketKeys, MARKS, TICKET_KEYS};
use front::{Front, Tokens, TOKENS};
use kernel::prelude::*;
use peer::{
    link_port::{LinkPorts, LINK_PORTS},
    routes::{Routes, ROUTES},
    warm::{WarmLinks, WARM_LINKS},
};
use stream::{OptionalStreams, Pollers, OPTIONAL_STREAMS, POLLERS};

type RdmafdModule = Module<Rdmafd>;

module! {
    type: RdmafdModule,
    name: "rdmafd",
    description: "RDMA connections as file descriptors",
    license: "GPL",
}

struct Rdmafd {
    _front: Front,
    _devices: accounting::Registration,
}

impl Driver for Rdmafd {
    fn init(resources: &mut Resources) -> Result<Self> {
        abstractions::rdma::stack::check()?;
        queues::start(resources)?;
        resources.install(&LOG, Log::new())?;
        resources.install(&EVENTS, Events::new())?;
        resources.install(&ACCOUNTS, Accounts::new())?;
        resources.install(&REGISTRY, Registry::new())?;
        resources.install(&HOST_POLICY, HostPolicy::new())?;
        resources.install(&ROUTES, Routes::new())?;
        resources.install(&LINK_PORTS, LinkPorts::new())?;
        resources.install(&WARM_LINKS, WarmLinks::new())?;
        resources.install(&OPTIONAL_STREAMS, OptionalStreams::new())?;
        resources.install(&DEVICE_ACCOUNTS, DeviceAccounts::new())?;
        let devices = accounting::Registration::new()?;
        resources.install(&POLLERS, Pollers::new())?;
        resources.install(&TICKET_KEYS, TicketKeys::new()?)?;
        resources.install(&MARKS, Marks::new())?;
        resources.install(&TOKENS, Tokens::new())?;
        // Every user of that state starts from the front, so it comes last.
        let front = Front::register()?;
        // Marks outlast a reload.
        endpoint::automatic::review_sockets();
        Ok(Self {
            _front: front,
            _devices: devices,
        })
    }
}

impl Drop for Rdmafd {
    /// Ends what outlasts the last stream, which the module's exit then waits for.
    fn drop(&mut self) {
        MARKS.get().close();
        WARM_LINKS.get().close();
        LINK_PORTS.get().close();
    }
}
