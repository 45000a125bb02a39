// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checks the limits that connections and registered buffers count against.

use std::path::Path;

use nix::sys::resource::{getrlimit, Resource, RLIM_INFINITY};
use rdmafd::status::Info;
use rdmafd::Device;

use super::Verdict::{self, Problem, Warning};
use super::{quote, read, Finding};
use crate::text::bytes;

const CGROUPS: &str = "/sys/fs/cgroup";

/// This is too little for a few connections, or for a useful buffer.
const LITTLE_MEMORY: u64 = 1 << 20;
/// A connection has a protection domain, completion queues, a queue pair and memory regions.
const FEW_RDMA_OBJECTS: u64 = 8;
const FEW_FILES: u64 = 1024;

pub fn check(device: Option<&Device>) -> Vec<Finding> {
    let info = device.and_then(|device| device.info().ok());
    let mut findings = Vec::from_iter(info.as_ref().map(memory));
    findings.extend(locked_memory(info.map_or(0, |info| info.pinned)));
    findings.extend(open_files());
    findings.extend(rdma_cgroups());
    findings
}

fn memory(info: &Info) -> Finding {
    let (used, limit) = (info.memory_used, info.memory_limit);
    let text = format!(
        "this user's connections take {} of {}",
        bytes(used),
        bytes(limit)
    );
    let verdict = match limit.saturating_sub(used) {
        0 => Problem,
        free if free <= LITTLE_MEMORY.max(limit / 10) => Warning,
        _ => return Verdict::Ok.saying(text),
    };
    let mebibytes = (used.max(limit) >> 20).saturating_mul(2).max(1024);
    verdict
        .saying(text)
        .fix_parameter("user_memory_mb", &mebibytes.to_string())
}

fn locked_memory(pinned: u64) -> Option<Finding> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let shown = if limit == RLIM_INFINITY {
        "unlimited".into()
    } else {
        bytes(limit)
    };
    let text = format!(
        "registered buffers take {} of {shown} (RLIMIT_MEMLOCK)",
        bytes(pinned)
    );
    Some(if limit.saturating_sub(pinned) < LITTLE_MEMORY {
        Warning
            .saying(text)
            .fix_as_root("prlimit --pid $$ --memlock=unlimited")
    } else {
        Verdict::Ok.saying(text)
    })
}

fn open_files() -> Option<Finding> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    let text = format!("a process may have {soft} descriptors (RLIMIT_NOFILE)");
    Some(if soft >= FEW_FILES {
        Verdict::Ok.saying(text)
    } else if hard >= FEW_FILES {
        Warning.saying(text).fix(format!("ulimit -n {hard}"))
    } else {
        Warning
            .saying(text)
            .fix_as_root("prlimit --pid $$ --nofile=65536")
    })
}

/// The rdma controller's limits, in this process's cgroup and those above it.
fn rdma_cgroups() -> Vec<Finding> {
    let own = read("/proc/self/cgroup").unwrap_or_default();
    let own = own.lines().find_map(|line| line.strip_prefix("0::/"));
    let own = Path::new(CGROUPS).join(own.unwrap_or_default());

    let mut findings = Vec::new();
    for group in own
        .ancestors()
        .take_while(|group| group.starts_with(CGROUPS))
    {
        let file = group.join("rdma.max");
        let limits = read(&file).unwrap_or_default();
        let usage = read(group.join("rdma.current")).unwrap_or_default();
        let file = file.to_string_lossy();
        for (device, resource, limit) in amounts(&limits) {
            let same = |entry: &(_, _, _)| (entry.0, entry.1) == (device, resource);
            let used = amounts(&usage).find(same).map_or(0, |entry| entry.2);
            let (name, place) = (quote(device), quote(&file));
            let text = format!("{used} of {limit} {resource} on {name} are in use ({place})");
            let needed = if resource == "hca_object" {
                FEW_RDMA_OBJECTS
            } else {
                1
            };
            findings.push(if limit.saturating_sub(used) < needed {
                Warning
                    .saying(text)
                    .fix_by_writing(&format!("{device} {resource}=max"), &file)
            } else {
                Verdict::Ok.saying(text)
            });
        }
    }
    findings
}

/// The device, resource and number of each amount in lines like `rxe0 hca_handle=2 hca_object=max`.
fn amounts(text: &str) -> impl Iterator<Item = (&str, &str, u64)> {
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines.flat_map(|(device, amounts)| {
        amounts.split(' ').filter_map(move |amount| {
            let (resource, number) = amount.split_once('=')?;
            Some((device, resource, number.parse().ok()?))
        })
    })
}
