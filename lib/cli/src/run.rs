// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rdmafd run`: starts a program with the shim preloaded.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use crate::error::{Error, Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let program = &args.command[0];
    let error = Command::new(program)
        .args(&args.command[1..])
        .env("LD_PRELOAD", "librdmafd-preload.so")
        .exec();
    let exit = match error.kind() {
        ErrorKind::NotFound => Exit::NotFound,
        _ => Exit::CannotExecute,
    };
    Err(Error::new(exit, format!("cannot run {program:?}: {error}")))
}
