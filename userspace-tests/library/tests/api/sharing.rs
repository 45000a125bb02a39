// SPDX-License-Identifier: MIT OR Apache-2.0

//! One stream in several threads, descriptors and processes.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::thread;

use rdmafd::status::Cause;
use rdmafd::{Endpoint, Errno, FastPath, Token};
use testbed::{check, Forked};

use super::*;

fn fork(work: impl FnOnce() -> Outcome) -> Forked {
    // SAFETY: no other thread prints, and the allocator is safe across `fork`.
    unsafe { Forked::run(work) }.unwrap()
}

#[test]
fn each_side_of_a_fork_takes_the_fast_path_in_turn() -> Outcome {
    let (client, server) = fast_pair();
    write_records(&client, 0, 100, 10)?;
    read_records(&server, 0, 50, 10)?;
    fork(|| {
        assert_eq!(mappings(), 0);
        write_records(&client, 1000, 100, 10)?;
        read_records(&server, 500, 100, 10)?;
        let me = Some(std::process::id());
        assert_eq!(
            (
                client.status()?.send.holder_pid,
                server.status()?.receive.holder_pid
            ),
            (me, me)
        );
        Ok(())
    })
    .join()?;
    write_records(&client, 2000, 100, 10)?;
    read_records(&server, 1500, 150, 10)?;
    let send = client.status()?.send;
    assert_eq!(send.holder_pid, Some(std::process::id()));
    assert!(send.kernel_bytes <= 200, "{send:?}");
    Ok(())
}

#[test]
fn a_child_that_drops_its_copy_leaves_the_parent_alone() -> Outcome {
    let (client, server) = fast_pair();
    let mut client = Some(client);
    fork(|| {
        client
            .take()
            .map(drop)
            .ok_or(std::io::ErrorKind::NotFound.into())
    })
    .join()?;
    let client = client.unwrap();
    write_records(&client, 0, 10, 10)?;
    assert_eq!(client.status()?.send.fast_bytes, 100);
    read_records(&server, 0, 10, 10)
}

const RECORDS: usize = 1500;
const SIZE: usize = 301;

fn write_as(stream: &Stream, writer: u8) -> Outcome {
    (0..RECORDS).try_for_each(|number| {
        let record = [vec![writer], pattern(number, SIZE - 1)].concat();
        stream.send(&record, 0).map(|sent| assert_eq!(sent, SIZE))
    })
}

fn read_from_writers(mut stream: &Stream, writers: usize) -> Outcome {
    let (mut next, mut record) = (vec![0; writers], [0; SIZE]);
    for _ in 0..writers * RECORDS {
        stream.read_exact(&mut record)?;
        let number = &mut next[usize::from(record[0])];
        assert_eq!(record[1..], pattern(*number, SIZE - 1));
        *number += 1;
    }
    assert_eq!(next, vec![RECORDS; writers]);
    Ok(())
}

#[test]
fn records_of_threads_and_processes_stay_whole_and_a_sole_writer_recovers() -> Outcome {
    let (client, server) = fast_pair();
    let child = fork(|| write_as(&client, 0));
    thread::scope(|scope| {
        scope.spawn(|| write_as(&client, 1).unwrap());
        scope.spawn(|| write_as(&client, 2).unwrap());
        read_from_writers(&server, 3)
    })?;
    child.join()?;
    assert!(client.status()?.send.migrations > 0);
    write_records(&client, 0, 1030, 1)?;
    assert_eq!(client.status()?.send.path, Path::Fast);
    read_records(&server, 0, 1030, 1)
}

#[test]
fn two_active_descriptors_back_off() -> Outcome {
    let (client, server) = fast_pair();
    let other = client.try_clone()?;
    assert_eq!(client.status()?.send.cause, Cause::Dup);
    for (at, byte) in pattern(0, 5000).chunks(1).enumerate() {
        [&client, &other][at % 2].write_all(byte)?;
    }
    let migrations = client.status()?.send.migrations;
    assert!((2..30).contains(&migrations), "{migrations}");
    read_records(&server, 0, 5000, 1)
}

#[test]
fn a_sleeping_reader_survives_its_holder_being_replaced() -> Outcome {
    let (client, server) = fast_pair();
    thread::scope(|scope| {
        let reader = scope.spawn(|| read_records(&client, 0, 100, 10));
        for round in 0..20 {
            // Closing any descriptor ends the holder, so the rings are mapped afresh. That is
            // refused for as long as the reader is awake and has its direction locked.
            drop(client.as_fd().try_clone_to_owned()?);
            eventually(|| client.take_fast_path().is_ok());
            write_records(&client, round * 100, 100, 1)?;
            write_records(&server, round * 50, 5, 10)?;
        }
        reader.join().unwrap()
    })?;
    assert!(client.status()?.send.fast_bytes > 1000);
    read_records(&server, 0, 2000, 1)
}

#[test]
fn a_number_that_becomes_another_file_is_noticed() -> Outcome {
    let ((first, first_peer), (second, second_peer)) = (fast_pair(), pair());
    let fd = OwnedFd::from(first);
    let (path, endpoint) = (FastPath::of(fd.as_raw_fd()), Endpoint::new(fd.as_fd()));
    let replace = |with: &dyn AsRawFd| {
        // SAFETY: `fd` stays open, and this test owns it.
        check(unsafe { libc::dup2(with.as_raw_fd(), fd.as_raw_fd()) })
    };
    path.acquire(endpoint)?;
    assert_eq!(path.send(endpoint, b"first", 0), Ok(5));
    replace(&second)?;
    for byte in pattern(0, 100).chunks(1) {
        assert_eq!(path.send(endpoint, byte, 0), Ok(1));
    }
    assert_eq!(std::io::read_to_string(first_peer)?, "first");
    read_records(&second_peer, 0, 100, 1)?;
    assert!(second.status()?.send.fast_bytes > 50);
    replace(&File::open("/dev/null")?)?;
    for _ in 0..100 {
        assert_eq!(path.send(endpoint, b"lost", 0), Err(Errno(libc::ENOTTY)));
    }
    Ok(())
}

#[test]
fn a_token_carries_unread_bytes_and_works_once() -> Outcome {
    let (client, server) = fast_pair();
    write_records(&server, 0, 100, 10)?;
    read_records(&client, 0, 50, 10)?;
    let text = client.export(TIMEOUT)?.to_string();
    drop(client);
    let token: Token = format!("{text}\n").parse()?;
    assert!(!format!("{token:?}").contains(&text));
    fork(|| read_records(Stream::from(token.import()?), 500, 50, 10)).join()?;
    let spent = token.import().unwrap_err();
    assert_eq!(Errno::of(&spent), Some(Errno(libc::ENOKEY)));
    assert!(spent.to_string().contains("spent"), "{spent}");
    Ok(())
}

#[test]
fn revoking_the_last_token_closes_the_stream() -> Outcome {
    let (client, mut server) = pair();
    let token = client.export(TIMEOUT)?;
    drop(client);
    token.revoke()?;
    assert_eq!(server.read(&mut [0])?, 0);
    Ok(())
}
