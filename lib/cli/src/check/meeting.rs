// SPDX-License-Identifier: MIT OR Apache-2.0

//! How the two hosts find each other.
//!
//! Each listens, and each connects to the other, so it does not matter which starts first.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::control::{canonical, Control};
use crate::error::{say, Error, Exit, Result};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes a non-blocking listener that any of the peer's addresses can reach.
pub fn listen(peer: &[SocketAddr]) -> Result<TcpListener> {
    if peer.iter().all(|address| address.ip().is_loopback()) {
        return Err(Control::own_address(peer[0]));
    }
    let port = peer[0].port();
    let any = [
        SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)),
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
    ];
    let only_v4 = peer.iter().all(SocketAddr::is_ipv4);
    TcpListener::bind(&any[usize::from(only_v4)..])
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(|error| {
            let message = format!(
                "cannot listen on TCP port {port}: {error}; give both hosts another, as in \
                 `rdmafd check PEER 7480`"
            );
            Error::new(Exit::Address, message)
        })
}

/// Waits until there is a connection each way, and the peer has shown that it runs this command.
pub fn meet(listener: &TcpListener, peer: &[SocketAddr], wait: Duration) -> Result<Control> {
    let deadline = Instant::now() + wait;
    let (ip, port) = (peer[0].ip(), peer[0].port());
    let own = own_address(peer)?.ip();
    say(format!(
        "waiting for {ip}; run `rdmafd check {own} {port}` there"
    ));

    let (mut outgoing, mut incoming, mut connect_error) = (None, None, String::new());
    loop {
        if outgoing.is_none() {
            outgoing = connect(peer).map_err(|error| connect_error = error).ok();
        }
        if incoming.is_none() {
            incoming = accept(listener, peer);
        }
        let problem = match (outgoing.take(), incoming.take()) {
            (Some(outgoing), Some(incoming)) => return Control::open(outgoing, incoming, wait),
            (Some(stream), None) => {
                check_silent(&stream, peer[0])?;
                outgoing = Some(stream);
                format!(
                    "{ip} took a connection on TCP port {port}, but made none back; see that the \
                     listener there is `rdmafd check {own}`, and that this host's firewall \
                     allows the port"
                )
            }
            (None, Some(stream)) => {
                incoming = Some(stream);
                format!(
                    "{ip} reached this host, but its TCP port {port} cannot be reached: \
                     {connect_error}; allow that port in its firewall"
                )
            }
            (None, None) => format!(
                "{ip} did not start within {wait:?}: {connect_error}; run \
                 `rdmafd check {own} {port}` there, and allow TCP port {port} on both hosts"
            ),
        };
        if Instant::now() >= deadline {
            return Err(Error::new(Exit::NotConnected, problem));
        }
        sleep(RETRY_INTERVAL);
    }
}

/// The address that the peer will see. Connecting a UDP socket finds the route, and sends nothing.
fn own_address(peer: &[SocketAddr]) -> Result<SocketAddr> {
    let any = [
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
    ];
    let source = |address: &SocketAddr| {
        let socket = UdpSocket::bind(any[usize::from(address.is_ipv6())])?;
        socket.connect(address)?;
        socket.local_addr()
    };
    let first_route = peer.iter().find_map(|address| source(address).ok());
    first_route.ok_or_else(|| {
        let message = format!("there is no route to {}; see `ip route`", peer[0].ip());
        Error::new(Exit::NotConnected, message)
    })
}

fn connect(peer: &[SocketAddr]) -> Result<TcpStream, String> {
    let mut last = String::new();
    for address in peer {
        match TcpStream::connect_timeout(address, CONNECT_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => last = error.to_string(),
        }
    }
    Err(last)
}

/// Takes a waiting connection from the peer, and turns away any from another host.
fn accept(listener: &TcpListener, peer: &[SocketAddr]) -> Option<TcpStream> {
    let (stream, source) = listener.accept().ok()?;
    let source = canonical(source).ip();
    if peer
        .iter()
        .any(|&address| canonical(address).ip() == source)
    {
        return Some(stream);
    }
    say(format!(
        "turned away {source}; if that is the other host, run `rdmafd check {source}` here"
    ));
    None
}

/// This command never writes to a connection that it accepted, so whatever does is another program.
fn check_silent(outgoing: &TcpStream, peer: SocketAddr) -> Result<()> {
    let peeked = outgoing.set_nonblocking(true).and_then(|()| {
        let peeked = outgoing.peek(&mut [0]);
        outgoing.set_nonblocking(false).and(peeked)
    });
    match peeked {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        Ok(1) => Err(Control::other_program(peer)),
        _ => {
            let message = format!(
                "{peer} closed the connection; it has stopped, or is another program, or was given \
                 another address for this host"
            );
            Err(Error::new(Exit::NotConnected, message))
        }
    }
}
