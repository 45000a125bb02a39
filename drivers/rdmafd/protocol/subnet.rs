// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ranges of peers that a listener allows.

use core::net::IpAddr;

/// The addresses that share a prefix. IPv4 counts as the IPv4-mapped part of IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    bits: u128,
    mask: u128,
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Subnet {
    /// Returns `None` if `prefix` is longer than the address.
    pub fn new(address: IpAddr, prefix: u32) -> Option<Self> {
        let length: u32 = if address.is_ipv4() { 32 } else { 128 };
        let mask = u128::MAX.checked_shl(length.checked_sub(prefix)?);
        Some(Self {
            bits: bits(address),
            mask: mask.unwrap_or(0),
        })
    }

    /// Whether `address` is in the range.
    pub fn contains(&self, address: IpAddr) -> bool {
        (bits(address) ^ self.bits) & self.mask == 0
    }
}
