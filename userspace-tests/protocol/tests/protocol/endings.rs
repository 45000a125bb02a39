// SPDX-License-Identifier: MIT OR Apache-2.0

//! Half-close, close and reset: on the wire, and as the application sees them.

use proptest::prelude::*;
use rdmafd_protocol::outcome::{Fault, Outcome, Write};
use rdmafd_protocol::session::Event;
use rdmafd_protocol::wire::Kind;

use crate::host::Shape;
use crate::pair::{schedule, Pair, Step};
use crate::seeded;

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn half_close_ends_one_stream_after_its_last_byte(
        shapes in [Shape::any(), Shape::any()],
        before in schedule(),
        after in schedule(),
        ender in 0..2usize,
    ) {
        let mut pair = Pair::new(shapes);
        pair.play(&before);
        pair.0[ender].finish();
        for (index, step) in after {
            pair.step(index, step);
            let (host, other) = pair.split(ender);
            if other.saw(Event::Fin) {
                prop_assert_eq!(other.session.inbound().received(), host.written());
            }
        }
        pair.0[ender].backlog = 0;
        pair.step(1 - ender, Step::Write(100_000));
        pair.settle([true; 2]);
        pair.assert_whole();
        prop_assert!(pair.0[1 - ender].saw(Event::Fin) && !pair.0[ender].saw(Event::Fin));
    }

    #[test]
    fn close_delivers_everything_or_resets_for_unread_bytes(
        shapes in [Shape::any(), Shape::any()],
        mut steps in schedule(),
        closer in 0..2usize,
        one_way: bool,
        half_close_first: bool,
    ) {
        steps.retain(|step| !one_way || !matches!(step, (by, Step::Write(_)) if *by != closer));
        let mut pair = Pair::new(shapes);
        let (before, after) = steps.split_at(steps.len() / 2);
        pair.play(before);
        if half_close_first {
            pair.0[closer].finish();
        }
        let unread = pair.0[closer].session.inbound().received() - pair.0[closer].read_so_far();
        pair.0[closer].close();
        pair.play(after);
        pair.settle([true; 2]);

        let (host, other) = pair.split(closer);
        prop_assert!(other.is_gone());
        if other.saw(Event::Closed) {
            prop_assert_eq!(unread, 0);
            prop_assert_eq!(other.read_so_far(), host.written());
            prop_assert_eq!(other.session.outbound().consumed(), host.read_so_far());
        } else {
            prop_assert!(other.written() > host.read_so_far(), "a reset with nothing unread");
        }
    }

    #[test]
    fn two_closes_never_wait_for_each_other(
        shapes in [Shape::any(), Shape::any()],
        before in schedule(),
        between in schedule(),
        first in 0..2usize,
    ) {
        let mut pair = Pair::new(shapes);
        pair.play(&before);
        pair.0[first].close();
        pair.play(&between[..between.len() / 8]);
        pair.0[1 - first].close();
        pair.settle([false; 2]);
        prop_assert!(pair.0.iter().any(|host| host.is_gone()));
    }

    #[test]
    fn reset_gets_through_with_no_credit_and_no_reader(
        shapes in [Shape::any(), Shape::any()],
        steps in schedule(),
        resetter in 0..2usize,
    ) {
        let mut pair = Pair::new(shapes);
        pair.play(&steps);
        let posted = pair.0[resetter].device.posted_end;
        pair.0[resetter].reset();
        pair.settle([false; 2]);
        prop_assert_eq!(pair.0[1 - resetter].events.last(), Some(&Event::Reset));
        prop_assert_eq!(pair.0[resetter].device.posted_end, posted);
    }
}

#[test]
fn data_for_a_closed_application_is_answered_with_reset() {
    let mut pair = Pair::connected(Shape::small(true));
    pair.step(0, Step::Write(20_000));
    pair.settle([false; 2]);
    pair.0[0].close();
    assert!(!pair.0[0].device.has_said_last());
    pair.step(1, Step::Write(1));
    pair.settle([false; 2]);
    assert_eq!(pair.0[0].device.said.last(), Some(&Kind::Reset));
}

const TIMED_OUT: Fault<&str> = Fault::Lost("ETIMEDOUT");

fn outcome(history: impl FnOnce(&mut Outcome<&str>)) -> Outcome<&'static str> {
    let mut outcome = Outcome::default();
    history(&mut outcome);
    outcome
}

#[test]
fn after_fin_reads_end_and_writes_go_on() {
    let mut it = outcome(|it| it.peer_finish());
    assert!(it.read_ended() && !it.write_ended() && !it.hung_up());
    assert_eq!((it.read_end(), it.write()), (Ok(()), Ok(Write::Queue)));
    it.shut_write();
    assert!(it.hung_up() && it.disconnected() && !it.has_error());
    assert_eq!(it.write(), Err(Fault::Pipe));
}

#[test]
fn after_close_the_first_write_vanishes_and_the_next_fails() {
    let mut it = outcome(|it| it.peer_close(true));
    assert!(!it.has_error() && !it.hung_up());
    assert_eq!(
        [it.write(), it.write()],
        [Ok(Write::Discard), Err(Fault::Pipe)]
    );
    assert_eq!(it.read_end(), Ok(()));
    assert!(it.hung_up());
}

#[test]
fn a_close_that_crosses_data_is_a_broken_pipe() {
    let mut it = outcome(|it| it.peer_close(false));
    assert_eq!(
        (it.read_end(), it.take_error()),
        (Ok(()), Some(Fault::Pipe))
    );
}

#[test]
fn a_reset_is_reported_once_to_whoever_comes_first() {
    let mut it = outcome(|it| it.fail(Fault::Reset));
    assert_eq!([it.read_end(), it.read_end()], [Err(Fault::Reset), Ok(())]);
    assert_eq!(it.write(), Err(Fault::Pipe));

    let mut it = outcome(|it| it.fail(Fault::Reset));
    assert_eq!(
        [it.write(), it.write()],
        [Err(Fault::Reset), Err(Fault::Pipe)]
    );
    assert_eq!((it.read_end(), it.take_error()), (Ok(()), None));
}

#[test]
fn a_reset_after_fin_leaves_the_stream_whole() {
    let mut it = outcome(|it| it.peer_finish());
    it.fail(Fault::Reset);
    assert_eq!((it.read_end(), it.write()), (Ok(()), Err(Fault::Pipe)));
}

#[test]
fn a_lost_connection_never_reads_as_a_clean_end() {
    let mut it = outcome(|it| it.fail(TIMED_OUT));
    it.fail(Fault::Reset);
    assert_eq!([it.write(), it.write()], [Err(TIMED_OUT), Err(Fault::Pipe)]);
    assert_eq!([it.read_end(), it.read_end()], [Err(TIMED_OUT); 2]);
}
