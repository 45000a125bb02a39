// SPDX-License-Identifier: GPL-2.0

//! Finds the guards of a socket.

use super::{c, Socket};
use crate::protocol::endpoint::guard::Guard;

impl Socket {
    /// A check that TCP makes for this socket and that RDMA would bypass, if it has any.
    pub(crate) fn guard(&self) -> Option<Guard> {
        let (sk, _rcu) = (self.sk(), kernel::sync::rcu::read_lock());
        // SAFETY: The socket is a TCP socket and is alive, and the RCU read lock is held.
        let guards = unsafe {
            [
                (c::rdmafd_sk_has_filter(sk), Guard::Filter),
                (c::rdmafd_sk_has_reuseport_program(sk), Guard::Filter),
                (c::rdmafd_sk_min_ttl(sk) != 0, Guard::HopLimit),
                (c::rdmafd_sk_min_hopcount(sk) != 0, Guard::HopLimit),
                (c::rdmafd_sk_has_md5_key(sk), Guard::Signature),
                (c::rdmafd_sk_has_ao(sk), Guard::Signature),
                (c::rdmafd_sk_has_xfrm_policy(sk), Guard::Ipsec),
                (c::rdmafd_sk_in_repair(sk), Guard::Repair),
            ]
        };
        guards.iter().find(|(has, _)| *has).map(|(_, guard)| *guard)
    }
}
