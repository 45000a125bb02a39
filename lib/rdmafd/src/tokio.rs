// SPDX-License-Identifier: MIT OR Apache-2.0

//! Listeners and streams for the tokio runtime, with the feature of that name.
//!
//! They use the fast path as the blocking ones do, and must be made inside a runtime that has I/O
//! enabled. `tokio::io::split` or [`Stream::into_split`] gives halves for separate tasks.

use std::io::{self, IoSlice, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{ready, Context, Poll};

use ::tokio::io::unix::AsyncFd;
use ::tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use ::tokio::net::{lookup_host, ToSocketAddrs};

use crate::options::no_address;
use crate::{sys, FastPath, Options};

// Its replacement is too new to require. The objection is to types that may change or close their
// descriptor, and those registered here own theirs for life.
#[allow(deprecated)]
fn register<T: AsRawFd>(inner: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(inner, interest)
}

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
        let accept = |listener: &crate::Listener| listener.accept_with(sys::RDMAFD_NONBLOCK);
        let (stream, peer) = self.0.async_io(Interest::READABLE, accept).await?;
        Ok((Stream::register(stream)?, peer))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.get_ref().local_addr()
    }

    /// The listener inside, for its status and tokens.
    pub fn get_ref(&self) -> &crate::Listener {
        self.0.get_ref()
    }
}

/// An RDMA connection, as `tokio::net::TcpStream` is a TCP one.
#[derive(Debug)]
pub struct Stream(AsyncFd<crate::Stream>);

impl Stream {
    /// Connects to the first of `addresses` that answers.
    pub async fn connect(addresses: impl ToSocketAddrs) -> io::Result<Self> {
        Self::connect_with(&Options::new(), addresses).await
    }

    /// As [`Self::connect`], with other settings than the defaults.
    pub async fn connect_with(
        options: &Options,
        addresses: impl ToSocketAddrs,
    ) -> io::Result<Self> {
        let mut last = None;
        for address in lookup_host(addresses).await? {
            match Self::connect_to(options, address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => last = Some(error),
            }
        }
        Err(last.unwrap_or_else(no_address))
    }

    async fn connect_to(options: &Options, address: SocketAddr) -> io::Result<Self> {
        let stream = Self::register(options.start_connect(address)?)?;
        stream.0.writable().await?.retain_ready();
        match stream.get_ref().endpoint().take_error()? {
            Some(errno) => Err(errno.explain_connect(address)),
            None => Ok(stream),
        }
    }

    /// Registers a stream with the runtime, and makes it non-blocking.
    pub fn from_std(stream: crate::Stream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Self::register(stream)
    }

    /// Takes the stream out of the runtime. It stays non-blocking.
    pub fn into_std(self) -> crate::Stream {
        self.0.into_inner()
    }

    /// Splits it into a reader and a writer that need no lock.
    pub fn into_split(self) -> (ReadHalf, WriteHalf) {
        let stream = Arc::new(self);
        (ReadHalf(Arc::clone(&stream)), WriteHalf(stream))
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.get_ref().local_addr()
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.get_ref().peer_addr()
    }

    /// The stream inside, for its status, options and tokens.
    pub fn get_ref(&self) -> &crate::Stream {
        self.0.get_ref()
    }

    fn register(stream: crate::Stream) -> io::Result<Self> {
        register(stream, Interest::READABLE | Interest::WRITABLE).map(Self)
    }

    fn poll_receive(&self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        if room == 0 {
            return Poll::Ready(Ok(()));
        }
        loop {
            let mut ready = ready!(self.0.poll_read_ready(cx))?;
            let (path, endpoint) = (FastPath::of(self.as_raw_fd()), self.get_ref().endpoint());
            // SAFETY: the unfilled part has `room` bytes, and receiving only initialises them.
            let received = unsafe {
                path.receive_raw(endpoint, buffer.unfilled_mut().as_mut_ptr().cast(), room, 0)
            };
            match received {
                Ok(length) => {
                    // A short read took all there was, so asking again would waste a system call.
                    // Clearing never forgets the end of the stream.
                    if (1..room).contains(&length) {
                        ready.clear_ready();
                    }
                    // SAFETY: that many bytes were just written.
                    unsafe { buffer.assume_init(length) };
                    buffer.advance(length);
                    return Poll::Ready(Ok(()));
                }
                Err(crate::Errno(libc::EAGAIN)) => ready.clear_ready(),
                Err(errno) => return Poll::Ready(Err(errno.into())),
            }
        }
    }

    fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn(&crate::Stream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_write_ready(cx))?;
            if let Ok(result) = ready.try_io(|stream| send(stream.get_ref())) {
                return Poll::Ready(result);
            }
        }
    }
}

/// The reading half of a [`Stream`], which `as_ref` gives.
#[derive(Debug)]
pub struct ReadHalf(Arc<Stream>);

/// The writing half of a [`Stream`], which `as_ref` gives. Only `shutdown` ends the stream.
#[derive(Debug)]
pub struct WriteHalf(Arc<Stream>);

impl AsRef<Stream> for Stream {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl AsRef<Stream> for ReadHalf {
    fn as_ref(&self) -> &Stream {
        &self.0
    }
}

impl AsRef<Stream> for WriteHalf {
    fn as_ref(&self) -> &Stream {
        &self.0
    }
}

macro_rules! implement {
    (AsyncRead for $($name:ty),*) => {$(
        impl AsyncRead for $name {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buffer: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                (*self).as_ref().poll_receive(cx, buffer)
            }
        }
    )*};
    (AsyncWrite for $($name:ty),*) => {$(
        impl AsyncWrite for $name {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                (*self).as_ref().poll_send(cx, |mut stream| stream.write(bytes))
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                parts: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                (*self).as_ref().poll_send(cx, |mut stream| stream.write_vectored(parts))
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready((*self).as_ref().get_ref().shutdown(Shutdown::Write))
            }
        }
    )*};
    (AsFd for $($name:ty),*) => {$(
        impl AsFd for $name {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.as_fd()
            }
        }

        impl AsRawFd for $name {
            fn as_raw_fd(&self) -> RawFd {
                self.0.as_raw_fd()
            }
        }
    )*};
}

implement!(AsyncRead for Stream, ReadHalf);
implement!(AsyncWrite for Stream, WriteHalf);
implement!(AsFd for Listener, Stream);
