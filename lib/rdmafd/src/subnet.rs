// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's [`Subnet`], with its forms in text and in the ABI.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::{fmt, io};

use crate::sys::rdmafd_subnet;

mod range;

pub use range::Subnet;

impl From<Subnet> for rdmafd_subnet {
    fn from(subnet: Subnet) -> Self {
        Self {
            address: SocketAddr::new(subnet.address, 0).into(),
            prefix: subnet.prefix.into(),
            reserved: 0,
        }
    }
}

impl FromStr for Subnet {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let parse = || {
            let (address, prefix) = text
                .split_once('/')
                .map_or((text, None), |(a, p)| (a, Some(p)));
            let address: IpAddr = address.parse().ok()?;
            let bits = if address.is_ipv4() { 32 } else { 128 };
            Self::new(address, prefix.map_or(Ok(bits), str::parse).ok()?)
        };
        parse().ok_or_else(|| {
            let examples = "192.0.2.0/24, 2001:db8::/32 or 192.0.2.7";
            let message = format!("'{text}' is not a subnet, such as {examples}");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        })
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contains_what_its_text_says() {
        for (subnet, inside, outside) in [
            ("192.0.2.0/25", "192.0.2.127", "192.0.2.128"),
            ("192.0.2.7", "::ffff:192.0.2.7", "192.0.2.6"),
            ("0.0.0.0/0", "203.0.113.1", "2001:db8::1"),
            ("::/0", "2001:db8::1", "192.0.2.1"),
            ("::/0", "::1", "::ffff:192.0.2.1"),
            ("::ffff:192.0.2.0/120", "192.0.2.1", "192.0.3.1"),
            ("::ffff:0.0.0.0/96", "::ffff:192.0.2.1", "::1"),
            ("2001:db8::/32", "2001:db8:ffff::1", "2001:db9::1"),
        ] {
            let subnet: Subnet = subnet.parse().unwrap();
            assert!(subnet.contains(inside.parse().unwrap()), "{subnet}");
            assert!(!subnet.contains(outside.parse().unwrap()), "{subnet}");
        }
        for bad in ["", "192.0.2.0/33", "192.0.2.0/", "::/129", "example/8"] {
            assert!(bad.parse::<Subnet>().is_err(), "{bad}");
        }
    }
}
