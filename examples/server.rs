// SPDX-License-Identifier: MIT OR Apache-2.0

//! Echoes what each client sends, with a thread for each.

use std::{io, thread};

fn main() -> io::Result<()> {
    for stream in rdmafd::Listener::bind("[::]:7471")?.incoming() {
        let stream = stream?;
        thread::spawn(move || io::copy(&mut &stream, &mut &stream));
    }
    Ok(())
}
