// SPDX-License-Identifier: MIT OR Apache-2.0

//! Settings that are applied before an endpoint binds or connects.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use crate::endpoint::microseconds;
use crate::{sys, Device, Endpoint, Errno, Family, Listener, Opt, Stream, Subnet};

/// Makes listeners and streams with other settings than the defaults.
///
/// An accepted stream starts with the settings of its listener.
///
/// ```no_run
/// let stream = rdmafd::Options::new()
///     .traffic_class(26 << 2)
///     .receive_ring(2 << 20)
///     .connect("192.0.2.2:7471")?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options {
    values: Vec<(Opt, u64)>,
    allowed: Vec<Subnet>,
    backlog: Option<u32>,
    source: Option<SocketAddr>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets any option. A bad value shows when an endpoint is made.
    pub fn set(&mut self, option: Opt, value: u64) -> &mut Self {
        self.values.retain(|&(other, _)| other != option);
        self.values.push((option, value));
        self
    }

    /// The size to which the send ring may grow: 512 KiB by default, and 2 MiB at most.
    pub fn send_ring(&mut self, bytes: usize) -> &mut Self {
        self.set(Opt::SendRing, bytes as u64)
    }

    /// The size to which the receive ring may grow: 512 KiB by default, and 2 MiB at most.
    pub fn receive_ring(&mut self, bytes: usize) -> &mut Self {
        self.set(Opt::ReceiveRing, bytes as u64)
    }

    /// How long the handshake with each address may take: 30 s by default.
    pub fn connect_timeout(&mut self, time: Duration) -> &mut Self {
        self.set(Opt::ConnectTimeout, microseconds(time).max(1))
    }

    /// The silence after which the peer is probed: 30 s by default. `None` never probes.
    pub fn keepalive(&mut self, time: Option<Duration>) -> &mut Self {
        self.set(
            Opt::Keepalive,
            time.map_or(0, |time| microseconds(time).max(1)),
        )
    }

    /// How long data or a probe may go unanswered before the connection fails.
    pub fn peer_timeout(&mut self, time: Duration) -> &mut Self {
        self.set(Opt::PeerTimeout, microseconds(time))
    }

    /// How long the flush after the last close may stall: 15 min by default. Zero resets.
    pub fn linger(&mut self, time: Duration) -> &mut Self {
        self.set(Opt::Linger, microseconds(time))
    }

    /// The longest that a blocking call polls before it sleeps; at most 10 ms.
    pub fn busy_poll(&mut self, time: Duration) -> &mut Self {
        self.set(Opt::BusyPoll, microseconds(time))
    }

    /// Lets a small write that follows a read wait for the next read or poll, which saves its system
    /// call. If neither comes, it leaves after `time`: at most 100 ms. Zero, the default, is off.
    pub fn lazy_kick(&mut self, time: Duration) -> &mut Self {
        self.set(Opt::LazyKick, microseconds(time))
    }

    /// The IP type-of-service byte, whose upper six bits are the DSCP. By default the host decides.
    pub fn traffic_class(&mut self, class: u8) -> &mut Self {
        self.set(Opt::TrafficClass, class.into())
    }

    /// Whether an IPv6 listener refuses IPv4 clients. By default the host decides.
    pub fn only_v6(&mut self, only: bool) -> &mut Self {
        self.set(Opt::V6Only, only.into())
    }

    /// Whether several listeners may share a port, as with `SO_REUSEPORT`.
    pub fn reuse_port(&mut self, reuse: bool) -> &mut Self {
        self.set(Opt::ReusePort, reuse.into())
    }

    /// How many connections may wait for `accept`: 4,096 by default and at most.
    pub fn backlog(&mut self, connections: u32) -> &mut Self {
        self.backlog = Some(connections);
        self
    }

    /// Adds to the peers that a listener takes. With none added, it takes all.
    pub fn allow(&mut self, subnet: Subnet) -> &mut Self {
        self.allowed.push(subnet);
        self
    }

    /// The address that a stream connects from.
    pub fn source(&mut self, address: SocketAddr) -> &mut Self {
        self.source = Some(address);
        self
    }

    /// Listens on the first of `addresses` that works.
    pub fn bind(&self, addresses: impl ToSocketAddrs) -> io::Result<Listener> {
        try_each(addresses, |address| {
            let fd = self.create(address, 0)?;
            let endpoint = Endpoint::new(fd.as_fd());
            if !self.allowed.is_empty() {
                endpoint.allow(&self.allowed)?;
            }
            endpoint
                .bind(address)
                .and_then(|()| endpoint.listen(self.backlog.unwrap_or(4096)))
                .map_err(|errno| errno.explain_bind(address))?;
            Ok(fd.into())
        })
    }

    /// Connects to the first of `addresses` that answers.
    pub fn connect(&self, addresses: impl ToSocketAddrs) -> io::Result<Stream> {
        try_each(addresses, |address| self.connect_with(address, 0))
    }

    /// Starts to connect, and returns a non-blocking stream at once.
    ///
    /// It polls writable when the handshake ends, and [`Stream::take_error`] then tells how.
    pub fn start_connect(&self, address: SocketAddr) -> io::Result<Stream> {
        self.connect_with(address, sys::RDMAFD_NONBLOCK)
    }

    fn connect_with(&self, address: SocketAddr, flags: u32) -> io::Result<Stream> {
        let fd = self.create(address, flags)?;
        let endpoint = Endpoint::new(fd.as_fd());
        if let Some(source) = self.source {
            endpoint
                .bind(source)
                .map_err(|errno| errno.explain_bind(source))?;
        }
        loop {
            match endpoint.connect(address) {
                Err(Errno(libc::EINTR)) => {}
                Ok(()) | Err(Errno(libc::EISCONN)) => break,
                Err(Errno(libc::EINPROGRESS)) if flags & sys::RDMAFD_NONBLOCK != 0 => break,
                Err(errno) => return Err(errno.explain_connect(address)),
            }
        }
        Ok(fd.into())
    }

    fn create(&self, address: SocketAddr, flags: u32) -> io::Result<OwnedFd> {
        let fd = Device::open()?.create(Family::of(address), flags | sys::RDMAFD_CLOEXEC)?;
        for &(option, value) in &self.values {
            if option == Opt::V6Only && address.is_ipv4() {
                continue;
            }
            Endpoint::new(fd.as_fd())
                .set_option(option, value)
                .map_err(|errno| {
                    errno.advise(format!(
                        "cannot set the option {option} to {value}: {errno}"
                    ))
                })?;
        }
        Ok(fd)
    }
}

/// Returns the first success of `attempt` on one of `addresses`, or else the last error.
fn try_each<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last = None;
    for address in addresses.to_socket_addrs()? {
        match attempt(address) {
            Ok(value) => return Ok(value),
            Err(error) => last = Some(error),
        }
    }
    Err(last.unwrap_or_else(no_address))
}

pub(crate) fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the name has no address")
}
