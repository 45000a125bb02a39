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

pub(crate) use control::Control;
pub(crate) use tokens::{Tokens, TOKENS};
