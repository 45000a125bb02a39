// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs every program in `examples/`, with the servers in the peer's namespace.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use rdmafd::status::{State, Waiting};
use rdmafd::{Device, Status, Stream};

mod common;

use common::*;

/// A server, which is killed when dropped.
struct Server(Child);

impl Server {
    fn start(command: &[&str], port: u16) -> io::Result<Self> {
        let spawn = || {
            Command::new(command[0])
                .args(&command[1..])
                .stdout(Stdio::piped())
                .spawn()
        };
        eventually(|| endpoints(State::Listening, port).is_empty());
        let server = Self(at_peer(spawn)?);
        eventually(|| !endpoints(State::Listening, port).is_empty());
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The server's endpoints.
fn endpoints(state: State, port: u16) -> Vec<Status> {
    let mut all = at_peer(|| Device::open().unwrap().list().unwrap());
    all.retain(|status| {
        status.state == state && status.local.is_some_and(|local| local.port() == port)
    });
    all
}

fn signal(process: u32, signal: i32) -> Outcome {
    // SAFETY: the call touches no memory.
    testbed::check(unsafe { libc::kill(process as i32, signal) }).map(drop)
}

fn echo(mut stream: &Stream, offset: usize, length: usize) -> Outcome {
    let (bytes, mut reply) = (pattern(offset, length), vec![0; length]);
    stream.write_all(&bytes)?;
    stream.read_exact(&mut reply)?;
    assert!(reply == bytes, "wrong bytes after offset {offset}");
    Ok(())
}

/// Runs a client, and returns what it prints, or else its complaint.
fn run(command: &[&str]) -> Result<String, String> {
    let output = Command::new(command[0])
        .args(&command[1..])
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.success() {
        true => Ok(text(output.stdout)),
        false => Err(text(output.stderr)),
    }
}

#[test]
fn each_client_talks_to_each_server() -> Outcome {
    for server in ["c-echo-server", "echo-server", "mio-server"] {
        let _server = Server::start(&[server], 7471)?;
        for client in ["c-echo-client", "echo-client"] {
            for host in [peer_host(), testbed::setting("PEER_ADDR6")?] {
                assert_eq!(run(&[client, &host]).unwrap(), "hello over RDMA\n");
            }
        }
    }
    Ok(())
}

#[test]
fn the_clients_explain_a_loopback_address() {
    for client in ["c-echo-client", "echo-client"] {
        let complaint = run(&[client, "127.0.0.1"]).unwrap_err();
        assert!(
            complaint.contains("cannot serve the loopback"),
            "{complaint}"
        );
    }
}

#[test]
fn prefork_gives_each_client_a_worker_and_replaces_dead_ones() -> Outcome {
    let server = Server::start(&["prefork", "7472", "4"], 7472)?;
    let mut seen = HashSet::from([server.0.id()]);
    for round in 1..=2 {
        let clients = (0..4).map(|_| Stream::connect((peer_host(), 7472)));
        let clients: Vec<_> = clients.collect::<io::Result<_>>()?;
        for (number, client) in clients.iter().cycle().take(40).enumerate() {
            echo(client, number, 100)?;
        }
        let served = endpoints(State::Connected, 7472);
        let workers: Vec<_> = served
            .iter()
            .filter_map(|status| status.send.holder_pid)
            .collect();
        seen.extend(&workers);
        assert_eq!(seen.len(), 1 + 4 * round, "{served:?}");
        workers
            .iter()
            .try_for_each(|&worker| signal(worker, libc::SIGKILL))?;
        for mut client in clients {
            assert_eq!(client.read(&mut [0])?, 0);
        }
    }
    Ok(())
}

#[test]
fn http_is_served_on_the_fast_path() -> Outcome {
    let _server = Server::start(&["http-server"], 8080)?;
    let stream = Stream::connect((peer_host(), 8080))?;
    let mut lines = BufReader::new(&stream).lines();
    for page in 0..30 {
        (&stream).write_all(format!("GET /{page} HTTP/1.1\r\nHost: peer\r\n\r\n").as_bytes())?;
        assert_eq!(lines.next().unwrap()?, "HTTP/1.1 200 OK");
        while !lines.next().unwrap()?.is_empty() {}
        assert_eq!(lines.next().unwrap()?, format!("/{page} over RDMA"));
    }
    let counters = endpoints(State::Connected, 8080)[0].counters;
    assert!(
        counters.fast_bytes > 3 * counters.kernel_bytes,
        "{counters:?}"
    );
    Ok(())
}

#[test]
fn hyper_fetches_from_axum_in_both_families() -> Outcome {
    let _server = Server::start(&["axum-server"], 8081)?;
    let four = format!("http://{}:8081/", peer_host());
    let six = format!("http://[{}]:8081/", testbed::setting("PEER_ADDR6")?);
    let (local, local6) = (
        testbed::setting("LOCAL_ADDR")?,
        testbed::setting("LOCAL_ADDR6")?,
    );
    assert_eq!(
        run(&["http-client", &four, &six, "http://peer:8081/"]).unwrap(),
        format!("hello, {local}\nhello, {local6}\nhello, {local}\n")
    );
    Ok(())
}

#[test]
fn hyper_sends_no_plain_text_to_an_https_url() {
    let complaint = run(&["http-client", "https://peer:8081/"]).unwrap_err();
    assert!(complaint.contains("the scheme is not http"), "{complaint}");
}

#[test]
fn tonic_answers_a_call_and_knows_the_caller() -> Outcome {
    let mut server = Server::start(&["grpc", "serve", "[::]:50051"], 50051)?;
    assert_eq!(
        run(&["grpc", "check", "http://peer:50051"]).unwrap(),
        "SERVING\n"
    );
    let logged = BufReader::new(server.0.stdout.take().unwrap())
        .lines()
        .next();
    let local = testbed::setting("LOCAL_ADDR")?;
    assert_eq!(logged.unwrap()?, format!("a call from {local}"));
    Ok(())
}

#[test]
fn mio_serves_one_client_while_another_does_not_read() -> Outcome {
    let _server = Server::start(&["mio-server", "[::]:7474"], 7474)?;
    let slow = Stream::connect((peer_host(), 7474))?;
    let (bytes, mut reply) = (pattern(0, 3 << 20), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            (&slow).write_all(&bytes).unwrap();
            slow.shutdown(std::net::Shutdown::Write).unwrap();
        });
        let is_stalled = |status: &Status| status.send.waiting == Waiting::Credit;
        eventually(|| endpoints(State::Connected, 7474).iter().any(is_stalled));
        let quick = Stream::connect((peer_host(), 7474))?;
        (0..20).try_for_each(|round| echo(&quick, round, 100))?;
        let mut served = endpoints(State::Connected, 7474).into_iter();
        assert!(served.all(|status| status.counters.fast_bytes > 0));
        (&slow).read_to_end(&mut reply)
    })?;
    assert!(reply == bytes);
    Ok(())
}

