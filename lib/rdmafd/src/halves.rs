// SPDX-License-Identifier: MIT OR Apache-2.0

//! The two directions of a stream as separate values.

use std::io;
use std::sync::Arc;

use crate::Stream;

/// The reading half of a [`Stream`], which `as_ref` gives.
#[derive(Debug)]
pub struct ReadHalf(Arc<Stream>);

/// The writing half of a [`Stream`], which `as_ref` gives.
///
/// Dropping it does not end the stream, since another process may be writing: call `shutdown`.
#[derive(Debug)]
pub struct WriteHalf(Arc<Stream>);

pub(crate) fn split(stream: Stream) -> (ReadHalf, WriteHalf) {
    let stream = Arc::new(stream);
    (ReadHalf(Arc::clone(&stream)), WriteHalf(stream))
}

impl ReadHalf {
    /// Joins the halves again, or returns them if they are of different streams.
    pub fn reunite(self, writer: WriteHalf) -> Result<Stream, (ReadHalf, WriteHalf)> {
        if !Arc::ptr_eq(&self.0, &writer.0) {
            return Err((self, writer));
        }
        drop(writer);
        Arc::try_unwrap(self.0).map_err(|stream| (Self(Arc::clone(&stream)), WriteHalf(stream)))
    }
}

impl WriteHalf {
    /// Ends the stream in this direction, after what has been written.
    pub fn shutdown(&self) -> io::Result<()> {
        self.0.shutdown(std::net::Shutdown::Write)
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

forward!(Read for ReadHalf);
forward!(Write for WriteHalf);
