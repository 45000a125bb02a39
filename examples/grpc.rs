// SPDX-License-Identifier: MIT OR Apache-2.0

//! Serves gRPC's health service over RDMA with tonic, or asks it: `grpc serve ADDRESS | check URL`

use std::error::Error;

use rdmafd::tokio::Listener;
use rdmafd::tonic::{Connector, Incoming};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Endpoint, Server};
use tonic::Request;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::HealthCheckRequest;

async fn serve(address: &str) -> Result<(), Box<dyn Error>> {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let logged = InterceptedService::new(health, |request: Request<()>| {
        if let Some(peer) = request.remote_addr() {
            println!("a call from {}", peer.ip().to_canonical());
        }
        Ok(request)
    });
    let incoming = Incoming::from(Listener::bind(address).await?);
    let server = Server::builder().serve_with_incoming(logged, incoming);
    Ok(server.await?)
}

async fn check(url: &str) -> Result<(), Box<dyn Error>> {
    let endpoint: Endpoint = url.parse()?;
    let mut client = HealthClient::new(endpoint.connect_with_connector(Connector::new()).await?);
    let reply = client.check(HealthCheckRequest::default()).await?;
    println!("{}", reply.get_ref().status().as_str_name());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, mode, address] if mode == "serve" => serve(address).await,
        [_, mode, url] if mode == "check" => check(url).await,
        _ => Err("usage: grpc serve ADDRESS | grpc check URL".into()),
    }
}
