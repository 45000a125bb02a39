// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tokens, which hand an endpoint to a process that has no socket to receive it on.

use std::ffi::c_char;
use std::os::fd::OwnedFd;
use std::str::{self, FromStr};
use std::{fmt, io};

use crate::sys::{self, RDMAFD_TOKEN_SIZE};
use crate::{Device, Errno};

const SIZE: usize = RDMAFD_TOKEN_SIZE as usize;

/// A secret that can be exchanged once for a connection or a listener, and keeps it open till then.
///
/// `Display` gives its text and `FromStr` reads it back. `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Token([u8; SIZE]);

impl Token {
    /// The token's text, which is printable ASCII.
    pub fn as_str(&self) -> &str {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        str::from_utf8(text).unwrap_or_default()
    }

    /// Spends the token. The descriptor converts into a `Stream` or a `Listener`.
    pub fn import(&self) -> io::Result<OwnedFd> {
        let imported = Device::open()?.import(self, sys::RDMAFD_CLOEXEC);
        imported.map_err(Errno::explain_token)
    }

    /// Revokes the token, which closes the endpoint if nothing else holds it.
    pub fn revoke(&self) -> io::Result<()> {
        Device::open()?.revoke(self).map_err(Errno::explain_token)
    }

    pub(crate) fn from_raw(raw: [c_char; SIZE]) -> Self {
        Self(raw.map(|byte| byte.to_ne_bytes()[0]))
    }

    pub(crate) fn to_raw(&self, flags: u32) -> sys::rdmafd_token {
        sys::rdmafd_token {
            token: self.0.map(|byte| c_char::from_ne_bytes([byte])),
            flags,
            reserved: 0,
        }
    }
}

impl FromStr for Token {
    type Err = io::Error;

    /// Reads a token, ignoring white space around it.
    fn from_str(text: &str) -> io::Result<Self> {
        let text = text.trim().as_bytes();
        if !(1..SIZE).contains(&text.len()) || !text.iter().all(u8::is_ascii_graphic) {
            return Err(Errno(libc::EINVAL).explain_token());
        }
        let mut bytes = [0; SIZE];
        bytes[..text.len()].copy_from_slice(text);
        Ok(Self(bytes))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
