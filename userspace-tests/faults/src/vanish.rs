// SPDX-License-Identifier: MIT OR Apache-2.0

//! The peer's whole machine stops, with no word to anyone.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use libc::ETIMEDOUT;
use rdmafd::status::Waiting;
use rdmafd::{Listener, Options};
use rdmafd_harness::{errno, eventually, required, Cases, SECOND};

use crate::traffic::{assert_about, End};

const ECHO_PORT: u16 = 7007;
/// Connections to this port are never accepted, and so never read.
const UNREAD_PORT: u16 = 7009;

pub fn add(cases: &mut Cases) {
    cases.add(
        "a vanished machine is ETIMEDOUT for every kind of waiter",
        vanish,
    );
}

fn peer(port: u16) -> SocketAddr {
    (required::<IpAddr>("PEER_ADDR"), port).into()
}

/// The server in the second guest.
pub fn serve() -> ! {
    let [echo, _unread] = [ECHO_PORT, UNREAD_PORT].map(|port| Listener::bind(peer(port)).unwrap());
    println!("listening");
    loop {
        let (stream, _) = echo.accept().unwrap();
        thread::spawn(move || io::copy(&mut &stream, &mut &stream));
    }
}

fn vanish() {
    let mut server = Command::new("on-peer");
    server
        .args(["rdmafd-faults", "serve"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut server = server.spawn().unwrap();
    let greeting = BufReader::new(server.stdout.as_mut().unwrap())
        .lines()
        .next();
    assert_eq!(greeting.unwrap().unwrap(), "listening");

    let probing = Options::new().keepalive(Some(SECOND)).clone();
    let lasting = probing.clone().peer_timeout(8 * SECOND).clone();
    let bounded = Options::new().peer_timeout(8 * SECOND).clone();
    let silent = bounded.clone().keepalive(None).clone();
    let echo = |options: &Options| options.connect(peer(ECHO_PORT)).unwrap();
    let ends = [
        ("busy, peer timeout 8 s", End::busy(echo(&bounded)), 6, 11),
        ("idle, keepalive 1 s", End::idle(echo(&probing)), 13, 17),
        (
            "idle, keepalive 1 s, peer timeout 8 s",
            End::idle(echo(&lasting)),
            6,
            11,
        ),
    ];
    let unprobed = End::idle(echo(&silent));
    let blocked = lasting.connect(peer(UNREAD_PORT)).unwrap();
    assert!(ends[0].1.reads(50_000));

    thread::scope(|scope| {
        let writer = scope.spawn(|| (&blocked).write_all(&vec![0; 4 << 20]));
        let waiting = || blocked.status().unwrap().send.waiting;
        eventually("a writer waits for credit", || waiting() == Waiting::Credit);

        let fault = Instant::now();
        assert!(Command::new("end-peer").status().unwrap().success());
        let connect = scope.spawn(|| {
            let result = Options::new()
                .connect_timeout(2 * SECOND)
                .connect(peer(ECHO_PORT));
            // Which one depends on whether the neighbour's entry has expired.
            assert!([ETIMEDOUT, libc::EHOSTUNREACH].contains(&errno(result)));
        });
        for (who, end, least, most) in ends {
            assert_about(
                end.report().lost(who, &[ETIMEDOUT], fault),
                least * SECOND,
                most * SECOND,
            );
        }
        eventually("the writer is woken", || {
            writer.is_finished() && connect.is_finished()
        });
        assert_eq!(errno(writer.join().unwrap()), ETIMEDOUT);
    });

    // With probes off nothing shows until there is something to send, however little.
    assert!(!unprobed.has_ended());
    let fault = Instant::now();
    unprobed.stream().write_all(b"x").unwrap();
    let taken = unprobed
        .report()
        .lost("no keepalive, one byte written", &[ETIMEDOUT], fault);
    assert_about(taken, 7 * SECOND, 11 * SECOND);
    server.wait().unwrap();
}
