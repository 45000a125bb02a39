// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names the listeners of this network namespace that RDMA clients cannot reach.

use rdmafd::status::{Failure, State, Status};
use rdmafd::Device;

use super::Finding;
use super::Verdict::Warning;

pub fn check(device: &Device) -> Vec<Finding> {
    let endpoints = device.list().unwrap_or_default();
    let is_unserved =
        |status: &&Status| status.state == State::Listening && !status.transports.rdma;
    let unserved = endpoints.iter().filter(is_unserved);
    unserved.filter_map(explain).collect()
}

fn explain(listener: &Status) -> Option<Finding> {
    let reason = listener.reason();
    let why = match listener.failure {
        // The first two are what their owners chose, and the last has a finding of its own.
        Failure::Loopback | Failure::Disabled | Failure::Draining => return None,
        Failure::NoDevice => "no RDMA device has its address or its interface yet".into(),
        Failure::Local if listener.failure_code == libc::EADDRINUSE as u32 => {
            "another listener has the port; see `rdmafd ls`, `ss -ltnp` and `rdma resource show cm_id`"
                .into()
        }
        Failure::Local if listener.failure_code == libc::EADDRNOTAVAIL as u32 => {
            "this host does not have its address yet".into()
        }
        _ => reason.to_string(),
    };
    let (address, id) = (listener.local?, listener.id);
    Some(Warning.saying(format!(
        "the listener on {address} (ID {id} in `rdmafd ls`) gets no RDMA clients: {why}"
    )))
}
