// SPDX-License-Identifier: GPL-2.0

//! Socket options of an endpoint with an adopted socket.
//!
//! The socket stores them, so their values and errors are TCP's own, and survive exec and
//! hand-over. An accepted connection gets a socket only if it is asked for one, and its listener's
//! options are then set on that again.

use super::Endpoint;
use crate::{
    abstractions::os::socket::{Socket, INHERITED_OPTIONS},
    common::uapi,
    front::ioctl::user_pointer,
};
use kernel::{prelude::*, uaccess::UserSlice};

#[derive(Clone, Copy)]
struct Setting {
    /// An index into [`INHERITED_OPTIONS`].
    option: usize,
    value: [u8; 16],
    length: usize,
}

/// The options that have been set and that accepted connections inherit.
#[derive(Default)]
pub(super) struct Settings(KVec<Setting>);

impl Settings {
    pub(super) fn try_clone(&self) -> Result<Self> {
        let mut copy = KVec::new();
        copy.extend_from_slice(&self.0, GFP_KERNEL_ACCOUNT)?;
        Ok(Self(copy))
    }
}

impl Endpoint {
    pub(super) fn socket(&self) -> Result<Socket> {
        if !self.identity.adopted() {
            return Err(ENOTSOCK);
        }
        let mut state = self.lock();
        if let Some(socket) = &state.socket {
            return Ok(socket.clone());
        }
        let socket = Socket::new(self.identity.owner().net(), self.identity.family())?;
        for setting in &state.settings.0 {
            // The listener took it. If this caller may not set it, the default will do.
            let _ = socket.inherit_option(setting.option, &setting.value[..setting.length]);
        }
        Ok(state.socket.insert(socket).clone())
    }

    pub(super) fn set_socket_option(&self, request: uapi::rdmafd_sockopt) -> Result {
        let (value, length) = (user_pointer(request.value)?, i32::try_from(request.length)?);
        self.socket()?
            .set_option(request.level, request.name, value, length)?;

        let name = (request.level as u32, request.name as u32);
        let Some(option) = INHERITED_OPTIONS.iter().position(|known| *known == name) else {
            return Ok(());
        };
        let mut setting = Setting {
            option,
            value: [0; 16],
            length: (length as usize).min(16),
        };
        UserSlice::new(value, setting.length)
            .reader()
            .read_slice(&mut setting.value[..setting.length])?;
        let settings = &mut self.lock().settings.0;
        settings.retain(|old| old.option != option);
        Ok(settings.push(setting, GFP_KERNEL_ACCOUNT)?)
    }

    pub(super) fn get_socket_option(&self, request: uapi::rdmafd_sockopt) -> Result {
        let (value, length) = (user_pointer(request.value)?, user_pointer(request.length)?);
        self.socket()?
            .get_option(request.level, request.name, value, length)
    }
}
