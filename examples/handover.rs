// SPDX-License-Identifier: MIT OR Apache-2.0

//! An echo server that replaces itself on SIGHUP, and drops no client: `handover-server [ADDRESS]`
//!
//! It starts whatever program now has its name, writes it a token for the listener and for each
//! connection, and exits. Unread bytes go with the tokens, and the clients notice nothing. Each
//! generation prints its process id once it is serving.

use std::io::{self, BufRead, Write};
use std::os::fd::OwnedFd;
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;

use rdmafd::tokio::{Listener, Stream};
use rdmafd::Token;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{signal, SignalKind};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// How long the successor has to import a token.
const LIFETIME: Duration = Duration::from_secs(60);
/// How long a client that is not reading its replies can hold up the hand-over.
const GRACE: Duration = Duration::from_secs(20);

/// Echoes until the client ends, or until told to stop, and then gives the stream back.
async fn echo(mut stream: Stream, mut stop: watch::Receiver<()>) -> io::Result<Option<Stream>> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        // Stopping only here means that no byte is left behind in `buffer`.
        let length = tokio::select! {
            biased;
            _ = stop.changed() => return Ok(Some(stream)),
            length = stream.read(&mut buffer) => length?,
        };
        if length == 0 {
            return Ok(None);
        }
        stream.write_all(&buffer[..length]).await?;
    }
}

/// Takes over from the previous generation, whose first token is the listener's.
fn resume() -> io::Result<(Listener, Vec<Stream>)> {
    let import =
        |line: io::Result<String>| -> io::Result<OwnedFd> { line?.parse::<Token>()?.import() };
    let mut fds = io::stdin().lock().lines().map(import);
    let listener = fds.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let streams = fds.map(|fd| Stream::from_std(fd?.into()));
    Ok((
        Listener::from_std(listener.into())?,
        streams.collect::<io::Result<_>>()?,
    ))
}

/// Tokens are secrets, so they go down a pipe and not on the command line.
fn start_successor(name: &str) -> io::Result<Child> {
    Command::new(name)
        .arg("--resume")
        .stdin(Stdio::piped())
        .spawn()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let mut arguments = std::env::args();
    let name = arguments.next().unwrap_or_default();
    let mut hangup = signal(SignalKind::hangup())?;
    let (listener, streams) = match arguments.next().as_deref() {
        Some("--resume") => resume()?,
        address => (
            Listener::bind(address.unwrap_or("[::]:7471")).await?,
            Vec::new(),
        ),
    };
    println!("{} serves {} connections", process::id(), streams.len());

    let (stop, stopped) = watch::channel(());
    let mut clients: JoinSet<_> = streams
        .into_iter()
        .map(|stream| echo(stream, stopped.clone()))
        .collect();
    let mut successor = loop {
        tokio::select! {
            accepted = listener.accept() => {
                clients.spawn(echo(accepted?.0, stopped.clone()));
            }
            Some(ended) = clients.join_next() => if let Err(error) = ended? {
                eprintln!("a client failed: {error}");
            },
            _ = hangup.recv() => match start_successor(&name) {
                Ok(successor) => break successor,
                Err(error) => eprintln!("cannot start {name}, so carrying on: {error}"),
            },
        }
    };

    drop(stop);
    let mut pipe = successor.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    writeln!(pipe, "{}", listener.get_ref().export(LIFETIME)?)?;
    while let Ok(Some(ended)) = tokio::time::timeout(GRACE, clients.join_next()).await {
        match ended?.and_then(|stream| {
            stream
                .map(|stream| stream.get_ref().export(LIFETIME))
                .transpose()
        }) {
            Ok(Some(token)) => writeln!(pipe, "{token}")?,
            Ok(None) => {}
            Err(error) => eprintln!("a client failed: {error}"),
        }
    }
    Ok(())
}
