// SPDX-License-Identifier: GPL-2.0

//! An endpoint's ioctls: checks each argument, and passes the call on.

use super::{Carrier, Endpoint, Role};
use crate::{
    abstractions::os::{
        iov::UserBuffers,
        socket::message,
        stream_file::{ioctls, is_nonblocking},
        task::{FileTable, User},
    },
    common::{address, check, options::micros, uapi},
    driver,
    front::ioctl::{self, dispatch, user_pointer, Argument},
    protocol::subnet::Subnet,
    stream::WaitPolicy,
};
use core::time::Duration;
use kernel::{
    fs::{File, LocalFile},
    ioctl::_IOC_TYPE,
    prelude::*,
};

const MAX_SUBNETS: u32 = 256;

fn wait_policy(file: &File, flags: u32, waited: u64) -> Result<WaitPolicy> {
    check(flags & !(uapi::RDMAFD_WAIT_DONTWAIT | uapi::RDMAFD_WAIT_PARTIAL) == 0)?;
    Ok(WaitPolicy::resumed(
        flags & uapi::RDMAFD_WAIT_DONTWAIT != 0 || is_nonblocking(file),
        flags & uapi::RDMAFD_WAIT_PARTIAL != 0,
        Duration::from_micros(waited),
    ))
}

fn read_subnets(request: uapi::rdmafd_allow) -> Result<KVec<Subnet>> {
    check(request.flags == 0 && request.count <= MAX_SUBNETS)?;
    let size = size_of::<uapi::rdmafd_subnet>();
    let first = usize::try_from(request.subnets).map_err(|_| EFAULT)?;
    let mut subnets = KVec::new();
    for index in 0..request.count as usize {
        let raw: uapi::rdmafd_subnet =
            Argument::at(first.wrapping_add(index * size), size).read()?;
        check(raw.reserved == 0 && raw.address.port == 0 && raw.address.scope_id == 0)?;
        let subnet = Subnet::new(address::decode(&raw.address)?.ip(), raw.prefix);
        subnets.push(subnet.ok_or(EINVAL)?, GFP_KERNEL_ACCOUNT)?;
    }
    Ok(subnets)
}

