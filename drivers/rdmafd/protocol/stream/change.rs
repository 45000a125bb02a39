// SPDX-License-Identifier: MIT OR Apache-2.0

//! The changes in a stream that an operator can watch.

use super::state::State;
use crate::protocol::{direction::Direction, events::Kind, session::Role};

/// Something that has happened to a stream. Reads and writes alone make none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It went from the first state to the second.
    State(State, State),
    /// A direction left the fast path, for this `enum rdmafd_cause`.
    Migrated(Direction, u32),
    /// A direction's ring went from the first size to the second.
    Resized(Direction, usize, usize),
    /// Its last descriptor was closed, after a handshake that had succeeded.
    Released,
}

impl Change {
    /// The event that it is recorded as, if any.
    ///
    /// The endpoint records accepts and fallbacks, since only it knows of those.
    pub fn event(self, role: Role) -> Option<Kind> {
        match self {
            Self::State(_, State::Suspended(why)) => Some(Kind::Suspend(why)),
            Self::State(State::Suspended(_), State::Open) => Some(Kind::Resume),
            Self::State(_, State::Open) if role == Role::Initiator => Some(Kind::Connect),
            Self::State(_, State::Refused(why) | State::Failed(why)) => Some(Kind::Failure(why)),
            Self::Released => Some(Kind::Close),
            _ => None,
        }
    }
}
