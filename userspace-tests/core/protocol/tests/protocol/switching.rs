// SPDX-License-Identifier: MIT OR Apache-2.0

//! Connections that switch from TCP to a stream and go back, whatever happens on the way. No byte
//! may be lost, repeated or reordered, and the end comes after the last byte.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use rdmafd_protocol::connection::life::IDLE_LIMIT;
use rdmafd_protocol::connection::tcp::TcpQueues;
use rdmafd_protocol::direction::Direction::{Receive, Send};
use rdmafd_protocol::errno::EPROTO;
use rdmafd_protocol::events::ConnectionEvent::{Accept, Connect, Fallback, Return};
use rdmafd_protocol::failure::Failure;
use rdmafd_protocol::stream::syscalls::wait::Runtime;
use rdmafd_protocol::wire::ReturnRecord;

use crate::direct::small_step;
use crate::seeded;
use crate::sim::app::Path;
use crate::sim::host::Shape;
use crate::sim::memory::byte_at;
use crate::sim::pair::Step;
use crate::sim::programs::{Event, Programs, KERNEL};

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(20);

/// Events, each with the index of its end.
type Schedule = Vec<(usize, Event)>;

fn write(length: u64, path: Path) -> Event {
    Event::Step(Step::Write(length, path))
}

fn read(most: usize, path: Path) -> Event {
    Event::Step(Step::Read(most, path))
}

/// Both kernels take a turn at everything.
fn round() -> impl Iterator<Item = (usize, Event)> + Clone {
    (0..2).flat_map(|index| KERNEL.map(|event| (index, event)))
}

fn play(programs: &mut Programs, schedule: &[(usize, Event)]) {
    for &(index, event) in schedule {
        programs.step(index, event);
    }
}

/// Checks that everything arrives within seconds, even if RDMA stays cut off, and then that both
/// ends close and leave nothing behind.
fn conclude(mut programs: Programs) {
    play(
        &mut programs,
        &[(0, Event::Shortage(None)), (1, Event::Shortage(None))],
    );
    programs.run(8 * SECOND);
    programs.assert_like_tcp();
    for index in 0..2 {
        programs.step(index, Event::Close);
        programs.run(4 * SECOND);
        programs.assert_like_tcp();
    }
    assert!(
        programs.0.iter().all(|it| it.endpoint.is_finished),
        "a close is stuck: {programs:?}"
    );
    let worlds = programs.0.each_ref().map(|it| it.endpoint.world.clone());
    drop(programs);
    assert_eq!(worlds.map(|world| world.memory.get()), [0; 2]);
}

