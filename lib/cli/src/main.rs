// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rdmafd` command.

#[allow(dead_code)]
mod error;
mod run;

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
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(args),
    };
    outcome.unwrap_or_else(error::Error::report)
}
