// SPDX-License-Identifier: GPL-2.0

//! Reads the IPsec policies of a network namespace.

use super::c;
use crate::{
    abstractions::os::task::Net,
    protocol::{
        endpoint::{
            address::AF_INET,
            ipsec::{Lookup, Policy, Selector},
        },
        subnet::Subnet,
    },
};
use core::{
    net::{IpAddr, SocketAddr},
    ptr,
};
use kernel::prelude::*;

const INBOUND: c_int = c::C_XFRM_POLICY_IN as c_int;
const OUTBOUND: c_int = c::C_XFRM_POLICY_OUT as c_int;

/// Whether a policy would protect or block TCP between these addresses, which are canonical.
pub(crate) fn restricts(net: &Net, local: SocketAddr, peer: SocketAddr) -> bool {
    /// # Safety
    ///
    /// To be called by `xfrm_policy_walk` only, with a `Lookup` as the cookie.
    unsafe extern "C" fn visit(
        policy: *mut c::xfrm_policy,
        direction: c_int,
        _: c_int,
        lookup: *mut c_void,
    ) -> c_int {
        // SAFETY: The walk's lock keeps the policy alive, and the cookie is borrowed for the walk.
        let (raw, lookup) = unsafe { (c::rdmafd_xfrm_read(policy), &mut *lookup.cast::<Lookup>()) };
        if let Some(policy) = convert(&raw, direction) {
            lookup.consider(&policy);
        }
        0
    }

    let mut lookup = Lookup::new(local, peer);
    // SAFETY: The namespace is alive, and `visit` is given the cookie that it expects.
    let [outbound, inbound] = unsafe {
        c::rdmafd_xfrm_walk(net.as_raw(), Some(visit), ptr::from_mut(&mut lookup).cast());
        [OUTBOUND, INBOUND].map(|way| c::rdmafd_xfrm_blocks_by_default(net.as_raw(), way))
    };
    lookup.restricts(outbound, inbound)
}

/// Returns `None` for a policy that is not the namespace's, or that cannot apply to local TCP.
fn convert(raw: &c::rdmafd_xfrm_policy, direction: c_int) -> Option<Policy> {
    let is_for_tcp = [0, c::SOL_TCP].contains(&raw.protocol.into());
    if !is_for_tcp || ![INBOUND, OUTBOUND].contains(&direction) {
        return None;
    }
    let selector = |end: &c::rdmafd_xfrm_end| {
        let ip = match (raw.family, end.address) {
            (AF_INET, [a, b, c, d, ..]) => IpAddr::from([a, b, c, d]),
            (_, bytes) => bytes.into(),
        };
        Some(Selector {
            subnet: Subnet::new(ip, end.prefix.into())?,
            port: u16::from_be(end.port),
            port_mask: u16::from_be(end.port_mask),
        })
    };
    Some(Policy {
        inbound: direction == INBOUND,
        source: selector(&raw.source)?,
        destination: selector(&raw.destination)?,
        priority: raw.priority,
        restricts: raw.blocks || raw.transforms != 0,
        conditional: raw.mark_mask != 0 || raw.interface != 0 || raw.if_id != 0 || raw.labelled,
    })
}
