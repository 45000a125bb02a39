// SPDX-License-Identifier: MIT OR Apache-2.0

//! A connector for hyper's clients, with the feature of that name.
//!
//! A server needs nothing from here. It accepts on a [`Listener`](crate::tokio::Listener), and
//! wraps each stream in `TokioIo`, as it does with TCP.

use std::future::Future;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::uri::{Scheme, Uri};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;

use crate::tokio::Stream;
use crate::Options;

/// Connects to the host and port of a URI over RDMA, as hyper's `HttpConnector` does over TCP.
#[derive(Clone, Debug, Default)]
pub struct Connector {
    options: Options,
    any_scheme: bool,
}

impl Connector {
    /// A connector with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// A connector whose streams have these settings.
    pub fn with_options(options: Options) -> Self {
        Self {
            options,
            any_scheme: false,
        }
    }

    /// Whether to refuse every scheme but `http`, which is the default.
    ///
    /// The connector does not encrypt, so turn this off only beneath a layer that adds TLS.
    pub fn enforce_http(&mut self, enforce: bool) {
        self.any_scheme = !enforce;
    }

    async fn connect(self, uri: Uri) -> io::Result<TokioIo<Stream>> {
        let invalid = |problem: &str| {
            let message = format!("cannot connect to {uri}: {problem}");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        };
        let (Some(scheme), Some(host)) = (uri.scheme(), uri.host()) else {
            return Err(invalid("give a scheme and a host, as in http://192.0.2.2/"));
        };
        if *scheme != Scheme::HTTP && !self.any_scheme {
            return Err(invalid(
                "the scheme is not http; for TLS, add a layer that encrypts and call \
                 `enforce_http(false)`",
            ));
        }
        let usual_port = if *scheme == Scheme::HTTPS { 443 } else { 80 };
        let address = (
            host.trim_matches(['[', ']']),
            uri.port_u16().unwrap_or(usual_port),
        );
        let stream = Stream::connect_with(&self.options, address).await?;
        Ok(TokioIo::new(stream))
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
