// SPDX-License-Identifier: GPL-2.0

//! What every layer uses: owners and their quotas, options, failures, the listing and the ABI.

pub(crate) mod address;
pub(crate) mod direction;
pub(crate) mod failure;
pub(crate) mod identity;
pub(crate) mod options;
pub(crate) mod queues;
pub(crate) mod quota;
pub(crate) mod registry;
pub(crate) mod uapi;

use kernel::prelude::*;

/// Fails with `EINVAL` unless `holds`.
pub(crate) fn check(holds: bool) -> Result {
    holds.then_some(()).ok_or(EINVAL)
}
