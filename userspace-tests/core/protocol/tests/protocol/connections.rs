// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a connection decides, given what it sees of TCP and of its stream, and the time.

use std::time::Duration;

use rdmafd_protocol::connection::life::Command::{self, *};
use rdmafd_protocol::connection::life::{Connection, Holder, StreamView, View, IDLE_LIMIT};
use rdmafd_protocol::connection::tcp::{TcpQueues, TcpState};
use rdmafd_protocol::connection::threshold::Threshold;
use rdmafd_protocol::errno::{ECONNABORTED, ECONNRESET, ENODEV};
use rdmafd_protocol::events::ConnectionEvent as Event;
use rdmafd_protocol::failure::Failure;
use rdmafd_protocol::offer::option::Offer;
use rdmafd_protocol::session::Role::{self, Initiator, Responder};
use rdmafd_protocol::stream::lifecycle::state::StreamState;

use crate::sim::tcp::Tcp;

const SECOND: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_millis(250);
const TIMED_OUT: StreamState = StreamState::Failed(Failure::Timeout);

const OPTIONAL: Offer = Offer {
    required: false,
    waits: false,
};
const WAITING: Offer = Offer {
    required: false,
    waits: true,
};
const REQUIRED: Offer = Offer {
    required: true,
    waits: true,
};

/// A connection, and what a test shows it.
struct Scene {
    role: Role,
    connection: Connection,
    view: View,
    now: Duration,
}

impl Scene {
    fn new(role: Role, offer: Offer) -> Self {
        Self {
            role,
            connection: Connection::new(role, offer, PATIENCE, Duration::ZERO),
            view: View {
                tcp: Tcp::new((0, 0)).status(),
                holder: Holder::Program,
                stream: None,
                sends_on_rdma: false,
                receives_on_rdma: false,
                is_worth_a_link: true,
            },
            now: Duration::ZERO,
        }
    }

    /// One whose stream has just got a link.
    fn linked(role: Role, offer: Offer) -> Self {
        let mut scene = Self::new(role, offer);
        scene.open();
        scene.enter(StreamState::Open);
        while !matches!(scene.next(), Report(_)) {}
        scene
    }

    fn next(&mut self) -> Command {
        self.connection.next(&self.view, self.now)
    }

    /// Waits as it is told to, and returns the first command that is not routine, and how late.
    fn later(&mut self) -> (Command, Duration) {
        let started = self.now;
        loop {
            match self.next() {
                Wait(Some(wait)) if self.now < started + 1000 * SECOND => self.now += wait,
                Acknowledge => {}
                command => return (command, self.now - started),
            }
        }
    }

    fn open(&mut self) {
        self.connection.opened(self.now);
        self.view.stream = Some(StreamView {
            state: StreamState::Linking,
            was_linked: false,
            has_peer: true,
            proposal: None,
            idle_since: self.now,
        });
    }

    fn stream(&mut self) -> &mut StreamView {
        self.view.stream.as_mut().unwrap()
    }

    fn enter(&mut self, state: StreamState) {
        self.stream().state = state;
        self.stream().was_linked |= state == StreamState::Open;
    }

    /// Stops the stream, and returns what follows its retirement.
    fn retire(&mut self, state: StreamState) -> Command {
        self.enter(state);
        if self.role == Initiator {
            assert_eq!(self.next(), Count);
        }
        assert_eq!(self.next(), Retire);
        self.view.stream = None;
        self.next()
    }
}

#[test]
fn a_chosen_threshold_counts_bytes_and_the_default_counts_small_calls_too() {
    let calls = |threshold: Threshold, bytes| {
        (threshold.total() as u64).div_ceil(threshold.weight(bytes) as u64)
    };
    assert_eq!(
        [1, 4096, 65_536].map(|bytes| calls(Threshold(None), bytes)),
        [256, 256, 16]
    );
    assert_eq!(
        [0, 1, 1000].map(|total| calls(Threshold(Some(total)), 1)),
        [1, 1, 1000]
    );
    assert_eq!(Threshold(None).weight(0), 0);
}

