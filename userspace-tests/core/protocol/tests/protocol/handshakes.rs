// SPDX-License-Identifier: MIT OR Apache-2.0

//! A stream's first link: the steps of its handshake, and how long they may take.

use std::time::Duration;

use rdmafd_protocol::errno::EHOSTUNREACH;
use rdmafd_protocol::failure::Failure;
use rdmafd_protocol::link::disconnect::{CmState, Disconnect};
use rdmafd_protocol::link::event::{Event, EventKind};
use rdmafd_protocol::link::handshake::{Command, Handshake, Mailbox};
use rdmafd_protocol::stream::lifecycle::state::StreamState;
use rdmafd_protocol::wire::{MessageKind, Refusal};

use crate::sim::app::Path;
use crate::sim::host::Shape;
use crate::sim::pair::{Pair, Step};

const START: Duration = Duration::ZERO;
const SECOND: Duration = Duration::from_secs(1);
const STALE_CONNECTION: i32 = 10;

fn mail(kind: EventKind, status: i32, data: &[u8]) -> Mailbox {
    let mut mailbox = Mailbox::default();
    assert!(mailbox.post(
        Event {
            kind,
            code: 0,
            status
        },
        data
    ));
    mailbox
}

fn connecting() -> Pair {
    Pair::new([Shape::usual(); 2], [Shape::usual().options(); 2])
}

#[test]
fn a_neighbour_is_looked_for_at_growing_intervals_for_three_seconds() {
    let (mut handshake, mut now, mut tries) = (Handshake::new(START), START, 0);
    let failure = loop {
        match handshake.advance(mail(EventKind::NoNeighbour, 0, &[]), now) {
            Ok(Some(Command::Resolve(timeout))) => (now, tries) = (now + timeout, tries + 1),
            other => break other.unwrap_err(),
        }
    };
    assert_eq!((EHOSTUNREACH, now.as_secs()), (failure.into(), 3));
    assert!(tries < 15);
}

#[test]
fn a_stale_connection_is_tried_again_but_not_for_ever() {
    let mut pair = connecting();
    pair.step(0, Step::CutOff(true));
    let host = pair.host(0);
    while !host.state().has_stopped() {
        if host.manager.borrow().has_queue_pair {
            host.post_with(EventKind::Rejected, STALE_CONNECTION, &[]);
        }
        if !host.housekeep() {
            host.world.clock.set(host.next_timer().unwrap());
        }
    }
    assert_eq!(host.state().failure(), Some(Failure::Timeout));
    assert_eq!(host.now(), 30 * SECOND);
    let manager = host.manager.borrow();
    assert!((10..100).contains(&manager.dialled.len()));
    assert_eq!(manager.skipped[..10], [0, 1, 2, 3, 4, 5, 6, 7, 0, 1]);
}

#[test]
fn a_responder_whose_reply_comes_too_late_takes_the_next_request() {
    let mut pair = connecting();
    pair.host(1).manager.borrow_mut().reply_fails = true;
    while pair.host(1).manager.borrow().reply_fails {
        assert!(pair.host(0).run_kernel() | pair.host(1).run_kernel());
    }
    // An initiator that has given up hears nothing more of that request.
    pair.host(1).manager.borrow_mut().outbox.clear();
    pair.wait(4 * SECOND);
    assert_eq!(pair.host(0).manager.borrow().requests.len(), 2);
    for side in 0..2 {
        assert_eq!(pair.host(side).state(), StreamState::Open);
    }
}

#[test]
fn a_probe_that_is_rejected_as_stale_is_soon_repeated() {
    let mut pair = Pair::connected(Shape::usual());
    let probes = |pair: &Pair| pair.host(1).manager.borrow().requests.len();
    pair.play(&[(0, Step::CutOff(true)), (1, Step::Fail(0))]);
    pair.settle([false; 2]);
    pair.write(1, 1000);
    pair.wait(SECOND / 10);
    assert_eq!(probes(&pair), 1);
    pair.host(1)
        .post_with(EventKind::Rejected, STALE_CONNECTION, &[]);
    pair.wait(SECOND / 10);
    assert_eq!(probes(&pair), 2);
}

#[test]
fn a_rejection_gives_its_reason_and_resets_an_open_stream() {
    let mail = || mail(EventKind::Rejected, 28, &Refusal::Busy.encode());
    assert_eq!(
        Handshake::new(START).advance(mail(), START),
        Err(Failure::Rejected(3))
    );
    assert_eq!(mail().end_of_open_link(), Some(Failure::PeerReset));
}

