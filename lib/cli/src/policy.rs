// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rdmafd enable`, `rdmafd disable` and `rdmafd policy`.
//!
//! The module takes only a whole policy. Each change builds that from the [`State`].

mod config;
mod place;
mod show;
mod state;

use std::path::PathBuf;

use clap::ValueEnum;
use nix::errno::Errno;
use rdmafd::sys::RDMAFD_MAX_SCOPES;
use rdmafd::Device;

use crate::error::{say, Error, Exit, Result};
use crate::snapshot;
use crate::sys::policy::Policy;
use config::{Config, Source};
use place::{Place, Scope, Unresolved};
use show::Line;
use state::{State, Switch};

// With no option, the place is the caller's network namespace.
#[derive(clap::Args)]
pub struct Places {
    /// A systemd unit, or a slice with all its units
    #[arg(short, long, value_name = "UNIT", value_delimiter = ',', value_parser = Place::unit)]
    unit: Vec<Place>,

    /// A cgroup and all below it, which need not exist yet
    #[arg(short, long, value_name = "PATH", value_parser = Place::cgroup)]
    cgroup: Vec<Place>,

    /// A network namespace, by its name in `ip netns` or a path such as /proc/PID/ns/net
    #[arg(short, long, alias = "netns", value_name = "NAME", value_parser = Place::namespace)]
    namespace: Vec<Place>,

    /// Every network namespace, present and future
    #[arg(short = 'A', long, alias = "all")]
    all_namespaces: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    /// Show the policy that is in force
    Show,
    /// Check the files in /etc/rdmafd, and show what they say
    Check,
    /// Put those files in force
    #[value(alias = "reload")]
    Apply,
    /// Do that, and forget what `enable` and `disable` have set
    Reset,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to do
    #[arg(value_enum, default_value = "show")]
    action: Action,

    /// Check these files, and not those in /etc/rdmafd
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Show it as JSON
    #[arg(long)]
    json: bool,
}

fn failure(message: String) -> Error {
    Error::new(Exit::Failure, message)
}

/// Opens the device, and reads the policy in force, which proves the caller's right to change it.
fn open() -> Result<(Device, Policy)> {
    let device = snapshot::open()?;
    match Policy::get(&device) {
        Ok(policy) => Ok((device, policy)),
        Err(Errno::EPERM) => Err(failure(
            "the host's policy needs CAP_NET_ADMIN on the host; run this as root there".into(),
        )),
        Err(errno) => Err(snapshot::refused(
            "read the policy",
            rdmafd::Errno(errno as i32),
        )),
    }
}

/// Takes the host's files into `state`. A place that does not exist now is only warned of.
fn configure(state: &mut State) -> Result<(), String> {
    state.files = Source::read_all()?;
    state.configured.clear();
    for choice in Config::parse(&state.files)?.choices {
        let (name, enabled, origin) = (choice.place.to_string(), choice.enabled, choice.origin);
        match choice.place.resolve() {
            Ok(scope) => state.configured.push(Switch {
                scope,
                enabled,
                name,
                origin,
            }),
            Err(Unresolved::Missing(why)) => say(format!("{origin}: left out, since {why}")),
            Err(Unresolved::Failed(why)) => return Err(format!("{origin}: {why}")),
        }
    }
    Ok(())
}

/// Gives `state` to the module, and keeps it for the next.
fn enforce(device: &Device, state: &State) -> Result<(), String> {
    let mut policy = Config::parse(&state.files)?.policy;
    let switches = state.switches().into_iter();
    policy.scopes = switches
        .map(|switch| switch.scope.to_raw(switch.enabled))
        .collect();
    if policy.scopes.len() > RDMAFD_MAX_SCOPES as usize {
        return Err(format!(
            "a host takes at most {RDMAFD_MAX_SCOPES} places; name a cgroup above them, or forget \
             old ones with `rdmafd policy reset`"
        ));
    }
    state.save_with(|| {
        let refused = |errno: Errno| format!("the module has refused the policy: {}", errno.desc());
        policy.set(device).map_err(refused)
    })
}

