// SPDX-License-Identifier: MIT OR Apache-2.0

//! A TCP connection whose handshake has given a ticket, and the links that the ticket gets it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdmafd_harness::{slowdown, wait_limit, SECOND};

use super::connection::Config;
use super::link::{Acceptor, Link, Pending, PrivateData};
use super::segments::Port;
use super::wire::{self, flag, purpose, reason, rejection, Answer, LinkMessage, Secret};

/// How much of the other side's stream has arrived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub received: u64,
    pub finished: bool,
}

/// One end of a TCP connection.
pub struct Tcp {
    pub socket: TcpStream,
    pub is_client: bool,
    /// The flags of the handshake's ACK.
    pub flags: u8,
    pub answer: Answer,
    pub secret: Secret,
    /// The number of the latest link.
    pub link: u64,
    /// The bytes that have been read from TCP, and written to it.
    pub read: u64,
    pub written: u64,
}

impl Tcp {
    fn new(socket: TcpStream, is_client: bool, flags: u8, answer: Answer) -> Self {
        let secret = Secret::new(answer.ticket, flags & flag::REQUIRED != 0);
        Self {
            socket,
            is_client,
            flags,
            answer,
            secret,
            link: 0,
            read: 0,
            written: 0,
        }
    }

    /// Connects with an offer that has these `flags`.
    pub fn connect(port: Port, server: SocketAddr, mut flags: u8) -> io::Result<Self> {
        let syn_ack = port.send_syn(server, &wire::offer(flags))?;
        let answer = Answer::decode(&syn_ack.option).ok_or(ErrorKind::Unsupported)?;
        require!(answer.flags & !(flag::REQUIRED | flag::DEFERS) == flag::VERSION);
        if answer.flags & flag::REQUIRED != 0 {
            flags |= flag::REQUIRED | flag::WAITS;
        }
        let socket = port.send_ack(&syn_ack, &wire::offer(flags))?;
        Ok(Self::new(socket, true, flags, answer))
    }

    /// Takes a client that makes an offer, and answers with these `flags` and this `threshold`.
    pub fn accept(port: Port, flags: u8, threshold: u8) -> io::Result<Self> {
        let mut answer = Answer {
            flags,
            threshold,
            ticket: [0; 10],
            address: [0; 4],
        };
        File::open("/dev/urandom")?.read_exact(&mut answer.ticket)?;
        let syn = port.await_syn()?;
        let (socket, ack) = port.send_syn_ack(&syn, &answer.encode())?;
        let [offered, agreed] =
            [&syn, &ack].map(|segment| segment.option.get(4).map_or(0, |flags| *flags));
        require!(syn.option == wire::offer(offered) && ack.option == wire::offer(agreed));
        require!(
            [offered, agreed].map(|flags| flags & !(flag::REQUIRED | flag::WAITS))
                == [flag::VERSION; 2]
        );
        require!(agreed & flag::REQUIRED == (offered | flags) & flag::REQUIRED);
        require!(agreed & flag::REQUIRED == 0 || agreed & flag::WAITS != 0);
        Ok(Self::new(socket, false, agreed, answer))
    }

    pub fn is_required(&self) -> bool {
        self.flags & flag::REQUIRED != 0
    }

    /// The addresses of this end and of the other, which RDMA has too.
    pub fn ends(&self) -> io::Result<(IpAddr, IpAddr)> {
        Ok((
            self.socket.local_addr()?.ip(),
            self.socket.peer_addr()?.ip(),
        ))
    }

    /// A truthful message. A request takes the next link's number.
    pub fn message(&mut self, purpose: u8, config: Config, position: Position) -> LinkMessage {
        self.link += u64::from(purpose == purpose::REQUEST);
        LinkMessage {
            magic: wire::LINK_MAGIC,
            purpose,
            flags: u8::from(config.immediate) * LinkMessage::IMMEDIATE
                + u8::from(position.finished) * LinkMessage::FINISHED,
            receives: config.receives,
            id: self.secret.id(),
            link: self.link,
            received: position.received,
        }
    }

    /// The private data of `message`, from this end.
    pub fn sign(&self, message: &LinkMessage) -> io::Result<PrivateData> {
        Ok(message.encode(self.secret, self.ends()?.0))
    }

