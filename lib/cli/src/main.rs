// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rdmafd` command.

#![deny(unsafe_code)]

mod check;
mod doctor;
mod duration;
mod error;
#[cfg(test)]
mod generated;
mod ls;
mod netcat;
mod program;
mod run;
mod shim;
#[expect(unsafe_code)]
mod sys;
mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Use and inspect RDMA connections that are file descriptors
#[derive(Parser)]
#[command(name = "rdmafd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an unmodified program with its TCP connections over RDMA
    Run(run::Args),
    /// Wait for a connection, and join it to standard input and output
    Listen(netcat::listen::Args),
    /// Make a connection, and join it to standard input and output
    Connect(netcat::connect::Args),
    /// List listeners and connections, with the processes that hold them
    Ls(ls::Args),
    /// Check this host, and print the command that fixes each problem
    Doctor(doctor::Args),
    /// Test and measure RDMA between two hosts, and write a report; run it on both
    Check(check::Args),
}

fn main() -> ExitCode {
    let succeed = |()| ExitCode::SUCCESS;
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Listen(args) => netcat::listen::run(args).map(succeed),
        Command::Connect(args) => netcat::connect::run(args).map(succeed),
        Command::Ls(args) => ls::run(args).map(succeed),
        Command::Doctor(args) => doctor::run(args),
        Command::Check(args) => check::run(args),
    };
    outcome.unwrap_or_else(error::Error::report)
}
