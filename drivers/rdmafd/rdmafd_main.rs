// SPDX-License-Identifier: GPL-2.0

//! rdmafd: an RDMA connection as a file descriptor.
//!
//! `docs/architecture.md` is the map. Dependencies run from `control` and `endpoint`, through
//! `listener` and `connection`, down to `protocol` and `abstractions`.
//!
//! # Lock order
//!
//! Outermost first. No lock is held while user memory is touched, or while waiting for a process.
//!
//! 1. `Endpoint::state`
//! 2. `Ports::shared`, then `Port::bound`; or `Stream::lifecycle`
//! 3. rdma_cm's handler mutex; or a socket's lock, then `mmap_lock`
//! 4. `Port::listeners`, then `Listener::state`
//! 5. `Stream::engine`
//! 6. The rest, none of which nest

mod abstractions;
mod common;
mod endpoint;
mod front;
mod link;
#[expect(
    dead_code,
    unreachable_pub,
    reason = "the library and the host tests compile these files too"
)]
mod protocol;
mod stream;

use abstractions::os::{misc, module::Global, work::WorkQueue};
use common::{quota, registry};
use endpoint::{port, reachability};
use front::{control, tokens};
use kernel::prelude::*;

module! {
    type: Rdmafd,
    name: "rdmafd",
    description: "RDMA connections as file descriptors",
    license: "GPL",
    params: {
        user_memory_mb: u32 {
            default: 0,
            description: "MiB of rings and queues for each user (default: a quarter of memory)",
        },
        max_closing: u32 {
            default: 0,
            description: "Closed connections with unsent data at which a user's new ones are refused (default: no limit)",
        },
        tcp_fallback: bool {
            default: true,
            description: "Let endpoints adopt TCP sockets, which then skip some LSM hooks",
        },
    },
}

/// Everything that endpoints share.
#[pin_data]
struct Driver {
    /// Runs the engines of connections that no thread is waiting on.
    completions: WorkQueue,
    /// Sets connections up, and keeps their time.
    housekeeping: WorkQueue,
    /// Destroys queue pairs, a few at a time. A process that exits may leave thousands, and rxe
    /// spins while it destroys one: with a worker for each, what they wait for would never run.
    teardown: WorkQueue,
    #[pin]
    accounts: quota::Accounts,
    #[pin]
    ports: port::Ports,
    #[pin]
    reachability: reachability::Reachability,
    #[pin]
    registry: registry::Registry,
    #[pin]
    tokens: tokens::Tokens,
}

static DRIVER: Global<Driver> = Global::new();

fn driver() -> &'static Driver {
    DRIVER.get()
}

struct Rdmafd {
    _device: Pin<KBox<misc::Registration<control::Control>>>,
    driver: Pin<KBox<Driver>>,
}

impl kernel::Module for Rdmafd {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let driver = KBox::pin_init(
            try_pin_init!(Driver {
                completions: WorkQueue::urgent(c"rdmafd_completions")?,
                housekeeping: WorkQueue::unbound(c"rdmafd")?,
                teardown: WorkQueue::limited(c"rdmafd_teardown", 16)?,
                accounts <- quota::Accounts::new(),
                ports <- port::Ports::new(),
                reachability <- reachability::Reachability::new()?,
                registry <- registry::Registry::new(),
                tokens <- tokens::Tokens::new(),
            }),
            GFP_KERNEL,
        )?;
        // SAFETY: Every user of the driver starts from the device, which is registered below. It
        // then holds a reference to the module, or is work that `drop` waits for.
        unsafe { DRIVER.install(&driver) };
        Ok(Self {
            _device: KBox::pin_init(misc::Registration::new(c"rdmafd", module), GFP_KERNEL)?,
            driver,
        })
    }
}

impl Drop for Rdmafd {
    fn drop(&mut self) {
        self.driver.completions.drain();
        self.driver.housekeeping.drain();
        self.driver.teardown.drain();
    }
}
