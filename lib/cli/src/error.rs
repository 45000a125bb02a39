// SPDX-License-Identifier: MIT OR Apache-2.0

//! What went wrong, as a sentence for a person and a status for a script.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

/// An exit status. Scripts depend on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failure = 1,
    Usage = 2,
    /// A name is unknown, or an address cannot be listened on.
    Address = 3,
    /// There is no module, or no RDMA device for the address.
    Unavailable = 4,
    NotConnected = 5,
    ConnectionLost = 6,
    CannotExecute = 126,
    NotFound = 127,
    /// What a shell reports for a program that `SIGPIPE` ended.
    OutputClosed = 141,
}

#[derive(Debug)]
pub struct Error {
    exit: Exit,
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self {
            exit,
            message: message.to_string(),
        }
    }

    /// The module cannot be reached. The crate's errors say what to do about that.
    pub fn unavailable(error: impl Display) -> Self {
        Self::new(Exit::Unavailable, error)
    }

    /// A program did not start.
    pub fn cannot_run(program: &OsStr, error: io::Error) -> Self {
        let exit = match error.kind() {
            io::ErrorKind::NotFound => Exit::NotFound,
            _ => Exit::CannotExecute,
        };
        Self::new(
            exit,
            format!("cannot run {}: {error}", program.to_string_lossy()),
        )
    }

    /// A failure to write to standard output.
    pub fn output(error: io::Error) -> Self {
        let exit = match error.kind() {
            io::ErrorKind::BrokenPipe => Exit::OutputClosed,
            _ => Exit::Failure,
        };
        Self::new(exit, format!("cannot write to standard output: {error}"))
    }

    /// Tells the user, except that the end of a pipeline, as at `| head`, is no news.
    pub fn report(self) -> ExitCode {
        if self.exit != Exit::OutputClosed {
            say(&self);
        }
        ExitCode::from(self.exit as u8)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Writes a line to standard error, in one piece. Unlike `eprintln!`, it cannot panic.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("rdmafd: {message}\n").as_bytes());
}
