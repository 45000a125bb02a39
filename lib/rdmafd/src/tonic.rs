// SPDX-License-Identifier: MIT OR Apache-2.0

//! gRPC over RDMA with tonic, with the feature of that name.
//!
//! A server gives an [`Incoming`] to `serve_with_incoming`, and a client gives a [`Connector`] to
//! `Endpoint::connect_with_connector`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use ::tonic::transport::server::{Connected, TcpConnectInfo};

pub use crate::hyper::Connector;
use crate::tokio::{Listener, Stream};

/// The connections that a listener accepts, as an endless asynchronous stream.
#[derive(Debug)]
pub struct Incoming(Listener);

impl From<Listener> for Incoming {
    fn from(listener: Listener) -> Self {
        Self(listener)
    }
}

impl futures_core::Stream for Incoming {
    type Item = io::Result<Stream>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let accepted = self.0.poll_accept(cx);
        accepted.map_ok(|(stream, _)| stream).map(Some)
    }
}

/// The addresses have TCP's type, so that `Request::remote_addr` finds them.
impl Connected for Stream {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo {
            local_addr: self.local_addr().ok(),
            remote_addr: self.peer_addr().ok(),
        }
    }
}
