// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sends a greeting to the echo server on a host, and prints the reply.

use std::io::{self, Write};
use std::net::Shutdown;

fn main() -> io::Result<()> {
    let host = std::env::args().nth(1).unwrap_or("192.0.2.2".into());
    let mut stream = rdmafd::Stream::connect((host, 7471))?;
    stream.write_all(b"hello over RDMA\n")?;
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut stream, &mut io::stdout())?;
    Ok(())
}
