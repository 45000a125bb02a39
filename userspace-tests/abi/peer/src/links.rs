// SPDX-License-Identifier: MIT OR Apache-2.0

//! A link that outlasts its stream, and a stream that outlasts its link.

use std::io::Write;
use std::net::Shutdown;
use std::thread;

use rdmafd::status::Failure;
use rdmafd::Options;
use rdmafd_harness::{errno, pattern, wait_limit, Cases};

use crate::host::{acceptor, at_peer};
use crate::peer::wire::{kind, purpose, reason, rejection, LinkMessage};
use crate::peer::{is_iwarp, Connection, Ending, Position, Tcp, WarmLink};
use crate::rig::{close_and_wait, connect, Pair, Server, Variant, SMALL};

type Case = (&'static str, fn(Variant));

pub fn add(cases: &mut Cases) {
    let each: [Case; 4] = [
        ("DONE leaves a link warm, and OPEN takes it", warm_links),
        ("a stream resumes, and sends again what was lost", resumes),
        ("a resume tells whether FIN has arrived", resumes_after_fin),
        (
            "a suspended stream that its peer does not know is reset",
            disowned,
        ),
    ];
    for (name, body) in each {
        for variant in Variant::roles() {
            cases.add(format!("{name} {variant}"), move || body(variant));
        }
    }
    cases.add(
        "an initiator whose OPEN is refused makes a new link",
        refused_open,
    );
    cases.add("a probe makes the responder give its link up", probed);
}

/// Ends a stream with CLOSE and DONE.
pub fn end_warm(pair: Pair, module_closes: bool) -> (Tcp, WarmLink) {
    let Pair { module, mut peer } = pair;
    if !module_closes {
        peer.send(kind::CLOSE).unwrap();
        peer.until(|peer| peer.ending == Some(Ending::Done))
            .unwrap();
    }
    thread::scope(|scope| {
        scope.spawn(|| close_and_wait(module));
        if module_closes {
            peer.until(|peer| peer.ending == Some(Ending::Close))
                .unwrap();
            peer.send_done().unwrap();
        }
    });
    peer.into_parts()
}

fn warm_links(variant: Variant) {
    let mut pair = variant.join();
    let queue_pair = pair.module.status().unwrap().qp_number.unwrap();
    pair.talk();
    // Each connection is to another port.
    for module_closes in [false, true, false] {
        let (_, warm) = end_warm(pair, module_closes);
        let (module, peer) = if variant.module_connects {
            connect(&Options::new(), |tcp| {
                Connection::opened(tcp, warm).unwrap()
            })
        } else {
            let server = Server::new(&Options::new());
            let peer = Connection::open(server.dial(), warm).unwrap();
            (server.accept(), peer)
        };
        pair = Pair { module, peer };
        pair.talk();
        let status = pair.module.status().unwrap();
        assert_eq!(
            (status.qp_number, status.counters.warm_connections),
            (Some(queue_pair), 1)
        );
    }
}

fn refused_open() {
    let (_, mut warm) = end_warm(Variant::roles()[1].join(), false);
    let (module, peer) = connect(&Options::new(), |tcp| {
        assert_eq!(warm.take_open().unwrap().sent, tcp.secret.id());
        drop(warm);
        Connection::accept(tcp, acceptor(), SMALL).unwrap()
    });
    let mut pair = Pair { module, peer };
    pair.talk();
    assert_eq!(pair.module.status().unwrap().counters.warm_connections, 0);
}

fn cut_and_resume(pair: &mut Pair) {
    pair.peer.link.disconnect();
    pair.await_suspension();
    // Elsewhere the request overtakes the module's probe. On iWARP a probe cannot be withdrawn.
    if is_iwarp() && pair.peer.tcp.is_client {
        let (pending, probe) = pair.peer.tcp.next_message(acceptor()).unwrap();
        assert_eq!(probe.purpose, purpose::RESPONDER_PROBE);
        pending.reject(&rejection(reason::BUSY)).unwrap();
    }
    at_peer(|| pair.peer.resume(acceptor())).unwrap();
}

fn resumes(variant: Variant) {
    let mut pair = variant.join();
    for round in 1..=2 {
        pair.talk();
        let (up, down) = (pair.peer.outgoing.sent, pair.peer.incoming.sent);
        pair.peer.write_all(&pattern::bytes(up..up + 3000)).unwrap();
        pair.peer.ping().unwrap();
        // The peer counts bytes that never arrive, and does not look at those that do.
        pair.peer.outgoing.sent += 500;
        pair.module
            .write_all(&pattern::bytes(down..down + 5000))
            .unwrap();

        cut_and_resume(&mut pair);
        assert_eq!(pair.peer.outgoing.sent, up + 3000);
        pair.peer
            .write_all(&pattern::bytes(up + 3000..up + 4000))
            .unwrap();
        pattern::expect(&pair.module, up..up + 4000);
        pattern::expect(&mut pair.peer, down..down + 5000);
        let counters = pair.module.status().unwrap().counters;
        assert_eq!((counters.resumes, counters.tcp_bytes), (round, 0));
    }
}

fn resumes_after_fin(variant: Variant) {
    let mut pair = variant.join();
    pair.peer.send(kind::FIN).unwrap();
    pair.peer.ping().unwrap();
    pair.module.write_all(&pattern::bytes(0..100)).unwrap();
    pair.module.shutdown(Shutdown::Write).unwrap();

    cut_and_resume(&mut pair);
    assert_ne!(pair.peer.theirs.flags & LinkMessage::FINISHED, 0);
    let (end, result) = pattern::drain(&mut pair.peer, 0);
    assert_eq!((end, result.unwrap()), (100, ()));
}

fn disowned(variant: Variant) {
    let mut pair = variant.join();
    pair.peer.write_all(&pattern::bytes(0..5000)).unwrap();
    pair.peer.ping().unwrap();
    pair.peer.link.disconnect();
    let message = pair.disown();
    assert_eq!(message.received, 5000);
    if !variant.module_connects {
        assert_eq!(
            (message.purpose, message.link),
            (purpose::RESPONDER_PROBE, pair.peer.tcp.link)
        );
    }
    let (end, result) = pattern::drain(&pair.module, 0);
    assert_eq!((end, errno(result)), (5000, libc::ECONNRESET));
    assert_eq!(pair.module.status().unwrap().failure, Failure::PeerReset);
}

fn probed() {
    let mut pair = Variant::roles()[0].join();
    let tcp = &mut pair.peer.tcp;
    let probe = tcp.message(purpose::INITIATOR_PROBE, SMALL, Position::default());
    let answer = at_peer(|| tcp.dial(SMALL.receives, &tcp.sign(&probe)?, wait_limit())).unwrap();
    assert!(answer.is_err_and(|private| private.starts_with(&rejection(reason::BUSY))));
    pair.peer.link.await_disconnect().unwrap();
    cut_and_resume(&mut pair);
    pair.talk();
}
