// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a program may expect of `tokio::net`.

use std::future::{poll_fn, Future};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest, ReadBuf};
use tokio::runtime::Handle;

use super::net::tcp::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, ReuniteError, WriteHalf};
use super::net::{TcpListener, TcpStream};
use crate::common::{at_peer, pattern, peer_host, Outcome};

fn listen() -> io::Result<TcpListener> {
    let address = SocketAddr::new(peer_host().parse::<IpAddr>().unwrap(), 0);
    let runtime = Handle::current();
    at_peer(|| runtime.block_on(TcpListener::bind(address)))
}

async fn pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = listen()?;
    let client = TcpStream::connect(listener.local_addr()?).await?;
    Ok((client, listener.accept().await?.0))
}

/// A stream whose peer has reset it, and that has not yet reported the error.
async fn reset_stream() -> io::Result<TcpStream> {
    let (client, server) = pair().await?;
    server.set_zero_linger()?;
    drop(server);
    client.ready(Interest::ERROR).await?;
    Ok(client)
}

fn is_pending(future: impl Future) -> bool {
    let cx = &mut Context::from_waker(Waker::noop());
    pin!(future).poll(cx).is_pending()
}

fn failure<T>(result: io::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

async fn rest(mut reader: impl AsyncReadExt + Unpin) -> io::Result<String> {
    let mut text = String::new();
    reader.read_to_string(&mut text).await.map(|_| text)
}

#[tokio::test]
async fn dropping_the_owned_write_half_ends_the_stream() -> Outcome {
    let (client, mut server) = pair().await?;
    let (reader, mut writer): (OwnedReadHalf, OwnedWriteHalf) = client.into_split();
    writer.write_all(b"question").await?;
    drop(writer);
    assert_eq!(rest(&mut server).await?, "question");
    server.write_all(b"answer").await?;
    drop(server);
    assert_eq!(rest(reader).await?, "answer");
    Ok(())
}

#[tokio::test]
async fn forgetting_or_reuniting_leaves_the_stream_open() -> Outcome {
    let (client, server) = pair().await?;
    let (reader, writer) = client.into_split();
    let (reader, writer) = writer.reunite(reader).unwrap().into_split();
    writer.forget();
    reader.as_ref().writable().await?;
    assert_eq!(reader.as_ref().try_write(b"open")?, 4);
    drop(reader);
    assert_eq!(rest(server).await?, "open");
    Ok(())
}

#[tokio::test]
async fn halves_of_different_streams_come_back() -> Outcome {
    let (client, server) = pair().await?;
    let ((reader, writer), (from, to)) = (client.into_split(), server.into_split());
    let ReuniteError(reader, to) = reader.reunite(to).unwrap_err();
    let (mut client, server) = (reader.reunite(writer).unwrap(), to.reunite(from).unwrap());
    client.write_all(b"whole").await?;
    client.shutdown().await?;
    assert_eq!(rest(server).await?, "whole");
    Ok(())
}

#[tokio::test]
async fn borrowed_halves_work_at_once_and_end_nothing() -> Outcome {
    let (mut client, mut server) = pair().await?;
    let (bytes, mut echoed) = (pattern(0, 600_000), Vec::new());
    let addresses = (server.peer_addr()?, server.local_addr()?);
    let _ = client.split();
    let (mut reader, mut writer): (ReadHalf<'_>, WriteHalf<'_>) = client.split();
    assert_eq!((reader.local_addr()?, writer.peer_addr()?), addresses);
    let write = async {
        writer.write_all(&bytes).await?;
        writer.shutdown().await
    };
    let echo = async {
        let (mut from, mut to) = server.split();
        tokio::io::copy(&mut from, &mut to).await?;
        to.shutdown().await
    };
    tokio::try_join!(write, echo, reader.read_to_end(&mut echoed))?;
    assert!(echoed == bytes);
    Ok(())
}

#[tokio::test]
async fn shutdown_succeeds_in_every_state() -> Outcome {
    let (mut client, mut server) = pair().await?;
    client.shutdown().await?;
    client.shutdown().await?;
    assert_eq!(
        failure(client.write(b"x").await),
        Some(ErrorKind::BrokenPipe)
    );
    assert_eq!(rest(&mut server).await?, "");
    drop(server);
    assert_eq!(rest(&mut client).await?, "");
    client.shutdown().await?;

    reset_stream().await?.shutdown().await?;
    reset_stream().await?.split().1.shutdown().await?;
    reset_stream().await?.into_split().1.shutdown().await
}

#[tokio::test]
async fn a_reset_is_reported_once() -> Outcome {
    let mut client = reset_stream().await?;
    let reset = Some(ErrorKind::ConnectionReset);
    assert_eq!(failure(client.peer_addr()), Some(ErrorKind::NotConnected));
    assert_eq!(failure(client.read(&mut [0]).await), reset);
    assert_eq!(client.read(&mut [0]).await?, 0);
    assert_eq!(
        failure(client.write(b"x").await),
        Some(ErrorKind::BrokenPipe)
    );

    let client = reset_stream().await?;
    assert_eq!(client.take_error()?.map(|error| error.kind()), reset);
    assert!(client.take_error()?.is_none());
    Ok(())
}

#[tokio::test]
async fn peek_waits_and_takes_nothing() -> Outcome {
    let (mut client, mut server) = pair().await?;
    let mut buffer = [0; 8];
    // Enough rounds to reach the fast path.
    for round in 0..10 {
        assert!(is_pending(server.peek(&mut buffer)));
        client.write_all(&[round; 3]).await?;
        assert_eq!(server.peek(&mut buffer).await?, 3);
        assert_eq!(server.split().0.peek(&mut buffer[3..5]).await?, 2);
        let mut tail = ReadBuf::new(&mut buffer[5..]);
        assert_eq!(poll_fn(|cx| server.poll_peek(cx, &mut tail)).await?, 3);
        assert_eq!(buffer, [round; 8]);
        assert_eq!(server.read(&mut buffer).await?, 3);
    }
    drop(client);
    assert_eq!(server.peek(&mut buffer).await?, 0);
    Ok(())
}

#[tokio::test]
async fn try_read_takes_what_has_arrived() -> Outcome {
    let (mut client, server) = pair().await?;
    let (mut first, mut second, mut third, mut last) = ([0; 1], [0; 2], [0; 2], Vec::new());
    for _ in 0..5 {
        let empty = server.try_read(&mut first);
        assert_eq!(failure(empty), Some(ErrorKind::WouldBlock));
        assert!(is_pending(server.readable()));
        client.write_all(b"abcdefg").await?;
        poll_fn(|cx| server.poll_read_ready(cx)).await?;
        assert_eq!(server.try_read(&mut first)?, 1);
        let mut parts = [IoSliceMut::new(&mut second), IoSliceMut::new(&mut third)];
        assert_eq!(server.try_read_vectored(&mut parts)?, 4);
        last.clear();
        assert_eq!(server.try_read_buf(&mut last)?, 2);
        assert_eq!([&first[..], &second, &third, &last].concat(), b"abcdefg");
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_read_waits_for_bytes_and_takes_none() -> Outcome {
    let (mut client, mut server) = pair().await?;
    assert!(is_pending(client.read(&mut [])));
    assert_eq!(server.write(b"").await?, 0);
    server.write_all(b"kept").await?;
    assert_eq!(client.read(&mut []).await?, 0);
    drop(server);
    assert_eq!(rest(client).await?, "kept");
    Ok(())
}

#[tokio::test]
async fn try_write_fills_the_stream_until_the_peer_reads() -> Outcome {
    let (client, mut server) = pair().await?;
    poll_fn(|cx| client.poll_write_ready(cx)).await?;
    let start = pattern(0, 10);
    let parts = [IoSlice::new(&start[..4]), IoSlice::new(&start[4..])];
    let mut written = client.try_write_vectored(&parts)?;
    assert_eq!(written, 10);
    let full = loop {
        match client.try_write(&pattern(written, 50_000)) {
            Ok(length) => written += length,
            Err(error) => break error.kind(),
        }
    };
    assert_eq!(full, ErrorKind::WouldBlock);
    assert!(is_pending(client.writable()));
    let mut bytes = vec![0; written];
    tokio::try_join!(client.writable(), server.read_exact(&mut bytes))?;
    assert!(bytes == pattern(0, written));
    Ok(())
}

#[tokio::test]
async fn ready_tells_each_direction_and_its_end() -> Outcome {
    let (mut client, mut server) = pair().await?;
    let ready = client
        .ready(Interest::READABLE | Interest::WRITABLE)
        .await?;
    assert!(ready.is_writable() && !ready.is_readable());
    server.shutdown().await?;
    let ready = client.ready(Interest::READABLE).await?;
    assert!(ready.is_read_closed() && !ready.is_write_closed());
    assert_eq!(client.try_read(&mut [0])?, 0);
    client.write_all(b"still open").await?;

    let ready = reset_stream().await?.ready(Interest::WRITABLE).await?;
    assert!(ready.is_write_closed());
    Ok(())
}

#[tokio::test]
async fn try_io_and_async_io_follow_readiness() -> Outcome {
    let (client, mut server) = pair().await?;
    let early = client.try_io(Interest::READABLE, || Ok(()));
    assert_eq!(failure(early), Some(ErrorKind::WouldBlock));
    server.write_all(b"abc").await?;
    let read = || testbed::plain_read(&client, &mut [0; 8]);
    assert_eq!(client.async_io(Interest::READABLE, read).await?, 3);
    let again = client.try_io(Interest::READABLE, read);
    assert_eq!(failure(again), Some(ErrorKind::WouldBlock));
    assert!(is_pending(client.readable()));
    Ok(())
}

#[tokio::test]
async fn poll_accept_gives_the_client_and_its_address() -> Outcome {
    let listener = listen()?;
    assert!(is_pending(poll_fn(|cx| listener.poll_accept(cx))));
    assert!(is_pending(listener.accept()));
    let connect = TcpStream::connect(listener.local_addr()?);
    let (client, (server, peer)) =
        tokio::try_join!(connect, poll_fn(|cx| listener.poll_accept(cx)))?;
    assert_eq!((client.local_addr()?, server.peer_addr()?), (peer, peer));
    assert!(is_pending(poll_fn(|cx| listener.poll_accept(cx))));
    assert!(listener.take_error()?.is_none());
    Ok(())
}

#[tokio::test]
async fn connect_reports_a_refusal_and_tries_the_next_address() -> Outcome {
    let listener = listen()?;
    let addresses = [listen()?.local_addr()?, listener.local_addr()?];
    let refused = TcpStream::connect(addresses[0]).await;
    assert_eq!(failure(refused), Some(ErrorKind::ConnectionRefused));
    let client = TcpStream::connect(&addresses[..]).await?;
    assert_eq!(client.peer_addr()?, addresses[1]);
    let nowhere = TcpStream::connect(&addresses[..0]).await;
    assert_eq!(failure(nowhere), Some(ErrorKind::InvalidInput));
    Ok(())
}

#[tokio::test]
#[allow(deprecated, reason = "tokio discourages a linger that blocks")]
async fn options_read_back() -> Outcome {
    let listener = listen()?;
    listener.set_ttl(33)?;
    let client = TcpStream::connect(listener.local_addr()?).await?;
    let server = listener.accept().await?.0;
    assert_eq!(
        (listener.ttl()?, server.ttl()?, client.ttl()?),
        (33, 33, 64)
    );
    for bad in [0, 256] {
        assert_eq!(failure(client.set_ttl(bad)), Some(ErrorKind::InvalidInput));
    }
    assert!(!client.nodelay()? && client.quickack()? && client.linger()?.is_none());
    for on in [true, false] {
        client.set_nodelay(on)?;
        client.set_quickack(on)?;
        assert_eq!((client.nodelay()?, client.quickack()?), (on, on));
    }
    for time in [Some(Duration::from_secs(3)), Some(Duration::ZERO), None] {
        client.set_linger(time)?;
        assert_eq!(client.linger()?, time);
    }
    drop(client);
    assert_eq!(rest(server).await?, "");
    Ok(())
}
