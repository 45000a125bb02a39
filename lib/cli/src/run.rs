// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rdmafd run`: starts a program with the shim preloaded.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::ValueHint;
use rdmafd_settings::{misspelt, Rule, Settings, Variable};

use crate::error::{say, Error, Exit};
use crate::{program, shim};

#[derive(clap::Args)]
pub struct Args {
    /// Refuse a connection that cannot use RDMA, and say why, instead of using TCP
    #[arg(long)]
    require_rdma: bool,

    /// Report each connection's transport, and the reason, on standard error
    #[arg(short, long)]
    verbose: bool,

    /// How long a silent peer delays the fall back to TCP [default: 250ms]
    #[arg(long, value_name = "TIME", value_parser = checked(Variable::FallbackTimeout))]
    fallback_timeout: Option<String>,

    /// Choose the transport by the server's address, as in tcp=192.0.2.0/24:5000-5999
    ///
    /// The transport is auto, rdma or tcp. The subnet may be *, and an IPv6 one needs brackets if
    /// ports follow. May be repeated; the first rule that matches wins.
    #[arg(long, value_name = "RULE", value_parser = checked(Variable::Rules))]
    rule: Vec<String>,

    /// Let listeners take RDMA clients only from this subnet; may be repeated
    ///
    /// Firewall rules for TCP do not match RDMA. Other clients can still try TCP, where they apply.
    #[arg(long, value_name = "SUBNET", value_parser = checked(Variable::Allow))]
    allow: Vec<String>,

    /// The type-of-service byte of RDMA packets, instead of the host's default
    #[arg(long, value_name = "BYTE", value_parser = checked(Variable::TrafficClass))]
    traffic_class: Option<String>,

    /// Let the program's own IP_TOS and IPV6_TCLASS apply to RDMA
    ///
    /// They can take RoCE off the network's lossless class.
    #[arg(long)]
    program_tos: bool,

    /// The size to which a send ring may grow, from 16K to 2M, instead of SO_SNDBUF or 512K
    #[arg(long, value_name = "SIZE", value_parser = checked(Variable::SendRing))]
    send_ring: Option<String>,

    /// The size to which a receive ring may grow, from 16K to 2M, instead of SO_RCVBUF or 512K
    #[arg(long, value_name = "SIZE", value_parser = checked(Variable::ReceiveRing))]
    receive_ring: Option<String>,

    /// The longest that a blocking call polls before it sleeps, from 0 to 10ms
    #[arg(long, value_name = "TIME", value_parser = checked(Variable::BusyPoll))]
    busy_poll: Option<String>,

    /// The program, and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "PROGRAM",
        value_hint = ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,
}

fn checked(variable: Variable) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| variable.check(text)
}

impl Args {
    /// What the options put in `variable`, if they say anything about it.
    fn value(&self, variable: Variable) -> Option<String> {
        let switch = |on: bool| on.then(|| "1".into());
        let list = |items: &[String]| (!items.is_empty()).then(|| items.join(","));
        match variable {
            Variable::RequireRdma => switch(self.require_rdma),
            Variable::Verbose => switch(self.verbose),
            Variable::FallbackTimeout => self.fallback_timeout.clone(),
            Variable::Rules => list(&self.rule),
            Variable::Allow => list(&self.allow),
            Variable::TrafficClass => self.traffic_class.clone(),
            Variable::ProgramTos => switch(self.program_tos),
            Variable::SendRing => self.send_ring.clone(),
            Variable::ReceiveRing => self.receive_ring.clone(),
            Variable::BusyPoll => self.busy_poll.clone(),
            Variable::Sandboxed | Variable::Warned => None,
        }
    }
}

/// Warns of misspelt variables and rounded sizes, and returns whether there were any.
fn warn(settings: &Settings) -> bool {
    let misspellings = env::vars_os().filter_map(|(name, _)| misspelt(name.as_bytes()));
    let warnings: Vec<_> = misspellings.chain(settings.roundings()).collect();
    warnings.iter().for_each(say);
    !warnings.is_empty()
}

/// Replaces this process with the program, so that its signals and exit status are its own.
pub fn run(args: Args) -> Result<ExitCode, Error> {
    let settings = Settings::read(|variable| {
        let given = args.value(variable).map(OsString::from);
        given.or_else(|| env::var_os(variable.name()))
    })
    .map_err(|problem| Error::new(Exit::Usage, problem))?;
    let [name, arguments @ ..] = args.command.as_slice() else {
        return Err(Error::new(Exit::Usage, "name a program to run"));
    };
    let shown = name.to_string_lossy();

    let mut command = Command::new(name);
    command
        .args(arguments)
        .env("LD_PRELOAD", shim::preload_list()?);
    for variable in Variable::ALL {
        if let Some(value) = args.value(variable) {
            command.env(variable.name(), value);
        }
    }
    if !settings.rules.is_empty() {
        // A child in a chroot may have no /etc/services, so the rules go on with port numbers.
        let rules: Vec<_> = settings.rules.iter().map(Rule::to_string).collect();
        command.env(Variable::Rules.name(), rules.join(","));
    }
    if warn(&settings) {
        command.env(Variable::Warned.name(), "1");
    }
    if let Some(obstacle) = program::obstacle(name) {
        let problem = format!("{shown} cannot use RDMA: {obstacle}");
        if settings.may_require_rdma() {
            return Err(Error::new(Exit::CannotExecute, problem));
        }
        say(format_args!("{problem}; it runs on TCP"));
    }

    Err(Error::cannot_run(name, command.exec()))
}