fn schedule() -> impl Strategy<Value = Schedule> {
    let step = Step::any().prop_map(|step| match step {
        // TCP's bytes have values, so many of them take long.
        Step::Write(length, path) => write(length % 50_000, path),
        step => Event::Step(step),
    });
    let fault = prop_oneof![
        4 => prop_oneof![0..4usize, Just(usize::MAX)].prop_map(|kept| Event::Step(Step::Fail(kept))),
        2 => prop::bool::weighted(0.3).prop_map(|cut| Event::Step(Step::CutOff(cut))),
        5 => prop::option::weighted(0.4, prop_oneof![Just(0), 1..12usize]).prop_map(Event::Shortage),
        4 => Just(Event::Leave),
        2 => prop::bool::weighted(0.1).prop_map(Event::NeedTcp),
    ];
    let event = prop_oneof![
        40 => step,
        4 => Just(read(1 << 20, Path::Kernel)),
        5 => Just(Event::Control),
        5 => prop_oneof![1..12usize, Just(usize::MAX)].prop_map(Event::Transmit),
        1 => Just(Event::Step(Step::Wait(120))),
        2 => fault,
    ];
    let burst = prop_oneof![4 => (0..2usize, event).prop_map(|event| vec![event]), 1 => Just(round().collect())];
    prop::collection::vec(burst, 0..600).prop_map(|bursts| bursts.concat())
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_connection_behaves_as_tcp_whatever_moves_it(
        shapes in [Shape::any(), Shape::any()],
        switch_after in prop::sample::select(&[Some(0), Some(1), Some(5000)][..]),
        mut events in schedule(),
        endings in prop::collection::vec(
            (any::<prop::sample::Index>(), 0..2usize, prop::sample::select(&ENDINGS[..])),
            0..3,
        ),
    ) {
        for (at, index, ending) in endings {
            events.insert(at.index(events.len() + 1), (index, ending));
        }
        let mut programs = Programs::new(shapes, switch_after);
        play(&mut programs, &events);
        conclude(programs);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    /// Frames are ahead of the link when it stops, so TCP repeats bytes that have been read.
    #[test]
    fn a_connection_goes_back_from_the_direct_path(
        steps in prop::collection::vec((0..2usize, small_step()), 0..100),
        departure in (0..2usize, prop_oneof![
            prop::sample::select(&ENDINGS[..]),
            Just(Event::Leave),
            Just(Event::NeedTcp(false)),
            Just(Event::Step(Step::Fail(0))),
        ]),
        at: prop::sample::Index,
    ) {
        let mut programs = Programs::new([Shape::usual(); 2], Some(0));
        programs.0.iter_mut().for_each(|program| program.is_direct = true);
        programs.run(MOMENT);
        for turn in 0..60 {
            programs.step(turn % 2, write(64, Path::Fast));
            programs.run(Duration::from_millis(1));
        }
        let stream = programs.0[1].endpoint.stream.clone().unwrap();
        prop_assert!(stream.status().counters.direct_bytes > 0);
        drop(stream);
        let mut events: Schedule = steps.into_iter().map(|(index, step)| match step {
            Step::Write(length, path) => (index, write(length % 50_000, path)),
            step => (index, Event::Step(step)),
        }).collect();
        events.insert(at.index(events.len() + 1), departure);
        play(&mut programs, &events);
        conclude(programs);
    }
}

const ENDINGS: [Event; 3] = [
    Event::Shutdown(Send),
    Event::Shutdown(Receive),
    Event::Close,
];

/// The `writers` exchange bytes through a switch, the way back that `departure` starts, and another
/// switch. Devices carry out one request at a time, and TCP's segments split a return record.
fn script(writers: &[usize], departure: (usize, Event)) -> Schedule {
    let slow = round().map(|(index, event)| match event {
        Event::Step(Step::Execute(_)) => (index, Event::Step(Step::Execute(1))),
        Event::Transmit(_) => (index, Event::Transmit(5)),
        event => (index, event),
    });
    let turn = |path, most| {
        let calls = |call| [call, Event::Step(Step::Copy), Event::Step(Step::Kick)];
        let writes = writers
            .iter()
            .flat_map(move |index| calls(write(1500, path)).map(|call| (*index, call)));
        let reads = (0..2).flat_map(move |index| calls(read(most, path)).map(|call| (index, call)));
        let kernels = slow
            .clone()
            .chain(slow.clone())
            .chain(slow.clone())
            .chain(round());
        writes
            .chain(kernels)
            .chain(reads)
            .chain([(0, Event::Step(Step::Wait(60)))])
    };
    let visit = [
        Path::Kernel,
        Path::Fast,
        Path::Pipe,
        Path::Fast,
        Path::Kernel,
    ]
    .into_iter()
    .flat_map(|path| turn(path, 1 << 20))
    .chain(turn(Path::Fast, 100));
    visit.clone().chain([departure]).chain(visit).collect()
}

/// What the direction from this end is in the middle of.
fn moment(programs: &Programs, index: usize) -> Option<&'static str> {
    let (sender, receiver) = (&programs.0[index].endpoint, &programs.0[1 - index].endpoint);
    let gates = [sender, receiver].map(|end| {
        end.stream
            .as_ref()?
            .lock()
            .context()
            .session()
            .gates()
            .copied()
    });
    let (told, gates) = (gates[0].and_then(|gates| gates.told()), gates[1]?);
    let is_split = (1..ReturnRecord::SIZE).contains(&receiver.tcp.status().unread());
    Some(match (told, gates.proposal(), gates.agreed()) {
        _ if is_split && receiver.receive_path.is_on_stream() => "half a record",
        (Some((_, false)), None, None) => "START",
        (Some((_, false)), Some(_), _) => "a reader's turn",
        (Some((_, false)), _, Some(_)) => "GO",
        (Some((_, true)), ..) => "data",
        _ => return None,
    })
}