#[test]
fn the_server_replaces_itself_under_100_streaming_clients() -> Outcome {
    const CLIENTS: usize = 100;
    let generations = if testbed::setting("SOAK").is_ok() {
        50
    } else {
        3
    };
    let mut server = Server::start(&["handover-server", "[::]:7473"], 7473)?;
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
    let mut next_generation = |connections: usize| {
        let line = lines.next().unwrap().unwrap();
        let process = line.strip_suffix(&format!(" serves {connections} connections"));
        process.expect(&line).parse::<u32>().unwrap()
    };
    let mut process = next_generation(0);

    let stop = AtomicBool::new(false);
    let rounds = [const { AtomicUsize::new(0) }; CLIENTS];
    let client = |number: usize| -> Outcome {
        let mut stream = Stream::connect((peer_host(), 7473))?;
        // A request is always ahead of the one awaited, so hand-overs find bytes on the way.
        let (size, start) = (100 + 13 * number, number << 20);
        stream.write_all(&pattern(start, size))?;
        let mut reply = vec![0; size];
        while !stop.load(Relaxed) {
            let at = start + rounds[number].load(Relaxed) * size;
            stream.write_all(&pattern(at + size, size))?;
            stream.read_exact(&mut reply)?;
            assert!(
                reply == pattern(at, size),
                "client {number} got wrong bytes"
            );
            rounds[number].fetch_add(1, Relaxed);
        }
        stream.shutdown(std::net::Shutdown::Write)?;
        assert_eq!(stream.read_to_end(&mut reply)?, size);
        Ok(())
    };
    // A client that fails ends the test at once, where a panic would wait for the others.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    thread::scope(|scope| {
        for number in 0..CLIENTS {
            scope.spawn(move || client(number).unwrap());
        }
        for generation in 0..=generations {
            let before = rounds.each_ref().map(|count| count.load(Relaxed));
            eventually(|| {
                rounds
                    .iter()
                    .zip(before)
                    .all(|(now, before)| now.load(Relaxed) > before + 2)
            });
            eventually(|| {
                let served = endpoints(State::Connected, 7473);
                served
                    .iter()
                    .filter(|status| status.send.holder_pid == Some(process))
                    .count()
                    == CLIENTS
            });
            if generation < generations {
                signal(process, libc::SIGHUP).unwrap();
                process = next_generation(CLIENTS);
            }
        }
        stop.store(true, Relaxed);
    });
    assert!(server.0.wait()?.success());
    echo(&Stream::connect((peer_host(), 7473))?, 0, 100)?;
    signal(process, libc::SIGTERM)
}