impl Endpoint {
    pub(super) fn call(&self, file: &File, command: u32, address: usize) -> Result<isize> {
        if _IOC_TYPE(command) != uapi::RDMAFD_IOC_TYPE {
            return self.socket_call(command, address);
        }
        let argument = Argument::new(command, address);
        let nonblocking = is_nonblocking(file);
        dispatch!(command, {
            RDMAFD_IOC_KICK => {
                check(argument.value()? == 0)?;
                self.open_connection().map(|connection| connection.kick())
            },
            RDMAFD_IOC_WAIT => return self.wait(file, argument),
            RDMAFD_IOC_SEND => return self.transfer(argument.read()?, true, nonblocking),
            RDMAFD_IOC_RECEIVE => return self.transfer(argument.read()?, false, nonblocking),
            RDMAFD_IOC_ACCEPT => return self.accept(argument, nonblocking),
            RDMAFD_IOC_BIND => self.bind(address::decode(&argument.read()?)?),
            RDMAFD_IOC_LISTEN => {
                let request: uapi::rdmafd_listen = argument.read()?;
                check(request.flags == 0).and_then(|()| self.listen(request.backlog))
            },
            RDMAFD_IOC_CONNECT => self.connect(address::decode(&argument.read()?)?, nonblocking),
            RDMAFD_IOC_SHUTDOWN => self.shutdown(argument.value()?),
            RDMAFD_IOC_LOCAL => argument.write(&self.identity.present(self.local_address()?)),
            RDMAFD_IOC_PEER => argument.write(&self.identity.present(self.peer_address()?)),
            RDMAFD_IOC_SET_OPTION => {
                let request: uapi::rdmafd_option = argument.read()?;
                check(request.reserved == 0)?;
                self.set_option(request.name, request.value)
            },
            RDMAFD_IOC_GET_OPTION => {
                let mut request: uapi::rdmafd_option = argument.read()?;
                check(request.reserved == 0)?;
                request.value = self.get_option(request.name)?;
                argument.write(&request)
            },
            RDMAFD_IOC_ALLOW => self.allow(read_subnets(argument.read()?)?),
            RDMAFD_IOC_STATUS => {
                let mut status = self.status();
                status.held |= driver().tokens.held(&status);
                argument.write(&status)
            },
            RDMAFD_IOC_EXPORT => self.export(file, argument),
            RDMAFD_IOC_ATTACH => self.attach(file, argument),
            RDMAFD_IOC_LEASE => {
                let mut request: uapi::rdmafd_lease = argument.read()?;
                check(request.flags == 0)?;
                self.open_connection().map_err(|_| ESTALE)?.lease(&mut request)?;
                argument.write(&request)
            },
            RDMAFD_IOC_CONSUME => {
                let request: uapi::rdmafd_consume = argument.read()?;
                check(request.flags == 0)?;
                self.open_connection().map_err(|_| ESTALE)?.consume(&request)
            },
            RDMAFD_IOC_MIGRATE => {
                let cause = argument.value()?;
                check((uapi::RDMAFD_CAUSE_REQUEST..=uapi::RDMAFD_CAUSE_PASS).contains(&cause))?;
                self.migrate(cause);
                Ok(())
            },
            RDMAFD_IOC_REGISTER => self.register(argument),
            RDMAFD_IOC_UNREGISTER => {
                let request: uapi::rdmafd_buffer = argument.read()?;
                check((request.address, request.length, request.flags) == (0, 0, 0))?;
                self.open_connection()?.unregister(request.handle)
            },
            RDMAFD_IOC_SEND_BUFFER => return self.send_buffer(argument, nonblocking),
            RDMAFD_IOC_WAIT_SENT => {
                let request: uapi::rdmafd_wait_sent = argument.read()?;
                check(request.reserved == 0)?;
                let policy = wait_policy(file, request.flags, 0)?;
                self.open_connection()?.wait_sent(request.end, policy)
            },
            RDMAFD_IOC_SOCKET => {
                check(argument.value()? == 0)?;
                let file = self.socket()?.into_file();
                return Ok(ioctl::install(ioctl::reserve_fd(uapi::RDMAFD_CLOEXEC)?, file));
            },
            RDMAFD_IOC_SETSOCKOPT => self.set_socket_option(argument.read()?),
            RDMAFD_IOC_GETSOCKOPT => self.get_socket_option(argument.read()?),
            _ => Err(ENOTTY),
        })
        .map(|()| 0)
    }

    /// An ioctl that is not rdmafd's own.
    fn socket_call(&self, command: u32, address: usize) -> Result<isize> {
        let counts = [
            ioctls::FIONREAD,
            ioctls::SIOCOUTQ,
            ioctls::SIOCOUTQNSD,
            ioctls::SIOCATMARK,
        ];
        let count = match self.carrier() {
            _ if !counts.contains(&command) => {
                return self.socket().map_err(|_| ENOTTY)?.ioctl(command, address);
            }
            Carrier::Rdma(connection) => match command {
                ioctls::FIONREAD => connection.unread(),
                ioctls::SIOCOUTQ => connection.unsent().0,
                ioctls::SIOCOUTQNSD => connection.unsent().1,
                _ => 0,
            },
            Carrier::Tcp(socket) => return socket.ioctl(command, address),
            Carrier::None => {
                check(!matches!(self.lock().role, Role::Listening { .. })).map(|()| 0)?
            }
        };
        Argument::at(address, size_of::<u32>()).write(&(count as u32))?;
        Ok(0)
    }

