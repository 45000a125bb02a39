// SPDX-License-Identifier: MIT OR Apache-2.0

//! The TCP socket that checks and keeps an endpoint's socket options.
//!
//! An endpoint that the shim made has adopted one. One that the libraries made, and that the
//! program inherited, has none. A new socket then stands in for the length of a call.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;

use libc::{socklen_t, IPPROTO_TCP, SOL_SOCKET};
use rdmafd::{Direction, Endpoint, Errno, Opt};

use crate::raw::{self, syscall, Fd};
use crate::{process, Result};

pub const SECOND: u64 = 1_000_000;
/// The most seconds that `TCP_KEEPIDLE` takes.
const MAX_KEEPIDLE: u64 = 32767;
/// From <asm-generic/socket.h>. Bit 0 is for the send buffer, and bit 1 for the receive buffer.
const SO_BUF_LOCK: c_int = 72;

pub struct Store<'a> {
    pub endpoint: Endpoint<'a>,
    stand_in: Option<Fd>,
}

impl<'a> Store<'a> {
    /// The adopted socket. Calls on it give `ENOTSOCK` if the endpoint has none.
    pub fn adopted(endpoint: Endpoint<'a>) -> Self {
        let stand_in = None;
        Self { endpoint, stand_in }
    }

    /// Runs `action` on the adopted socket, or again on a stand-in if there proves to be none.
    pub fn with(endpoint: Endpoint<'a>, action: impl Fn(&Self) -> Result<()>) -> Result<()> {
        match action(&Self::adopted(endpoint)) {
            Err(Errno(libc::ENOTSOCK)) => action(&Self::stand_in(endpoint)?),
            result => result,
        }
    }

    /// A new socket, with those options that the endpoint keeps for itself.
    fn stand_in(endpoint: Endpoint<'a>) -> Result<Self> {
        process::check_unconfined()?;
        let stand_in = Some(raw::tcp_socket(endpoint.raw_status()?.family)?);
        let store = Self { endpoint, stand_in };
        for (option, name) in [
            (Opt::SendTimeout, libc::SO_SNDTIMEO),
            (Opt::ReceiveTimeout, libc::SO_RCVTIMEO),
        ] {
            let time = endpoint.option(option)?;
            let (tv_sec, tv_usec) = ((time / SECOND) as _, (time % SECOND) as _);
            store.put(SOL_SOCKET, name, libc::timeval { tv_sec, tv_usec })?;
        }
        let wait = endpoint.linger()?;
        let linger = libc::linger {
            l_onoff: wait.is_some().into(),
            l_linger: wait.map_or(0, |time| time.as_secs_f64().ceil() as c_int),
        };
        store.put(SOL_SOCKET, libc::SO_LINGER, linger)?;
        // Unset is -1 in both.
        let peek_offset = endpoint.option(Opt::PeekOffset)? as c_int;
        store.put(SOL_SOCKET, libc::SO_PEEK_OFF, peek_offset)?;
        let defer = endpoint.option(Opt::DeferAccept)?.div_ceil(SECOND);
        let idle = endpoint.option(Opt::Keepalive)?.div_ceil(SECOND);
        let timeout = endpoint.option(Opt::PeerTimeout)?.div_ceil(1000);
        let low_water = endpoint.option(Opt::ReceiveLowat)?;
        for (level, name, value) in [
            (SOL_SOCKET, libc::SO_KEEPALIVE, idle),
            (IPPROTO_TCP, libc::TCP_KEEPIDLE, idle.clamp(1, MAX_KEEPIDLE)),
            (IPPROTO_TCP, libc::TCP_USER_TIMEOUT, timeout),
            (SOL_SOCKET, libc::SO_RCVLOWAT, low_water),
            (IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, defer),
        ] {
            store.put(level, name, c_int::try_from(value).unwrap_or(c_int::MAX))?;
        }
        Ok(store)
    }

    /// # Safety
    ///
    /// As for setsockopt(2).
    pub unsafe fn set(
        &self,
        level: c_int,
        name: c_int,
        value: *const c_void,
        length: socklen_t,
    ) -> Result<()> {
        // SAFETY: By this function's contract.
        unsafe {
            match self.stand_in.as_ref().map(Fd::as_raw_fd) {
                Some(fd) => syscall!(SYS_setsockopt, fd, level, name, value, length).map(drop),
                None => self.endpoint.setsockopt(level, name, value, length),
            }
        }
    }

    /// # Safety
    ///
    /// As for getsockopt(2).
    pub unsafe fn get(
        &self,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        length: *mut socklen_t,
    ) -> Result<()> {
        // SAFETY: By this function's contract.
        unsafe {
            match self.stand_in.as_ref().map(Fd::as_raw_fd) {
                Some(fd) => syscall!(SYS_getsockopt, fd, level, name, value, length).map(drop),
                None => self.endpoint.getsockopt(level, name, value, length),
            }
        }
    }

    fn put<T>(&self, level: c_int, name: c_int, value: T) -> Result<()> {
        // SAFETY: The kernel only reads `value`, which has that size and holds no pointer.
        unsafe { self.set(level, name, (&raw const value).cast(), size_of::<T>() as _) }
    }

    /// An integer option.
    pub fn signed(&self, level: c_int, name: c_int) -> Result<c_int> {
        let (mut value, mut length): (c_int, _) = (0, size_of::<c_int>() as socklen_t);
        // SAFETY: `value` has `length` bytes.
        unsafe { self.get(level, name, (&raw mut value).cast(), &mut length) }?;
        Ok(value)
    }

    /// An integer option that is never negative.
    pub fn number(&self, level: c_int, name: c_int) -> Result<u64> {
        Ok(self.signed(level, name)?.try_into().unwrap_or(0))
    }

    /// Whether the program has chosen the size of a buffer, which TCP then no longer tunes.
    pub fn has_fixed_buffer(&self, direction: Direction) -> Result<bool> {
        Ok(self.number(SOL_SOCKET, SO_BUF_LOCK)? & (1 << direction as u32) != 0)
    }
}
