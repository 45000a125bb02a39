// SPDX-License-Identifier: GPL-2.0

//! Asks the network stack what it would do with a packet.

use super::{c, raw::KernelSocket};
use crate::{abstractions::os::task::Net, protocol::endpoint::port::TcpListener};
use core::{
    net::{IpAddr, SocketAddr},
    ptr::{self, NonNull},
};
use kernel::prelude::*;

/// The local address that `net` would use to reach `peer`, through `interface` unless that is zero.
pub(crate) fn route_source(net: &Net, peer: SocketAddr, interface: u32) -> Result<SocketAddr> {
    let socket = KernelSocket::new(net, peer, c::C_SOCK_DGRAM)?;
    if interface != 0 {
        // SAFETY: The option takes a plain `int`.
        unsafe { socket.set(c::SOL_SOCKET, c::SO_BINDTOIFINDEX, interface) }?;
    }
    // Connecting a datagram socket sends nothing.
    socket.connect(peer)?;
    socket.local_address()
}

/// The listener that a SYN from `peer` to `local` would reach, if it came in on `interface`.
pub(crate) fn tcp_listener(
    net: &Net,
    local: SocketAddr,
    peer: SocketAddr,
    interface: u32,
) -> Option<TcpListener> {
    let (net, interface) = (net.as_raw(), interface as c_int);
    let (from_port, port) = (peer.port().to_be(), local.port());
    let _rcu = kernel::sync::rcu::read_lock();
    // SAFETY: The namespace is alive, and the addresses outlive the calls, which need no packet.
    // The RCU read lock keeps the listener that they find alive.
    unsafe {
        let sk = match (peer.ip(), local.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let [from, to] = [from, to].map(|ip| ip.to_bits().to_be());
                c::rdmafd_inet_lookup_listener(net, from, from_port, to, port, interface)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                // An `in6_addr` is aligned as its words are.
                let [from, to] = [from, to].map(|ip| ip.to_bits().to_be());
                let [from, to] = [&from, &to].map(|bits| ptr::from_ref(bits).cast());
                c::rdmafd_inet6_lookup_listener(net, from, from_port, to, port, interface)
            }
            _ => return None,
        };
        let sk = NonNull::new(sk)?.as_ptr();
        // siw listens for rdma_cm with what passes for a process's socket, but has no file.
        let is_siw = !c::rdmafd_sk_is_kernels(sk) && !c::rdmafd_sk_has_file(sk);
        (!is_siw).then(|| TcpListener {
            user: c::rdmafd_sk_uid(sk).val,
            exact: !c::rdmafd_sk_is_wildcard(sk, local.is_ipv4()),
            on_interface: c::rdmafd_sk_bound_dev_if(sk) != 0,
        })
    }
}
