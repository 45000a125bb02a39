// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who may spend or revoke a token, and until when.

use super::super::{check, Result};
use core::time::Duration;

const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(3600);

/// A user in a network namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Party {
    /// The user, as the initial user namespace numbers it.
    pub user: u32,
    /// The namespace's cookie.
    pub net: u64,
}

/// The conditions of a token.
#[derive(Debug)]
pub struct Grant {
    exporter: Party,
    importer: Party,
    expires: Duration,
}

impl Grant {
    /// A grant to the user `importer`. A `lifetime` of zero means the default.
    pub fn new(exporter: Party, importer: u32, lifetime: Duration, now: Duration) -> Result<Self> {
        check(lifetime <= MAX_LIFETIME)?;
        let lifetime = match lifetime {
            Duration::ZERO => DEFAULT_LIFETIME,
            chosen => chosen,
        };
        Ok(Self {
            exporter,
            importer: Party {
                user: importer,
                ..exporter
            },
            expires: now + lifetime,
        })
    }

    /// How much longer it is good.
    pub fn time_left(&self, now: Duration) -> Duration {
        self.expires.saturating_sub(now)
    }

    /// Whether `caller` may spend the token.
    pub fn may_import(&self, caller: Party, now: Duration) -> bool {
        caller == self.importer && now < self.expires
    }

    /// Whether `caller` may revoke the token.
    pub fn may_revoke(&self, caller: Party, now: Duration) -> bool {
        [self.exporter, self.importer].contains(&caller) && now < self.expires
    }
}
