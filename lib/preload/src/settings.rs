// SPDX-License-Identifier: MIT OR Apache-2.0

//! The user's settings.

use std::ffi::c_int;
use std::sync::OnceLock;

use rdmafd_settings::Settings;

use crate::process;
use crate::stderr::say;

/// The status for bad settings: what env(1) gives when it cannot start a program.
const BAD_SETTINGS: c_int = 125;

/// Read at load time, or earlier if another library's constructor makes a socket.
pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| match Settings::read(|v| std::env::var_os(v.name())) {
        Ok(settings) => {
            process::count_filter(settings.sandboxed.into());
            settings
        }
        Err(problem) => {
            say(format_args!("{problem}"));
            // SAFETY: This has no preconditions.
            unsafe { libc::_exit(BAD_SETTINGS) }
        }
    })
}