    /// Reads the private data of the other end's message.
    pub fn verify(&self, private: &[u8]) -> io::Result<LinkMessage> {
        let message = LinkMessage::decode(private).ok_or(ErrorKind::InvalidData)?;
        require!(message.magic == wire::LINK_MAGIC && message.id == self.secret.id());
        require!(private.starts_with(&message.encode(self.secret, self.ends()?.1)));
        require!(message.flags & !(LinkMessage::IMMEDIATE | LinkMessage::FINISHED) == 0);
        require!((8..=1024).contains(&message.receives));
        Ok(message)
    }

    /// Sends `private` to the other end's port, and gives the answer as [`Link::connect`] does.
    pub fn dial(
        &self,
        receives: u16,
        private: &[u8],
        timeout: Duration,
    ) -> io::Result<Result<(Link, PrivateData), PrivateData>> {
        let (from, to) = self.ends()?;
        Link::connect(
            from,
            (to, wire::LINK_PORT).into(),
            receives,
            private,
            timeout,
        )
    }

    /// Gets a link as the initiator, and gives the reply too.
    pub fn ask(&mut self, config: Config, position: Position) -> io::Result<(Link, LinkMessage)> {
        let deadline = Instant::now() + wait_limit();
        let may_be_early = self.link == 0;
        loop {
            let request = self.message(purpose::REQUEST, config, position);
            let answer = match self.dial(
                config.receives,
                &self.sign(&request)?,
                2 * SECOND * slowdown(),
            ) {
                // This host drops a reply in silence if it remembers that queue pair's number.
                Err(error) if error.kind() == ErrorKind::TimedOut && Instant::now() < deadline => {
                    continue
                }
                answer => answer?,
            };
            match answer {
                Ok((link, private)) => {
                    let reply = self.verify(&private)?;
                    require!((reply.purpose, reply.link) == (purpose::REPLY, request.link));
                    return Ok((link, reply));
                }
                Err(private) => {
                    let is = |reason| private.starts_with(&rejection(reason));
                    let may_pass = is(reason::BUSY) || may_be_early && is(reason::UNKNOWN);
                    if !may_pass || Instant::now() > deadline {
                        let text = format!("rejected with {:?}", private.first_chunk::<5>());
                        return Err(io::Error::new(ErrorKind::ConnectionRefused, text));
                    }
                    sleep(Duration::from_millis(100));
                }
            }
        }
    }

    /// Waits for the other end's next message. One about another connection is rejected.
    pub fn next_message(&self, acceptor: &Acceptor) -> io::Result<(Pending, LinkMessage)> {
        loop {
            let pending = acceptor.request()?;
            if LinkMessage::decode(&pending.private)
                .is_some_and(|message| message.id == self.secret.id())
            {
                let message = self.verify(&pending.private)?;
                return Ok((pending, message));
            }
            pending.reject(&rejection(reason::UNKNOWN))?;
        }
    }

    /// Waits for a request for a link, and answers the probes that come before it.
    pub fn next_request(&mut self, acceptor: &Acceptor) -> io::Result<(Pending, LinkMessage)> {
        loop {
            let (pending, message) = self.next_message(acceptor)?;
            if message.purpose == purpose::REQUEST {
                require!(message.link > self.link);
                self.link = message.link;
                return Ok((pending, message));
            }
            require!(message.purpose == purpose::INITIATOR_PROBE);
            require!(self.is_required() && self.link > 0);
            pending.reject(&rejection(reason::BUSY))?;
        }
    }

    /// Gets a link as the responder, and gives the request too.
    pub fn grant(
        &mut self,
        acceptor: &Acceptor,
        config: Config,
        position: Position,
    ) -> io::Result<(Link, LinkMessage)> {
        let (pending, request) = self.next_request(acceptor)?;
        let reply = self.message(purpose::REPLY, config, position);
        Ok((
            pending.accept(config.receives, &self.sign(&reply)?)?,
            request,
        ))
    }
}

impl Read for Tcp {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket
            .read(buffer)
            .inspect(|length| self.read += *length as u64)
    }
}

impl Write for Tcp {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket
            .write(bytes)
            .inspect(|length| self.written += *length as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
