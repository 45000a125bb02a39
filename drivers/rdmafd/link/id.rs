// SPDX-License-Identifier: GPL-2.0

//! Prepares an rdma_cm id as an endpoint's options ask.

use crate::{
    abstractions::{
        os::{socket, task::Net},
        rdma::cm,
    },
    common::options::{micros, Options},
};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};

/// How often to pick a port before giving up on finding one that TCP has free.
const PORT_TRIES: usize = 32;

/// Makes an id that is bound to `address`, and returns it with the port that it got.
pub(crate) fn bind<H: cm::Handler>(
    options: &Options,
    net: &Net,
    handler: &Arc<H>,
    address: SocketAddr,
) -> Result<(cm::Id, SocketAddr)> {
    for _ in 0..PORT_TRIES {
        let mut id = cm::Id::new(net, handler.clone())?;
        if options.allow_tcp() {
            id.exclude_iwarp()?;
        }
        // rdma_cm would apply it to IPv4 as well, and so let that wildcard claim both families.
        if let Some(only) = options.v6only.filter(|_| address.is_ipv6()) {
            id.set_v6only(only)?;
        }
        let bound = id.bind(address)?;
        // iWARP needs the TCP port too, which rdma_cm does not think of when it picks one. A
        // wildcard has no device yet, and may come to have such a one.
        let picked = address.port() == 0 && !options.allow_tcp();
        let iwarp = picked && id.device().map_or(true, |device| device.is_iwarp());
        if !(iwarp && socket::is_taken_by_tcp(net, bound)) {
            return Ok((id, bound));
        }
    }
    Err(EADDRINUSE)
}

/// Applies what must be set before an id resolves its route, listens or accepts.
pub(crate) fn tune(options: &Options, id: &cm::Id) -> Result {
    if let Some(class) = options.traffic_class {
        id.set_traffic_class(class);
    }
    // The device sends a packet seven times, and waits about 4 µs times a power of two each
    // time. The default power suits any shorter timeout, which our own timer then enforces.
    const DEFAULT_EXPONENT: u32 = 17;
    let per_try = options.peer_timeout.map_or(0, micros) / 7 / 4;
    let exponent = per_try.next_power_of_two().trailing_zeros();
    if exponent > DEFAULT_EXPONENT {
        id.set_ack_timeout(exponent.min(31) as u8)?;
    }
    Ok(())
}
