// SPDX-License-Identifier: GPL-2.0

//! Takes each byte that a program reads from the transport that has it.
//!
//! As with sending, an optional connection calls TCP only so that it does not wait.

use super::{Endpoint, Mode};
use crate::{
    abstractions::{
        os::{task, wait::events},
        tcp::{flags, upgrade::SpliceRead, Incoming},
    },
    common::{direction::Direction, uapi},
    protocol::{
        connection::paths::ReceivePath,
        stream::syscalls::read::{enough, Read},
    },
    stream::{Blocking, Kernel, Stream},
};
use kernel::{prelude::*, sync::Arc};

/// Where the next bytes are.
enum Turn {
    Received(Result<usize>),
    /// This stream has them, and does its own waiting.
    Stream(Arc<Stream>),
}

impl Endpoint {
    pub(crate) fn receive(
        self: &Arc<Self>,
        message: &mut Incoming<'_>,
        blocking: Blocking,
    ) -> Result<usize> {
        let flags = message.flags();
        if flags & flags::ERRQUEUE != 0 {
            return message.forward(false);
        }
        match self.settled_mode(message.socket(), Direction::Receive, blocking)? {
            Mode::Optional if flags & flags::OOB == 0 => self.receive_optional(message, blocking),
            Mode::Required => self.reporting(|| {
                let stream = self.stream_for_call().ok_or(ENOTCONN)?;
                if flags & flags::OOB == 0 {
                    let enough = self.enough(message);
                    return self.receive_on(&stream, message, enough, blocking);
                }
                let length = stream.receive_urgent(message.room(), flags)?;
                length.inspect(|length| message.finish_urgent(*length == 0));
                Ok(length.unwrap_or(0))
            }),
            _ if blocking.nonblocking || self.enough(message) > 1 => message.forward(false),
            _ => message
                .socket()
                .until_handed_back(|| message.forward(false)),
        }
    }

    /// Fails a read that has slept through a disconnect, as TCP does. `count` is from before the sleep.
    #[inline(always)]
    pub(crate) fn check_disconnects(&self, count: u32) -> Result {
        (self.sock().disconnects() == count)
            .then_some(())
            .ok_or(EPIPE)
    }

    /// How many bytes a blocking call waits for. A `splice` takes what there is.
    #[inline(always)]
    fn enough(&self, message: &mut Incoming<'_>) -> usize {
        let lowat = if message.fills_pages() {
            1
        } else {
            self.sock().lowat()
        };
        enough(
            message.room().len(),
            lowat,
            message.flags() & flags::WAITALL != 0,
        )
    }

    fn receive_on(
        &self,
        stream: &Arc<Stream>,
        message: &mut Incoming<'_>,
        enough: usize,
        blocking: Blocking,
    ) -> Result<usize> {
        let flags = message.flags();
        let request = Read {
            length: message.room().len(),
            peek: flags & flags::PEEK != 0,
            enough,
            cause: if message.fills_pages() {
                uapi::RDMAFD_CAUSE_SPLICE
            } else {
                uapi::RDMAFD_CAUSE_READ
            },
        };
        let disconnects = self.sock().disconnects();
        let count = stream
            .receive(message.room(), request, flags & flags::TRUNC != 0, blocking)
            .or_else(|error| self.check_disconnects(disconnects).and(Err(error)))?;
        if let Some(offset) = self.sock().peek_offset().and_then(|_| stream.peek_offset()) {
            self.sock().set_peek_offset(offset);
        }
        // As in TCP, the end of the stream counts as a byte if nothing else is left.
        let has_ended = || stream.poll(None) & events::READ_HANG_UP != 0;
        message.finish(|| (stream.unread() as u32).max(has_ended().into()));
        Ok(count)
    }

