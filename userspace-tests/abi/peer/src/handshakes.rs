// SPDX-License-Identifier: MIT OR Apache-2.0

//! Wrong options, wrong private data and wrong first messages, in both roles.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;

use rdmafd::status::{Failure, State};
use rdmafd::{Errno, Options, Status, Stream, Subnet};
use rdmafd_harness::{errno, eventually, pattern, required, totals, wait_limit, Cases, SECOND};

use crate::host::{acceptor, at_peer, port};
use crate::peer::wire::{
    flag, kind, offer, purpose, reason, rejection, Answer, Control, Immediate,
};
use crate::peer::{Connection, Pending, Position, Request, Tcp};
use crate::rig::{connect, connect_to, Pair, Server, REQUIRING, SMALL};

/// Spoils the private data of a request or a reply.
type Spoil = fn(&mut Vec<u8>);

const MALFORMED: &[(&str, Spoil)] = &[
    ("no private data", Vec::clear),
    ("the wrong magic", |private| private[3] = b'D'),
    ("a cut message", |private| private.truncate(6)),
    ("purpose 0", |private| private[4] = 0),
    ("an unknown purpose", |private| private[4] = 5),
    ("an unknown flag", |private| private[5] |= 4),
    ("too few receives", |private| {
        private[6..8].copy_from_slice(&7u16.to_be_bytes())
    }),
    ("too many receives", |private| {
        private[6..8].copy_from_slice(&1025u16.to_be_bytes())
    }),
];

pub fn add(cases: &mut Cases) {
    cases.add(
        "a busy responder is asked until the time is up",
        always_busy,
    );
    cases.add(
        "a request is repeated after reasons 3 and 6",
        passing_rejections,
    );
    cases.add(
        "any other rejection is ECONNREFUSED, whatever it says",
        rejections,
    );
    cases.add(
        "requests with bad private data are rejected, with the reason",
        bad_requests,
    );
    cases.add(
        "replies with bad private data fail the connect",
        bad_replies,
    );
    cases.add(
        "a client from outside the allowed subnet gets no answer",
        forbidden_client,
    );
    cases.add(
        "a client with another version is plain TCP, or refused",
        foreign_clients,
    );
    cases.add(
        "a server with another version, or one that echoes, is plain TCP",
        foreign_servers,
    );
    cases.add(
        "a server with another version is refused where RDMA is required",
        foreign_server_refused,
    );
    cases.add(
        "the answer has the listener's terms, and a new ticket each time",
        answers,
    );
    cases.add(
        "a server that requires RDMA binds a client that allows TCP",
        required_by_server,
    );
    cases.add(
        "an initiator whose first message is not RING is dropped",
        bad_initiators,
    );
    cases.add(
        "a responder whose first message is not RING fails the connect",
        bad_responder,
    );
}

/// Sends `private` to the module's port, which must reject it for `reason`.
#[track_caller]
pub fn assert_rejected(tcp: &Tcp, name: &str, private: &[u8], reason: u8) {
    let Err(answer) = at_peer(|| tcp.dial(SMALL.receives, private, wait_limit())).unwrap() else {
        panic!("{name} is accepted");
    };
    assert!(
        answer.starts_with(&rejection(reason)),
        "{name} is answered with {answer:?}"
    );
}

fn bad_requests() {
    let server = Server::new(&Options::new());
    let (mut tcp, module) = (server.dial(), server.accept());
    for (name, spoil) in MALFORMED {
        let request = tcp.message(purpose::REQUEST, SMALL, Position::default());
        let mut private = tcp.sign(&request).unwrap();
        spoil(&mut private);
        let before = totals().rejections;
        assert_rejected(&tcp, name, &private, reason::MALFORMED);
        assert!(totals().rejections > before, "{name} is not counted");
    }
    let peer = at_peer(|| Connection::connect(tcp, SMALL)).unwrap();
    Pair { module, peer }.talk();
    server.assert_serves();
}

/// Has the module connect to a peer that does `answer`, and describes the failed endpoint.
pub fn failed_connect<T>(options: &Options, answer: impl FnOnce(Tcp) -> T) -> Status {
    let port = port();
    acceptor();
    let stream = options.start_connect(port.address).unwrap();
    thread::scope(|scope| {
        // A reader waits for the handshake, as on a socket, and must be woken.
        stream.set_nonblocking(false).unwrap();
        let reader = scope.spawn(|| stream.endpoint().receive(&mut [0], 0));
        let _answered =
            at_peer(|| answer(Tcp::accept(port, flag::VERSION, Answer::NO_THRESHOLD).unwrap()));
        eventually("the connect fails", || reader.is_finished());
        let status = stream.status().unwrap();
        assert_eq!(status.state, State::Failed);
        assert_eq!(reader.join().unwrap().err(), status.error);
        status
    })
}

