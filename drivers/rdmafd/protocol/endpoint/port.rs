// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who may bind to a port, and which of its listeners gets a request. The rules are TCP's.

use super::super::{errno::EACCES, Result};
use core::net::{IpAddr, SocketAddr};

/// Binding to a lower port needs a privilege.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// The id of root in the initial user namespace.
const ROOT: u32 = 0;

/// Fails unless the caller may bind to `port`, where zero asks for any.
pub fn check_privilege(port: u16, is_privileged: impl FnOnce() -> bool) -> Result {
    let allowed = port == 0 || port >= FIRST_UNPRIVILEGED_PORT || is_privileged();
    allowed.then_some(()).ok_or(EACCES)
}

/// A set of local addresses: one address, all those of a family, or all.
///
/// If two sets have an address in common, then one of them contains the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    address: SocketAddr,
    dual_stack: bool,
}

impl Scope {
    /// The addresses that a bind to `address`, which is canonical, stands for.
    pub fn new(mut address: SocketAddr, v6only: bool) -> Self {
        if let SocketAddr::V6(v6) = &mut address {
            if !v6.ip().is_unicast_link_local() {
                v6.set_scope_id(0);
            }
        }
        Self {
            address,
            dual_stack: address.is_ipv6() && address.ip().is_unspecified() && !v6only,
        }
    }

    /// The address and the port to bind to.
    pub fn address(self) -> SocketAddr {
        self.address
    }

    /// Whether it has the addresses of both families.
    pub fn is_dual_stack(self) -> bool {
        self.dual_stack
    }

    /// Whether it is a single address.
    pub fn is_exact(self) -> bool {
        !self.address.ip().is_unspecified()
    }

    /// Whether it has every address of `other`.
    pub fn contains(self, other: Self) -> bool {
        if self.is_exact() {
            return self == other;
        }
        self.dual_stack || (!other.dual_stack && self.address.is_ipv4() == other.address.is_ipv4())
    }

    /// Whether the two have an address in common. rdma_cm cannot bind an id to each of them then.
    pub fn overlaps(self, other: Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

/// A request for a connection, as it reached this host.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The address that it is for, which is canonical.
    pub local: SocketAddr,
    /// The address that it is from, which is canonical.
    pub peer: SocketAddr,
    /// The index of the interface that it came in on.
    pub interface: u32,
    /// It came over iWARP, for which rdma_cm reports only the interface that has `local`.
    pub iwarp: bool,
}

/// The TCP listener that a SYN for some address would reach.
#[derive(Clone, Copy, Debug)]
pub struct TcpListener {
    /// Its owner, as the initial user namespace numbers users.
    pub user: u32,
    /// It is bound to one address.
    pub exact: bool,
    /// It is bound to an interface.
    pub on_interface: bool,
}

/// What one endpoint asks of a port.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// The addresses that it is bound to.
    pub scope: Scope,
    /// The index of the interface that it is bound to, or zero.
    pub interface: u32,
    /// Its owner, as the initial user namespace numbers users.
    pub user: u32,
    /// It has `SO_REUSEPORT`.
    pub reuse_port: bool,
    /// Its adopted socket listens, so TCP has granted it the same claim.
    pub on_tcp: bool,
}

impl Claim {
    /// Whether the later of the two claims must fail with `EADDRINUSE`.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let apart =
            self.interface != 0 && other.interface != 0 && self.interface != other.interface;
        let shared = self.reuse_port && other.reuse_port && self.user == other.user;
        let both_granted = self.on_tcp && other.on_tcp;
        self.scope.overlaps(other.scope) && !(apart || shared || both_granted)
    }

    /// Whether the clients that TCP would give to `tcp` must be left to it.
    ///
    /// A port that another user listens on is that user's, whichever came first; only root may
    /// serve it over RDMA as well. And a socket that listens on both transports must not get a
    /// client over RDMA that TCP would give to a closer match.
    pub fn yields_to(&self, tcp: TcpListener) -> bool {
        let foreign = tcp.user != self.user && self.user != ROOT;
        let closer = (tcp.exact, tcp.on_interface) > (self.scope.is_exact(), self.interface != 0);
        foreign || (self.on_tcp && closer)
    }

    /// How closely it matches a request, if it does. An address counts for more than an interface,
    /// and an interface for more than a family.
    fn rank(&self, arrival: &Arrival) -> Option<(bool, bool, bool)> {
        let port = self.scope.address.port();
        let local = match arrival.local.ip() {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => core::net::SocketAddrV6::new(ip, port, 0, arrival.interface).into(),
        };
        let on_interface = self.interface == arrival.interface && !arrival.iwarp;
        let matches = self.scope.contains(Scope::new(local, true));
        (matches && (self.interface == 0 || on_interface)).then_some((
            self.scope.is_exact(),
            self.interface != 0,
            !self.scope.dual_stack,
        ))
    }
}

/// Chooses the listener for a request: the closest match, or of several the one whose `turn` it is.
pub fn select<T>(
    listeners: impl Iterator<Item = (Claim, T)> + Clone,
    arrival: &Arrival,
    turn: usize,
) -> Option<(Claim, T)> {
    let ranks = listeners.clone().map(|(claim, _)| claim.rank(arrival));
    let best = ranks.max().flatten()?;
    let mut closest = listeners.filter(|(claim, _)| claim.rank(arrival) == Some(best));
    let count = closest.clone().count();
    closest.nth(turn.checked_rem(count)?)
}
