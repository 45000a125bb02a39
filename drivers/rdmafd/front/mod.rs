// SPDX-License-Identifier: GPL-2.0

//! How a program reaches the driver: the device, its ioctls and tokens.

pub(crate) mod control;
pub(crate) mod ioctl;
pub(crate) mod tokens;
