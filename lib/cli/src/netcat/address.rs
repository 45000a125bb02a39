// SPDX-License-Identifier: MIT OR Apache-2.0

//! From the words on the command line to socket addresses.

use std::io;
use std::net::SocketAddr;

use dns_lookup::{getaddrinfo, AddrInfoHints};

use crate::error::{Error, Exit, Result};

/// A host and a port, by name or by number.
#[derive(Debug, PartialEq)]
pub struct Target<'a> {
    pub host: Option<&'a str>,
    pub port: &'a str,
}

impl<'a> Target<'a> {
    /// Takes `HOST PORT`, `HOST:PORT`, `[IPV6]:PORT` or `PORT`.
    pub fn parse(first: &'a str, second: Option<&'a str>) -> Result<Self> {
        let (host, port) = match (second, first.rsplit_once(':')) {
            (Some(port), _) => (first, port),
            (None, None) => ("", first),
            (None, Some((host, port))) if !host.contains(':') || host.ends_with(']') => {
                (host, port)
            }
            (None, Some(_)) => {
                let message =
                    format!("{first:?} has no port; write `ADDRESS PORT` or `[ADDRESS]:PORT`");
                return Err(Error::new(Exit::Usage, message));
            }
        };
        let bare = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let host = Some(bare.unwrap_or(host)).filter(|host| !host.is_empty());
        Ok(Self { host, port })
    }

    pub fn port_number(&self) -> Result<u16> {
        let is_name = self.port.contains(|c: char| c.is_ascii_alphabetic());
        let exit = if is_name { Exit::Address } else { Exit::Usage };
        rdmafd_settings::port(self.port).map_err(|problem| Error::new(exit, problem))
    }
}

/// The addresses of `host` in `family`, best first; never none.
pub fn resolve(host: &str, port: u16, family: libc::c_int) -> Result<Vec<SocketAddr>> {
    let unknown = |why: &dyn std::fmt::Display| {
        let message =
            format!("cannot resolve {host:?}: {why}; check the name, or give an IP address");
        Error::new(Exit::Address, message)
    };
    match look_up(host, port, family) {
        Ok(found) if found.is_empty() => Err(unknown(&"it has no address")),
        Ok(found) => Ok(found),
        Err(error) => Err(unknown(&error)),
    }
}

fn look_up(host: &str, port: u16, family: libc::c_int) -> io::Result<Vec<SocketAddr>> {
    let hints = AddrInfoHints {
        socktype: libc::SOCK_STREAM,
        address: family,
        ..AddrInfoHints::default()
    };
    let found = getaddrinfo(Some(host), Some(&port.to_string()), Some(hints))?;
    Ok(found.flatten().map(|info| info.sockaddr).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_target() {
        for (first, second, host, port) in [
            ("80", None, None, "80"),
            (":http", None, None, "http"),
            ("name", Some("80"), Some("name"), "80"),
            ("name:80", None, Some("name"), "80"),
            ("2001:db8::1", Some("80"), Some("2001:db8::1"), "80"),
            ("[2001:db8::1]", Some("80"), Some("2001:db8::1"), "80"),
            ("[fe80::1%eth0]:80", None, Some("fe80::1%eth0"), "80"),
        ] {
            assert_eq!(Target::parse(first, second).unwrap(), Target { host, port });
        }
    }

    #[test]
    fn the_end_of_an_ipv6_address_is_no_port() {
        assert!(Target::parse("2001:db8::1", None).is_err());
        assert!(Target::parse("[2001:db8::1]", None).is_err());
    }

    #[test]
    fn ports_do_not_wrap() {
        for port in ["65536", "-1", "", "8 0", "192.0.2.1"] {
            assert!(Target { host: None, port }.port_number().is_err(), "{port}");
        }
    }
}
