// SPDX-License-Identifier: GPL-2.0

//! How a program holds an endpoint: the device, an endpoint's file, their ioctls, and tokens.

mod calls;
mod control;
mod fdinfo;
mod file;
mod ioctl;
mod messages;
mod operator;
mod tokens;

pub(crate) use tokens::{Tokens, TOKENS};

use crate::abstractions::os::misc;
use control::Control;
use kernel::prelude::*;

/// The ways into the driver, which are open until this is dropped.
pub(crate) struct Front {
    _device: Pin<KBox<misc::Registration<Control>>>,
}

impl Front {
    pub(crate) fn register() -> Result<Self> {
        Ok(Self {
            _device: KBox::pin_init(misc::Registration::new(c"rdmafd"), GFP_KERNEL)?,
        })
    }
}
