// SPDX-License-Identifier: GPL-2.0

//! An endpoint's file operations.

use super::{Carrier, Endpoint, Role};
use crate::{
    abstractions::os::{
        socket::message,
        stream_file::{Io, Operations, Splice},
        task::{self, FileTable},
        wait::{events, PollTable, WaitQueue},
    },
    common::{direction::Direction, uapi},
    stream::{Phase, WaitPolicy},
};
use kernel::{
    fs::File,
    iov::{IovIterDest, IovIterSource},
    mm::virt::VmaNew,
    prelude::*,
    seq_file::SeqFile,
    sync::ArcBorrow,
};

fn message_flags(io: Io) -> u32 {
    let flag = |set, flag| if set { flag } else { 0 };
    flag(io.nonblocking, message::DONTWAIT) | flag(io.no_signal, message::NOSIGNAL)
}

fn broken_pipe(flags: u32) -> Result<usize> {
    if flags & message::NOSIGNAL == 0 {
        task::raise_sigpipe();
    }
    Err(EPIPE)
}

impl Endpoint {
    pub(super) fn send(
        &self,
        from: &mut IovIterSource<'_>,
        flags: u32,
        policy: WaitPolicy,
    ) -> Result<usize> {
        match self.settled_carrier(Direction::Send, policy)? {
            Carrier::Rdma(connection) => connection.send(from, flags, policy),
            Carrier::Tcp(socket) => socket.send(from, flags),
            Carrier::None => broken_pipe(flags),
        }
    }

    pub(super) fn receive(
        &self,
        to: &mut IovIterDest<'_>,
        flags: u32,
        cause: u32,
        policy: WaitPolicy,
    ) -> Result<usize> {
        match self.settled_carrier(Direction::Receive, policy)? {
            Carrier::Rdma(connection) => connection.receive(to, flags, cause, policy),
            Carrier::Tcp(socket) => socket.receive(to, flags),
            Carrier::None => Err(ENOTCONN),
        }
    }

    pub(super) fn readiness(&self, table: Option<&PollTable<'_>>) -> u32 {
        // epoll registers only once, so the socket's queue is added whoever carries the stream
        // now. Only a connection that is open will never need it.
        if let Some(connection) = self
            .connection()
            .filter(|own| matches!(own.phase(), Phase::Open))
        {
            return connection.poll(table);
        }
        let (socket, listener) = {
            let state = self.lock();
            let listener = match &state.role {
                Role::Listening { listener, .. } => Some(listener.clone()),
                _ => None,
            };
            (state.socket.clone(), listener)
        };
        let tcp = socket.as_ref().map(|socket| socket.poll(table));
        if let Some(listener) = listener {
            let waiting = listener.is_ready() || tcp.is_some_and(|tcp| tcp & events::READABLE != 0);
            return if waiting { events::READABLE } else { 0 };
        }
        match self.carrier() {
            Carrier::Rdma(connection) => connection.poll(table),
            // TCP may have taken over since the look above.
            Carrier::Tcp(socket) => socket.poll(None),
            Carrier::None => events::WRITABLE | events::HANG_UP,
        }
    }
}

impl Operations for Endpoint {
    fn pollers(&self) -> &WaitQueue {
        self.identity.pollers()
    }

    fn poll(&self, table: &PollTable<'_>) -> u32 {
        self.readiness(Some(table))
    }

    fn read(&self, to: &mut IovIterDest<'_>, io: Io) -> Result<usize> {
        if to.is_empty() {
            return Ok(0);
        }
        let cause = if io.splice {
            uapi::RDMAFD_CAUSE_SPLICE
        } else {
            uapi::RDMAFD_CAUSE_READ
        };
        self.receive(
            to,
            message_flags(io),
            cause,
            WaitPolicy::new(io.nonblocking),
        )
    }

    fn write(&self, from: &mut IovIterSource<'_>, io: Io) -> Result<usize> {
        self.send(from, message_flags(io), WaitPolicy::new(io.nonblocking))
    }

    fn splice_write(&self, splice: &mut Splice<'_>) -> Result<usize> {
        let policy = WaitPolicy::new(splice.is_nonblocking());
        match self.settled_carrier(Direction::Send, policy)? {
            Carrier::Rdma(connection) => connection.splice(splice, policy),
            Carrier::Tcp(socket) => splice.forward(&socket),
            Carrier::None => broken_pipe(0),
        }
    }

    fn splice_eof(&self) {
        if let Carrier::Tcp(socket) = self.carrier() {
            socket.splice_eof();
        }
    }

    fn ioctl(
        this: ArcBorrow<'_, Self>,
        file: &File,
        command: u32,
        argument: usize,
    ) -> Result<isize> {
        this.call(file, command, argument)
    }

    fn mmap(&self, area: &VmaNew) -> Result {
        self.connection().ok_or(ENODEV)?.mmap(area)
    }

    fn fstat(&self) {
        if let Some(connection) = self.connection() {
            connection.fstat();
        }
    }

    fn flush(&self, table: FileTable) {
        if let Some(connection) = self.connection() {
            connection.flush(table);
        }
    }

    fn release(&self) {
        self.close();
    }

    fn show_fdinfo(&self, out: &SeqFile) {
        self.print_status(out);
    }
}
