// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `std::net` does, on the fast path.

use std::io::{ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use rdmafd::Opt;
use testbed::SystemCalls;

use super::*;

#[test]
fn addresses_match_over_both_families() -> Outcome {
    for host in [peer_host(), testbed::setting("PEER_ADDR6")?] {
        let listener = at_peer(|| Listener::bind((&*host, 0)))?;
        let client = Stream::connect_timeout(&listener.local_addr()?, TIMEOUT)?;
        let (server, from) = listener.accept()?;
        assert_eq!(client.peer_addr()?.ip().to_string(), host);
        assert_eq!(client.peer_addr()?, server.local_addr()?);
        assert_eq!((from, server.peer_addr()?), (client.local_addr()?, from));
        assert!(client.take_error()?.is_none());
    }
    Ok(())
}

#[test]
fn a_busy_stream_makes_few_system_calls() -> Outcome {
    const COUNT: usize = 100_000;
    let (client, server) = pair();
    let counted = |work: &dyn Fn() -> Outcome| {
        let calls = SystemCalls::start()?;
        work().and_then(|()| calls.count())
    };
    let (writes, reads) = thread::scope(|scope| {
        let writer = scope.spawn(|| counted(&|| write_records(&client, 0, COUNT, 8)));
        let reads = counted(&|| read_records(&server, 0, COUNT, 8));
        (writer.join().unwrap(), reads)
    });
    let (writes, reads) = (writes?, reads?);
    assert!(
        (1..1000).contains(&writes) && (1..1000).contains(&reads),
        "{writes}, {reads}"
    );
    assert!(client.status()?.send.fast_bytes > 790_000);
    assert!(server.status()?.receive.fast_bytes > 790_000);
    Ok(())
}

#[test]
fn rings_grow_without_leaving_the_fast_path() -> Outcome {
    let (client, server) = pair();
    client.take_fast_path()?;
    server.take_fast_path()?;
    let first = client.status()?.send.ring_size;
    thread::scope(|scope| {
        scope.spawn(|| write_records(&client, 0, 16, 200_001).unwrap());
        read_records(&server, 0, 16, 200_001)
    })?;
    let (send, receive) = (client.status()?.send, server.status()?.receive);
    assert!(send.ring_size > first, "{send:?}");
    assert_eq!((send.kernel_bytes, send.migrations), (0, 0));
    assert_eq!((receive.kernel_bytes, receive.migrations), (0, 0));
    Ok(())
}

#[test]
fn a_read_takes_all_that_has_arrived_while_rings_grow() -> Outcome {
    let (client, mut server) = pair();
    server.take_fast_path()?;
    let mut buffer = vec![0; 2 << 20];
    thread::scope(|scope| {
        scope.spawn(|| write_records(&client, 0, 1, 2 << 20).unwrap());
        let mut at = 0;
        while at < buffer.len() {
            await_arrival(&server, at + 1);
            let arrived = server.status()?.receive.wire as usize;
            assert!(at + server.peek(&mut buffer[at..])? >= arrived);
            server.take_fast_path()?;
            let arrived = server.status()?.receive.wire as usize;
            at += server.read(&mut buffer[at..])?;
            assert!(at >= arrived, "read to {at} of {arrived}");
        }
        assert!(buffer == pattern(0, at));
        Ok(())
    })
}

#[test]
fn a_short_connection_maps_nothing_and_a_closed_one_unmaps() -> Outcome {
    let (client, server) = pair();
    write_records(&client, 0, 2, 10)?;
    read_records(&server, 0, 1, 20)?;
    assert_eq!(mappings(), 0);
    write_records(&client, 20, 20, 10)?;
    assert!(mappings() > 0);
    let fd = OwnedFd::from(client);
    assert_eq!(mappings(), 0);
    let client = Stream::from(fd);
    write_records(&client, 220, 20, 10)?;
    assert_eq!(client.status()?.send.path, Path::Fast);
    drop(client);
    assert_eq!(mappings(), 0);
    read_records(&server, 20, 40, 10)
}

#[test]
fn vectors_and_peeks_cross_the_end_of_the_ring() -> Outcome {
    let (mut client, mut server) = fast_pair();
    for round in 0..20 {
        let bytes = pattern(round * 3001, 3001);
        let parts = [&bytes[..1], &[], &bytes[1..2000], &bytes[2000..]].map(IoSlice::new);
        assert_eq!(client.write_vectored(&parts)?, 3001);
        await_arrival(&server, (round + 1) * 3001);
        let (mut a, mut b) = ([0; 1000], [0; 2001]);
        assert_eq!(server.peek(&mut a)?, 1000);
        assert_eq!(a, bytes[..1000]);
        a.fill(0);
        assert_eq!(
            server.read_vectored(&mut [&mut a[..], &mut [], &mut b].map(IoSliceMut::new))?,
            3001
        );
        assert_eq!([&a[..], &b].concat(), bytes);
    }
    assert_eq!(client.status()?.send.fast_bytes, 20 * 3001);
    assert_eq!(server.status()?.receive.fast_bytes, 20 * 3001);
    Ok(())
}

#[test]
fn a_small_write_is_all_or_nothing() -> Outcome {
    let (mut client, server) = fast_pair();
    client.set_nonblocking(true)?;
    let mut records = 0;
    let full = loop {
        match client.write(&pattern(records * 3000, 3000)) {
            Ok(length) => assert_eq!(length, 3000),
            Err(error) => break error,
        }
        records += 1;
    };
    assert_eq!(full.kind(), ErrorKind::WouldBlock);
    assert_eq!(client.status()?.send.fast_bytes, records as u64 * 3000);
    read_records(&server, 0, records, 3000)
}

#[test]
fn timeouts_end_a_read_and_cut_a_write_short() -> Outcome {
    let (mut client, server) = fast_pair();
    let brief = Some(Duration::from_millis(100));
    assert_eq!(
        client
            .set_read_timeout(Some(Duration::ZERO))
            .unwrap_err()
            .kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(client.read_timeout()?, None);
    client.set_read_timeout(brief)?;
    client.set_write_timeout(brief)?;
    assert_eq!(
        (client.read_timeout()?, client.write_timeout()?),
        (brief, brief)
    );
    assert_eq!(
        client.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    let sent = client.write(&pattern(0, 1 << 20))?;
    assert!((1..1 << 20).contains(&sent));
    assert_eq!(client.status()?.send.fast_bytes, sent as u64);
    read_records(&server, 0, 1, sent)
}

/// Calls `read`, and `nudge` late in its timeout. A timeout that began again would end too late.
fn ends_at_its_timeout<T: Send>(
    server: &Stream,
    read: impl FnOnce() -> T + Send,
    nudge: impl FnOnce() -> Outcome,
) -> std::io::Result<T> {
    const TIMEOUT: Duration = Duration::from_secs(4);
    const LATE: Duration = Duration::from_secs(3);
    server.set_read_timeout(Some(TIMEOUT))?;
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let start = Instant::now();
            (read(), start.elapsed())
        });
        thread::sleep(LATE);
        nudge()?;
        let (result, took) = reader.join().unwrap();
        // The kernel counts in ticks.
        let expected = TIMEOUT - Duration::from_millis(50)..TIMEOUT + LATE / 2;
        assert!(expected.contains(&took), "{took:?}");
        Ok(result)
    })
}

