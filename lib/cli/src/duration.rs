// SPDX-License-Identifier: MIT OR Apache-2.0

//! Times on the command line.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// Parses a time as `rdmafd run` does, and a bare number as seconds, as netcat and watch do.
pub fn parse(text: &str) -> Result<Duration, String> {
    let unit = if text.bytes().all(|byte| byte.is_ascii_digit()) {
        "s"
    } else {
        ""
    };
    match rdmafd_settings::duration(&format!("{text}{unit}"), LONGEST)? {
        Duration::ZERO => Err("expected more than zero".into()),
        time => Ok(time),
    }
}
