// SPDX-License-Identifier: GPL-2.0

//! Describes an endpoint, to `RDMAFD_IOC_STATUS`, the listing and `/proc/PID/fdinfo`.

use super::{Carrier, Endpoint, Role};
use crate::{
    abstractions::os::socket::Socket,
    common::{
        registry::Listed,
        uapi::{self, rdmafd_status},
    },
};
use core::net::SocketAddr;
use kernel::{prelude::*, seq_file::SeqFile, seq_print};
use zerocopy::FromZeros;

impl Endpoint {
    pub(super) fn status(&self) -> rdmafd_status {
        match self.carrier() {
            Carrier::Rdma(connection) => connection.status(),
            _ => self.own_status(),
        }
    }

    /// The status of an endpoint that has no connection.
    fn own_status(&self) -> rdmafd_status {
        let mut status = self.identity.status();
        status.held = uapi::RDMAFD_HELD_FILE;
        let present = |address: Result<SocketAddr>| {
            address.map_or(FromZeros::new_zeroed(), |known| {
                self.identity.present(known)
            })
        };
        (status.local, status.peer) = (present(self.local_address()), present(self.peer_address()));

        let state = self.lock();
        if let (Role::Idle, Some(failure)) = (&state.role, state.setback) {
            failure.describe(&mut status);
        }
        status.state = match &state.role {
            Role::Idle | Role::Stream { .. } if status.local.port == 0 => uapi::RDMAFD_STATE_IDLE,
            Role::Idle | Role::Stream { .. } => uapi::RDMAFD_STATE_BOUND,
            Role::Bound(binding) => {
                binding.describe(&mut status);
                uapi::RDMAFD_STATE_BOUND
            }
            Role::Listening {
                listener, binding, ..
            } => {
                listener.describe(&mut status);
                match binding {
                    Ok(binding) => binding.describe(&mut status),
                    Err(failure) => failure.describe(&mut status),
                }
                if status.failure == uapi::RDMAFD_FAILURE_NONE {
                    status.transports |= uapi::RDMAFD_TRANSPORT_RDMA;
                }
                if state.socket.as_ref().is_some_and(Socket::is_listening) {
                    status.transports |= uapi::RDMAFD_TRANSPORT_TCP;
                }
                uapi::RDMAFD_STATE_LISTENING
            }
            Role::Tcp(why) => {
                why.describe(&mut status);
                status.transports = uapi::RDMAFD_TRANSPORT_TCP;
                uapi::RDMAFD_STATE_TCP
            }
        };
        status
    }

    pub(super) fn print_status(&self, out: &SeqFile) {
        let status = self.status();
        seq_print!(out, "rdmafd-state:\t{}\n", state_name(status.state));
        for (name, way) in ["send", "receive"].into_iter().zip(status.directions) {
            let path = if way.path == uapi::RDMAFD_PATH_FAST {
                "fast"
            } else {
                "kernel"
            };
            seq_print!(out, "rdmafd-{}-path:\t{}\n", name, path);
            seq_print!(out, "rdmafd-{}-cause:\t{}\n", name, cause_name(way.cause));
            seq_print!(out, "rdmafd-{}-fast-bytes:\t{}\n", name, way.fast_bytes);
            seq_print!(out, "rdmafd-{}-kernel-bytes:\t{}\n", name, way.kernel_bytes);
            seq_print!(out, "rdmafd-{}-migrations:\t{}\n", name, way.migrations);
        }
    }
}

impl Listed for Endpoint {
    fn listing(&self) -> Option<rdmafd_status> {
        // A connection has an entry of its own, since it may outlast the endpoint.
        (!matches!(self.carrier(), Carrier::Rdma(_))).then(|| self.own_status())
    }
}

fn state_name(state: u32) -> &'static str {
    match state {
        uapi::RDMAFD_STATE_BOUND => "bound",
        uapi::RDMAFD_STATE_LISTENING => "listening",
        uapi::RDMAFD_STATE_CONNECTING => "connecting",
        uapi::RDMAFD_STATE_CONNECTED => "connected",
        uapi::RDMAFD_STATE_CLOSED => "closed",
        uapi::RDMAFD_STATE_FAILED => "failed",
        uapi::RDMAFD_STATE_TCP => "tcp",
        _ => "idle",
    }
}

fn cause_name(cause: u32) -> &'static str {
    match cause {
        uapi::RDMAFD_CAUSE_READ => "read",
        uapi::RDMAFD_CAUSE_WRITE => "write",
        uapi::RDMAFD_CAUSE_SPLICE => "splice",
        uapi::RDMAFD_CAUSE_FSTAT => "fstat",
        uapi::RDMAFD_CAUSE_CLOSE => "close",
        uapi::RDMAFD_CAUSE_EXPORT => "export",
        uapi::RDMAFD_CAUSE_SHUTDOWN => "shutdown",
        uapi::RDMAFD_CAUSE_BUFFER => "buffer",
        uapi::RDMAFD_CAUSE_ERROR => "error",
        uapi::RDMAFD_CAUSE_REQUEST => "request",
        uapi::RDMAFD_CAUSE_DUP => "dup",
        uapi::RDMAFD_CAUSE_FORK => "fork",
        uapi::RDMAFD_CAUSE_PASS => "pass",
        _ => "none",
    }
}