#[test]
fn a_timeout_covers_a_call_that_waits_again() -> Outcome {
    for ((mut client, server), fast_bytes) in [(fast_pair(), 1), (pair(), 0)] {
        let read = || server.receive(&mut [0; 100], libc::MSG_WAITALL);
        let nudge = || client.write_all(b"x");
        assert_eq!(ends_at_its_timeout(&server, read, nudge)??, 1);
        assert_eq!(server.status()?.receive.fast_bytes, fast_bytes);
    }
    Ok(())
}

#[test]
fn a_timeout_covers_a_call_that_migrates() -> Outcome {
    let reads: [fn(&Stream) -> Outcome; 2] = [
        |server| server.receive(&mut [0], 0).map(drop),
        |server| server.peek_in_place().map(drop),
    ];
    for read in reads {
        let (_client, server) = fast_pair();
        let result = ends_at_its_timeout(&server, || read(&server), || server.migrate())?;
        assert_eq!(result.unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    Ok(())
}

#[test]
fn half_close_gives_the_end_after_the_data() -> Outcome {
    let (mut client, mut server) = fast_pair();
    client.write_all(b"request")?;
    client.shutdown(Shutdown::Write)?;
    assert_eq!(
        client.write(b"more").unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
    assert_eq!(server.receive(&mut [0; 100], libc::MSG_WAITALL)?, 7);
    assert_eq!(server.read(&mut [0])?, 0);
    server.write_all(b"reply")?;
    drop(server);
    assert_eq!(std::io::read_to_string(client)?, "reply");
    Ok(())
}

#[test]
fn a_reset_in_mid_call_gives_the_count_and_then_the_error() -> Outcome {
    for migrate in [false, true] {
        let (mut client, mut server) = fast_pair();
        client.write_all(b"part")?;
        thread::scope(|scope| {
            let reader = scope.spawn(|| server.receive(&mut [0; 100], libc::MSG_WAITALL));
            eventually(|| server.status().unwrap().receive.cursor == 4);
            if migrate {
                server.migrate()?;
            }
            client.endpoint().set_option(Opt::Linger, 0)?;
            drop(client);
            reader.join().unwrap().map(|length| assert_eq!(length, 4))
        })?;
        assert_eq!(
            server.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }
    Ok(())
}

#[test]
fn halves_work_from_two_threads() -> Outcome {
    let (client, server) = fast_pair();
    let (mut reader, mut writer) = client.into_split();
    thread::scope(|scope| {
        scope.spawn(|| std::io::copy(&mut &server, &mut &server).unwrap());
        scope.spawn(|| {
            write_records(&mut writer, 0, 2000, 100)
                .and_then(|()| writer.shutdown())
                .unwrap()
        });
        read_records(&mut reader, 0, 2000, 100)
    })?;
    let (reader, _) = reader.reunite(server.into_split().1).unwrap_err();
    let status = reader.reunite(writer).unwrap().status()?;
    assert_eq!(
        (status.send.fast_bytes, status.receive.fast_bytes),
        (200_000, 200_000)
    );
    Ok(())
}
