// SPDX-License-Identifier: MIT OR Apache-2.0

//! The two ways to give a program RDMA.

use std::str::FromStr;

/// The shim passes this as a fourth argument of `socket`, which has three. It tells the filter of
/// `rdmafd run` to leave the socket alone.
pub const SHIM_MARK: u32 = u32::from_be_bytes(*b"RDFD");

/// What a program's TCP sockets become.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrontEnd {
    /// Files where the shim can serve the program, and otherwise sockets.
    #[default]
    Auto,
    /// Files, through the shim. They have the fast path.
    File,
    /// Sockets that are upgraded in place. They work in any program.
    Socket,
}

impl FromStr for FrontEnd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "file" => Ok(Self::File),
            "socket" => Ok(Self::Socket),
            _ => Err("expected auto, file or socket".into()),
        }
    }
}