fn next_request(tcp: &mut Tcp) -> Pending {
    tcp.next_request(acceptor()).unwrap().0
}

fn bad_replies() {
    let assert_fails = |name: &str, link_ahead: u64, spoil: Spoil| {
        let status = failed_connect(&Options::new(), |mut tcp| {
            let pending = next_request(&mut tcp);
            tcp.link += link_ahead;
            let reply = tcp.message(purpose::REPLY, SMALL, Position::default());
            let mut private = tcp.sign(&reply).unwrap();
            spoil(&mut private);
            (pending.accept(SMALL.receives, &private).unwrap(), tcp)
        });
        assert_eq!(status.failure, Failure::Protocol, "{name}");
        assert_eq!(status.error, Some(Errno(libc::ECONNRESET)), "{name}");
    };
    for (name, spoil) in MALFORMED {
        assert_fails(name, 0, *spoil);
    }
    assert_fails("a wrong signature", 0, |private| private[39] ^= 1);
    assert_fails("another link's number", 1, |_| ());
}

fn rejections() {
    for (private, code) in [
        (rejection(reason::FORBIDDEN), Some(4)),
        (rejection(200), Some(200)),
        (vec![7; 9], None),
    ] {
        let status = failed_connect(&Options::new(), |mut tcp| {
            next_request(&mut tcp).reject(&private).unwrap();
            tcp
        });
        assert_eq!(status.error, Some(Errno(libc::ECONNREFUSED)));
        assert_eq!(
            (status.failure == Failure::Rejected).then_some(status.failure_code),
            code
        );
    }
}

fn passing_rejections() {
    let (module, peer) = connect(&Options::new(), |mut tcp| {
        for reason in [reason::UNKNOWN, reason::BUSY] {
            next_request(&mut tcp).reject(&rejection(reason)).unwrap();
        }
        Connection::accept(tcp, acceptor(), SMALL).unwrap()
    });
    Pair { module, peer }.talk();
}

fn always_busy() {
    let status = failed_connect(Options::new().connect_timeout(5 * SECOND), |mut tcp| {
        // The thread ends with the process.
        thread::spawn(move || {
            while let Ok((pending, _)) = tcp.next_request(acceptor()) {
                drop(pending.reject(&rejection(reason::BUSY)));
            }
        })
    });
    assert_eq!(status.error, Some(Errno(libc::ECONNREFUSED)));
    assert_eq!(
        (status.failure, status.failure_code),
        (Failure::Rejected, 3)
    );
}

/// Asserts that `server` resets a SYN with this option.
fn assert_refuses(server: &Server, option: &[u8]) {
    let before = totals().rejections;
    let refusal = port().send_syn(server.address, option).err();
    assert_eq!(
        refusal.map(|error| error.kind()),
        Some(ErrorKind::ConnectionRefused)
    );
    eventually("it is counted", || totals().rejections > before);
}

