// SPDX-License-Identifier: MIT OR Apache-2.0

//! One test for each rule of the fast path that the core can show on one thread. The rules that
//! need two are in `models`; those of the library and of the module's locking are guest tests.

use rdmafd_protocol::lane::{Epoch, Grant, Lease, Revoked};
use rdmafd_protocol::session::Event;
use rdmafd_protocol::wire::MIN_RING;

use crate::host::{Page, Shape};
use crate::pair::{Pair, Step};

fn each_pair(test: impl Fn(Pair)) {
    for immediate in [false, true] {
        test(Pair::connected(Shape {
            send_depth: 64,
            ..Shape::small(immediate)
        }));
    }
}

#[test]
fn the_swap_expects_the_granted_epoch() {
    let page = Page::default();
    let mut stale = Lease::new(Epoch::FIRST, 7, MIN_RING);
    assert_eq!(Grant::new(&page, Epoch::FIRST, 7).revoke(&page), Ok(0));
    assert_eq!(stale.advance(&page, 1), Err(Revoked));

    let mut next = Grant::new(&page, Epoch::FIRST.next(), 7);
    assert!(!next.publish(&page, 100, 100));
    assert_eq!(
        (stale.available(&page), stale.advance(&page, 1)),
        (Err(Revoked), Err(Revoked))
    );
    assert_eq!(next.harvest(&page), Ok(0));
}

#[test]
fn a_blank_page_grants_nothing() {
    let wrapped = Epoch::new(u32::MAX).unwrap().next();
    assert_eq!((Epoch::new(0), wrapped), (None, Epoch::FIRST));
    assert_eq!(
        Lease::new(wrapped, 0, MIN_RING).advance(&Page::default(), 0),
        Err(Revoked)
    );
}

#[test]
fn a_reader_that_reaches_the_published_position_kicks_and_credit_returns() {
    each_pair(|mut pair| {
        pair.step(0, Step::Write(MIN_RING.into()));
        pair.settle([false; 2]);
        pair.step(1, Step::Read(u64::from(MIN_RING) / 4 - 1));
        assert!(!pair.0[1].kick_due);
        pair.step(1, Step::Read(1));
        assert!(pair.0[1].kick_due);
        pair.settle([false; 2]);
        assert_eq!(
            pair.0[0].session.outbound().credit(),
            u64::from(MIN_RING) / 4
        );
    });
}

#[test]
fn poll_sends_for_a_holder_stopped_before_its_kick_and_revokes_nothing() {
    each_pair(|mut pair| {
        pair.step(0, Step::Write(10));
        assert!(std::mem::take(&mut pair.0[0].kick_due));
        pair.settle([true; 2]);
        assert_eq!(pair.0[1].read_so_far(), 0);

        pair.0[0].run();
        assert!(pair.step(0, Step::Write(10)));
        pair.settle([true; 2]);
        assert_eq!(pair.0[1].read_so_far(), 20);
    });
}

#[test]
fn close_revokes_and_sends_what_was_committed() {
    each_pair(|mut pair| {
        pair.step(0, Step::Write(10));
        pair.0[0].close();
        pair.settle([true; 2]);
        assert!(pair.0[1].saw(Event::Closed));
        assert_eq!(pair.0[1].read_so_far(), 10);
    });
}

#[test]
fn only_a_signalled_request_counts_as_in_flight() {
    each_pair(|mut pair| {
        pair.step(0, Step::Write(10));
        pair.step(0, Step::Kick);
        assert!(pair.0[0].session.queue().has_unsignalled());
        for _ in 0..2 {
            pair.step(0, Step::Write(10));
            assert!(
                pair.step(0, Step::Kick),
                "a kick is skipped with no completion to come"
            );
        }

        // The third was signalled, so the next hundred need no kick and leave as one.
        for _ in 0..100 {
            pair.step(0, Step::Write(10));
            assert!(!pair.0[0].kick_due);
        }
        pair.settle([true; 2]);
        pair.assert_whole();
        assert_eq!(pair.0[0].device.writes, 4);
    });
}

#[test]
fn the_end_of_the_stream_is_never_seen_before_its_tail() {
    each_pair(|mut pair| {
        pair.step(0, Step::Write(u64::from(MIN_RING) + 1));
        pair.settle([false; 2]);
        pair.0[0].finish();
        pair.settle([false; 2]);
        assert!(!pair.0[1].session.inbound().has_ended());
        pair.settle([true; 2]);
        assert!(pair.0[1].session.inbound().has_ended());
        assert_eq!(pair.0[1].read_so_far(), u64::from(MIN_RING) + 1);
    });
}

#[test]
fn shutdown_revokes_first_and_fin_follows_the_cursor() {
    each_pair(|mut pair| {
        pair.step(0, Step::Write(10));
        pair.0[0].finish();
        let lane = &mut pair.0[0].sending;
        assert_eq!(lane.lease.advance(&lane.page, 1), Err(Revoked));
        pair.settle([true; 2]);
        assert!(pair.0[1].saw(Event::Fin));
        assert_eq!(pair.0[1].read_so_far(), 10);
    });
}