/// Has each of the `faults` happen at each end, after every step of some scripts.
fn at_every_step(faults: &[&[Event]]) {
    let (leave, fail) = (Event::Leave, Event::Step(Step::Fail(0)));
    let mut moments = BTreeSet::new();
    for (writers, switch_after, departure) in [
        (&[0, 1][..], 1, (0, leave)),
        (&[0, 1], 0, (1, fail)),
        (&[0], 1, (0, fail)),
        (&[1], 0, (0, leave)),
    ] {
        let new = || Programs::new([Shape::usual(); 2], Some(switch_after));
        let (script, mut programs) = (script(writers, departure), new());
        let mut places = vec![0];
        for (at, &(index, event)) in script.iter().enumerate() {
            if programs.step(index, event) {
                places.push(at + 1);
                moments.extend((0..2).filter_map(|index| moment(&programs, index)));
            }
        }
        let links = programs.0[0]
            .endpoint
            .events
            .iter()
            .filter(|event| **event == Connect);
        assert_eq!(links.count(), 2, "{programs:?}");
        conclude(programs);

        for (at, index) in places.into_iter().flat_map(|at| [(at, 0), (at, 1)]) {
            for fault in faults {
                let mut programs = new();
                play(&mut programs, &script[..at]);
                fault
                    .iter()
                    .for_each(|event| _ = programs.step(index, *event));
                play(&mut programs, &script[at..]);
                conclude(programs);
            }
        }
    }
    assert_eq!(moments.len(), 5, "the scripts reach only {moments:?}");
}

#[test]
fn the_link_can_fail_or_fall_silent_at_every_step() {
    let [lossy, late, cut] =
        [Step::Fail(0), Step::Fail(usize::MAX), Step::CutOff(true)].map(Event::Step);
    at_every_step(&[&[lossy], &[late], &[cut], &[cut, lossy]]);
}

#[test]
fn either_end_can_leave_at_every_step() {
    at_every_step(&[
        &[Event::Leave],
        &[Event::NeedTcp(false)],
        &[Event::NeedTcp(true)],
    ]);
}

#[test]
fn either_end_can_shut_down_or_close_at_every_step() {
    let ([write, read, close], cut) = (ENDINGS, Event::Step(Step::CutOff(true)));
    at_every_step(&[
        &[write],
        &[read],
        &[write, read],
        &[close],
        &[cut, write],
        &[cut, close],
    ]);
}

#[test]
fn memory_can_run_short_at_every_step() {
    let ([none, little], fail) = (
        [0, 4].map(|bytes| Event::Shortage(Some(bytes))),
        Event::Step(Step::Fail(0)),
    );
    at_every_step(&[&[none], &[little], &[none, fail], &[little, Event::Close]]);
}

/// Both programs write `length` bytes, and read the other's.
fn exchange(programs: &mut Programs, length: u64) {
    play(
        programs,
        &[
            (0, write(length, Path::Kernel)),
            (1, write(length, Path::Kernel)),
        ],
    );
    programs.run(MOMENT);
}

/// A connection whose streams have carried all of the 1000 bytes that each end has written.
fn switched() -> Programs {
    let mut programs = Programs::new([Shape::usual(); 2], Some(0));
    programs.run(MOMENT);
    exchange(&mut programs, 1000);
    assert!(programs.0.iter().all(|it| it.on_streams == [1000; 2]));
    programs
}

#[test]
fn by_default_a_connection_switches_after_256_calls() {
    let mut programs = Programs::new([Shape::usual(); 2], None);
    for _ in 0..128 {
        assert!(programs.0[0].endpoint.stream.is_none());
        exchange(&mut programs, 1);
    }
    exchange(&mut programs, 1);
    assert!(programs.0.iter().all(|it| it.on_streams == [1; 2]));
}

#[test]
fn a_servers_early_bytes_wait_for_the_link_but_not_for_long() {
    for cut in [false, true] {
        let mut programs = Programs::new([Shape::usual(); 2], Some(0));
        play(
            &mut programs,
            &[
                (0, Event::Step(Step::CutOff(cut))),
                (1, write(100, Path::Kernel)),
            ],
        );
        programs.run(Duration::from_millis(250));
        programs.assert_like_tcp();
        assert_eq!(programs.0[0].on_streams[1], if cut { 0 } else { 100 });
    }
}

