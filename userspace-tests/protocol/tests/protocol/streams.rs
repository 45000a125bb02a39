// SPDX-License-Identifier: MIT OR Apache-2.0

//! Open connections. On every step the simulation also checks that a receive is ready, that the
//! send queue has room, and that each byte lands once, in order, in the right ring.

use proptest::prelude::*;
use rdmafd_protocol::session::Event;
use rdmafd_protocol::wire::{Hello, Kind, MAX_RING, MIN_RING};

use crate::host::Shape;
use crate::pair::{schedule, Pair, Step};
use crate::seeded;

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn both_streams_arrive_whole(shapes in [Shape::any(), Shape::any()], steps in schedule()) {
        let mut pair = Pair::new(shapes);
        pair.play(&steps);
        pair.settle([true; 2]);
        pair.assert_whole();
        for host in &pair.0 {
            prop_assert!(!host.is_offering(), "an offer is never taken");
            if host.shape.borrowed {
                prop_assert_eq!(host.session.outbound().completed(), host.written());
            }
        }
    }

    #[test]
    fn a_stopped_reader_holds_up_only_its_own_direction(
        shapes in [Shape::any(), Shape::any()],
        steps in schedule(),
        stopped in 0..2usize,
    ) {
        let mut pair = Pair::new(shapes);
        pair.play(&steps);
        pair.step(1 - stopped, Step::Write(5 << 20));
        pair.step(stopped, Step::Write(100_000));
        pair.settle([stopped != 0, stopped != 1]);
        let (sleeper, other) = pair.split(stopped);
        prop_assert!(other.backlog > 0, "there is no back-pressure");
        prop_assert_eq!((sleeper.backlog, other.read_so_far()), (0, sleeper.written()));
        pair.settle([true; 2]);
        pair.assert_whole();
    }

    #[test]
    fn a_ping_is_answered_and_a_flush_completes_without_readers(
        shapes in [Shape::any(), Shape::any()],
        steps in schedule(),
        asker in 0..2usize,
    ) {
        let mut pair = Pair::new(shapes);
        pair.play(&steps);
        pair.settle([false; 2]);
        let before = pair.0[1 - asker].device.messages;
        pair.step(asker, Step::Ping);
        pair.settle([false; 2]);
        prop_assert!(pair.0[1 - asker].device.messages > before);

        pair.step(asker, Step::Flush);
        pair.settle([false; 2]);
        let outbound = pair.0[asker].session.outbound();
        prop_assert_eq!(outbound.completed(), outbound.sent());
    }

    #[test]
    fn no_byte_counts_as_delivered_early(
        shapes in [Shape::any(), Shape::any()],
        steps in schedule(),
    ) {
        let mut pair = Pair::new(shapes);
        for (index, step) in steps {
            pair.step(index, step);
            let (host, other) = pair.split(index);
            prop_assert!(host.session.delivered() <= other.device.landed_end);
        }
    }
}

#[test]
fn the_responder_waits_for_the_initiator() {
    let mut pair = Pair::new([Shape::small(true); 2]);
    pair.step(1, Step::Ping);
    assert_eq!(pair.0[1].session.queue().posted(), 0);
    pair.settle([true; 2]);
    for host in &pair.0 {
        assert_eq!(host.events, [Event::Ready]);
        assert_eq!(host.device.said[0], Kind::Ring(host.ring));
    }
}

#[test]
fn two_sides_that_spend_every_permit_at_once_go_on() {
    let mut pair = Pair::connected(Shape {
        send_depth: 64,
        ..Shape::small(true)
    });
    for turn in 0..40 {
        pair.step(turn % 2, Step::Ping);
    }
    // RING took one of the responder's eight, and it has nothing to give back for the last.
    assert_eq!(pair.0[1].device.messages, 7);
    pair.play(&[(0, Step::Write(1)), (1, Step::Write(1))]);
    pair.settle([true; 2]);
    pair.assert_whole();
}

#[test]
fn positions_pass_four_gigabytes_and_requests_pass_65536() {
    for immediate in [false, true] {
        let shape = Shape {
            send_ring: 2 << 20,
            receive_ring: MAX_RING,
            gather_limit: 99_991,
            ..Shape::small(immediate)
        };
        let mut pair = Pair::connected(shape);
        pair.step(0, Step::Write(9 << 30));
        pair.settle([true; 2]);
        pair.assert_whole();
        assert!(pair.0[0].device.writes > 1 << 16);
    }
}

#[test]
fn a_ring_grows_for_a_starved_sender_only_once_its_reader_moves() {
    for immediate in [false, true] {
        let mut pair = Pair::connected(Shape::small(immediate));
        pair.step(0, Step::Write(1 << 20));
        pair.settle([false; 2]);
        assert!(!pair.0[1].session.inbound().wants_larger_ring());

        pair.step(1, Step::Read(MIN_RING.into()));
        pair.settle([false; 2]);
        assert!(pair.0[1].session.inbound().wants_larger_ring());
        let hints = pair.0[0]
            .device
            .said
            .iter()
            .filter(|kind| **kind == Kind::Starved);
        assert_eq!(hints.count(), 1);

        pair.step(1, Step::Offer(4 * MIN_RING));
        pair.settle([false; 2]);
        assert_eq!(
            pair.0[1].session.inbound().unread(),
            u64::from(4 * MIN_RING)
        );
        pair.settle([true; 2]);
        pair.assert_whole();
    }
}

#[test]
fn a_ring_shrinks_once_the_unread_bytes_fit_even_after_fin() {
    for immediate in [false, true] {
        let mut pair = Pair::connected(Shape {
            receive_ring: 1 << 20,
            ..Shape::small(immediate)
        });
        pair.step(0, Step::Write(100_000));
        pair.settle([false; 2]);
        pair.step(1, Step::Offer(MIN_RING));
        pair.0[0].finish();
        pair.settle([false; 2]);
        assert_eq!(pair.0[1].events, [Event::Ready, Event::Fin]);

        pair.step(1, Step::Read(100_000 - u64::from(MIN_RING)));
        pair.settle([false; 2]);
        assert_eq!(pair.0[1].ring.size(), MIN_RING);
        pair.settle([true; 2]);
        pair.assert_whole();
    }
}

#[test]
fn a_request_and_its_reply_take_one_message_each() {
    let hello = Hello {
        receives: 64,
        immediate: true,
    };
    let mut pair = Pair::connected(Shape {
        hello,
        receive_ring: 1 << 20,
        ..Shape::small(true)
    });
    for turn in 0..2000 {
        pair.step(turn % 2, Step::Write(64));
        pair.settle([true; 2]);
    }
    pair.assert_whole();
    // The other one is RING.
    assert_eq!(
        pair.0.each_ref().map(|host| host.device.messages),
        [1001; 2]
    );
}
