// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds a program, and tells before it starts whether preloading can have any effect on it.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::abi::PT_INTERP;
use elf::endian::AnyEndian;
use elf::ElfStream;
use nix::unistd::{getgid, getuid};

use crate::sys;

/// How many scripts the kernel follows to reach a binary.
const MAX_INTERPRETERS: usize = 5;

/// Why the shim will not serve the program called `name`. Where in doubt, exec is left to judge.
pub fn obstacle(name: &OsStr) -> Option<String> {
    let mut path = locate(name)?;
    for _ in 0..MAX_INTERPRETERS {
        match interpreter(&path) {
            Some(next) => path = next,
            None => break,
        }
    }
    let reason = privilege(&path).or_else(|| linkage(&path))?;
    Some(format!("{} {reason}", path.display()))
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

/// Opens a regular file; opening a FIFO would block.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// The program on a script's `#!` line.
fn interpreter(path: &Path) -> Option<PathBuf> {
    let mut start = [0; 256];
    let length = open(path)?.read_at(&mut start, 0).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.trim_ascii_start();
    let word = line.split(u8::is_ascii_whitespace).next()?;
    Some(OsStr::from_bytes(word).into())
}

/// The loader ignores `LD_PRELOAD` in a program that gains privilege.
fn privilege(path: &Path) -> Option<&'static str> {
    let about = path.metadata().ok()?;
    let (user, group) = (getuid().as_raw(), getgid().as_raw());

    if about.mode() & libc::S_ISUID != 0 && about.uid() != user {
        Some("is setuid, so the loader will not preload it")
    } else if about.mode() & libc::S_ISGID != 0 && about.gid() != group {
        Some("is setgid, so the loader will not preload it")
    } else if user != 0 && sys::has_attribute(path, c"security.capability") {
        Some("has file capabilities, so the loader will not preload it")
    } else {
        None
    }
}

type Binary = ElfStream<AnyEndian, File>;

fn parse(path: &Path) -> Option<Binary> {
    Binary::open_stream(open(path)?).ok()
}

/// The dynamic loader that `binary`, which was read from `path`, asks for.
fn loader(path: &Path, binary: &Binary) -> Option<PathBuf> {
    let segment = binary.segments().iter().find(|s| s.p_type == PT_INTERP)?;
    let mut name = [0; 256];
    open(path)?.read_at(&mut name, segment.p_offset).ok()?;
    Some(OsStr::from_bytes(name.split(|&byte| byte == 0).next()?).into())
}

fn linkage(path: &Path) -> Option<&'static str> {
    let own_path = env::current_exe().ok()?;
    let (own, mut binary) = (parse(&own_path)?, parse(path)?);
    let kind = |binary: &Binary| (binary.ehdr.class, binary.ehdr.e_machine);
    let own_loader = loader(&own_path, &own).and_then(|path| path.canonicalize().ok());

    match loader(path, &binary) {
        // The loader can be run as a program, and has no loader itself.
        None if path.canonicalize().ok() == own_loader => None,
        None => Some("is statically linked, so it cannot be preloaded"),
        Some(_) if kind(&binary) != kind(&own) => {
            Some("is built for another architecture than the shim")
        }
        Some(loader) if loader.to_string_lossy().contains("ld-musl") => {
            Some("uses musl, and the shim needs glibc")
        }
        Some(_) => matches!(binary.section_header_by_name(".go.buildinfo"), Ok(Some(_)))
            .then_some("is written in Go, whose sockets bypass the C library"),
    }
}
