// SPDX-License-Identifier: MIT OR Apache-2.0

//! Conversions between the ABI's addresses and the standard library's.

use std::net::{SocketAddr, SocketAddrV6};

use crate::sys::rdmafd_address;
use crate::Family;

impl From<SocketAddr> for rdmafd_address {
    fn from(address: SocketAddr) -> Self {
        let mut raw = Self {
            family: Family::of(address) as u16,
            port: address.port().to_be(),
            ..Self::default()
        };
        match address {
            SocketAddr::V4(v4) => raw.bytes[..4].copy_from_slice(&v4.ip().octets()),
            SocketAddr::V6(v6) => (raw.bytes, raw.scope_id) = (v6.ip().octets(), v6.scope_id()),
        }
        raw
    }
}

impl rdmafd_address {
    /// The address, if there is one.
    pub fn get(&self) -> Option<SocketAddr> {
        let port = u16::from_be(self.port);
        let [a, b, c, d, ..] = self.bytes;
        Some(match Family::from_raw(self.family.into())? {
            Family::V4 => ([a, b, c, d], port).into(),
            Family::V6 => SocketAddrV6::new(self.bytes.into(), port, 0, self.scope_id).into(),
        })
    }
}