#[test]
fn only_a_client_that_has_reached_its_threshold_and_may_switch_asks_for_a_stream() {
    assert_eq!(Scene::new(Initiator, OPTIONAL).next(), Open);
    assert_eq!(Scene::new(Responder, OPTIONAL).next(), Wait(None));
    let obstacles: [fn(&mut Scene); 4] = [
        |scene| scene.view.is_worth_a_link = false,
        |scene| scene.view.tcp.state = TcpState::Closed,
        |scene| scene.view.holder = Holder::Stranger,
        |scene| scene.connection.pin(Failure::NeedsTcp),
    ];
    for obstacle in obstacles {
        let mut scene = Scene::new(Initiator, OPTIONAL);
        obstacle(&mut scene);
        assert_eq!(scene.next(), Wait(None));
    }
}

#[test]
fn a_client_counts_again_from_before_its_first_byte_is_back_on_tcp() {
    let mut scene = Scene::linked(Initiator, OPTIONAL);
    (scene.view.sends_on_rdma, scene.view.receives_on_rdma) = (true, true);
    scene.enter(TIMED_OUT);
    assert_eq!(scene.next(), Count);
    assert!(matches!(scene.next(), GoBack(_)));
    scene.view.sends_on_rdma = false;
    assert!(matches!(scene.next(), GoBack(_)));
    scene.view.receives_on_rdma = false;
    assert_eq!(scene.next(), Retire);
}

#[test]
fn a_server_takes_a_link_only_while_it_has_no_stream_and_may_switch() {
    let mut scene = Scene::new(Responder, OPTIONAL);
    assert_eq!(scene.connection.may_open(), Ok(true));
    scene.open();
    assert_eq!(scene.connection.may_open(), Ok(false));
    scene.connection.pin(Failure::Disabled);
    assert_eq!(scene.connection.may_open(), Err(Failure::Disabled));
    assert_eq!(scene.next(), Stop(Failure::Disabled));
}

#[test]
fn a_connect_that_allows_tcp_waits_for_its_link_no_longer_than_its_patience() {
    for (state, waited) in [
        (StreamState::Linking, PATIENCE),
        (StreamState::Open, Duration::ZERO),
        (TIMED_OUT, Duration::ZERO),
    ] {
        let mut scene = Scene::new(Initiator, WAITING);
        scene.view.is_worth_a_link = false;
        assert_eq!(scene.next(), Open);
        scene.open();
        scene.enter(state);
        if state == TIMED_OUT {
            assert_eq!(scene.next(), Count);
        }
        assert_eq!(scene.later(), (Connect, waited));
    }
}

#[test]
fn a_link_that_tcp_replaces_is_a_fallback_and_no_failure() {
    let mut scene = Scene::new(Initiator, OPTIONAL);
    scene.open();
    assert_eq!(
        scene.retire(TIMED_OUT),
        Report(Event::Fallback(Failure::Timeout))
    );
    assert_eq!(scene.connection.why_tcp(), Some(Failure::Timeout));
}

#[test]
fn a_fault_stays_the_reason_for_tcp_until_there_is_a_link() {
    let mut scene = Scene::new(Initiator, OPTIONAL);
    scene.open();
    assert_eq!(scene.connection.why_tcp(), Some(Failure::NotYet));
    scene.retire(StreamState::Failed(Failure::NoDevice));
    scene.open();
    assert_eq!(scene.connection.why_tcp(), Some(Failure::NoDevice));
    scene.enter(StreamState::Open);
    scene.next();
    assert_eq!(scene.connection.why_tcp(), None);
}

