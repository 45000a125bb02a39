// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides each step of connecting a link, from the connection manager's events and the time.
//!
//! The connection manager's handler may not take those steps itself. It leaves its events in a
//! [`Mailbox`], and a worker gives them to the [`Handshake`].

use super::event::{Event, EventKind};
use crate::protocol::{
    errno::{Error, ECONNREFUSED},
    failure::Failure,
    wire::Refusal,
};
use core::{mem::replace, time::Duration};

/// The connection manager misses a neighbour's answer that comes at once, and finds it only when
/// its time is up. So the first try is this short, and each later one as long as all before it.
pub const FIRST_RESOLVE: Duration = Duration::from_millis(4);
/// How long to look for a neighbour; as long as ARP does.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);

/// siw overlooks a RING that comes before it has handed the socket to its queue pair, until more
/// bytes follow. So an initiator on iWARP pings, first after this long.
const FIRST_PING: Duration = Duration::from_millis(10);
const LONGEST_PING: Duration = Duration::from_secs(10);

/// How many numbers of queue pairs are tried in turn, while the peer's host rejects them as stale.
pub const NUMBERS_TO_TRY: u8 = 8;

/// The exponent of a link's acknowledgement timeout. A device sends a packet seven times, and waits
/// about 4 µs times two to this power each time. Longer waits would make every lost packet costly,
/// and a stream that loses its link resumes on another.
pub const ACK_TIMEOUT: u8 = 17;

/// What has moved a handshake on. There is one at a time, since each follows from the last step.
#[derive(Clone, Copy, Debug)]
enum Progress {
    NoNeighbour(Event),
    Resolved,
    Stale(Event),
    /// The responder has replied over iWARP.
    Replied,
}

/// The events that the worker has yet to see.
#[derive(Debug, Default)]
pub struct Mailbox {
    progress: Option<Progress>,
    /// The peer was not reached. Once a stream is open, its queue pair is the judge of that.
    unreachable: Option<Failure>,
    end: Option<Failure>,
}

impl Mailbox {
    /// Takes the mail out. The end of the link stays, for whoever has the link next.
    pub fn take(&mut self) -> Self {
        let end = self.end;
        replace(
            self,
            Self {
                end,
                ..Self::default()
            },
        )
    }

    /// Notes an event and the peer's private `data`. Returns whether the worker must run.
    ///
    /// Post [`EventKind::Established`] only for an initiator on iWARP; no other has a step left.
    pub fn post(&mut self, event: Event, data: &[u8]) -> bool {
        match event.kind {
            EventKind::NoNeighbour => self.progress = Some(Progress::NoNeighbour(event)),
            EventKind::Resolved => self.progress = Some(Progress::Resolved),
            EventKind::Established => self.progress = Some(Progress::Replied),
            EventKind::Unreachable => self.unreachable = Some(Failure::Cm(event)),
            EventKind::AddressChange => return false,
            _ if Failure::Cm(event).is_stale() => self.progress = Some(Progress::Stale(event)),
            kind => {
                let reason = Refusal::parse_reason(data).filter(|_| kind == EventKind::Rejected);
                self.end
                    .get_or_insert(reason.map_or(Failure::Cm(event), Failure::Rejected));
            }
        }
        true
    }

    /// Whether the link is gone. What arrived before that still counts, so reap it first.
    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    /// Why a link that has carried messages is gone, if it is.
    pub fn end_of_open_link(&self) -> Option<Failure> {
        // A peer that never saw the handshake's last step rejects where it would disconnect.
        let is_rejected = |failure| Error::from(failure) == ECONNREFUSED;
        self.end.map(|failure| {
            if is_rejected(failure) {
                Failure::PeerReset
            } else {
                failure
            }
        })
    }
}

/// A step that the worker is to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Look for the peer's neighbour entry and route, for this long.
    Resolve(Duration),
    /// Create the queue pair, and send the request.
    Connect,
}

/// The progress of one link's handshake.
#[derive(Debug)]
pub struct Handshake {
    started: Duration,
    /// When to ping a responder that has not answered our RING, and the wait before that.
    ping: Option<(Duration, Duration)>,
}

impl Handshake {
    /// A handshake that starts `now`.
    pub fn new(now: Duration) -> Self {
        Self {
            started: now,
            ping: None,
        }
    }

    /// Reads the mail.
    pub fn advance(&mut self, mail: Mailbox, now: Duration) -> Result<Option<Command>, Failure> {
        if let Some(failure) = mail.end.or(mail.unreachable) {
            return Err(failure);
        }
        Ok(match mail.progress {
            None => None,
            Some(Progress::NoNeighbour(event)) => {
                let spent = now.saturating_sub(self.started);
                let left = RESOLVE_TIMEOUT
                    .checked_sub(spent)
                    .ok_or(Failure::Cm(event))?;
                Some(Command::Resolve(spent.min(left).max(FIRST_RESOLVE)))
            }
            Some(Progress::Resolved) => Some(Command::Connect),
            Some(Progress::Stale(event)) => return Err(Failure::Cm(event)),
            Some(Progress::Replied) => {
                self.ping = Some((now + FIRST_PING, FIRST_PING));
                None
            }
        })
    }

    /// Returns true if a stream that is not open yet should ping its responder now.
    pub fn take_ping(&mut self, now: Duration) -> bool {
        let Some((time, wait)) = self.ping.as_mut().filter(|(time, _)| now >= *time) else {
            return false;
        };
        *wait = wait.saturating_mul(4).min(LONGEST_PING);
        *time = now + *wait;
        true
    }

    /// The time of the next ping, or the `deadline` if that is sooner.
    pub fn look_by(&self, deadline: Duration) -> Duration {
        self.ping.map_or(deadline, |(time, _)| time.min(deadline))
    }
}
