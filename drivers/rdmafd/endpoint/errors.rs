// SPDX-License-Identifier: GPL-2.0

//! Keeps a required stream's error where `SO_ERROR` and io_uring look for it, as [`ErrorCopy`]
//! decides.

use super::{Endpoint, Mode};
use crate::protocol::{
    connection::{
        error_copy::ErrorCopy,
        tcp::{TcpQueues, TcpState},
    },
    stream::syscalls::wait::Runtime,
};
use kernel::prelude::*;

impl Endpoint {
    /// Makes the stream and the socket agree. Returns whether the program has had the error.
    pub(super) fn update_error(&self) -> bool {
        if self.last_mode() != Mode::Required {
            return false;
        }
        // The lock comes first, so that a stream that has gone leaves nothing to the next one.
        let mut copy = self.error_copy.lock();
        let (Some(stream), sock) = (self.stream_if_required(), self.sock()) else {
            return false;
        };
        let (fault, pending) = {
            let engine = stream.lock();
            let outcome = engine.context().outcome();
            (outcome.fault(), outcome.has_error())
        };
        let Some(error) = fault.map(Error::from) else {
            return false;
        };
        // A reset that TCP got later would take the copy away, so TCP ends first. A socket that has
        // yet to be accepted cannot be ended or locked, and gets its copy at `accept`.
        let aborted = sock.state() == TcpState::Connected && sock.abort(error).is_ok();
        let Some(mut locked) = sock.lock() else {
            return !pending;
        };
        // TCP shows its own error for a moment before it is hidden, and the program may have taken it.
        let tcp = locked.status();
        let forestalled = (aborted || tcp.is_reset())
            && tcp.error.is_none()
            && self.shared.lock().tcp_error.is_none();
        copy.update(&mut locked, error, pending, forestalled);
        let taken = *copy == ErrorCopy::Taken(error);
        drop((locked, copy));
        if taken && pending {
            let _ = stream.take_error();
        }
        taken || !pending
    }

    /// Makes a call that may report the stream's error. If the socket has reported that already,
    /// the call is made once more, and then gives what follows the error.
    #[inline(always)]
    pub(crate) fn reporting<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let mut is_first = true;
        loop {
            match call() {
                Err(error) if error != EAGAIN && is_first && self.is_repeat(error) => {
                    is_first = false;
                }
                result => return result,
            }
        }
    }

    /// Settles an error that a call has got. Returns whether the socket has reported it too.
    #[cold]
    fn is_repeat(&self, error: Error) -> bool {
        self.update_error() && *self.error_copy.lock() == ErrorCopy::Taken(error)
    }

    /// `SO_ERROR`.
    pub(super) fn take_error(&self) -> Result {
        match self.stream_if_required() {
            Some(stream) => self.reporting(|| stream.take_error()),
            None => self.sock().take_error(),
        }
    }
}
