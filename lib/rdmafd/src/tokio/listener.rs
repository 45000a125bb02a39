// SPDX-License-Identifier: MIT OR Apache-2.0

//! The asynchronous listener.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::task::{ready, Context, Poll};

use ::tokio::io::unix::AsyncFd;
use ::tokio::io::Interest;
use ::tokio::net::{lookup_host, ToSocketAddrs};

use super::stream::{register, Stream};
use crate::sys::RDMAFD_NONBLOCK;

/// Takes RDMA connections, as `tokio::net::TcpListener` takes TCP ones.
#[derive(Debug)]
pub struct Listener(AsyncFd<crate::Listener>);

impl Listener {
    /// Listens on the first of `addresses` that works.
    pub async fn bind(addresses: impl ToSocketAddrs) -> io::Result<Self> {
        let addresses: Vec<_> = lookup_host(addresses).await?.collect();
        Self::from_std(crate::Listener::bind(&addresses[..])?)
    }

    /// Registers a listener with the runtime, and makes it non-blocking.
    pub fn from_std(listener: crate::Listener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        register(listener, Interest::READABLE).map(Self)
    }

    /// Takes the listener out of the runtime. It stays non-blocking.
    pub fn into_std(self) -> crate::Listener {
        self.0.into_inner()
    }

    /// Waits for a connection. Cancelling this loses none.
    pub async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        let accept = |listener: &crate::Listener| listener.accept_with(RDMAFD_NONBLOCK);
        let (stream, peer) = self.0.async_io(Interest::READABLE, accept).await?;
        Ok((Stream::register(stream)?, peer))
    }

    /// Polls for a connection. Only the latest caller's task is woken.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(Stream, SocketAddr)>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(cx))?;
            if let Ok(result) = ready.try_io(|_| self.get_ref().accept_with(RDMAFD_NONBLOCK)) {
                let (stream, peer) = result?;
                return Poll::Ready(Ok((Stream::register(stream)?, peer)));
            }
        }
    }

    delegate! { get_ref:
        /// The address that it listens on.
        fn local_addr(&self) -> io::Result<SocketAddr>;
        /// Gets and clears the pending error.
        fn take_error(&self) -> io::Result<Option<io::Error>>;
        /// As [`crate::Listener::ttl`].
        fn ttl(&self) -> io::Result<u32>;
        /// As [`crate::Listener::set_ttl`].
        fn set_ttl(&self, ttl: u32) -> io::Result<()>;
    }

    /// The listener inside, for its status and tokens.
    pub fn get_ref(&self) -> &crate::Listener {
        self.0.get_ref()
    }
}

impl TryFrom<crate::Listener> for Listener {
    type Error = io::Error;

    fn try_from(listener: crate::Listener) -> io::Result<Self> {
        Self::from_std(listener)
    }
}

borrowed_fd!(Listener);
