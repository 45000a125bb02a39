// SPDX-License-Identifier: GPL-2.0

//! The file that wraps an upgraded socket, and that notices `fstat` and every close.

use super::{
    endpoint_ioctls::Ioctl,
    fdinfo,
    ioctl::{self, dispatch, Argument},
    socket::{blocking, Upgraded},
    tokens::TOKENS,
};
use crate::{
    abstractions::{
        os::{
            owner,
            stream_file::{self, ioctls, is_nonblocking, Io, Operations},
            task::{FileTable, User},
            wait::PollTable,
        },
        tcp::{flags, Incoming, Outgoing, Socket, SocketFile},
    },
    common::{check, uapi},
    endpoint::{Endpoint, Start},
    protocol::endpoint::{
        address::{AF_INET, AF_INET6},
        tcp_options::TcpSetting,
    },
};
use core::time::Duration;
use kernel::{
    fs::File,
    iov::{IovIterDest, IovIterSource},
    mm::virt::VmaNew,
    prelude::*,
    seq_file::SeqFile,
    sync::Arc,
};

struct EndpointFile(Arc<Endpoint>);

/// `RDMAFD_IOC_CREATE`.
pub(super) fn create(request: uapi::rdmafd_create) -> Result<isize> {
    let known = uapi::RDMAFD_CLOEXEC | uapi::RDMAFD_NONBLOCK | uapi::RDMAFD_ADOPT;
    let adopt = request.flags & uapi::RDMAFD_ADOPT != 0;
    check(request.flags & !known == 0 && request.reserved == 0 && (adopt || request.socket == 0))?;
    let family = [AF_INET, AF_INET6]
        .into_iter()
        .find(|family| u32::from(*family) == request.family);
    let family = family.ok_or(EAFNOSUPPORT)?;
    let socket = match adopt {
        true => SocketFile::from_fd(request.socket as u32)?,
        false => SocketFile::new(family)?,
    };
    check(socket.sock().family() == family)?;
    let fd = ioctl::reserve_fd(request.flags)?;
    let endpoint = socket
        .upgrade(|| Endpoint::open(&socket, Start::default()).map(Upgraded))?
        .0
        .clone();
    if !adopt {
        socket.apply(TcpSetting::ReuseAddress)?;
        endpoint.set_option(
            &socket,
            uapi::RDMAFD_OPT_TRANSPORTS,
            uapi::RDMAFD_TRANSPORT_RDMA.into(),
        )?;
    }
    endpoint.catch_up_with_listening();
    let nonblocking = request.flags & uapi::RDMAFD_NONBLOCK != 0;
    let file = stream_file::create(EndpointFile(endpoint.clone()), socket, nonblocking)?;
    endpoint.add_file()?;
    Ok(ioctl::install(fd, file))
}

fn message_flags(io: Io) -> u32 {
    let flag = |set, flag| if set { flag } else { 0 };
    flag(io.nonblocking, flags::DONTWAIT) | flag(io.no_signal, flags::NOSIGNAL)
}

impl EndpointFile {
    fn export(&self, file: &File, argument: Argument) -> Result {
        let mut request: uapi::rdmafd_export = argument.read()?;
        check(request.flags == 0)?;
        let importer = match request.uid {
            uapi::RDMAFD_UNSET => User::effective(),
            uid => User::from_uid(uid).ok_or(EINVAL)?,
        };
        let (tokens, lifetime) = (TOKENS.get(), Duration::from_micros(request.lifetime));
        request.token = tokens.export(file, self.0.identity().id(), importer, lifetime)?;
        self.0
            .stream()
            .inspect(|stream| stream.migrate(uapi::RDMAFD_CAUSE_EXPORT));
        argument.write(&request).inspect_err(|_| {
            let _ = tokens.revoke(&request.token);
        })
    }
}

impl Operations for EndpointFile {
    fn poll(&self, socket: &Socket, table: &PollTable<'_>) -> u32 {
        self.0.poll(socket, table)
    }

    fn read(&self, socket: &Socket, to: &mut IovIterDest<'_>, io: Io) -> Result<usize> {
        if to.is_empty() {
            return Ok(0);
        }
        let flags = message_flags(io) & !flags::NOSIGNAL;
        Incoming::lend(socket, to, flags, |message| {
            self.0.receive(message, blocking(flags))
        })
    }

    fn write(&self, socket: &Socket, from: &mut IovIterSource<'_>, io: Io) -> Result<usize> {
        let flags = message_flags(io);
        Outgoing::lend(socket, from, flags, |message| {
            self.0.send(message, blocking(flags))
        })
    }

    fn ioctl(
        &self,
        socket: &SocketFile,
        file: &File,
        command: u32,
        address: usize,
    ) -> Result<isize> {
        let (argument, number) = (
            Argument::new(command, address),
            Argument::at(address, size_of::<u32>()),
        );
        if ioctls::SET_OWNER.contains(&command) {
            // `SIGIO` goes to the file's owner, and `SIGURG` to the socket's.
            owner::set_owner(file, number.read()?)?;
        } else if ioctls::GET_OWNER.contains(&command) {
            return number.write(&owner::owner(file)).map(|()| 0);
        }
        dispatch!(command, {
            RDMAFD_IOC_CREATE => create(argument.read()?),
            RDMAFD_IOC_EXPORT => self.export(file, argument).map(|()| 0),
            RDMAFD_IOC_SOCKET => {
                check(argument.value()? == 0)?;
                let fd = ioctl::reserve_fd(uapi::RDMAFD_CLOEXEC)?;
                socket.set_nonblocking(is_nonblocking(file));
                Ok(ioctl::install(fd, socket.file()))
            },
            _ => {
                let own = Ioctl { endpoint: &self.0, socket, file: Some(file) };
                own.run(command, address).unwrap_or_else(|| socket.ioctl(command, address))
            },
        })
    }

    fn mmap(&self, area: &VmaNew) -> Result {
        self.0.stream().ok_or(ENODEV)?.mmap(area)
    }

    fn fstat(&self) {
        self.0.stream().inspect(|stream| stream.fstat());
    }

    fn flush(&self, table: FileTable) {
        self.0.stream().inspect(|stream| stream.flush(table));
    }

    fn release(&self) {
        self.0.remove_file();
    }

    fn show_fdinfo(&self, out: &SeqFile) {
        fdinfo::print(&self.0.status(), out);
    }
}
