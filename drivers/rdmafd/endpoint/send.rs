// SPDX-License-Identifier: GPL-2.0

//! Gives each byte that a program writes to the transport that is to carry it.
//!
//! On an optional connection TCP is only called so that it does not wait, and with the direction
//! locked. So the direction can switch between any two bytes, and the waiting is done here.

use super::{Endpoint, Mode};
use crate::{
    abstractions::{
        os::task,
        tcp::{flags, Outgoing},
    },
    common::{direction::Direction, failure::Failure},
    protocol::{connection::paths::SendPath, stream::sender::ATOMIC_WRITE},
    stream::{Blocking, Kernel, Stream},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// What has become of the next bytes.
enum Turn {
    Sent(Result<usize>),
    /// They are for this stream, which does its own waiting.
    Stream(Arc<Stream>),
}

fn send_on(stream: &Arc<Stream>, message: &mut Outgoing<'_>, blocking: Blocking) -> Result<usize> {
    let flags = message.flags();
    // A small write joins the stream whole, which takes a copy if it could cross a page.
    let is_small = flags & flags::ZEROCOPY != 0 && message.bytes().len() <= ATOMIC_WRITE;
    if flags & flags::OOB == 0 && !is_small {
        if let Some(mut pages) = message.pages()? {
            return stream.splice(&mut pages, blocking);
        }
    }
    stream.send(message.bytes(), flags, blocking)
}

impl Endpoint {
    pub(crate) fn send(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        blocking: Blocking,
    ) -> Result<usize> {
        let socket = message.socket();
        if let Some(mut target) = message.fast_open_target() {
            if !self.connect_to_send(socket, &mut target, blocking.nonblocking)? {
                return message.forward(false);
            }
            message.clear_fast_open();
        }
        let mode = self.settled_mode(socket, Direction::Send, blocking)?;
        let send = |message: &mut Outgoing<'_>| match mode {
            Mode::Required => {
                let stream = self.stream_for_call().ok_or(EPIPE)?;
                self.reporting(|| send_on(&stream, message, blocking))
            }
            _ => self.send_optional(message, blocking),
        };
        let result = if !matches!(mode, Mode::Optional | Mode::Required) {
            return message.forward(false);
        } else if !message.awaits_notice() {
            send(message)
        } else if !message.has_control() {
            message.with_notice(send)
        } else if mode == Mode::Optional {
            return self.send_device_memory(message, blocking);
        } else {
            Err(EOPNOTSUPP)
        };
        Self::signal_broken_pipe(result, message.flags())
    }

    /// Raises `SIGPIPE` for a write that failed with `EPIPE`, unless its `flags` forbid that.
    pub(crate) fn signal_broken_pipe(result: Result<usize>, flags: u32) -> Result<usize> {
        if result == Err(EPIPE) && flags & flags::NOSIGNAL == 0 {
            task::raise_sigpipe();
        }
        result
    }

    /// `MSG_ZEROCOPY` with a control message may name a device's memory, which only TCP can send.
    fn send_device_memory(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        blocking: Blocking,
    ) -> Result<usize> {
        self.return_to_tcp(Failure::NeedsTcp, true);
        let is_back = || self.send_path.lock().is_on_tcp().then_some(());
        self.wait_for(message.socket(), Direction::Send, blocking, is_back)?;
        message
            .forward(false)
            .inspect(|sent| self.tcp_bytes.add(*sent as u64, Relaxed))
    }

    fn send_optional(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        mut blocking: Blocking,
    ) -> Result<usize> {
        let (socket, is_urgent) = (message.socket(), message.flags() & flags::OOB != 0);
        let mut done = 0;
        loop {
            if is_urgent && self.sends_on_rdma.load(Relaxed) {
                self.return_to_tcp(Failure::NeedsTcp, false);
            }
            let turn = self.wait_for(socket, Direction::Send, blocking, || {
                self.take_turn(message, is_urgent, blocking.partial)
            });
            let is_on_stream = matches!(turn, Ok(Turn::Stream(_)));
            let sent = match turn {
                Ok(Turn::Stream(_)) if is_urgent => continue,
                Ok(Turn::Stream(stream)) => send_on(&stream, message, blocking),
                Ok(Turn::Sent(result)) => result,
                Err(error) => Err(error),
            };
            match sent {
                // The stream has given its bytes back.
                Err(error) if error == ESTALE => continue,
                Err(error) if done == 0 => return Err(error),
                Ok(0) | Err(_) => return Ok(done),
                Ok(sent) => done += sent,
            }
            // A short write promises an edge, which a stream that has given its bytes back cannot.
            let went_back = || is_on_stream && !self.send_path.lock().is_on_rdma();
            if message.bytes().is_empty() || (blocking.nonblocking && !went_back()) {
                return Ok(done);
            }
            blocking.partial = true;
        }
    }

    /// Gives TCP as much as it takes, or names the stream. Returns `None` if the call must wait.
    #[inline(always)]
    fn take_turn(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        is_urgent: bool,
        partial: bool,
    ) -> Option<Turn> {
        let (mut path, stream) = (self.send_path.lock(), self.stream_for_call());
        if let Some(stream) = stream.as_ref().filter(|_| !is_urgent) {
            self.switch_sending(&mut path, stream);
        }
        if path.is_shut() {
            return Some(Turn::Sent(Err(EPIPE)));
        } else if !path.is_on_tcp() {
            return stream.filter(|_| path.is_on_rdma()).map(Turn::Stream);
        }
        // As in TCP, a call that has moved bytes leaves an error for the next.
        if partial && self.sock().status().error.is_some() {
            return Some(Turn::Sent(Err(EAGAIN)));
        }
        let result = message.forward(true);
        drop(path);
        if let Ok(sent) = result {
            self.tcp_bytes.add(sent as u64, Relaxed);
            self.count_towards_switch(sent);
        }
        (result != Err(EAGAIN)).then_some(Turn::Sent(result))
    }

    /// Moves the sending direction to `stream`, if that is ready for it.
    #[inline(always)]
    pub(super) fn switch_sending(&self, path: &mut SendPath<Kernel>, stream: &Arc<Stream>) {
        let Some(agreement) = path.is_on_tcp().then(|| self.agreement()).flatten() else {
            return;
        };
        if path.switch(stream, &self.sock().status(), agreement.first.0, || {
            self.set_on_rdma(Direction::Send, true);
        }) {
            // The peer waits for every byte that TCP has been given.
            self.sock().push();
            self.sock().wake_callers();
        }
    }
}