    fn wait(&self, file: &File, argument: Argument) -> Result<isize> {
        let mut request: uapi::rdmafd_wait = argument.read()?;
        let policy = wait_policy(file, request.flags, request.waited)?;
        check(request.direction == uapi::RDMAFD_SEND || request.bytes == 0)?;
        let result = match self.open_connection() {
            Ok(connection) => connection.wait_on_lane(&request, policy)?,
            Err(_) => uapi::RDMAFD_WAIT_REVOKED,
        };
        // The clock is coarse, so most waits have nothing to report.
        let waited = micros(policy.waited());
        if waited > request.waited {
            request.waited = waited;
            argument.write(&request)?;
        }
        Ok(result as isize)
    }

    fn transfer(&self, request: uapi::rdmafd_io, send: bool, nonblocking: bool) -> Result<isize> {
        check(request.flags & !(uapi::RDMAFD_IO_VECTOR | uapi::RDMAFD_IO_PARTIAL) == 0)?;
        let (data, length) = (
            user_pointer(request.data)?,
            usize::try_from(request.length)?,
        );
        let buffers = match request.flags & uapi::RDMAFD_IO_VECTOR {
            0 => UserBuffers::One(data, length),
            _ => UserBuffers::Vector(data, length),
        };
        let flags = request.msg_flags | if nonblocking { message::DONTWAIT } else { 0 };
        let partial = request.flags & uapi::RDMAFD_IO_PARTIAL != 0;
        let waited = Duration::from_micros(request.waited);
        let policy = WaitPolicy::resumed(flags & message::DONTWAIT != 0, partial, waited);
        let count = if send {
            buffers.source(|from| self.send(from, flags, policy))
        } else {
            buffers.dest(|to| self.receive(to, flags, uapi::RDMAFD_CAUSE_READ, policy))
        };
        Ok(count? as isize)
    }

    fn migrate(&self, cause: u32) {
        if let Some(connection) = self.connection() {
            connection.migrate(cause);
        }
    }

    fn export(&self, file: &File, argument: Argument) -> Result {
        let mut request: uapi::rdmafd_export = argument.read()?;
        check(request.flags == 0)?;
        let importer = match request.uid {
            uapi::RDMAFD_UNSET => User::effective(),
            uid => User::from_uid(uid).ok_or(EINVAL)?,
        };
        let (tokens, lifetime) = (&driver().tokens, Duration::from_micros(request.lifetime));
        request.token = tokens.export(file, self.identity.id(), importer, lifetime)?;
        self.migrate(uapi::RDMAFD_CAUSE_EXPORT);
        argument.write(&request).inspect_err(|_| {
            let _ = tokens.revoke(&request.token);
        })
    }

    fn attach(&self, file: &File, argument: Argument) -> Result {
        let mut request: uapi::rdmafd_attach = argument.read()?;
        check(request.flags == 0 && request.reserved == 0)?;
        let fd = request.fd as u32;
        let is_held = || LocalFile::fget(fd).is_ok_and(|own| own.as_ptr() == file.as_ptr());
        if !is_held() {
            return Err(EBADF);
        }
        let connection = self.open_connection()?;
        connection.attach(&mut request)?;
        // Another thread may have closed the descriptor meanwhile, too early to end this holder.
        if !is_held() {
            connection.flush(FileTable::current());
            return Err(EBADF);
        }
        argument.write(&request)
    }

    fn register(&self, argument: Argument) -> Result {
        let mut request: uapi::rdmafd_buffer = argument.read()?;
        check(request.flags == 0)?;
        let connection = self.open_connection()?;
        request.handle = connection.register(request.address, request.length)?;
        argument.write(&request).inspect_err(|_| {
            let _ = connection.unregister(request.handle);
        })
    }

    fn send_buffer(&self, argument: Argument, nonblocking: bool) -> Result<isize> {
        let mut request: uapi::rdmafd_send_buffer = argument.read()?;
        check(request.msg_flags & !(message::DONTWAIT | message::NOSIGNAL) == 0)?;
        // Find a bad pointer now, while no byte has been taken.
        argument.write(&request)?;
        let policy = WaitPolicy::new(nonblocking || request.msg_flags & message::DONTWAIT != 0);
        let taken = self.open_connection()?.send_buffer(&mut request, policy)?;
        argument.write(&request)?;
        Ok(taken as isize)
    }
}
