// SPDX-License-Identifier: MIT OR Apache-2.0

//! Serves HTTP/1.1 over RDMA with hyper: `http-server [ADDRESS]`

use std::convert::Infallible;
use std::{env, io};

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rdmafd::tokio::Listener;

async fn greet(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    Ok(Response::new(format!(
        "{} over RDMA\n",
        request.uri().path()
    )))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let listener = Listener::bind(env::args().nth(1).unwrap_or("[::]:8080".into())).await?;
    loop {
        let (stream, peer) = listener.accept().await?;
        tokio::spawn(async move {
            let server = http1::Builder::new();
            if let Err(error) = server
                .serve_connection(TokioIo::new(stream), service_fn(greet))
                .await
            {
                eprintln!("{peer}: {error}");
            }
        });
    }
}
