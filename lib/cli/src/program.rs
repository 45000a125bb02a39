// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds a program, and tells before it starts what it needs.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{getgid, getuid};
use rdmafd_settings::program::{examine, Contents, Kind, MAX_INTERPRETERS};

use crate::sys;

/// The binary that a command leads to, through any scripts.
pub struct Binary {
    pub path: PathBuf,
    /// It is `Ordinary` where in doubt, so that exec is left to judge.
    pub kind: Kind,
}

impl Binary {
    pub fn behind(program: &Path) -> Self {
        let (mut path, mut kind) = (program.to_owned(), Kind::Ordinary);
        for _ in 0..=MAX_INTERPRETERS {
            // Opening a FIFO would block.
            let file = path.is_file().then(|| File::open(&path).ok()).flatten();
            let Some(bytes) = file.and_then(|file| sys::Mapping::new(&file)) else {
                break;
            };
            match examine(path.as_os_str().as_bytes(), &bytes) {
                Some(Contents::Script(next)) => path = OsStr::from_bytes(next).into(),
                Some(Contents::Binary(found)) => {
                    kind = found;
                    break;
                }
                None => break,
            }
        }
        Self { path, kind }
    }

    /// How it gains privilege, if it does. The loader then ignores `LD_PRELOAD`, and an ordinary
    /// user's seccomp filter would take the privilege away.
    pub fn privilege(&self) -> Option<&'static str> {
        let about = self.path.metadata().ok()?;
        let (user, group) = (getuid().as_raw(), getgid().as_raw());

        if about.mode() & libc::S_ISUID != 0 && about.uid() != user {
            Some("is setuid, so the loader will not preload it")
        } else if about.mode() & libc::S_ISGID != 0 && about.gid() != group {
            Some("is setgid, so the loader will not preload it")
        } else if user != 0 && sys::has_attribute(&self.path, c"security.capability") {
            Some("has file capabilities, so the loader will not preload it")
        } else {
            None
        }
    }
}

/// Finds a program as execvp does.
pub fn locate(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let runnable = |about: std::fs::Metadata| about.is_file() && about.mode() & 0o111 != 0;
    env::split_paths(&env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into()))
        .map(|directory| directory.join(name))
        .find(|path| path.metadata().is_ok_and(runnable))
}