#[test]
fn a_client_repeats_its_ack_often_until_it_has_a_link_and_seldom_after() {
    let mut scene = Scene::new(Initiator, REQUIRED);
    scene.open();
    for interval in [SECOND / 5, SECOND / 5, 60 * SECOND, 60 * SECOND] {
        if interval > SECOND && !scene.stream().was_linked {
            scene.enter(StreamState::Open);
            assert_eq!(
                [scene.next(), scene.next()],
                [Connect, Report(Event::Connect)]
            );
        }
        assert_eq!(scene.next(), Wait(Some(interval)));
        scene.now += interval;
        assert_eq!(scene.next(), Acknowledge);
    }
}

#[test]
fn failed_switches_wait_ever_longer_until_one_lasts() {
    let mut scene = Scene::new(Initiator, OPTIONAL);
    for millis in [100, 400, 1600, 6400, 25_600, 102_400, 120_000, 120_000] {
        scene.open();
        scene.retire(TIMED_OUT);
        assert_eq!(scene.later(), (Open, Duration::from_millis(millis)));
    }
    scene.open();
    scene.enter(StreamState::Open);
    assert_eq!(scene.next(), Report(Event::Connect));
    scene.now += IDLE_LIMIT;
    scene.retire(TIMED_OUT);
    assert_eq!(scene.next(), Open);

    scene.connection.cannot_open(Failure::NoDevice, scene.now);
    assert_eq!(scene.next(), Report(Event::Fallback(Failure::NoDevice)));
    assert_eq!(scene.later(), (Open, SECOND / 10));
}

#[test]
fn an_idle_stream_leaves_and_is_stopped_if_that_takes_long() {
    let mut scene = Scene::linked(Initiator, OPTIONAL);
    scene.stream().idle_since = 3 * SECOND;
    assert_eq!(scene.later(), (Leave, 13 * SECOND));
    assert_eq!(scene.later(), (Stop(Failure::Idle), 2 * SECOND));
    assert_eq!(
        scene.retire(StreamState::Closed),
        Report(Event::Return(Failure::Idle))
    );
    assert_eq!(scene.next(), Open);
}

#[test]
fn only_a_stream_that_is_leaving_waits_for_a_message_that_tcp_has_overtaken() {
    for (is_leaving, command, waited) in [
        (true, Stop(Failure::Idle), SECOND / 5),
        (false, Stop(Failure::PeerLeft), Duration::ZERO),
    ] {
        let mut scene = Scene::linked(Responder, OPTIONAL);
        scene.view.receives_on_rdma = true;
        if is_leaving {
            assert_eq!(scene.later().0, Leave);
        }
        scene.view.tcp.received += 1;
        assert_eq!(scene.later(), (command, waited));
    }
}

#[test]
fn only_an_optional_stream_is_stopped_if_its_last_messages_take_long() {
    for (offer, command, waited) in [
        (OPTIONAL, Stop(Failure::PeerLeft), SECOND),
        (REQUIRED, Wait(None), Duration::ZERO),
    ] {
        let mut scene = Scene::linked(Responder, offer);
        scene.enter(StreamState::Draining);
        assert_eq!(scene.later(), (command, waited));
    }
}

#[test]
fn go_follows_the_last_of_tcps_bytes_and_a_reader_has_a_moment_to_take_them() {
    let decide = |read, received| {
        let mut scene = Scene::linked(Responder, OPTIONAL);
        (scene.view.tcp.read, scene.view.tcp.received) = (read, received);
        scene.stream().proposal = Some(2);
        scene.later()
    };
    assert_eq!(decide(2, 2), (Agree, Duration::ZERO));
    assert_eq!(decide(u32::MAX, 2), (Stop(Failure::SlowReader), SECOND / 4));
    assert_eq!(decide(2, 3), (Stop(Failure::PeerLeft), Duration::ZERO));
    // Bytes that are on their way are no fault of the reader's.
    assert_eq!(decide(u32::MAX, u32::MAX), (Leave, IDLE_LIMIT));
}

