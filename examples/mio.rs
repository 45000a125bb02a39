// SPDX-License-Identifier: MIT OR Apache-2.0

//! Echoes what each client sends, in one thread with mio: `mio-server [ADDRESS]`

use std::collections::HashMap;
use std::env;
use std::io::{self, BufRead, BufReader, ErrorKind::WouldBlock, Write};
use std::os::fd::AsRawFd;

use mio::{Events, Interest, Poll, Token};
use rdmafd::{Listener, Stream};

const LISTENER: Token = Token(usize::MAX);

/// Echoes until the stream ends, or gives `WouldBlock`. What is not yet written stays in the buffer.
fn echo(client: &mut BufReader<Stream>) -> io::Result<()> {
    while !client.fill_buf()?.is_empty() {
        let written = client.get_ref().write(client.buffer())?;
        client.consume(written);
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut listener = Listener::bind(env::args().nth(1).unwrap_or("[::]:7471".into()))?;
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(64));
    let registry = poll.registry().try_clone()?;
    registry.register(&mut listener, LISTENER, Interest::READABLE)?;

    let mut clients = HashMap::new();
    loop {
        poll.poll(&mut events, None)?;
        for token in events.iter().map(|event| event.token()) {
            if token == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    let token = Token(stream.as_raw_fd() as usize);
                    let both = Interest::READABLE | Interest::WRITABLE;
                    registry.register(&mut stream, token, both)?;
                    clients.insert(token, BufReader::new(stream));
                }
            } else if let Some(client) = clients.get_mut(&token) {
                if !echo(client).is_err_and(|error| error.kind() == WouldBlock) {
                    registry.deregister(client.get_mut())?;
                    clients.remove(&token);
                }
            }
        }
    }
}
