// SPDX-License-Identifier: MIT OR Apache-2.0

//! Prints pages that it fetches over RDMA with hyper's client: `http-client URL...`

use std::error::Error;
use std::io::{self, Write};

use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rdmafd::hyper::Connector;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let client: Client<_, String> = Client::builder(TokioExecutor::new()).build(Connector::new());
    for url in std::env::args().skip(1) {
        let response = client.get(url.parse()?).await?;
        io::stdout().write_all(&response.collect().await?.to_bytes())?;
    }
    Ok(())
}
