// SPDX-License-Identifier: MIT OR Apache-2.0

//! Lets `axum::serve` take a [`Listener`], with the `axum` feature.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use crate::tokio::{Listener, Stream};

/// How long to wait for a shortage of descriptors or memory to pass.
const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);

/// For `ConnectInfo<SocketAddr>`, wrap the listener with axum's `ListenerExt::tap_io`.
impl ::axum::serve::Listener for Listener {
    type Io = Stream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Stream, SocketAddr) {
        loop {
            match Listener::accept(self).await.map_err(|error| error.kind()) {
                Ok(accepted) => return accepted,
                Err(ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
                Err(_) => ::tokio::time::sleep(SHORTAGE_PAUSE).await,
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Listener::local_addr(self)
    }
}
