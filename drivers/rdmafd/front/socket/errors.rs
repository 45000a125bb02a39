// SPDX-License-Identifier: GPL-2.0

//! Keeps a stream's error where `SO_ERROR` and io_uring look for it.
//!
//! They take the socket's `sk_err` without asking its protocol. So that has a copy of the stream's
//! error, and whichever of the two is taken first clears the other.

use super::Upgraded;
use crate::{abstractions::os::socket::Socket, endpoint::Endpoint};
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
    /// It is locked just before the stream's engine.
    #[pin]
    lock: Mutex<()>,
}

impl ErrorMirror {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            copied: AtomicFlag::new(false),
            lock <- new_mutex!(()),
        })
    }

    /// Makes the two agree. Returns whether that has cleared the stream's error.
    pub(super) fn update(&self, endpoint: &Endpoint, socket: &Socket) -> bool {
        let _guard = self.lock.lock();
        let (copied, pending) = (self.copied.load(Relaxed), endpoint.pending_error());
        let taken = copied && pending.is_some() && !socket.has_error();
        if taken {
            let _ = endpoint.stream().map(|stream| stream.take_error());
        } else if copied != pending.is_some() {
            socket.set_error(pending);
        }
        self.copied.store(pending.is_some() && !taken, Relaxed);
        taken
    }
}

impl Upgraded {
    /// Makes a call that may report the stream's error.
    #[inline]
    pub(super) fn reporting<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.error.copied.load(Relaxed) {
            self.error.update(&self.endpoint, &self.socket);
        }
        call().inspect_err(|error| {
            if *error != EAGAIN {
                self.error.update(&self.endpoint, &self.socket);
            }
        })
    }
}