/// `rdmafd enable`, or `rdmafd disable`.
pub fn switch(args: Places, enabled: bool) -> Result<()> {
    let all = args.all_namespaces.then_some(Place::All);
    let mut places = [
        all.into_iter().collect(),
        args.namespace,
        args.cgroup,
        args.unit,
    ]
    .concat();
    if places.is_empty() {
        places.push(Place::Here);
    }
    let (device, _) = open()?;
    let _lock = State::lock().map_err(failure)?;
    // Once the files have been applied, an edit of them waits for `rdmafd policy apply`.
    let mut state = match State::load().map_err(failure)? {
        Some(state) => state,
        None => {
            let mut state = State::default();
            configure(&mut state).map_err(failure)?;
            state
        }
    };
    let origin = format!("rdmafd {}", if enabled { "enable" } else { "disable" });
    let mut scopes = Vec::new();
    for place in places {
        let resolved = place.resolve();
        let scope = resolved
            .map_err(|(Unresolved::Missing(why) | Unresolved::Failed(why))| failure(why))?;
        let is_replaced =
            |old: &Scope| *old == scope || matches!((&scope, old), (Scope::All, Scope::Network(_)));
        state.commanded.retain(|old| !is_replaced(&old.scope));
        scopes.push(scope.clone());
        let (name, origin) = (place.to_string(), origin.clone());
        state.commanded.push(Switch {
            scope,
            enabled,
            name,
            origin,
        });
    }
    enforce(&device, &state).map_err(failure)?;

    for other in state.switches() {
        if other.enabled != enabled && scopes.iter().any(|scope| other.scope.overrides(scope)) {
            let how = if other.enabled { "enabled" } else { "disabled" };
            say(format!(
                "the {} stays {how}, by {}",
                other.name, other.origin
            ));
        }
    }
    Ok(())
}

fn apply(forgets: bool) -> Result<()> {
    let (device, _) = open()?;
    let _lock = State::lock().map_err(failure)?;
    let old = match State::load() {
        Err(_) if forgets => None,
        loaded => loaded.map_err(failure)?,
    };
    let mut new = old.clone().filter(|_| !forgets).unwrap_or_default();
    let Err(problem) = configure(&mut new).and_then(|()| enforce(&device, &new)) else {
        return Ok(());
    };
    say(problem);
    // A module that has just been loaded has yet to get the old policy.
    old.map_or(Ok(()), |old| enforce(&device, &old))
        .map_err(failure)?;
    Err(failure("the old policy stays in force".into()))
}

fn check(files: &[PathBuf], json: bool) -> Result<()> {
    let sources = match files {
        [] => Source::read_all(),
        _ => files.iter().map(|path| Source::read(path)).collect(),
    };
    let config = sources
        .and_then(|sources| Config::parse(&sources))
        .map_err(failure)?;
    let mut lines = Vec::new();
    for (index, choice) in config.choices.iter().enumerate() {
        if config.choices[index + 1..]
            .iter()
            .all(|later| later.place != choice.place)
        {
            let origin = Some(choice.origin.clone());
            lines.push(Line::scope(
                choice.enabled,
                choice.place.to_string(),
                origin,
            ));
        }
    }
    show::print(lines, &config.policy, json)
}

/// Shows what the module has, with the names that the state has for its scopes.
fn show(json: bool) -> Result<()> {
    let (_, policy) = open()?;
    let state = State::load().ok().flatten().unwrap_or_default();
    let known = state.switches();
    let lines = policy.scopes.iter().map(|raw| {
        let (scope, enabled) = (Scope::from_raw(raw), raw.enabled != 0);
        match known
            .iter()
            .find(|own| own.scope == scope && own.enabled == enabled)
        {
            Some(own) => Line::scope(enabled, own.name.clone(), Some(own.origin.clone())),
            None => Line::scope(enabled, scope.to_string(), None),
        }
    });
    show::print(lines.collect(), &policy, json)
}

pub fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Check => check(&args.files, args.json),
        _ if !args.files.is_empty() => Err(Error::new(
            Exit::Usage,
            "only `check` takes files; to apply one, put it in /etc/rdmafd/conf.d",
        )),
        Action::Show => show(args.json),
        action => apply(action == Action::Reset),
    }
}
