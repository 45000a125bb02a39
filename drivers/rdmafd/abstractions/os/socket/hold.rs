// SPDX-License-Identifier: GPL-2.0

//! Holds a name in TCP's port space for an endpoint that uses RDMA.

use super::{c, raw::KernelSocket, Socket};
use crate::abstractions::os::task::{as_kernel, Net};
use core::net::SocketAddr;
use kernel::prelude::*;

/// A TCP socket that sends nothing, and exists only so that TCP counts its name as taken.
pub(crate) struct PortHold {
    _socket: KernelSocket,
    port: u16,
}

impl PortHold {
    fn new(socket: KernelSocket) -> Result<Self> {
        Ok(Self {
            port: socket.local_address()?.port(),
            _socket: socket,
        })
    }

    /// Lets TCP pick a free port at `address`, which has none.
    ///
    /// TCP will not pick it again, but a socket with `SO_REUSEADDR` may ask for it, as iWARP's does.
    pub(crate) fn any(net: &Net, address: SocketAddr, v6only: bool) -> Result<Self> {
        let socket = KernelSocket::new(net, address, c::C_SOCK_STREAM)?;
        // SAFETY: Both options take a plain `int`.
        unsafe {
            if address.is_ipv6() {
                socket.set(c::SOL_IPV6, c::IPV6_V6ONLY, v6only.into())?;
            }
            socket.bind(address)?;
            socket.set(c::SOL_SOCKET, c::SO_REUSEADDR, 1)?;
        }
        Self::new(socket)
    }

    /// Takes the name that a TCP connection from `local` to `peer` would have. If `local` has no
    /// port, TCP picks one that is free for this peer, as it would for the socket `like`.
    ///
    /// If `local` has a port, the caller must have the right to it already.
    pub(crate) fn connection(
        net: &Net,
        local: SocketAddr,
        peer: SocketAddr,
        like: Option<&Socket>,
    ) -> Result<Self> {
        let socket = KernelSocket::new(net, local, c::C_SOCK_STREAM)?;
        // SAFETY: `like` is alive, and each of these options takes a plain `int`.
        as_kernel(|| unsafe {
            // In repair mode a socket may bind to any port, and connects and closes in silence.
            socket.set(c::SOL_TCP, c::TCP_REPAIR, 1)?;
            socket.set(c::SOL_IP, c::IP_BIND_ADDRESS_NO_PORT, 1)?;
            socket.bind(local)?;
            let reuse = like.is_some_and(|like| c::rdmafd_sk_reuse(like.sk()));
            socket.set(c::SOL_SOCKET, c::SO_REUSEADDR, reuse.into())?;
            let Some(like) = like else {
                return Ok(());
            };
            socket.set(c::SOL_SOCKET, c::SO_REUSEPORT, like.reuses_port().into())?;
            let range = c::rdmafd_sk_local_port_range(like.sk());
            socket.set(c::SOL_IP, c::IP_LOCAL_PORT_RANGE, range)
        })?;
        socket.connect(peer)?;
        Self::new(socket)
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }
}
