// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ranges of addresses.
//!
//! The module and the library both compile this file, so it depends on nothing else.

use core::net::IpAddr;

/// How many bits of an IPv4-mapped address come before the IPv4 one.
const MAPPED_PREFIX: u8 = 96;

/// A range of addresses, written as `192.0.2.0/24`, `2001:db8::/32` or `192.0.2.7`.
///
/// As in a firewall, a range is of one family, so `::/0` holds no IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    /// An address in the range.
    pub address: IpAddr,
    /// How many leading bits must match.
    pub prefix: u8,
}

impl Subnet {
    /// Returns `None` if `prefix` is longer than the address.
    pub fn new(address: IpAddr, prefix: u32) -> Option<Self> {
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let prefix = u8::try_from(prefix).ok().filter(|&prefix| prefix <= bits)?;
        Some(Self { address, prefix })
    }

    /// Whether `address` is in the range. An IPv4-mapped address or range counts as the IPv4 one.
    pub fn contains(&self, address: IpAddr) -> bool {
        let matching = match (self.address, address.to_canonical()) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V4(b)) if self.prefix >= MAPPED_PREFIX => {
                (a.to_bits() ^ b.to_ipv6_mapped().to_bits()).leading_zeros()
            }
            _ => return false,
        };
        matching >= self.prefix.into()
    }
}