    fn receive_optional(
        self: &Arc<Self>,
        message: &mut Incoming<'_>,
        mut blocking: Blocking,
    ) -> Result<usize> {
        let (socket, flags, length) = (message.socket(), message.flags(), message.room().len());
        let enough = if blocking.nonblocking {
            0
        } else {
            self.enough(message)
        };
        let mut done = 0;
        loop {
            let turn = self.wait_for(socket, Direction::Receive, blocking, || {
                self.find_bytes(message, enough, blocking.partial)
            });
            let received = match turn {
                Ok(Turn::Stream(stream)) => {
                    self.receive_on(&stream, message, enough.saturating_sub(done), blocking)
                }
                Ok(Turn::Received(result)) => result,
                Err(error) if error == ERESTARTNOINTR => Err(error),
                // TCP ends an empty read with no error, even if a timeout or a signal ended its wait.
                Err(_) if length == 0 && !blocking.nonblocking => Ok(0),
                // A peek that has waited in vain for more gives what there is.
                Err(error) if flags & flags::PEEK != 0 && enough > 1 => {
                    match self.find_bytes(message, 0, false) {
                        Some(Turn::Received(Ok(count))) => Ok(count),
                        _ => Err(error),
                    }
                }
                Err(error) => Err(error),
            };
            let count = match received {
                // The stream has given its bytes back.
                Err(error) if error == ESTALE => continue,
                Err(error) if done == 0 => return Err(error),
                Ok(0) | Err(_) => return Ok(done),
                Ok(count) => count,
            };
            done += count;
            if done >= enough || flags & flags::PEEK != 0 {
                return Ok(done);
            }
            // Bytes that are dropped do not advance the buffer.
            if flags & flags::TRUNC != 0 {
                message.shorten(length - done);
            }
            blocking.partial = true;
        }
    }

    /// Takes what TCP has, or names the stream. Returns `None` if the call must wait.
    #[inline(always)]
    fn find_bytes(
        self: &Arc<Self>,
        message: &mut Incoming<'_>,
        enough: usize,
        partial: bool,
    ) -> Option<Turn> {
        let (mut path, stream) = (self.receive_path.lock(), self.stream_for_call());
        if let Some(stream) = &stream {
            self.switch_receiving(&mut path, stream);
        }
        if !path.is_on_tcp() {
            return stream.filter(|_| path.is_on_stream()).map(Turn::Stream);
        }
        let is_peek = message.flags() & flags::PEEK != 0;
        if partial || (is_peek && enough > 1) {
            let tcp = self.sock().status();
            if partial && tcp.ends_a_read() {
                return Some(Turn::Received(tcp.error.map_or(Ok(0), |_| Err(EAGAIN))));
            } else if is_peek && !tcp.can_peek(enough) {
                return None;
            }
        }
        let result = message.forward(true);
        if let Some(count) = result.ok().filter(|_| !is_peek) {
            self.count_towards_switch(count);
            stream.inspect(|stream| self.switch_receiving(&mut path, stream));
        }
        (result != Err(EAGAIN)).then_some(Turn::Received(result))
    }

    /// Moves the receiving direction to `stream`, if the peer has asked for that just here.
    #[inline(always)]
    pub(super) fn switch_receiving(&self, path: &mut ReceivePath<Kernel>, stream: &Arc<Stream>) {
        let tcp = path.is_on_tcp().then(|| self.sock().status());
        let Some((tcp, agreement)) = tcp
            .filter(|tcp| tcp.unread() == 0)
            .and_then(|tcp| Some((tcp, self.agreement()?)))
        else {
            return;
        };
        if path.switch(stream, &tcp, agreement.first.1, || {
            self.set_on_rdma(Direction::Receive, true);
        }) {
            stream.set_peek_offset(tcp.peek_offset);
            self.sock().wake_callers();
        }
    }

    pub(crate) fn splice_read(self: &Arc<Self>, splice: &mut SpliceRead<'_>) -> Result<usize> {
        let socket = splice.socket();
        let blocking = Blocking::new(socket.is_nonblocking(), task::now());
        match self.settled_mode(socket, Direction::Receive, blocking)? {
            Mode::Optional => {}
            Mode::Required => return splice.copy(),
            _ => return splice.forward(),
        }
        let spliced = self.wait_for(socket, Direction::Receive, blocking, || {
            let (mut path, tcp) = (self.receive_path.lock(), self.sock().status());
            if !path.is_on_tcp() {
                return Some(None);
            }
            let result = (tcp.unread() > 0 || tcp.read_ended()).then(|| splice.forward())?;
            if let Some(stream) = self.stream_for_call() {
                self.switch_receiving(&mut path, &stream);
            }
            Some(Some(
                result.inspect(|count| self.count_towards_switch(*count)),
            ))
        })?;
        spliced.unwrap_or_else(|| splice.copy())
    }
}