#[test]
fn an_unreachable_peer_ends_only_a_handshake() {
    let mail = || mail(EventKind::Unreachable, 0, &[]);
    assert!(Handshake::new(START).advance(mail(), START).is_err());
    assert_eq!(mail().end_of_open_link(), None);
}

#[test]
fn an_initiator_on_iwarp_pings_at_growing_intervals() {
    let mut handshake = Handshake::new(START);
    assert_eq!(
        handshake.advance(mail(EventKind::Established, 0, &[]), START),
        Ok(None)
    );
    let pings = (0..1000).filter(|millis| handshake.take_ping(Duration::from_millis(*millis)));
    assert_eq!(pings.collect::<Vec<_>>(), [10, 50, 210, 850]);
}

#[test]
fn the_responder_speaks_only_after_the_initiator() {
    let mut pair = connecting();
    pair.step(1, Step::Ping);
    while pair.host(1).state() == StreamState::Linking {
        assert_eq!(pair.host(1).device().messages, 0);
        assert!(pair.host(0).run_kernel() | pair.host(1).run_kernel());
    }
    pair.settle([true; 2]);
    for app in &pair.0 {
        assert_eq!(app.host.state(), StreamState::Open);
        assert!(matches!(app.host.device().said[0], MessageKind::Ring(_)));
    }
}

#[test]
fn both_ends_give_up_on_a_silent_peer_at_their_connect_timeout() {
    let mut options = Shape::usual().options();
    options.connect_timeout = 10 * SECOND;
    let mut pair = Pair::new([Shape::usual(); 2], [options; 2]);
    while !pair.host(1).manager.borrow().has_queue_pair {
        assert!(pair.host(0).run_kernel() | pair.host(1).run_kernel());
    }
    pair.step(0, Step::CutOff(true));
    let states = |pair: &Pair| [0, 1].map(|n| pair.host(n).state());
    pair.wait(9 * SECOND);
    assert_eq!(states(&pair), [StreamState::Linking; 2]);
    pair.wait(SECOND);
    assert_eq!(states(&pair), [StreamState::Failed(Failure::Timeout); 2]);
}

#[test]
fn a_first_link_is_asked_for_again_only_if_the_refusal_may_pass() {
    for (refusal, passes) in [
        (Refusal::Busy, true),
        (Refusal::UnknownStream, true),
        (Refusal::Forbidden, false),
        (Refusal::Resources, false),
    ] {
        let mut pair = connecting();
        while pair.host(0).housekeep() {}
        pair.host(0).manager.borrow_mut().outbox.clear();
        pair.host(0)
            .post_with(EventKind::Rejected, 28, &refusal.encode());
        pair.wait(SECOND / 100);
        let refused = StreamState::Failed(Failure::Rejected(refusal as u8));
        assert_eq!(
            pair.host(0).state(),
            if passes { StreamState::Open } else { refused }
        );
        assert_eq!(pair.0[0].poll().error, !passes);
    }
}

#[test]
fn what_is_written_before_the_link_arrives_after_it() {
    for (writer, closes) in [(0, false), (1, false), (1, true)] {
        let mut pair = connecting();
        pair.step(writer, Step::Write(1000, Path::Kernel));
        assert_eq!(pair.0[writer].written, 1000);
        if closes {
            pair.0[writer].close(false);
        }
        pair.settle([true; 2]);
        pair.assert_whole();
        assert_eq!(pair.0[1 - writer].ended[1], closes.then_some(Ok(())));
    }
}

#[test]
fn an_id_waits_for_the_answer_to_its_disconnect_only_if_one_can_come() {
    let established = CmState::default().after(EventKind::Established);
    let waiting = Disconnect::new((), established, true, START).unwrap();
    assert_eq!(waiting.time_left(established, SECOND), Some(9 * SECOND));
    assert_eq!(waiting.time_left(established, 10 * SECOND), None);
    for end in [EventKind::Disconnected, EventKind::DeviceRemoval] {
        assert_eq!(waiting.time_left(established.after(end), SECOND), None);
        assert!(Disconnect::new((), established.after(end), true, START).is_none());
    }
    assert!(Disconnect::new((), established, false, START).is_none());
}
