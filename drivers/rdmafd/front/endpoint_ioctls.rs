// SPDX-License-Identifier: GPL-2.0

//! An endpoint's ioctls: checks each argument, and passes the call on.

use super::{
    ioctl::{dispatch, user_pointer, Argument},
    tokens::TOKENS,
};
use crate::{
    abstractions::{
        os::{
            iov::UserBuffers,
            stream_file::is_nonblocking,
            task::{self, FileTable},
        },
        tcp::{flags as message, Incoming, Outgoing, Socket},
    },
    common::{check, direction::Direction, options::micros, uapi},
    endpoint::Endpoint,
    protocol::{endpoint::address, subnet::Subnet},
    stream::{Blocking, Stream},
};
use core::time::Duration;
use kernel::{
    fs::{File, LocalFile},
    ioctl::_IOC_TYPE,
    prelude::*,
    sync::Arc,
};
use zerocopy::FromZeros;

pub(super) const MAX_SUBNETS: u32 = 256;

fn blocking_of(nonblocking: bool, flags: u32, waited: u64) -> Result<Blocking> {
    check(flags & !(uapi::RDMAFD_WAIT_DONTWAIT | uapi::RDMAFD_WAIT_PARTIAL) == 0)?;
    Ok(Blocking {
        nonblocking: flags & uapi::RDMAFD_WAIT_DONTWAIT != 0 || nonblocking,
        partial: flags & uapi::RDMAFD_WAIT_PARTIAL != 0,
        started: task::now().saturating_sub(Duration::from_micros(waited)),
    })
}

fn read_subnets(request: uapi::rdmafd_allow) -> Result<KVec<Subnet>> {
    check(request.flags == 0 && request.count <= MAX_SUBNETS)?;
    let size = size_of::<uapi::rdmafd_subnet>();
    let first = usize::try_from(request.subnets).map_err(|_| EFAULT)?;
    let mut subnets = KVec::new();
    for index in 0..request.count as usize {
        let raw: uapi::rdmafd_subnet =
            Argument::at(first.wrapping_add(index * size), size).read()?;
        subnets.push(address::decode_subnet(&raw)?, GFP_KERNEL_ACCOUNT)?;
    }
    Ok(subnets)
}

/// An ioctl that is being made on an endpoint's socket, or on a `file` that wraps it.
pub(super) struct Ioctl<'a> {
    pub(super) endpoint: &'a Arc<Endpoint>,
    pub(super) socket: &'a Socket,
    pub(super) file: Option<&'a File>,
}

