// SPDX-License-Identifier: MIT OR Apache-2.0

//! Listeners and streams for the tokio runtime, with the feature of that name.
//!
//! They have the names and the methods of those in `tokio::net`, so a program changes only its
//! imports. They use the fast path as the blocking ones do, and must be made inside a runtime that
//! has I/O enabled.
//!
//! ```no_run
//! use rdmafd::tokio::TcpStream; // in place of tokio::net::TcpStream
//!
//! # async fn greet() -> std::io::Result<()> {
//! let stream = TcpStream::connect("192.0.2.2:7471").await?;
//! stream.writable().await?;
//! stream.try_write(b"ping")?;
//! # Ok(())
//! # }
//! ```

#[macro_use]
mod macros;

mod listener;
mod stream;
pub mod tcp;

pub use listener::{Listener, Listener as TcpListener};
pub use stream::{Stream, Stream as TcpStream};
pub use tcp::{OwnedReadHalf as ReadHalf, OwnedWriteHalf as WriteHalf};
