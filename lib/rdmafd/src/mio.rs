// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes [`Listener`] and [`Stream`] event sources for mio, with the feature of that name.

use std::io;
use std::os::fd::AsRawFd;

use ::mio::event::Source;
use ::mio::unix::SourceFd;
use ::mio::{Interest, Registry, Token};

use crate::{Listener, Stream};

macro_rules! source {
    ($name:ty) => {
        /// Registering makes it non-blocking, as mio's own sockets are.
        impl Source for $name {
            fn register(&mut self, to: &Registry, token: Token, of: Interest) -> io::Result<()> {
                self.set_nonblocking(true)?;
                SourceFd(&self.as_raw_fd()).register(to, token, of)
            }

            fn reregister(&mut self, to: &Registry, token: Token, of: Interest) -> io::Result<()> {
                SourceFd(&self.as_raw_fd()).reregister(to, token, of)
            }

            fn deregister(&mut self, from: &Registry) -> io::Result<()> {
                SourceFd(&self.as_raw_fd()).deregister(from)
            }
        }
    };
}

source!(Listener);
source!(Stream);
