// SPDX-License-Identifier: GPL-2.0

//! The RDMA connection manager, verbs and DMA.

pub(crate) mod accounting;
pub(crate) mod address_watch;
pub(crate) mod cm;
pub(crate) mod completion_queue;
pub(crate) mod device;
pub(crate) mod dma;
pub(crate) mod inbox;
pub(crate) mod loan;
mod placeholder;
pub(crate) mod region;
pub(crate) mod stack;
pub(crate) mod verbs;

use super::c;
