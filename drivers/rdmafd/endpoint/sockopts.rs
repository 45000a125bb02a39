// SPDX-License-Identifier: GPL-2.0

//! Socket options of an endpoint with an adopted socket.
//!
//! The socket stores them, so their values and errors are TCP's own, and survive exec and
//! hand-over. An accepted connection gets a socket only if it is asked for one, and its listener's
//! options are then set on that again. While RDMA carries the stream the socket has no route, so
//! the options that describe the route are answered here.

use super::{Carrier, Endpoint};
use crate::{
    abstractions::os::{
        address::AF_INET,
        socket::Socket,
        sockopt::{route_mtu, Name, Saved},
    },
    common::uapi,
    front::ioctl::user_pointer,
};
use kernel::{prelude::*, uaccess::UserSlice};

/// The bytes of a packet that are not payload.
const IPV4_HEADER: u32 = 20;
const IPV6_HEADER: u32 = 40;
const TCP_HEADER: u32 = 20;
const TCP_TIMESTAMPS: u32 = 12;
/// The packet sizes that TCP assumes until its handshake ends.
const IPV4_FIRST_MTU: u32 = 576;
const IPV6_FIRST_MTU: u32 = 1280;

/// The inherited options that were set before the endpoint had a connection, oldest first.
#[derive(Default)]
pub(super) struct Settings(KVec<Saved>);

impl Settings {
    pub(super) fn try_clone(&self) -> Result<Self> {
        let mut copy = KVec::new();
        copy.extend_from_slice(&self.0, GFP_KERNEL_ACCOUNT)?;
        Ok(Self(copy))
    }

    fn record(&mut self, option: Saved) -> Result {
        self.0.retain(|old| old.name() != option.name());
        Ok(self.0.push(option, GFP_KERNEL_ACCOUNT)?)
    }

    /// The limit that the program has set with `TCP_MAXSEG`.
    fn segment_limit(&self) -> Option<u32> {
        let option = self.0.iter().find(|old| old.name() == Name::TCP_MAXSEG)?;
        Some(option.number()).filter(|&limit| limit != 0)
    }
}

/// Stores as much of an integer option as the caller has room for, as `getsockopt(2)` does.
fn put_number(number: u32, value: UserPtr, length: UserPtr) -> Result {
    let (mut reader, mut writer) = UserSlice::new(length, size_of::<u32>()).reader_writer();
    let room = usize::try_from(reader.read::<i32>()?)?.min(size_of::<u32>());
    let bytes = &number.to_ne_bytes()[..room];
    UserSlice::new(value, room).writer().write_slice(bytes)?;
    writer.write(&(room as u32))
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
        socket.inherit(&state.settings.0);
        Ok(state.socket.insert(socket).clone())
    }

    pub(super) fn set_socket_option(&self, request: uapi::rdmafd_sockopt) -> Result {
        let name = Name::new(request.level, request.name);
        let (value, length) = (user_pointer(request.value)?, request.length.try_into()?);
        self.socket()?.set_option(name, value, length)?;
        if self.connection().is_some() {
            return Ok(());
        }
        Saved::new(name, value, length)?.map_or(Ok(()), |saved| self.lock().settings.record(saved))
    }

    pub(super) fn get_socket_option(&self, request: uapi::rdmafd_sockopt) -> Result {
        let name = Name::new(request.level, request.name);
        let (value, length) = (user_pointer(request.value)?, user_pointer(request.length)?);
        let socket = self.socket()?;
        match self.route_option(name) {
            Some(number) => put_number(number, value, length),
            None => socket.get_option(name, value, length),
        }
    }

    /// What a TCP socket with this connection's route would answer, if the option depends on that.
    fn route_option(&self, name: Name) -> Option<u32> {
        let of_route = match name {
            Name::IP_MTU | Name::TCP_MAXSEG => true,
            Name::IPV6_MTU => self.identity.family() != AF_INET,
            _ => false,
        };
        let Carrier::Rdma(connection) = of_route.then(|| self.carrier())? else {
            return None;
        };
        let (_, peer) = connection.addresses().ok()?;
        let mtu = route_mtu(self.identity.owner().net(), peer).ok()?;
        if name != Name::TCP_MAXSEG {
            return Some(mtu);
        }
        let (ip_header, first_mtu) = if peer.is_ipv4() {
            (IPV4_HEADER, IPV4_FIRST_MTU)
        } else {
            (IPV6_HEADER, IPV6_FIRST_MTU)
        };
        let mtu = self.open_connection().map_or(first_mtu, |_| mtu);
        let segment = mtu.saturating_sub(ip_header + TCP_HEADER);
        let limit = self.lock().settings.segment_limit().unwrap_or(segment);
        Some(segment.min(limit).saturating_sub(TCP_TIMESTAMPS))
    }
}
