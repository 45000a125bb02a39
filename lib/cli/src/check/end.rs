// SPDX-License-Identifier: MIT OR Apache-2.0

//! This host's part in one check, and the connections that it makes or accepts for it.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use rdmafd::{Listener, Options, Stream};

use super::control::Control;

/// The client connects, and sends the data. The server accepts, and verifies it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Server,
}

/// What the two hosts have agreed on.
#[derive(Clone, Copy)]
pub struct Settings {
    pub time: Duration,
    pub connections: u16,
    pub timeout: Duration,
}

/// This host's listeners. Both are non-blocking.
pub struct Listeners {
    tcp: TcpListener,
    /// A failure to listen is kept, to become the result of the first check.
    rdma: Result<Listener, String>,
}

impl Listeners {
    /// Adds an RDMA listener for the peer alone. Its port is not TCP's, which iWARP could not share.
    pub fn new(tcp: TcpListener, control: &Control) -> Self {
        let listen = || {
            let mut address = control.local();
            address.set_port(0);
            let peer = control.peer().ip().to_string().parse();
            let peer = peer.map_err(io::Error::other)?;
            let listener = Options::new().allow(peer).bind(address)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(listener)
        };
        let rdma = listen().map_err(|error| format!("cannot listen: {error}"));
        Self { tcp, rdma }
    }

    pub fn rdma_port(&self) -> Option<u16> {
        Some(self.rdma.as_ref().ok()?.local_addr().ok()?.port())
    }

    /// Closes the connections that a failed check has left waiting.
    pub fn drain(&self) {
        while self.tcp.accept().is_ok() {}
        while self.rdma.as_ref().is_ok_and(|rdma| rdma.accept().is_ok()) {}
    }
}

pub struct End<'a> {
    role: Role,
    settings: Settings,
    listeners: &'a Listeners,
    peer_rdma_port: Option<u16>,
    control: &'a Control,
}

impl<'a> End<'a> {
    pub fn new(
        role: Role,
        settings: Settings,
        listeners: &'a Listeners,
        peer_rdma_port: Option<u16>,
        control: &'a Control,
    ) -> Self {
        Self {
            role,
            settings,
            listeners,
            peer_rdma_port,
            control,
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Runs `body` on a new RDMA connection. An error gains the connection's state.
    pub fn on_rdma<T>(&self, body: impl FnOnce(&mut Stream) -> io::Result<T>) -> io::Result<T> {
        let mut stream = self.rdma_streams(1)?.remove(0);
        body(&mut stream).map_err(|error| match stream.status() {
            Ok(status) => io::Error::other(format!(
                "{}\nstate: {}; failure: {}\nsend: {:?}\nreceive: {:?}",
                self.explain(&error),
                status.state,
                status.reason(),
                status.send,
                status.receive
            )),
            Err(_) => error,
        })
    }

    /// Opens `count` RDMA connections. The client starts them all before it waits for any.
    pub fn rdma_streams(&self, count: u16) -> io::Result<Vec<Stream>> {
        let timeout = self.settings.timeout;
        let open = |_| match self.role {
            Role::Client => Options::new()
                .connect_timeout(timeout)
                .start_connect(self.peer_rdma_address()?),
            Role::Server => self.accept_rdma(),
        };
        let streams = (0..count).map(open).collect::<io::Result<Vec<_>>>()?;
        for stream in &streams {
            if self.role == Role::Client {
                await_handshake(stream)?;
            }
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(timeout))?;
            stream.set_write_timeout(Some(timeout))?;
        }
        Ok(streams)
    }

    fn peer_rdma_address(&self) -> io::Result<SocketAddr> {
        let absent = || io::Error::other("the other host has no RDMA listener");
        let mut address = self.control.peer();
        address.set_port(self.peer_rdma_port.ok_or_else(absent)?);
        Ok(address)
    }

    fn accept_rdma(&self) -> io::Result<Stream> {
        let listener = self.listeners.rdma.as_ref();
        let listener = listener.map_err(|message| io::Error::other(message.clone()))?;
        self.control
            .await_client(listener.as_fd(), self.settings.timeout)?;
        Ok(listener.accept()?.0)
    }

    /// Opens a TCP connection, to measure beside RDMA.
    pub fn tcp_stream(&self) -> io::Result<TcpStream> {
        let (listener, timeout) = (&self.listeners.tcp, self.settings.timeout);
        let stream = match self.role {
            Role::Client => TcpStream::connect_timeout(&self.control.peer(), timeout)?,
            Role::Server => loop {
                self.control.await_client(listener.as_fd(), timeout)?;
                let (stream, source) = listener.accept()?;
                if source.ip().to_canonical() == self.control.peer().ip() {
                    break stream;
                }
            },
        };
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(stream)
    }

    /// Words for the errors whose own text would mislead.
    pub fn explain(&self, error: &io::Error) -> String {
        match error.kind() {
            ErrorKind::WouldBlock => format!("nothing moved for {:?}", self.settings.timeout),
            ErrorKind::UnexpectedEof => "the stream ended early".into(),
            _ => error.to_string(),
        }
    }
}

/// The connect timeout bounds this wait.
fn await_handshake(stream: &Stream) -> io::Result<()> {
    let mut fds = [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)];
    poll(&mut fds, PollTimeout::NONE)?;
    match stream.take_error()? {
        None => Ok(()),
        Some(error) => Err(io::Error::other(format!(
            "cannot connect: {error}; {}",
            stream.status()?.reason()
        ))),
    }
}
