// SPDX-License-Identifier: MIT OR Apache-2.0

//! Rules that choose a transport by a server's address and port.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use rdmafd::Subnet;

use crate::value;

/// What may carry a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// RDMA where it works, and otherwise TCP.
    Auto,
    /// RDMA or nothing.
    Rdma,
    /// TCP, without trying RDMA.
    Tcp,
}

/// A rule, written `TRANSPORT=SUBNET[:PORT[-PORT]]`.
#[derive(Clone, Debug)]
pub struct Rule {
    transport: Transport,
    subnet: Option<Subnet>,
    ports: RangeInclusive<u16>,
}

impl Rule {
    /// What it chooses.
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// Whether it applies to `server`. An IPv4-mapped address counts as IPv4.
    pub fn matches(&self, server: SocketAddr) -> bool {
        let address = server.ip().to_canonical();
        self.ports.contains(&server.port())
            && self.subnet.is_none_or(|subnet| subnet.contains(address))
    }
}

/// Separates a subnet from its ports. An IPv6 subnet needs brackets to have any.
fn split(target: &str) -> (&str, Option<&str>) {
    let bracketed = target.strip_prefix('[').and_then(|t| t.split_once(']'));
    match (bracketed, target.split_once(':')) {
        (Some((subnet, "")), _) => (subnet, None),
        (Some((subnet, rest)), _) if rest.starts_with(':') => (subnet, Some(&rest[1..])),
        (None, Some((subnet, ports))) if !ports.contains(':') => (subnet, Some(ports)),
        _ => (target, None),
    }
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(format!(
            "'{text}' is not a port or a range, such as 22 or 5000-5999"
        )),
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (transport, target) = match text.split_once('=') {
            Some(("auto", target)) => (Transport::Auto, target),
            Some(("rdma", target)) => (Transport::Rdma, target),
            Some(("tcp", target)) => (Transport::Tcp, target),
            _ => return Err("a rule starts with auto=, rdma= or tcp=, as in tcp=*:22".into()),
        };
        let (subnet, range) = split(target);
        Ok(Self {
            transport,
            subnet: (subnet != "*").then(|| value::subnet(subnet)).transpose()?,
            ports: range.map_or(Ok(0..=u16::MAX), ports)?,
        })
    }
}
