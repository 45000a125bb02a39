// SPDX-License-Identifier: GPL-2.0

//! What is fixed about an endpoint from its creation, whoever comes to hold it.

use crate::{
    abstractions::{
        address::AF_INET6,
        inode,
        task::{MemoryCgroup, Net, User},
        wait::WaitQueue,
    },
    address,
    quota::{Account, Charge, Pages, Resource},
    uapi,
};
use core::net::{SocketAddr, SocketAddrV6};
use kernel::{prelude::*, sync::Arc};
use zerocopy::FromZeros;

/// An estimate of an endpoint with its file and its inode.
const ENDPOINT_MEMORY: usize = 2 << 10;

/// The creator of an endpoint, or of the listener that it came from.
pub(crate) struct Owner {
    pub(crate) net: Net,
    pub(crate) user: User,
    pub(crate) account: Account,
    pub(crate) cgroup: MemoryCgroup,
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
    /// The inode number.
    pub(crate) id: u64,
    pub(crate) family: u16,
    /// It has a TCP socket, or gets one when asked for it.
    pub(crate) adopted: bool,
    pub(crate) owner: Arc<Owner>,
    #[pin]
    pub(crate) pollers: WaitQueue,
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
