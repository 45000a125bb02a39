// SPDX-License-Identifier: MIT OR Apache-2.0

//! How soon streams resume. Each case prints its times, and fails only if a byte is wrong.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rdmafd::status::Waiting;
use rdmafd::{Options, Stream};
use rdmafd_harness::{eventually, pattern, Cases, SECOND};

use crate::fabric::{Fabric, PLAIN};

pub fn add(cases: &mut Cases) {
    for seconds in [5, 30] {
        cases.add(
            format!("after {seconds} s of loss, beside TCP"),
            move || beside_tcp(seconds * SECOND),
        );
    }
    cases.add(
        "1,000 streams, beside the time that they took to connect",
        crowd,
    );
}

fn beside_tcp(outage: Duration) {
    let fabric = Fabric::shapeable(&Options::new());
    let listener = fabric
        .near
        .namespace
        .within(|| TcpListener::bind((fabric.near.ip, 0)).unwrap());
    let tcp = fabric
        .far
        .namespace
        .within(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let tcp_peer = listener.accept().unwrap().0;
    let ([up_to, up_from], [down_from, down_to]) = (fabric.connect(), fabric.connect());

    fabric.shape("loss 100%");
    let writers: [&mut dyn Write; 3] = [&mut &up_from, &mut &down_from, &mut &tcp];
    writers.map(|writer| writer.write_all(&pattern::bytes(0..1000)).unwrap());
    let readers: [Box<dyn Read + Send>; 3] =
        [Box::new(&up_to), Box::new(&down_to), Box::new(&tcp_peer)];
    let [up, down, tcp] = thread::scope(|scope| {
        let readers = readers.map(|reader| {
            scope.spawn(|| {
                pattern::expect(reader, 0..1000);
                Instant::now()
            })
        });
        sleep(outage);
        fabric.shape("");
        let mended = Instant::now();
        readers.map(|reader| reader.join().unwrap().saturating_duration_since(mended))
    });
    println!("from the client {up:.2?}, from the server {down:.2?}, TCP {tcp:.2?}");
}

fn crowd() {
    let limit = libc::rlimit {
        rlim_cur: 4096,
        rlim_max: 4096,
    };
    // SAFETY: `limit` is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    let fabric = Fabric::new(PLAIN, &Options::new());
    drop(fabric.connect());
    let started = Instant::now();
    let pairs: Vec<_> = fabric.far.namespace.within(|| {
        let connect = |_| {
            (
                Stream::connect(fabric.address).unwrap(),
                fabric.listener.accept().unwrap().0,
            )
        };
        (0..1000).map(connect).collect()
    });
    let connecting = started.elapsed();

    fabric.far.device.delete();
    for mut client in pairs.iter().map(|(client, _)| client) {
        eventually("the stream is suspended", || {
            client.status().unwrap().send.waiting == Waiting::Resume
        });
        client.write_all(&pattern::bytes(0..10)).unwrap();
    }
    fabric.far.add_device("eth0");
    let started = Instant::now();
    pairs
        .iter()
        .for_each(|(_, server)| pattern::expect(server, 0..10));
    let resuming = started.elapsed();
    let ratio = resuming.as_secs_f64() / connecting.as_secs_f64();
    println!("connected in {connecting:.1?}, resumed in {resuming:.1?}: {ratio:.2} times");
    drop(pairs);
    fabric.await_empty();
}
