// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who has asked the helper for a socket.
//!
//! A socket belongs for life to the network namespace, the user, the cgroup and the security label
//! of whoever made it. So the helper must have the caller's, or must not make it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::sched::{setns, CloneFlags};
use nix::unistd::{setgroups, setresgid, setresuid, Gid, Uid};

#[derive(PartialEq, Eq)]
struct Credentials {
    /// The real, effective and saved ids.
    users: [u32; 3],
    groups: [u32; 3],
    other_groups: Vec<u32>,
}

/// A thread, as `/proc` describes it.
pub struct Caller {
    directory: PathBuf,
    pub process: u32,
    credentials: Credentials,
    /// Stands for its network namespace. Unlike `ns/net`, anyone may look at this.
    network: u64,
    /// Its cgroup and its security label, which the helper cannot take on.
    confinement: [Vec<u8>; 2],
}

impl Caller {
    pub fn find(thread: u32) -> io::Result<Self> {
        let directory = PathBuf::from(format!("/proc/{thread}"));
        let status = fs::read(directory.join("status"))?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |name: &str| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            let words = line.unwrap_or_default().split_whitespace();
            words.filter_map(|word| word.parse().ok()).collect()
        };
        let ids = |name| {
            numbers(name)
                .first_chunk()
                .copied()
                .ok_or(io::ErrorKind::InvalidData)
        };
        let read = |name| fs::read(directory.join(name)).unwrap_or_default();
        Ok(Self {
            process: numbers("Tgid:").first().copied().unwrap_or(thread),
            credentials: Credentials {
                users: ids("Uid:")?,
                groups: ids("Gid:")?,
                other_groups: numbers("Groups:"),
            },
            network: directory.join("net/dev").metadata()?.ino(),
            confinement: [read("cgroup"), read("attr/current")],
            directory,
        })
    }

    pub fn is_confined_as(&self, other: &Self) -> bool {
        self.confinement == other.confinement
    }

    /// Whether a socket that `other` makes is as good as its own, if they are confined alike.
    pub fn is_like(&self, other: &Self) -> bool {
        self.network == other.network && self.credentials == other.credentials
    }

    /// Makes this process like the caller, for good. `own` is what it is now.
    pub fn impersonate(&self, own: &Self) -> io::Result<()> {
        if self.network != own.network {
            let open = |name| File::open(self.directory.join(name));
            let network = open("ns/net")?;
            if setns(&network, CloneFlags::CLONE_NEWNET).is_err() {
                // An ordinary user has the right only inside the caller's user namespace.
                setns(open("ns/user")?, CloneFlags::CLONE_NEWUSER)?;
                setns(&network, CloneFlags::CLONE_NEWNET)?;
                // The ids mean something else in there.
                let same = self.credentials == own.credentials;
                return same
                    .then_some(())
                    .ok_or(io::ErrorKind::PermissionDenied.into());
            }
        }
        let wanted = &self.credentials;
        if wanted.other_groups != own.credentials.other_groups {
            let groups: Vec<_> = wanted.other_groups.iter().copied().map(Gid::from).collect();
            setgroups(&groups)?;
        }
        let [real, effective, saved] = wanted.groups.map(Gid::from);
        setresgid(real, effective, saved)?;
        let [real, effective, saved] = wanted.users.map(Uid::from);
        Ok(setresuid(real, effective, saved)?)
    }
}
