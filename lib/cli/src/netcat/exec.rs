// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--exec`: hands a connection to a program, as inetd does.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Sender};
use std::thread;

use nix::unistd::{access, AccessFlags};
use rdmafd::Stream;

use crate::error::{Error, Result};
use crate::program::locate;

pub struct Program<'a> {
    name: &'a OsString,
    arguments: &'a [OsString],
}

impl<'a> Program<'a> {
    /// The program that `words` name, if any. A wrong name fails here, before any client comes.
    pub fn find(words: &'a [OsString]) -> Result<Option<Self>> {
        let Some((name, arguments)) = words.split_first() else {
            return Ok(None);
        };
        let program = Self { name, arguments };
        let path = locate(name).ok_or(nix::Error::ENOENT);
        match path.and_then(|path| access(&path, AccessFlags::X_OK)) {
            Ok(()) => Ok(Some(program)),
            Err(errno) => Err(program.failed(errno.into())),
        }
    }

    /// The command that serves `stream`. Its standard error stays ours, not the client's.
    pub fn command(&self, stream: Stream, peer: SocketAddr) -> io::Result<Command> {
        let mut command = Command::new(self.name);
        command.args(self.arguments);
        for (end, address) in [("LOCAL", stream.local_addr()?), ("PEER", peer)] {
            let ip = address.ip().to_canonical();
            command.env(format!("RDMAFD_{end}_ADDRESS"), ip.to_string());
            command.env(format!("RDMAFD_{end}_PORT"), address.port().to_string());
        }
        let fd = OwnedFd::from(stream);
        command.stdin(fd.try_clone()?).stdout(fd);
        Ok(command)
    }

    /// Starts the program in the background, and tells `exited` when it has been reaped.
    pub fn start(&self, stream: Stream, peer: SocketAddr, exited: Sender<()>) -> io::Result<()> {
        // The thread comes first, so that a child is never left with nobody to wait for it.
        let (started, child) = mpsc::channel::<Child>();
        thread::Builder::new().spawn(move || {
            if let Ok(mut child) = child.recv() {
                let _ = child.wait();
                let _ = exited.send(());
            }
        })?;
        let _ = started.send(self.command(stream, peer)?.spawn()?);
        Ok(())
    }

    pub fn failed(&self, error: io::Error) -> Error {
        Error::cannot_run(self.name, error)
    }
}
