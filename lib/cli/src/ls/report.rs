// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `rdmafd ls` knows, in the shape of its JSON.
//!
//! Scripts depend on these names: add fields, and never change one. `docs/cli.md` describes them.

use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use rdmafd::status::{self, DirectionStatus, Info, State};
use rdmafd::{Family, Status};
use serde::Serialize;

use super::owners::Process;
use crate::text::harmless;

#[derive(Serialize)]
pub struct Report {
    pub endpoints: Vec<Endpoint>,
    /// Records of connections that failed, and that nothing holds any more.
    pub failures: Vec<Endpoint>,
    totals: Counters,
    memory: Memory,
}

#[derive(Serialize)]
struct Memory {
    used: u64,
    limit: u64,
    pinned: u64,
}

#[derive(Serialize)]
pub struct Endpoint {
    pub id: u64,
    pub state: &'static str,
    pub held_by: Vec<&'static str>,
    pub processes: Vec<Process>,
    pub uid: u32,
    family: Option<&'static str>,
    pub transports: Vec<&'static str>,
    pub local: Option<Address>,
    pub peer: Option<Address>,
    pub device: Option<String>,
    pub device_port: Option<u32>,
    pub qp_number: Option<u32>,
    pub queued: u32,
    pub backlog: u32,
    /// The name of an errno.
    pub error: Option<String>,
    pub failure: Option<Failure>,
    pub memory: u64,
    pub registered: u64,
    pub send: Direction,
    pub receive: Direction,
    counters: Counters,
}

#[derive(Serialize)]
pub struct Address {
    address: IpAddr,
    pub port: u16,
    scope_id: u32,
}

/// Why RDMA ended, or was not used.
#[derive(Serialize)]
pub struct Failure {
    pub kind: &'static str,
    code: u32,
    detail: i32,
    pub message: String,
}

#[derive(Serialize)]
pub struct Direction {
    pub path: &'static str,
    pub cause: &'static str,
    pub waiting: &'static str,
    pub queued: u64,
    pub cursor: u64,
    pub wire: u64,
    pub acknowledged: u64,
    pub credit: u32,
    pub ring_size: u32,
    pub in_flight: u32,
    pub holder_pid: Option<u32>,
    pub idle_seconds: f64,
    pub shut: bool,
    pub fast_bytes: u64,
    pub kernel_bytes: u64,
    pub migrations: u64,
    /// Only from the second listing of `--watch` on.
    pub recent: Option<Recent>,
}

/// What a direction has done since the previous listing.
#[derive(Serialize)]
pub struct Recent {
    pub seconds: f64,
    pub bytes: u64,
    pub migrations: u64,
}

macro_rules! counters {
    ($($name:ident)*) => {
        #[derive(Serialize)]
        struct Counters {
            $($name: u64,)*
        }

        impl From<&status::Counters> for Counters {
            fn from(counters: &status::Counters) -> Self {
                Self { $($name: counters.$name,)* }
            }
        }
    };
}

counters! {
    sent_bytes received_bytes fast_bytes kernel_bytes copied_bytes migrations work_requests
    completions interrupts wakeups connections fallbacks rejections protocol_errors
}

impl Report {
    pub fn new(info: &Info) -> Self {
        Self {
            endpoints: Vec::new(),
            failures: Vec::new(),
            totals: (&info.totals).into(),
            memory: Memory {
                used: info.memory_used,
                limit: info.memory_limit,
                pinned: info.pinned,
            },
        }
    }

    pub fn add(&mut self, endpoint: Endpoint) {
        if endpoint.held_by.is_empty() {
            self.failures.push(endpoint);
        } else {
            self.endpoints.push(endpoint);
        }
    }
}

impl Endpoint {
    pub fn new(status: &Status, processes: Vec<Process>) -> Self {
        let Status {
            held,
            transports,
            send,
            receive,
            ..
        } = status;
        Self {
            id: status.id,
            state: status.state.name(),
            held_by: names([
                ("file", held.file),
                ("token", held.token),
                ("backlog", held.backlog),
                ("closing", held.closing),
            ]),
            processes,
            uid: status.uid,
            family: status
                .family
                .map(|family| if family == Family::V4 { "ipv4" } else { "ipv6" }),
            transports: names([("rdma", transports.rdma), ("tcp", transports.tcp)]),
            local: status.local.map(Address::from),
            peer: status.peer.map(Address::from),
            device: status.device.as_ref().map(|name| harmless(name.as_bytes())),
            device_port: status.device.as_ref().map(|_| status.port),
            qp_number: status.qp_number,
            queued: status.queued,
            backlog: status.backlog,
            error: status
                .error
                .map(|errno| format!("{:?}", nix::Error::from_raw(errno.0))),
            failure: (status.failure != status::Failure::None).then(|| Failure {
                kind: status.failure.name(),
                code: status.failure_code,
                detail: status.failure_detail,
                message: status.reason().to_string(),
            }),
            memory: status.memory,
            registered: status.registered,
            send: Direction::new(send, send.cursor.saturating_sub(send.acknowledged)),
            receive: Direction::new(receive, receive.wire.saturating_sub(receive.cursor)),
            counters: (&status.counters).into(),
        }
    }

    pub fn is_listener(&self) -> bool {
        self.state == State::Listening.name()
    }

    /// Notes what has happened since the previous listing, in which it was `before` or absent.
    pub fn compare(&mut self, before: Option<&Status>, elapsed: Duration) {
        self.send
            .compare(before.map(|status| &status.send), elapsed);
        self.receive
            .compare(before.map(|status| &status.receive), elapsed);
    }
}

impl Direction {
    fn new(status: &DirectionStatus, queued: u64) -> Self {
        Self {
            path: status.path.name(),
            cause: status.cause.name(),
            waiting: status.waiting.name(),
            queued,
            cursor: status.cursor,
            wire: status.wire,
            acknowledged: status.acknowledged,
            credit: status.credit,
            ring_size: status.ring_size,
            in_flight: status.in_flight,
            holder_pid: status.holder_pid,
            idle_seconds: status.idle.as_secs_f64(),
            shut: status.shut,
            fast_bytes: status.fast_bytes,
            kernel_bytes: status.kernel_bytes,
            migrations: status.migrations,
            recent: None,
        }
    }

    fn compare(&mut self, before: Option<&DirectionStatus>, elapsed: Duration) {
        let (wire, migrations) = before.map_or((0, 0), |before| (before.wire, before.migrations));
        self.recent = Some(Recent {
            seconds: elapsed.as_secs_f64(),
            bytes: self.wire.saturating_sub(wire),
            migrations: self.migrations.saturating_sub(migrations),
        });
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let scope_id = match address {
            SocketAddr::V4(_) => 0,
            SocketAddr::V6(v6) => v6.scope_id(),
        };
        // So that both ends of an IPv4 connection to a dual-stack listener read the same.
        Self {
            address: address.ip().to_canonical(),
            port: address.port(),
            scope_id,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            IpAddr::V4(ip) => write!(f, "{ip}:{}", self.port),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, self.port, 0, self.scope_id).fmt(f),
        }
    }
}

/// The names of the flags that are set.
fn names<const N: usize>(flags: [(&'static str, bool); N]) -> Vec<&'static str> {
    flags
        .into_iter()
        .filter_map(|(name, set)| set.then_some(name))
        .collect()
}
