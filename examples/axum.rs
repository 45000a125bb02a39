// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells each client its address, over RDMA with axum: `axum-server [ADDRESS]`

use std::net::SocketAddr;
use std::{env, io};

use axum::extract::ConnectInfo;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::Router;
use rdmafd::tokio::TcpListener;

async fn greet(ConnectInfo(peer): ConnectInfo<SocketAddr>) -> String {
    format!("hello, {}\n", peer.ip().to_canonical())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let listener = TcpListener::bind(env::args().nth(1).unwrap_or("[::]:8081".into())).await?;
    let app = Router::new().route("/", get(greet));
    // axum knows the client's address only for its own listeners, and `tap_io` gives one of those.
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    axum::serve(listener.tap_io(|_| ()), service).await
}
