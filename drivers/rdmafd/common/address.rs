// SPDX-License-Identifier: GPL-2.0

//! Addresses as the ABI writes them, and as rdma_cm knows them.

use crate::{
    abstractions::os::address::{family, AF_INET, AF_INET6},
    common::{check, uapi},
};
use core::net::{IpAddr, SocketAddr, SocketAddrV6};
use kernel::prelude::*;
use zerocopy::FromZeros;

pub(crate) fn decode(raw: &uapi::rdmafd_address) -> Result<SocketAddr> {
    let port = u16::from_be(raw.port);
    match (raw.family, raw.bytes) {
        (AF_INET, [a, b, c, d, rest @ ..]) => {
            check(rest == [0; 12] && raw.scope_id == 0)?;
            Ok(([a, b, c, d], port).into())
        }
        (AF_INET6, bytes) => Ok(SocketAddrV6::new(bytes.into(), port, 0, raw.scope_id).into()),
        _ => Err(EAFNOSUPPORT),
    }
}

pub(crate) fn encode(address: SocketAddr) -> uapi::rdmafd_address {
    let mut raw = uapi::rdmafd_address::new_zeroed();
    raw.family = family(&address);
    raw.port = address.port().to_be();
    match address {
        SocketAddr::V4(address) => raw.bytes[..4].copy_from_slice(&address.ip().octets()),
        SocketAddr::V6(address) => {
            raw.bytes = address.ip().octets();
            raw.scope_id = address.scope_id();
        }
    }
    raw
}

/// Turns an IPv4-mapped address into the IPv4 one, which is how rdma_cm knows it.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(v4) => (v4, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}