/// Asserts that TCP carries a megabyte and more each way, with no byte added.
fn assert_plain(mut module: Stream, mut socket: TcpStream) {
    for offsets in (0..33).map(|round| round << 15..(round + 1) << 15) {
        let bytes = pattern::bytes(offsets.clone());
        socket.write_all(&bytes).unwrap();
        pattern::expect(&module, offsets.clone());
        module.write_all(&bytes).unwrap();
        pattern::expect(&socket, offsets);
    }
    let status = module.status().unwrap();
    assert_eq!((status.state, status.counters.connections), (State::Tcp, 0));
    drop(module);
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

/// Asserts that `server` takes a client with this option, and does not answer it.
fn assert_ignores(server: &Server, option: &[u8]) {
    let port = port();
    let syn_ack = port.send_syn(server.address, option).unwrap();
    assert_eq!(syn_ack.option, []);
    let socket = at_peer(|| port.send_ack(&syn_ack, option)).unwrap();
    assert_plain(server.accept(), socket);
}

fn forbidden_client() {
    let mut options = Options::new();
    options.allow(Subnet {
        address: required("LOCAL_ADDR"),
        prefix: 32,
    });
    assert_refuses(&Server::new(&options), &offer(REQUIRING));
    assert_ignores(&Server::new(options.allow_tcp(true)), &offer(flag::VERSION));
}

fn foreign_clients() {
    let optional = Server::new(Options::new().allow_tcp(true).switch_after(0));
    let requiring = Server::new(&Options::new());
    for version in [1, 3] {
        let option = offer((version << 4) | flag::WAITS);
        assert_ignores(&optional, &option);
        assert_refuses(&requiring, &option);
    }
    requiring.assert_serves();
}

fn later_answer() -> Vec<u8> {
    Answer {
        flags: 3 << 4,
        ..Answer::default()
    }
    .encode()
}

fn foreign_servers() {
    for echoes in [false, true] {
        let port = port();
        let (module, (socket, ack)) = connect_to(
            port.address,
            Options::new().allow_tcp(true).switch_after(0),
            || {
                let syn = port.await_syn().unwrap();
                assert_eq!(syn.option, offer(flag::VERSION | flag::WAITS));
                let option = if echoes {
                    syn.option.clone()
                } else {
                    later_answer()
                };
                port.send_syn_ack(&syn, &option).unwrap()
            },
        );
        assert_eq!(ack.option, []);
        assert_eq!(module.status().unwrap().failure, Failure::TcpServer);
        assert_plain(module, socket);
    }
}

fn foreign_server_refused() {
    let port = port();
    let stream = Options::new().start_connect(port.address).unwrap();
    let syn = port.await_syn().unwrap();
    assert_eq!(syn.option, offer(REQUIRING));
    // A reset comes in place of the ACK, so such a server accepts nothing.
    let refusal = port.send_syn_ack(&syn, &later_answer()).err();
    assert_eq!(
        refusal.map(|error| error.kind()),
        Some(ErrorKind::ConnectionRefused)
    );
    stream.set_nonblocking(false).unwrap();
    assert_eq!(errno(stream.receive(&mut [0], 0)), libc::ECONNREFUSED);
}

fn answers() {
    let answer = |server: &Server| {
        at_peer(|| Tcp::connect(port(), server.address, flag::VERSION))
            .unwrap()
            .answer
    };
    let server = Server::new(&Options::new());
    let (first, second) = (answer(&server), answer(&server));
    assert_eq!(
        (first.flags, first.threshold),
        (flag::VERSION | flag::REQUIRED, Answer::NO_THRESHOLD)
    );
    assert_ne!(first.ticket, second.ticket);
    for (bytes, threshold) in [(0, 0), (1, 1), (4096, 13), (8191, 13)] {
        let answer = answer(&Server::new(
            Options::new().allow_tcp(true).switch_after(bytes),
        ));
        assert_eq!((answer.flags, answer.threshold), (flag::VERSION, threshold));
    }
}

fn required_by_server() {
    let port = port();
    acceptor();
    let (module, peer) = connect_to(port.address, Options::new().allow_tcp(true), || {
        let tcp = Tcp::accept(port, flag::VERSION | flag::REQUIRED, Answer::NO_THRESHOLD).unwrap();
        Connection::accept(tcp, acceptor(), SMALL).unwrap()
    });
    let mut pair = Pair { module, peer };
    pair.talk();
    assert_eq!(pair.module.status().unwrap().counters.tcp_bytes, 0);
}

/// What an initiator posts first.
type First = fn(&Connection) -> (Request, Vec<u8>);

fn bad_initiators() {
    let server = Server::new(&Options::new());
    let firsts: [First; 4] = [
        |peer| (Request::Send, peer.control(kind::UPDATE).encode()),
        |peer| (Request::Send, peer.control(kind::RING).encode()),
        |peer| {
            let ring = peer.incoming.ring();
            (
                Request::Send,
                Control {
                    ring,
                    sent: 1,
                    ..peer.control(kind::RING)
                }
                .encode(),
            )
        },
        |_| {
            let immediate = Some(
                Immediate {
                    sent: 1,
                    ..Immediate::default()
                }
                .encode(),
            );
            (
                Request::Write {
                    address: 0,
                    key: 0,
                    immediate,
                },
                Vec::new(),
            )
        },
    ];
    for first in firsts {
        let before = totals().protocol_errors;
        let mut peer = at_peer(|| Connection::request(server.dial(), SMALL)).unwrap();
        let _accepted = server.accept();
        let (request, bytes) = first(&peer);
        peer.link.post(request, &bytes).unwrap();
        peer.link.await_disconnect().unwrap();
        eventually("it is counted", || totals().protocol_errors > before);
    }
    server.assert_serves();
}

fn bad_responder() {
    let status = failed_connect(&Options::new(), |tcp| {
        let mut peer = Connection::reply(tcp, acceptor(), SMALL).unwrap();
        peer.send(kind::PING).unwrap();
        peer
    });
    assert_eq!(
        (status.failure, status.counters.protocol_errors),
        (Failure::Protocol, 1)
    );
}
