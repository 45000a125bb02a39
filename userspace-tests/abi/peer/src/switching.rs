// SPDX-License-Identifier: MIT OR Apache-2.0

//! Connections that allow TCP: the switch to RDMA, and the way back.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;

use rdmafd::status::{Failure, State};
use rdmafd::{Options, Status, Stream};
use rdmafd_harness::{errno, eventually, pattern, totals, Cases};

use crate::host::{acceptor, at_peer, port};
use crate::peer::wire::{flag, kind, return_record};
use crate::peer::{Connection, Ending, Tcp};
use crate::rig::{connect_to, Server, Variant, SMALL};

/// The peer's threshold as a server: 1,024 bytes.
const THRESHOLD: u8 = 11;
/// What TCP carries before a switch, towards the module and from it.
const PRELUDE: (u64, u64) = (3000, 2000);

type Case = (&'static str, fn(Linked));
type Violation = (&'static str, fn(&mut Connection));

const VIOLATIONS: &[Violation] = &[
    ("data before START", |peer| peer.write_all(b"!!").unwrap()),
    ("data before GO", |peer| {
        start_ahead_of_tcp(peer);
        peer.write_all(b"!!").unwrap();
    }),
    ("a second START", |peer| {
        start_ahead_of_tcp(peer);
        start_ahead_of_tcp(peer);
    }),
    ("GO without START", |peer| peer.send(kind::GO).unwrap()),
    ("FIN where TCP is allowed", |peer| {
        peer.send(kind::FIN).unwrap()
    }),
    ("URGENT where TCP is allowed", |peer| {
        peer.send_urgent(0).unwrap()
    }),
];

pub fn add(cases: &mut Cases) {
    let each: [Case; 5] = [
        ("START and GO switch each direction", switches),
        (
            "a lost link sends both directions back, and they switch again",
            goes_back,
        ),
        ("a sender that had no GO goes back without a record", no_go),
        ("a reader that is behind on TCP gives no GO", slow_reader),
        ("a close retires the link, and FIN is TCP's", closes),
    ];
    for (name, body) in each {
        for variant in Variant::roles() {
            cases.add(format!("{name} {variant}"), move || {
                body(Linked::new(variant))
            });
        }
    }
    let listening = || Linked::new(Variant::roles()[0]);
    for &(name, violation) in VIOLATIONS {
        cases.add(
            format!("{name} ends the stream, and TCP goes on"),
            move || assert_ends_stream(listening(), violation),
        );
    }
    cases.add(
        "a return record with the wrong first byte resets",
        move || false_record(listening(), 1, 0),
    );
    cases.add("a return record beyond what arrived resets", move || {
        false_record(listening(), 0, 1)
    });
}

fn byte_at(offset: u64) -> u8 {
    pattern::bytes(offset..offset + 1)[0]
}

/// Moves the pattern over TCP, from the offsets `(up, down)` on, and gives the offsets after it.
fn talk_over_tcp(mut module: &Stream, tcp: &mut Tcp, (up, down): (u64, u64)) -> (u64, u64) {
    let ends = (up + PRELUDE.0, down + PRELUDE.1);
    tcp.write_all(&pattern::bytes(up..ends.0)).unwrap();
    pattern::expect(module, up..ends.0);
    module.write_all(&pattern::bytes(down..ends.1)).unwrap();
    pattern::expect(tcp, down..ends.1);
    ends
}

/// A connection with a link, whose directions start out on TCP.
struct Linked {
    module: Stream,
    peer: Connection,
    /// The pattern's offset of the stream's first byte, towards the module and from it.
    up: u64,
    down: u64,
}

impl Linked {
    fn new(variant: Variant) -> Self {
        let mut options = Options::new();
        options.allow_tcp(true);
        let port = port();
        acceptor();
        let (module, tcp) = if variant.module_connects {
            connect_to(port.address, &options, || {
                Tcp::accept(port, flag::VERSION, THRESHOLD).unwrap()
            })
        } else {
            let server = Server::new(&options);
            let tcp = at_peer(|| Tcp::connect(port, server.address, flag::VERSION)).unwrap();
            (server.accept(), tcp)
        };
        let status = module.status().unwrap();
        assert_eq!(
            (status.state, status.failure),
            (State::Tcp, Failure::NotYet)
        );
        Self::link(module, tcp, (0, 0))
    }

    /// Moves enough over TCP, from these `offsets` on, to be worth a link, and makes one.
    fn link(module: Stream, mut tcp: Tcp, offsets: (u64, u64)) -> Self {
        let (up, down) = talk_over_tcp(&module, &mut tcp, offsets);
        let peer = at_peer(|| match tcp.is_client {
            true => Connection::connect(tcp, SMALL),
            false => Connection::accept(tcp, acceptor(), SMALL),
        })
        .unwrap();
        eventually("the module has the link", || {
            module.status().unwrap().state == State::Connected
        });
        Self {
            module,
            peer,
            up,
            down,
        }
    }

    /// Has the module write `length` bytes, and checks the START that they bring.
    fn await_start(&mut self, length: u64) {
        self.module
            .write_all(&pattern::bytes(self.down..self.down + length))
            .unwrap();
        self.peer
            .until(|peer| peer.incoming.start.is_some())
            .unwrap();
        assert_eq!(
            self.peer.incoming.start,
            Some((self.peer.tcp.read, byte_at(self.down)))
        );
    }

    /// Switches the direction from the module, and moves `length` bytes.
    fn switch_down(&mut self, length: u64) {
        self.await_start(length);
        // The peer fails if a byte comes meanwhile.
        self.peer.ping().unwrap();
        self.peer.send(kind::GO).unwrap();
        pattern::expect(&mut self.peer, self.down..self.down + length);
    }

    /// Switches the direction towards the module, and moves `length` bytes.
    fn switch_up(&mut self, length: u64) {
        self.peer.send_start(byte_at(self.up)).unwrap();
        self.peer.until(|peer| peer.outgoing.has_go).unwrap();
        self.peer
            .write_all(&pattern::bytes(self.up..self.up + length))
            .unwrap();
        pattern::expect(&self.module, self.up..self.up + length);
    }

    fn await_tcp(&self) {
        eventually("the module is on TCP", || {
            self.module.status().unwrap().state == State::Tcp
        });
    }
}

/// Reads the module's return record for a stream that began at `down`, and gives its offset.
fn read_record(peer: &mut Connection, down: u64) -> u64 {
    let mut record = [0; 9];
    peer.tcp.read_exact(&mut record).unwrap();
    let [mark, offset @ ..] = record;
    let offset = u64::from_be_bytes(offset);
    assert_eq!(mark, !byte_at(down));
    assert!(offset <= peer.incoming.sent, "the record skips bytes");
    offset
}

fn switches(mut pair: Linked) {
    pair.switch_down(5000);
    // The other direction stays where it is until its own START.
    pair.peer
        .tcp
        .write_all(&pattern::bytes(pair.up..pair.up + 700))
        .unwrap();
    pattern::expect(&pair.module, pair.up..pair.up + 700);
    pair.up += 700;
    pair.switch_up(7000);
    let counters = pair.module.status().unwrap().counters;
    assert_eq!(
        (
            counters.sent_bytes,
            counters.received_bytes,
            counters.tcp_bytes
        ),
        (5000, 7000, PRELUDE.1)
    );
}

fn goes_back(mut pair: Linked) {
    pair.switch_down(5000);
    pair.switch_up(7000);
    let (up, down) = (pair.up, pair.down);
    // The module has bytes that its program has not read, and sends some that the peer never sees.
    pair.peer
        .write_all(&pattern::bytes(up + 7000..up + 8000))
        .unwrap();
    pair.peer.ping().unwrap();
    pair.module
        .write_all(&pattern::bytes(down + 5000..down + 6000))
        .unwrap();
    pair.peer.link.disconnect();

    let offset = read_record(&mut pair.peer, down);
    pattern::expect(&mut pair.peer.tcp, down + offset..down + 6000);
    let again = [
        return_record(byte_at(up), 6500),
        pattern::bytes(up + 6500..up + 9000),
    ];
    pair.peer.tcp.write_all(&again.concat()).unwrap();
    pattern::expect(&pair.module, up + 7000..up + 9000);
    pair.await_tcp();

    // Now START counts the records and the repeated bytes too.
    let mut pair = Linked::link(
        pair.module,
        pair.peer.into_parts().0,
        (up + 9000, down + 6000),
    );
    pair.switch_down(100);
    pair.switch_up(100);
    assert_eq!(pair.module.status().unwrap().counters.connections, 2);
}

fn no_go(mut pair: Linked) {
    pair.await_start(5000);
    // The peer then acts as if this GO had been lost with the link.
    pair.peer.send_start(byte_at(pair.up)).unwrap();
    pair.peer.until(|peer| peer.outgoing.has_go).unwrap();
    pair.peer.link.disconnect();
    pattern::expect(&mut pair.peer.tcp, pair.down..pair.down + 5000);
    talk_over_tcp(
        &pair.module,
        &mut pair.peer.tcp,
        (pair.up, pair.down + 5000),
    );
    assert_eq!(pair.module.status().unwrap().counters.sent_bytes, 0);
}

fn slow_reader(mut pair: Linked) {
    let Linked { up, down, .. } = pair;
    pair.peer
        .tcp
        .write_all(&pattern::bytes(up..up + 100))
        .unwrap();
    pair.peer.send_start(byte_at(up + 100)).unwrap();
    pair.peer.await_ending().unwrap();
    assert!(!pair.peer.outgoing.has_go);
    pair.await_tcp();
    assert_eq!(pair.module.status().unwrap().failure, Failure::SlowReader);
    pattern::expect(&pair.module, up..up + 100);
    talk_over_tcp(&pair.module, &mut pair.peer.tcp, (up + 100, down));
}

fn closes(mut pair: Linked) {
    pair.switch_down(5000);
    pair.switch_up(7000);
    let Linked {
        module,
        mut peer,
        up,
        down,
    } = pair;
    drop(module);
    peer.until(|peer| peer.ending == Some(Ending::Close))
        .unwrap();
    peer.send_done().unwrap();
    peer.tcp
        .write_all(&return_record(byte_at(up), 7000))
        .unwrap();
    let offset = read_record(&mut peer, down);
    let (end, result) = pattern::drain(&mut peer.tcp, down + offset);
    assert_eq!((end, result.unwrap()), (down + 5000, ()));
    peer.tcp.socket.shutdown(Shutdown::Write).unwrap();
    assert!(peer.tcp.socket.take_error().unwrap().is_none());
}

/// Sends a START that gets no GO yet, since it counts a byte that has not reached the module.
fn start_ahead_of_tcp(peer: &mut Connection) {
    peer.tcp.written += 1;
    peer.send_start(b'!').unwrap();
    peer.tcp.written -= 1;
}

fn assert_ends_stream(mut pair: Linked, violation: fn(&mut Connection)) {
    violation(&mut pair.peer);
    pair.peer.link.await_disconnect().unwrap();
    pair.await_tcp();
    talk_over_tcp(&pair.module, &mut pair.peer.tcp, (pair.up, pair.down));
    let Status {
        failure, counters, ..
    } = pair.module.status().unwrap();
    assert_eq!(
        (failure, counters.protocol_errors, counters.received_bytes),
        (Failure::Protocol, 1, 0)
    );
}

fn false_record(mut pair: Linked, flipped: u8, beyond: u64) {
    pair.switch_up(7000);
    let before = totals().protocol_errors;
    let record = return_record(byte_at(pair.up) ^ flipped, 7000 + beyond);
    pair.peer
        .tcp
        .write_all(&[&record[..], b"!!"].concat())
        .unwrap();
    assert_eq!(errno(pair.module.read(&mut [0])), libc::ECONNRESET);
    assert!(!matches!(pair.module.read(&mut [0]), Ok(1)));
    assert!(totals().protocol_errors > before);
    assert_eq!(
        pair.peer.tcp.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}
