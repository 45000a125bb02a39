// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rdmafd renew`: replaces the soft RoCE links that can make no more connections.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::error::{say, Error, Result};
use crate::links::{self, Link};
use crate::text::harmless;

/// How often `--watch` looks.
const INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Keep running, and renew each link as soon as it breaks
    #[arg(short, long)]
    watch: bool,

    /// Renew only these RDMA devices [default: all of this network namespace]
    #[arg(value_name = "DEVICE")]
    devices: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let is_chosen = |link: &Link| args.devices.is_empty() || args.devices.contains(&link.device);
    let known = links::all();
    if let Some(name) = args
        .devices
        .iter()
        .find(|name| known.iter().all(|link| link.device != **name))
    {
        let name = harmless(name.as_bytes());
        return Err(Error::unavailable(format!(
            "there is no RDMA device called {name}; see `rdma link`"
        )));
    }
    loop {
        for link in links::all().into_iter().filter(is_chosen) {
            match renew(&link) {
                Err(problem) if args.watch => say(problem),
                result => result.map_err(Error::unavailable)?,
            }
        }
        if !args.watch {
            return Ok(());
        }
        sleep(INTERVAL);
    }
}

/// Deletes a broken link and adds it again. While its interface is down, a new one would break too.
fn renew(link: &Link) -> std::result::Result<(), String> {
    let Some(netdev) = link.netdev.as_ref().filter(|name| links::is_running(name)) else {
        return Ok(());
    };
    if link.is_broken() {
        rdma(&["link", "delete", &link.device])?;
        rdma(&["link", "add", &link.device, "type", "rxe", "netdev", netdev])?;
        let [device, netdev] = [&link.device, netdev].map(|name| harmless(name.as_bytes()));
        say(format!("renewed {device} on {netdev}"));
    }
    Ok(())
}

fn rdma(arguments: &[&str]) -> std::result::Result<(), String> {
    let command = harmless(format!("rdma {}", arguments.join(" ")).as_bytes());
    match Command::new("rdma").args(arguments).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(format!("`{command}` failed; it needs root")),
        Err(error) => Err(format!("cannot run `{command}`: {error}; install iproute2")),
    }
}