#[test]
fn an_idle_connection_gives_up_its_stream_and_gets_a_warm_link_when_it_is_busy_again() {
    let mut programs = switched();
    programs.run(IDLE_LIMIT - SECOND);
    assert!(programs.0.iter().all(|it| it.endpoint.stream.is_some()));
    programs.run(2 * SECOND);
    for (program, first) in programs.0.iter().zip([Connect, Accept]) {
        assert_eq!(program.endpoint.events, [first, Return(Failure::Idle)]);
        assert!(program.endpoint.stream.is_none() && program.endpoint.next_timer().is_none());
    }
    exchange(&mut programs, 10);
    exchange(&mut programs, 500);
    programs.step(0, Event::Leave);
    programs.run(MOMENT);
    for program in &programs.0 {
        assert_eq!(
            (program.on_streams, program.endpoint.warm_streams),
            ([1500; 2], 1)
        );
    }
    conclude(programs);
}

#[test]
fn a_link_that_falls_silent_while_its_stream_ends_does_not_hold_tcp_up() {
    for (leaver, steps) in (0..60).flat_map(|steps| [(0, steps), (1, steps)]) {
        let mut programs = switched();
        programs.run(SECOND);
        programs.step(leaver, Event::Leave);
        play(
            &mut programs,
            &round().cycle().take(steps).collect::<Vec<_>>(),
        );
        programs.step(0, Event::Step(Step::CutOff(true)));
        programs.step(leaver, write(10, Path::Kernel));
        programs.run(3 * SECOND);
        programs.assert_like_tcp();
    }
}

#[test]
fn bytes_pause_for_a_second_and_a_half_when_only_rdma_is_lost_and_return_to_it_later() {
    let mut programs = switched();
    programs.step(0, Event::Step(Step::CutOff(true)));
    programs.step(0, write(100_000, Path::Kernel));
    programs.run(SECOND * 3 / 2);
    programs.assert_like_tcp();
    assert_eq!(
        programs.0[0].endpoint.events,
        [Connect, Fallback(Failure::Timeout)]
    );

    programs.step(0, Event::Step(Step::CutOff(false)));
    programs.run(5 * SECOND);
    exchange(&mut programs, 10);
    let before = programs.0[1].on_streams[1];
    exchange(&mut programs, 500);
    assert_eq!(programs.0[1].on_streams[1], before + 500);
    conclude(programs);
}

#[test]
fn a_call_that_needs_tcp_is_no_fault_at_either_end() {
    let mut programs = switched();
    programs.step(1, Event::NeedTcp(false));
    programs.run(MOMENT);
    let events = programs.0.each_ref().map(|it| &it.endpoint.events[1..]);
    assert_eq!(
        events,
        [[Return(Failure::PeerLeft)], [Return(Failure::NeedsTcp)]]
    );
    conclude(programs);
}

#[test]
fn a_writer_that_polls_on_the_way_back_is_owed_a_wake_up() {
    let mut programs = switched();
    let client = &mut programs.0[0].endpoint;
    let stream = client.stream.clone().unwrap();
    let is_owed = || stream.with(|engine| engine.sender().0.wants_space());
    stream.stop(Failure::PeerLeft);
    client
        .send_path
        .go_back(&*stream, || Some(client.tcp.clone()));
    assert!(client.send_path.is_on_tcp() && !is_owed());
    assert!(!stream.with(|engine| engine.readiness().writable));
    assert!(is_owed());
}

#[test]
fn a_false_return_record_is_a_violation() {
    let first = byte_at(0);
    let record = |offset| ReturnRecord { offset }.encode(first);
    let mut unmarked = record(1000);
    unmarked[0] = first;
    for (bytes, expected) in [
        (record(1000), Ok(())),
        (record(1001), Err(EPROTO)),
        (record(u64::MAX), Err(EPROTO)),
        (unmarked, Err(EPROTO)),
    ] {
        let mut programs = switched();
        programs.0[0].endpoint.tcp.send(&bytes).unwrap();
        programs.step(0, Event::Transmit(usize::MAX));
        let server = &mut programs.0[1].endpoint;
        let stream = server.stream.clone().unwrap();
        stream.stop(Failure::PeerLeft);
        assert_eq!(
            server
                .receive_path
                .go_back(&*stream, || Some(server.tcp.clone())),
            expected
        );
        assert_eq!(server.receive_path.is_on_tcp(), expected.is_ok());
    }
}