impl Ioctl<'_> {
    /// Returns `None` if TCP is to answer.
    pub(super) fn run(&self, command: u32, address: usize) -> Option<Result<isize>> {
        if _IOC_TYPE(command) == uapi::RDMAFD_IOC_TYPE {
            return Some(self.run_own(command, Argument::new(command, address)));
        }
        let count = self.endpoint.queued_bytes(command)?;
        Some(
            Argument::at(address, size_of::<u32>())
                .write(&count)
                .map(|()| 0),
        )
    }

    fn is_nonblocking(&self) -> bool {
        self.file
            .map_or_else(|| self.socket.is_nonblocking(), |file| is_nonblocking(file))
    }

    /// The stream that a holder was given, if the connection still has one.
    fn holders_stream(&self) -> Result<Arc<Stream>> {
        self.endpoint.require_stream().map_err(|_| ESTALE)
    }

    fn run_own(&self, command: u32, argument: Argument) -> Result<isize> {
        let (endpoint, socket, nonblocking) = (self.endpoint, self.socket, self.is_nonblocking());
        dispatch!(command, {
            RDMAFD_IOC_KICK => self.kick(argument.value()?),
            RDMAFD_IOC_WAIT => return self.wait(argument),
            RDMAFD_IOC_SEND => return self.transfer(argument.read()?, true, nonblocking),
            RDMAFD_IOC_RECEIVE => return self.transfer(argument.read()?, false, nonblocking),
            RDMAFD_IOC_SHUTDOWN => endpoint.shutdown(socket, argument.value()?),
            RDMAFD_IOC_LOCAL => argument.write(&address::encode(socket.local_address()?)),
            RDMAFD_IOC_PEER => {
                let peer = endpoint.has_peer(socket).then(|| socket.peer_address()).ok_or(ENOTCONN)?;
                argument.write(&address::encode(peer?))
            },
            RDMAFD_IOC_SET_OPTION => {
                let request: uapi::rdmafd_option = argument.read()?;
                check(request.reserved == 0)?;
                endpoint.set_option(socket, request.name, request.value)
            },
            RDMAFD_IOC_GET_OPTION => {
                let mut request: uapi::rdmafd_option = argument.read()?;
                check(request.reserved == 0)?;
                request.value = endpoint.get_option(request.name)?;
                argument.write(&request)
            },
            RDMAFD_IOC_ALLOW => endpoint.allow(read_subnets(argument.read()?)?),
            RDMAFD_IOC_STATUS => {
                let mut status = endpoint.status();
                status.held |= TOKENS.get().held(&status);
                argument.write(&status)
            },
            RDMAFD_IOC_ATTACH => self.attach(argument),
            RDMAFD_IOC_LEASE => {
                let mut request: uapi::rdmafd_lease = argument.read()?;
                check(request.flags & !uapi::RDMAFD_LEASE_DIRECT == 0)?;
                let stream = self.holders_stream()?;
                if !endpoint.claim_for_stream(Direction::from_abi(request.direction)?, &stream) {
                    return Err(EBUSY);
                }
                stream.lease(&mut request)?;
                argument.write(&request)
            },
            RDMAFD_IOC_INBOX => self.describe_inbox(argument),
            RDMAFD_IOC_CONSUME => {
                let request: uapi::rdmafd_consume = argument.read()?;
                check(request.flags == 0)?;
                let stream = self.holders_stream()?;
                if !endpoint.claim_for_stream(Direction::Receive, &stream) {
                    return Err(ESTALE);
                }
                stream.consume(&request)
            },
            RDMAFD_IOC_MIGRATE => {
                let cause = argument.value()?;
                check((uapi::RDMAFD_CAUSE_REQUEST..=uapi::RDMAFD_CAUSE_PASS).contains(&cause))?;
                endpoint.stream().inspect(|stream| stream.migrate(cause));
                Ok(())
            },
            RDMAFD_IOC_REGISTER => self.register(argument),
            RDMAFD_IOC_UNREGISTER => {
                let request: uapi::rdmafd_buffer = argument.read()?;
                check((request.address, request.length, request.flags) == (0, 0, 0))?;
                endpoint.require_rdma_only()?.unregister(request.handle)
            },
            RDMAFD_IOC_SEND_BUFFER => return self.send_buffer(argument, nonblocking),
            RDMAFD_IOC_WAIT_SENT => {
                let request: uapi::rdmafd_wait_sent = argument.read()?;
                check(request.reserved == 0)?;
                let blocking = blocking_of(nonblocking, request.flags, 0)?;
                endpoint.require_rdma_only()?.wait_sent(request.end, blocking)
            },
            _ => Err(ENOTTY),
        })
        .map(|()| 0)
    }

    fn kick(&self, position: u32) -> Result {
        check(position == 0 || position & uapi::RDMAFD_KICK_MORE != 0)?;
        match self.endpoint.require_stream() {
            Ok(stream) if position == 0 => stream.kick(),
            Ok(stream) => stream.kick_with_more(position),
            // What the holder had committed has gone to TCP.
            Err(error) if error == EBUSY => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn wait(&self, argument: Argument) -> Result<isize> {
        let mut request: uapi::rdmafd_wait = argument.read()?;
        let blocking = blocking_of(self.is_nonblocking(), request.flags, request.waited)?;
        check(request.direction == uapi::RDMAFD_SEND || request.bytes == 0)?;
        let disconnects = self.endpoint.sock().disconnects();
        let result = match self.endpoint.require_stream() {
            Ok(stream) => stream.wait_on_lane(&request, blocking)?,
            Err(_) => uapi::RDMAFD_WAIT_REVOKED,
        };
        if result != uapi::RDMAFD_WAIT_READY && request.direction == uapi::RDMAFD_RECEIVE {
            self.endpoint.check_disconnects(disconnects)?;
        }
        // The clock is coarse, so most waits have nothing to report.
        let waited = micros(task::now().saturating_sub(blocking.started));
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
        let blocking = Blocking {
            nonblocking: flags & message::DONTWAIT != 0,
            partial: request.flags & uapi::RDMAFD_IO_PARTIAL != 0,
            started: task::now().saturating_sub(Duration::from_micros(request.waited)),
        };
        let count = if send {
            buffers.source(|from| {
                Outgoing::lend(self.socket, from, flags, |message| {
                    self.endpoint.send(message, blocking)
                })
            })
        } else {
            buffers.dest(|to| {
                Incoming::lend(self.socket, to, flags, |message| {
                    self.endpoint.receive(message, blocking)
                })
            })
        };
        Ok(count? as isize)
    }

    fn attach(&self, argument: Argument) -> Result {
        let mut request: uapi::rdmafd_attach = argument.read()?;
        check(request.flags == 0 && request.reserved == 0)?;
        let fd = request.fd as u32;
        let is_ours = |found: &LocalFile| {
            self.file.map_or_else(
                || self.socket.has_file(found),
                |file| found.as_ptr() == file.as_ptr(),
            )
        };
        let is_held = || LocalFile::fget(fd).is_ok_and(|found| is_ours(&found));
        if !is_held() {
            return Err(EBADF);
        }
        let stream = self.endpoint.require_stream()?;
        if self.file.is_none() {
            self.socket.watch_close()?;
        }
        let attached = stream.attach(&mut request);
        // Another thread may have closed the descriptor meanwhile, too early to end this holder.
        if !is_held() {
            stream.flush(FileTable::current());
            if self.file.is_none() {
                self.socket.unwatch_close();
            }
            return Err(EBADF);
        }
        attached.and_then(|()| argument.write(&request))
    }

    #[inline(never)]
    fn describe_inbox(&self, argument: Argument) -> Result {
        let uapi::rdmafd_inbox {
            holder,
            direction,
            flags,
            ..
        } = argument.read()?;
        check(flags == 0)?;
        let mut answer = uapi::rdmafd_inbox {
            holder,
            direction,
            ..FromZeros::new_zeroed()
        };
        self.holders_stream()?.describe_inbox(&mut answer)?;
        argument.write(&answer)
    }

    fn register(&self, argument: Argument) -> Result {
        let mut request: uapi::rdmafd_buffer = argument.read()?;
        check(request.flags == 0)?;
        let stream = self.endpoint.require_rdma_only()?;
        request.handle = stream.register(request.address, request.length)?;
        argument.write(&request).inspect_err(|_| {
            let _ = stream.unregister(request.handle);
        })
    }

    fn send_buffer(&self, argument: Argument, nonblocking: bool) -> Result<isize> {
        let mut request: uapi::rdmafd_send_buffer = argument.read()?;
        check(request.msg_flags & !(message::DONTWAIT | message::NOSIGNAL) == 0)?;
        // Find a bad pointer now, while no byte has been taken.
        argument.write(&request)?;
        let blocking = Blocking::new(
            nonblocking || request.msg_flags & message::DONTWAIT != 0,
            task::now(),
        );
        let stream = self.endpoint.require_rdma_only()?;
        let sent = self
            .endpoint
            .reporting(|| stream.send_buffer(&mut request, blocking));
        let taken = Endpoint::signal_broken_pipe(sent, request.msg_flags)?;
        argument.write(&request)?;
        Ok(taken as isize)
    }
}
