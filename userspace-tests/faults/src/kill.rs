// SPDX-License-Identifier: MIT OR Apache-2.0

//! SIGKILL at a random moment. The other end is always told, and nothing is left behind.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use libc::{ECONNREFUSED, ECONNRESET, EPIPE};
use rdmafd::{Listener, Options, Stream};
use rdmafd_harness::{errno, pattern, wait_limit, Cases, Child};

use crate::fabric::{Fabric, PLAIN};
use crate::{rounds, seed};

/// One round, whose victim is to die after the given time.
type Round = fn(&Fabric, Duration);

pub fn add(cases: &mut Cases) {
    let phases: [(&str, Round); 6] = [
        ("connect", connect),
        ("accept", accept),
        ("send", |fabric, delay| send(fabric, delay, |_, _| {})),
        ("receive", receive),
        ("migration", |fabric, delay| send(fabric, delay, migrate)),
        ("close", close),
    ];
    for (name, round) in phases {
        cases.add(format!("SIGKILL during {name}"), move || {
            let fabric = Fabric::new(PLAIN, &Options::new());
            // Delays are scaled to this machine: up to twice what a handshake takes.
            drop(fabric.connect());
            let started = Instant::now();
            drop(fabric.connect());
            let scale = started.elapsed() * 2;
            let mut rng = Rng::with_seed(seed());
            for _ in 0..rounds(10) {
                round(&fabric, scale.mul_f64(rng.f64().powi(2)));
            }
            fabric.await_empty();
            fabric.assert_serves();
        });
    }
}

/// Runs `victim` in a process that is killed `delay` after it starts, and `survivor` meanwhile.
///
/// Returns the survivor's result, and the bytes that the victim wrote to its log.
fn kill<T>(
    delay: Duration,
    victim: impl FnOnce(&mut UnixStream),
    survivor: impl FnOnce() -> T,
) -> (T, Vec<u8>) {
    let (mut log, mut victims_log) = UnixStream::pair().unwrap();
    let child = Child::fork(move || {
        victims_log.write_all(&[0]).unwrap();
        victim(&mut victims_log);
        loop {
            thread::park();
        }
    });
    log.read_exact(&mut [0]).unwrap();
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(delay);
            child.signal(libc::SIGKILL);
        });
        survivor()
    });
    let mut logged = Vec::new();
    log.read_to_end(&mut logged).unwrap();
    assert_eq!(child.wait().signal(), Some(libc::SIGKILL));
    (result, logged)
}

/// Reads to the end, which must come, and gives its offset and the errno, or 0.
fn drain(stream: &Stream) -> (u64, i32) {
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(wait_limit())).unwrap();
    let (end, result) = pattern::drain(stream, 0);
    (end, if result.is_ok() { 0 } else { errno(result) })
}

fn connect(fabric: &Fabric, delay: Duration) {
    let victim = |_: &mut UnixStream| {
        std::mem::forget(
            fabric
                .far
                .namespace
                .within(|| Stream::connect(fabric.address))
                .unwrap(),
        );
    };
    kill(delay, victim, || ());
    // Whatever got as far as the backlog is ahead of this one.
    let marker = fabric
        .far
        .namespace
        .within(|| Stream::connect(fabric.address))
        .unwrap();
    loop {
        let (stream, from) = fabric.listener.accept().unwrap();
        if from == marker.local_addr().unwrap() {
            break;
        }
        assert!(matches!(drain(&stream), (0, 0 | ECONNRESET)));
    }
}

fn accept(fabric: &Fabric, delay: Duration) {
    let bind = |port| {
        fabric
            .near
            .namespace
            .within(|| Listener::bind((fabric.near.ip, port)))
    };
    let listener = bind(0).unwrap();
    let address = listener.local_addr().unwrap();
    let victim = move |_: &mut UnixStream| loop {
        std::mem::forget(listener.accept().unwrap());
    };
    kill(delay, victim, || {
        let start = |()| {
            fabric
                .far
                .namespace
                .within(|| Options::new().start_connect(address))
        };
        for client in [(); 3].map(start) {
            let ending = drain(&client.unwrap());
            assert!(
                matches!(ending, (0, 0 | ECONNRESET | ECONNREFUSED)),
                "{ending:?}"
            );
        }
    });
    rdmafd_harness::eventually("the port is free", || bind(address.port()).is_ok());
}

const CHUNK: u64 = 3001;

fn migrate(stream: &Stream, turn: u64) {
    match turn % 4 {
        1 => stream.migrate().unwrap(),
        0 | 2 => stream.take_fast_path().unwrap(),
        _ => drop(stream.try_clone().unwrap()),
    }
}

/// Every write that returned arrives, and then a clean end.
fn send(fabric: &Fabric, delay: Duration, between: fn(&Stream, u64)) {
    let [near, mut far] = fabric.connect();
    let victim = move |log: &mut UnixStream| {
        for turn in 0.. {
            far.write_all(&pattern::bytes(turn * CHUNK..(turn + 1) * CHUNK))
                .unwrap();
            log.write_all(&[0]).unwrap();
            between(&far, turn);
        }
    };
    let ((end, error), log) = kill(delay, victim, || drain(&near));
    let returned = log.len() as u64 * CHUNK;
    assert!(
        (returned..=returned + CHUNK).contains(&end),
        "{end} of {returned} bytes"
    );
    assert_eq!(error, 0);
}

fn receive(fabric: &Fabric, delay: Duration) {
    let [mut near, far] = fabric.connect();
    near.set_write_timeout(Some(wait_limit())).unwrap();
    let victim = move |_: &mut UnixStream| {
        for turn in 0.. {
            pattern::expect(&far, turn * CHUNK..(turn + 1) * CHUNK);
        }
    };
    kill(delay, victim, || {
        let write = |turn| near.write_all(&pattern::bytes(turn * CHUNK..(turn + 1) * CHUNK));
        let error = errno((0..).try_for_each(write));
        assert!([ECONNRESET, EPIPE].contains(&error), "errno {error}");
    });
}

/// What was queued arrives although nobody reads it until the writer is dead.
fn close(fabric: &Fabric, delay: Duration) {
    let [near, mut far] = fabric.connect();
    far.take_fast_path().unwrap();
    far.set_nonblocking(true).unwrap();
    let queued = far.write(&pattern::bytes(0..200_000)).unwrap() as u64;
    kill(delay / 8, move |_| drop(far), || ());
    assert_eq!(drain(&near), (queued, 0));
}
