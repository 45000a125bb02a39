// SPDX-License-Identifier: MIT OR Apache-2.0

//! The TCP options of `std::net` that change nothing over RDMA.
//!
//! RDMA delays neither small writes nor acknowledgements, and its packets take their time to live
//! from the route. Programs set these options and read them back all the same, so their values are
//! kept here. An endpoint that has adopted a socket keeps them in that.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::{array, fs};

use crate::error::{Errno, Result};
use crate::Endpoint;

/// The value of an option that has not been set. `IP_TTL` gives it the same meaning.
const UNSET: c_int = -1;

#[derive(Clone, Copy)]
pub(crate) enum Setting {
    NoDelay,
    QuickAck,
    Ttl,
}

impl Setting {
    fn level_and_name(self) -> (c_int, c_int) {
        match self {
            Self::NoDelay => (libc::IPPROTO_TCP, libc::TCP_NODELAY),
            Self::QuickAck => (libc::IPPROTO_TCP, libc::TCP_QUICKACK),
            Self::Ttl => (libc::IPPROTO_IP, libc::IP_TTL),
        }
    }

    fn takes(self, value: c_int) -> bool {
        !matches!(self, Self::Ttl) || matches!(value, UNSET | 1..=255)
    }

    /// What a new TCP socket would report.
    fn default_value(self) -> c_int {
        match self {
            Self::NoDelay => 0,
            Self::QuickAck => 1,
            Self::Ttl => fs::read_to_string("/proc/sys/net/ipv4/ip_default_ttl")
                .ok()
                .and_then(|text| text.trim().parse().ok())
                .unwrap_or(64),
        }
    }
}

/// The value of each [`Setting`], for one listener or stream.
#[derive(Debug)]
pub(crate) struct Tuning([AtomicI32; 3]);

impl Tuning {
    pub(crate) fn set(&self, endpoint: Endpoint<'_>, setting: Setting, value: c_int) -> Result<()> {
        let (level, name) = setting.level_and_name();
        let (pointer, length) = ((&raw const value).cast(), size_of::<c_int>() as _);
        // SAFETY: these options only read an `int`.
        match unsafe { endpoint.setsockopt(level, name, pointer, length) } {
            Err(Errno(libc::ENOTSOCK)) if setting.takes(value) => {
                self.0[setting as usize].store(value, Relaxed);
                Ok(())
            }
            Err(Errno(libc::ENOTSOCK)) => Err(Errno(libc::EINVAL)),
            result => result,
        }
    }

    pub(crate) fn get(&self, endpoint: Endpoint<'_>, setting: Setting) -> Result<c_int> {
        let (level, name) = setting.level_and_name();
        let (mut value, mut length): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
        // SAFETY: `value` has `length` bytes.
        match unsafe { endpoint.getsockopt(level, name, (&raw mut value).cast(), &mut length) } {
            Err(Errno(libc::ENOTSOCK)) => Ok(match self.0[setting as usize].load(Relaxed) {
                UNSET => setting.default_value(),
                value => value,
            }),
            result => result.map(|()| value),
        }
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self(array::from_fn(|_| UNSET.into()))
    }
}

impl Clone for Tuning {
    fn clone(&self) -> Self {
        Self(self.0.each_ref().map(|value| value.load(Relaxed).into()))
    }
}