#[test]
fn a_closed_connection_waits_a_minute_for_the_peers_record_unless_it_resets() {
    for resets in [false, true] {
        let mut scene = Scene::linked(Initiator, OPTIONAL);
        scene.view.receives_on_rdma = true;
        scene.connection.close(resets, scene.now);
        assert_eq!(scene.next(), Leave);
        scene.enter(StreamState::Closed);
        assert_eq!(scene.next(), Count);
        while let GoBack(wait) = scene.next() {
            scene.now += wait;
        }
        let (command, seconds) = if resets {
            (Reset(ECONNRESET), 0..1)
        } else {
            (Finish, 60..68)
        };
        assert_eq!(scene.next(), command);
        assert!(seconds.contains(&scene.now.as_secs()));
    }
}

#[test]
fn a_connect_that_requires_rdma_ends_only_with_its_stream() {
    let mut scene = Scene::new(Initiator, REQUIRED);
    assert_eq!(scene.next(), Open);
    scene.open();
    assert!(matches!(scene.later(), (Wait(_), _)));
    scene.enter(TIMED_OUT);
    assert_eq!(scene.next(), Refuse(Failure::Timeout));

    let mut scene = Scene::new(Initiator, REQUIRED);
    scene.connection.cannot_open(Failure::NoDevice, scene.now);
    assert_eq!(scene.next(), Refuse(Failure::NoDevice));
}

#[test]
fn a_required_server_gets_its_stream_at_accept_or_else_is_reset() {
    let mut scene = Scene::new(Responder, REQUIRED);
    scene.view.holder = Holder::Listener;
    assert_eq!(scene.next(), Wait(None));
    scene.view.holder = Holder::Program;
    assert_eq!(scene.next(), Open);
    scene.connection.cannot_open(Failure::NoDevice, scene.now);
    assert_eq!(scene.next(), Reset(ENODEV));
}

#[test]
fn a_required_connection_never_goes_back_and_ends_after_its_stream() {
    for state in [StreamState::Open, StreamState::Suspended(Failure::Timeout)] {
        let mut scene = Scene::linked(Responder, REQUIRED);
        scene.enter(state);
        scene.connection.close(false, scene.now);
        assert!(matches!(scene.later(), (Wait(_), _)));
        scene.enter(TIMED_OUT);
        assert_eq!(scene.next(), Finish);
    }
    let mut scene = Scene::linked(Initiator, REQUIRED);
    scene.enter(TIMED_OUT);
    assert_eq!(scene.next(), Wait(None));
    assert_eq!(scene.connection.may_open(), Err(Failure::Timeout));
}

#[test]
fn a_required_connection_answers_tcps_fin_once_both_directions_have_ended() {
    for (has_peer, has_fin) in [(true, true), (false, false), (false, true)] {
        let mut scene = Scene::linked(Responder, REQUIRED);
        scene.enter(StreamState::Closed);
        (scene.stream().has_peer, scene.view.tcp.has_fin) = (has_peer, has_fin);
        assert_eq!(scene.next() == Command::ShutDown, has_fin && !has_peer);
        scene.view.tcp.write_shut = true;
        assert_eq!(scene.next(), Wait(None));
    }
}

#[test]
fn anything_on_its_tcp_connection_ends_a_required_stream() {
    let decide = |change: fn(&mut View)| {
        let mut scene = Scene::linked(Responder, REQUIRED);
        change(&mut scene.view);
        scene.next()
    };
    assert_eq!(decide(|view| view.tcp.received += 1), Reset(ECONNRESET));
    assert_eq!(
        decide(|view| view.holder = Holder::Stranger),
        Reset(ECONNRESET)
    );
    assert_eq!(
        decide(|view| view.tcp.has_fin = true),
        Stop(Failure::PeerReset)
    );
    let reset =
        |view: &mut View| (view.tcp.state, view.tcp.error) = (TcpState::Closed, Some(ECONNRESET));
    assert_eq!(decide(reset), Stop(Failure::PeerReset));
    let killed =
        |view: &mut View| (view.tcp.state, view.tcp.error) = (TcpState::Closed, Some(ECONNABORTED));
    assert_eq!(decide(killed), Stop(Failure::Local(ECONNABORTED)));
}
