// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the preload shim.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::error::{Error, Exit};

const SHIM: &str = "librdmafd-preload.so";
/// Names the shim's file, for an installation that keeps it somewhere unusual.
const SHIM_VARIABLE: &str = "RDMAFD_SHIM";

fn is_separator(byte: &u8) -> bool {
    b": ".contains(byte)
}

/// The libraries in `LD_PRELOAD` but for the shim, each with a colon after it.
fn others() -> OsString {
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let own = find().unwrap_or_default();
    let mut list = OsString::new();
    for entry in inherited.as_bytes().split(is_separator) {
        if !entry.is_empty()
            && !entry.ends_with(SHIM.as_bytes())
            && entry != own.as_os_str().as_bytes()
        {
            list.push(OsStr::from_bytes(entry));
            list.push(":");
        }
    }
    list
}

/// The value of `LD_PRELOAD` for a program that must not get the shim, if it needs one.
pub fn preload_list_without() -> Option<OsString> {
    Some(OsStr::from_bytes(others().as_bytes().strip_suffix(b":")?).into())
}

/// The value of `LD_PRELOAD`. The shim goes last, since sanitizers insist on being first.
pub fn preload_list() -> Result<OsString, Error> {
    let shim = find()?.into_os_string();
    if shim.as_bytes().iter().any(is_separator) {
        let problem = format!(
            "LD_PRELOAD cannot name {shim:?}, which has a space or a colon; \
             copy it elsewhere and set {SHIM_VARIABLE}"
        );
        return Err(Error::new(Exit::Failure, problem));
    }
    // A second copy of the shim would forward its calls to the first.
    let mut list = others();
    list.push(shim);
    Ok(list)
}

/// Looks beside this binary, as in the build tree, and then in its prefix's library directories.
pub fn find() -> Result<PathBuf, Error> {
    let fail = |problem| Error::new(Exit::Failure, problem);
    if let Some(path) = env::var_os(SHIM_VARIABLE).filter(|path| !path.is_empty()) {
        return PathBuf::from(&path)
            .canonicalize()
            .map_err(|error| fail(format!("cannot use {SHIM_VARIABLE}={path:?}: {error}")));
    }
    let binary = env::current_exe()
        .map_err(|error| fail(format!("cannot find {SHIM} ({error}); set {SHIM_VARIABLE}")))?;
    let multiarch = format!("../lib/{}-linux-gnu", env::consts::ARCH);
    let places = [".", "../lib", "../lib64", &multiarch];
    let find = |place| binary.with_file_name(place).join(SHIM).canonicalize().ok();
    places.iter().find_map(find).ok_or_else(|| {
        fail(format!(
            "cannot find {SHIM} near {}; run `make install`, or set {SHIM_VARIABLE} to its path",
            binary.display()
        ))
    })
}
