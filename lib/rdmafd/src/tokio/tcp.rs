// SPDX-License-Identifier: MIT OR Apache-2.0

//! The halves of a [`Stream`], under the names that `tokio::net::tcp` gives them.
//!
//! Each half's `as_ref` gives the stream.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{error, fmt};

use ::tokio::io::{Interest, ReadBuf, Ready};
use bytes::BufMut;

use super::stream::Stream;

/// The reading half that [`Stream::split`] lends.
#[derive(Debug)]
pub struct ReadHalf<'a>(&'a Stream);

/// The writing half that [`Stream::split`] lends.
#[derive(Debug)]
pub struct WriteHalf<'a>(&'a Stream);

/// The reading half that [`Stream::into_split`] gives.
#[derive(Debug)]
pub struct OwnedReadHalf(Arc<Stream>);

/// The writing half that [`Stream::into_split`] gives. Dropping it ends the stream in its direction.
#[derive(Debug)]
pub struct OwnedWriteHalf {
    stream: Arc<Stream>,
    finish_on_drop: bool,
}

/// Two halves that could not be joined, since they are of different streams.
#[derive(Debug)]
pub struct ReuniteError(pub OwnedReadHalf, pub OwnedWriteHalf);

impl Stream {
    /// Lends a reader and a writer, for use within one task.
    pub fn split(&mut self) -> (ReadHalf<'_>, WriteHalf<'_>) {
        (ReadHalf(self), WriteHalf(self))
    }

    /// Splits it into a reader and a writer that can move to separate tasks, and need no lock.
    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        let stream = Arc::new(self);
        let reader = OwnedReadHalf(Arc::clone(&stream));
        let writer = OwnedWriteHalf {
            stream,
            finish_on_drop: true,
        };
        (reader, writer)
    }
}

impl OwnedReadHalf {
    /// Joins the halves again.
    pub fn reunite(self, writer: OwnedWriteHalf) -> Result<Stream, ReuniteError> {
        if !Arc::ptr_eq(&self.0, &writer.stream) {
            return Err(ReuniteError(self, writer));
        }
        writer.forget();
        Ok(Arc::into_inner(self.0).expect("a stream has only two halves"))
    }
}

impl OwnedWriteHalf {
    /// Joins the halves again.
    pub fn reunite(self, reader: OwnedReadHalf) -> Result<Stream, ReuniteError> {
        reader.reunite(self)
    }

    /// Drops this half without ending the stream, which another process may still be writing.
    pub fn forget(mut self) {
        self.finish_on_drop = false;
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        if self.finish_on_drop {
            let _ = self.stream.finish();
        }
    }
}

impl fmt::Display for ReuniteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the halves are of different streams")
    }
}

impl error::Error for ReuniteError {}

/// Gives a half the stream's methods for its direction. `$field` leads to the stream.
macro_rules! half {
    (Read: $name:ty, $field:tt) => {
        impl $name {
            delegate! { as_ref:
                /// As [`Stream::try_read`].
                fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize>;
                /// As [`Stream::try_read_vectored`].
                fn try_read_vectored(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize>;
                /// As [`Stream::try_read_buf`].
                fn try_read_buf(&self, buffer: &mut impl BufMut) -> io::Result<usize>;
                /// As [`Stream::poll_peek`].
                fn poll_peek(&self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>)
                    -> Poll<io::Result<usize>>;
            }

            /// As [`Stream::readable`].
            pub async fn readable(&self) -> io::Result<()> {
                self.as_ref().readable().await
            }

            /// As [`Stream::peek`].
            pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.as_ref().peek(buffer).await
            }
        }

        forward_async!(AsyncRead for $name);
        half!($name, $field);
    };
    (Write: $name:ty, $field:tt) => {
        impl $name {
            delegate! { as_ref:
                /// As [`Stream::try_write`].
                fn try_write(&self, bytes: &[u8]) -> io::Result<usize>;
                /// As [`Stream::try_write_vectored`].
                fn try_write_vectored(&self, parts: &[IoSlice<'_>]) -> io::Result<usize>;
            }

            /// As [`Stream::writable`].
            pub async fn writable(&self) -> io::Result<()> {
                self.as_ref().writable().await
            }
        }

        forward_async!(AsyncWrite for $name);
        half!($name, $field);
    };
    ($name:ty, $field:tt) => {
        impl $name {
            delegate! { as_ref:
                /// This end's address.
                fn local_addr(&self) -> io::Result<SocketAddr>;
                /// The other end's address.
                fn peer_addr(&self) -> io::Result<SocketAddr>;
            }

            /// As [`Stream::ready`].
            pub async fn ready(&self, interest: Interest) -> io::Result<Ready> {
                self.as_ref().ready(interest).await
            }
        }

        impl AsRef<Stream> for $name {
            fn as_ref(&self) -> &Stream {
                &self.$field
            }
        }
    };
}

half!(Read: ReadHalf<'_>, 0);
half!(Read: OwnedReadHalf, 0);
half!(Write: WriteHalf<'_>, 0);
half!(Write: OwnedWriteHalf, stream);
