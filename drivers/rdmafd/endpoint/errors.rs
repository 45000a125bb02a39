// SPDX-License-Identifier: GPL-2.0

//! Keeps a required stream's error where `SO_ERROR` and io_uring look for it.
//!
//! They take the socket's `sk_err` without asking its protocol. So that has a copy of the stream's
//! error, and whichever of the two is taken first clears the other.

use super::Endpoint;
use crate::protocol::{
    connection::tcp::{TcpQueues, TcpState},
    stream::syscalls::wait::Runtime,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        new_mutex, Mutex,
    },
};

#[pin_data]
pub(super) struct ErrorMirror {
    /// The socket has been given a copy. It changes under `lock`.
    copied: AtomicFlag,
    #[pin]
    lock: Mutex<()>,
}

impl ErrorMirror {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { copied: AtomicFlag::new(false), lock <- new_mutex!(()) })
    }

    /// The stream has gone.
    pub(super) fn forget(&self) {
        self.copied.store(false, Relaxed);
    }
}

impl Endpoint {
    /// Makes the two agree. Returns whether the program has had the stream's error.
    pub(super) fn update_error(&self) -> bool {
        let Some(stream) = self.stream_if_required() else {
            return false;
        };
        let (mirror, sock) = (&self.error, self.sock());
        let guard = mirror.lock.lock();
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
        let Some(locked) = sock.lock() else {
            return !pending;
        };
        let (tcp, copied) = (locked.status(), mirror.copied.load(Relaxed));
        // TCP shows its own error for a moment before it is hidden, and the program may have taken it.
        let forestalled = (aborted || tcp.is_reset()) && self.shared.lock().tcp_error.is_none();
        let taken = pending && tcp.error.is_none() && (copied || forestalled);
        if copied != pending && !taken {
            sock.set_error(pending.then_some(error));
        }
        mirror.copied.store(pending, Relaxed);
        drop((locked, guard));
        if taken {
            let _ = stream.take_error();
        }
        taken || !pending
    }

    /// Makes a call that may report the stream's error.
    #[inline(always)]
    pub(crate) fn reporting<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.error.copied.load(Relaxed) {
            self.update_error();
        }
        call().inspect_err(|error| {
            if *error != EAGAIN {
                self.update_error();
            }
        })
    }

    /// `SO_ERROR`.
    pub(super) fn take_error(&self) -> Result {
        match self.stream_if_required() {
            Some(stream) => self.reporting(|| stream.take_error()),
            None => self.sock().take_error(),
        }
    }
}
