// SPDX-License-Identifier: GPL-2.0

//! What is fixed about an endpoint from its creation, whoever comes to hold it.

use crate::{
    abstractions::os::{
        address::AF_INET6,
        inode,
        task::{MemoryCgroup, Net, User},
        wait::WaitQueue,
    },
    common::{
        address,
        quota::{Account, Charge, Pages, Resource},
        uapi,
    },
};
use core::net::{SocketAddr, SocketAddrV6};
use kernel::{prelude::*, sync::Arc};
use zerocopy::FromZeros;

/// An estimate of an endpoint with its file and its inode.
const ENDPOINT_MEMORY: usize = 2 << 10;

/// The creator of an endpoint, or of the listener that it came from.
pub(crate) struct Owner {
    net: Net,
    user: User,
    account: Account,
    cgroup: MemoryCgroup,
}

impl Owner {
    pub(crate) fn current() -> Result<Arc<Self>> {
        let owner = Self {
            net: Net::current(),
            user: User::effective(),
            account: Account::current()?,
            cgroup: MemoryCgroup::current(),
        };
        Ok(Arc::new(owner, GFP_KERNEL_ACCOUNT)?)
    }

    /// The network namespace that it was in.
    pub(crate) fn net(&self) -> &Net {
        &self.net
    }

    /// Its effective user.
    pub(crate) fn user(&self) -> User {
        self.user
    }

    /// The account that pays for the endpoint.
    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    /// Its memory cgroup.
    pub(crate) fn cgroup(&self) -> &MemoryCgroup {
        &self.cgroup
    }

    /// Allocates `size` bytes of zeroed pages, which `charge` pays for, in the owner's memory cgroup.
    pub(crate) fn allocate(&self, size: usize, charge: Charge) -> Result<Arc<Pages>> {
        self.cgroup.charge(|| {
            let pages = Pages::zeroed(size, charge)?;
            Ok(Arc::new(pages, GFP_KERNEL_ACCOUNT)?)
        })
    }
}

/// An accepted connection has its identity before it has a file.
#[pin_data]
pub(crate) struct Identity {
    id: u64,
    family: u16,
    adopted: bool,
    owner: Arc<Owner>,
    #[pin]
    pollers: WaitQueue,
    _memory: Charge,
}

impl Identity {
    pub(crate) fn new(owner: Arc<Owner>, family: u16, adopted: bool) -> Result<Arc<Self>> {
        let memory = owner.account.charge(Resource::Memory, ENDPOINT_MEMORY)?;
        let identity = pin_init!(Self {
            id: inode::next_number(),
            family,
            adopted,
            owner,
            pollers <- WaitQueue::new(),
            _memory: memory,
        });
        Arc::pin_init(identity, GFP_KERNEL_ACCOUNT)
    }

    /// The identity of a connection that this listener takes.
    pub(crate) fn child(&self) -> Result<Arc<Self>> {
        Self::new(self.owner.clone(), self.family, self.adopted)
    }

    /// The inode number.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// `AF_INET` or `AF_INET6`.
    pub(crate) fn family(&self) -> u16 {
        self.family
    }

    /// Whether it has a TCP socket, or gets one when asked for it.
    pub(crate) fn adopted(&self) -> bool {
        self.adopted
    }

    /// Who created it.
    pub(crate) fn owner(&self) -> &Arc<Owner> {
        &self.owner
    }

    /// Those who wait in `poll`, `select` or `epoll`.
    pub(crate) fn pollers(&self) -> &WaitQueue {
        &self.pollers
    }

    /// Announces `events`, and returns whether anyone was waiting.
    pub(crate) fn wake(&self, events: u32) -> bool {
        self.pollers.wake(events)
    }

    /// Announces a change of state, which concerns every waiter.
    pub(crate) fn wake_all(&self) -> bool {
        self.pollers.wake_all()
    }

    /// Whether [`Self::wake_early`] reaches everyone who must hear of new data.
    pub(crate) fn may_wake_early(&self) -> bool {
        self.pollers.has_waiters()
    }

    /// Has pollers look again, although no event is certain. Callable from any context.
    pub(crate) fn wake_early(&self) {
        self.pollers.wake(0);
    }

    /// An address as this endpoint's family writes it: an IPv6 one sees IPv4 as mapped.
    pub(crate) fn in_family(&self, address: SocketAddr) -> SocketAddr {
        match address {
            SocketAddr::V4(v4) if self.family == AF_INET6 => {
                SocketAddrV6::new(v4.ip().to_ipv6_mapped(), v4.port(), 0, 0).into()
            }
            _ => address,
        }
    }

    /// An address as user space is given it.
    pub(crate) fn present(&self, address: SocketAddr) -> uapi::rdmafd_address {
        address::encode(self.in_family(address))
    }

    /// A status with the fields that never change.
    pub(crate) fn status(&self) -> uapi::rdmafd_status {
        uapi::rdmafd_status {
            id: self.id,
            flags: if self.adopted { uapi::RDMAFD_ADOPT } else { 0 },
            family: self.family.into(),
            uid: self.owner.user.to_uid(),
            ..FromZeros::new_zeroed()
        }
    }
}
