// SPDX-License-Identifier: GPL-2.0

//! The fast path: who may move the cursors, and taking that right back.

use super::{
    engine::Engine,
    holders::Holder,
    rings::ATOMIC_WRITE,
    spans::{Mapped, Source},
    wait::{Step, WaitPolicy},
    Stream,
};
use crate::{
    abstractions::{
        os::task::{now, FileTable},
        rdma::loan::Loan,
    },
    common::{direction::Direction, failure::Failure, uapi},
    protocol::lane::{Epoch, Grant, Scribbled},
};
use core::time::Duration;
use kernel::{prelude::*, sync::Arc};

struct Leased {
    holder: Arc<Holder>,
    grant: Grant,
    /// The ring that a lease to send covers.
    ring: Option<Mapped>,
}

/// Who moves one direction's cursor.
pub(super) struct Side {
    lease: Option<Leased>,
    epoch: Epoch,
    /// The holder whose lease was revoked only to change the ring, and who will ask again.
    resized: Option<Arc<Holder>>,
    /// A call on the kernel path is copying at the cursor, with the engine unlocked.
    pub(super) busy: bool,
    pub(super) fast_bytes: u64,
    pub(super) migrations: u64,
    pub(super) cause: u32,
    pub(super) progress_at: Duration,
}

impl Side {
    pub(super) fn new() -> Self {
        Self {
            lease: None,
            epoch: Epoch::FIRST,
            resized: None,
            busy: false,
            fast_bytes: 0,
            migrations: 0,
            cause: uapi::RDMAFD_CAUSE_NONE,
            progress_at: now(),
        }
    }

    /// Whose fast path this direction is on.
    fn holder(&self) -> Option<&Arc<Holder>> {
        self.lease
            .as_ref()
            .map(|lease| &lease.holder)
            .or(self.resized.as_ref())
    }

    /// Bytes that the holder has committed and the engine has not taken in yet.
    pub(super) fn unharvested(&self, direction: Direction) -> u64 {
        let peek = |lease: &Leased| lease.grant.peek(&lease.holder.window.lane(direction)).ok();
        self.lease.as_ref().and_then(peek).unwrap_or(0).into()
    }

    pub(super) fn is_fast(&self) -> bool {
        self.holder().is_some()
    }

    /// The holder's process, if the caller may know it.
    pub(super) fn holder_pid(&self) -> i32 {
        self.holder().and_then(|holder| holder.pid()).unwrap_or(0)
    }
}

impl Engine {
    /// Takes in what the holders have committed.
    pub(super) fn harvest(&mut self) {
        for direction in Direction::BOTH {
            if let Some(lease) = &mut self.side(direction).lease {
                let moved = lease.grant.harvest(&lease.holder.window.lane(direction));
                if moved != Ok(0) {
                    let ring = lease.ring.clone();
                    self.commit(direction, moved, ring);
                }
            }
        }
    }

    fn commit(
        &mut self,
        direction: Direction,
        moved: Result<u32, Scribbled>,
        ring: Option<Mapped>,
    ) {
        let Ok(length) = moved.map(u64::from) else {
            let side = self.side(direction);
            if let Some(lease) = side.lease.take() {
                let _ = lease.grant.revoke(&lease.holder.window.lane(direction));
            }
            side.cause = uapi::RDMAFD_CAUSE_ERROR;
            return self.fail(Failure::ControlPage);
        };
        if length == 0 {
            return;
        }
        self.side(direction).fast_bytes += length;
        let Some(ring) = ring else {
            return self.consumed(length);
        };
        // The grant reserved a place for this span.
        match self.spans.push(
            Source::Ring(Loan::new(ring)),
            self.session.outbound().written(),
            length,
        ) {
            Ok(()) => self.written(length),
            Err(error) => self.fail(Failure::Local(error)),
        }
    }

    /// Tells the holders how far they may go. Returns true if one needs harvesting again.
    pub(super) fn publish(&mut self) -> bool {
        let (outbound, inbound) = (self.session.outbound(), self.session.inbound());
        let send_limit = outbound.completed() + self.send_buffer.size() as u64;
        // Credit that is due already waits for something other than a kick.
        let receive_kick = if inbound.consumed() < inbound.report_at() && !self.stopped {
            inbound.report_at() - 1
        } else {
            inbound.received()
        };
        let positions = [
            (send_limit, self.session.pump_at()),
            (inbound.received(), receive_kick),
        ];
        let mut again = false;
        for direction in Direction::BOTH {
            let (limit, kick_at) = positions[direction as usize];
            if let Some(lease) = &mut self.side(direction).lease {
                again |= lease
                    .grant
                    .publish(&lease.holder.window.lane(direction), limit, kick_at);
            }
        }
        again
    }

    /// Takes a direction's cursor back, without waiting for its holder, and returns that holder.
    pub(super) fn end_lease(&mut self, direction: Direction) -> Option<Arc<Holder>> {
        let side = self.side(direction);
        let resized = side.resized.take();
        let Some(lease) = side.lease.take() else {
            return resized;
        };
        let moved = lease.grant.revoke(&lease.holder.window.lane(direction));
        self.commit(direction, moved, lease.ring);
        self.due.progress = true;
        Some(lease.holder)
    }

    /// Moves a direction to the kernel path.
    pub(super) fn revoke(&mut self, direction: Direction, cause: u32) {
        if self.end_lease(direction).is_some() {
            let side = self.side(direction);
            side.migrations += 1;
            side.cause = cause;
        }
    }

    pub(super) fn revoke_to_resize(&mut self, direction: Direction) {
        self.side(direction).resized = self.end_lease(direction);
    }

    pub(super) fn revoke_from(&mut self, chosen: impl Fn(&Holder) -> bool, cause: u32) {
        for direction in Direction::BOTH {
            if self
                .side(direction)
                .holder()
                .is_some_and(|holder| chosen(holder))
            {
                self.revoke(direction, cause);
            }
        }
    }

    fn grant(&mut self, request: &mut uapi::rdmafd_lease, direction: Direction) -> Result {
        let holder = self.holders.find(request.holder)?.holder.clone();
        let side = self.side(direction);
        let taken = side
            .lease
            .as_ref()
            .is_some_and(|lease| lease.holder.id != holder.id);
        let needs_kernel = direction == Direction::Receive && self.options.receive_lowat > 1;
        if taken || needs_kernel || self.side(direction).busy {
            return Err(EBUSY);
        }
        self.end_lease(direction);

        let (ring, pages, cursor) = match direction {
            Direction::Send if self.outcome.write_ended() => return Err(EPIPE),
            Direction::Send => {
                self.spans.reserve()?;
                let own = self.holders.find(holder.id)?.ring.clone();
                let own = own.filter(|ring| self.fits_send_buffer(ring));
                let ring = own.map_or_else(|| self.new_holder_ring(), Ok)?;
                self.holders.find(holder.id)?.ring = Some(ring.clone());
                let pages = ring.pages().clone();
                (Some(ring), pages, self.session.outbound().written())
            }
            Direction::Receive => {
                let pages = self.receive_ring.pages().clone();
                (None, pages, self.session.inbound().consumed())
            }
        };
        holder.window.show(direction, Some(&pages));
        let side = self.side(direction);
        side.epoch = side.epoch.next();
        let grant = Grant::new(&holder.window.lane(direction), side.epoch, cursor);
        (request.offset, request.epoch) = (cursor, side.epoch.get());
        request.ring_size = pages.size() as u32;
        side.lease = Some(Leased {
            holder,
            grant,
            ring,
        });
        Ok(())
    }

    /// What a holder that waits on its lane is to do next.
    fn lane_result(&mut self, holder: u64, direction: Direction, bytes: usize) -> Step<u32> {
        let side = self.side(direction);
        let (own, leased) = (
            side.holder().is_some_and(|own| own.id == holder),
            side.lease.is_some(),
        );
        let inbound = self.session.inbound();
        Step::Ready(match direction {
            _ if !own => uapi::RDMAFD_WAIT_REVOKED,
            _ if !leased => uapi::RDMAFD_WAIT_RESIZED,
            Direction::Receive if inbound.unread() > 0 => uapi::RDMAFD_WAIT_READY,
            Direction::Receive if self.outcome.read_ended() => uapi::RDMAFD_WAIT_ENDED,
            Direction::Receive => return Step::Pending,
            Direction::Send if self.grow_send_buffer(bytes) => {
                self.revoke_to_resize(direction);
                uapi::RDMAFD_WAIT_RESIZED
            }
            Direction::Send if self.send_space() >= bytes.min(ATOMIC_WRITE) => {
                uapi::RDMAFD_WAIT_READY
            }
            Direction::Send => {
                self.wants_space = true;
                return Step::Pending;
            }
        })
    }
}

impl Stream {
    /// Grants a lease, and fills in `request`.
    pub(crate) fn lease(self: &Arc<Self>, request: &mut uapi::rdmafd_lease) -> Result {
        let direction = Direction::from_abi(request.direction)?;
        self.with(|engine| {
            let result = engine.grant(request, direction);
            engine.service();
            result
        })
    }

    /// Returns an `enum rdmafd_wait_result`.
    pub(crate) fn wait_on_lane(
        self: &Arc<Self>,
        request: &uapi::rdmafd_wait,
        policy: WaitPolicy,
    ) -> Result<u32> {
        let direction = Direction::from_abi(request.direction)?;
        let bytes = request.bytes.try_into().unwrap_or(usize::MAX);
        let mut may_wait_again = policy.partial;
        self.wait(direction, policy, |engine| {
            // The holder would run the handler and go on to its next wait, which nothing would end.
            if may_wait_again && !policy.nonblocking && current!().signal_pending() {
                return Step::Pending;
            }
            let step = engine.lane_result(request.holder, direction, bytes);
            may_wait_again |= direction == Direction::Send;
            // The holder is about to act on the lane, so that must be up to date.
            if matches!(step, Step::Ready(_)) {
                engine.service();
            }
            step
        })
    }

    /// Takes bytes that were read in place, if they are still the next in the stream.
    pub(crate) fn consume(self: &Arc<Self>, request: &uapi::rdmafd_consume) -> Result {
        self.wait(Direction::Receive, WaitPolicy::new(true), |engine| {
            if engine.side(Direction::Receive).busy {
                return Step::Busy;
            }
            // A holder that has ended may have read blank pages.
            if request.holder != 0 && engine.holders.find(request.holder).is_err() {
                return Step::Ready(Err(ESTALE));
            }
            if engine.session.inbound().consumed() == request.offset {
                engine.revoke(Direction::Receive, uapi::RDMAFD_CAUSE_READ);
            }
            let inbound = engine.session.inbound();
            let result = if inbound.consumed() != request.offset {
                Err(ESTALE)
            } else if inbound.unread() < request.length.into() {
                Err(EINVAL)
            } else {
                engine.consumed(request.length.into());
                Ok(())
            };
            engine.service();
            Step::Ready(result)
        })?
    }

    /// Moves both directions to the kernel path.
    pub(crate) fn migrate(self: &Arc<Self>, cause: u32) {
        self.with(|engine| {
            engine.revoke_from(|_| true, cause);
            engine.service();
        });
    }

    /// The caller has called `fstat`, which migrates only its own leases.
    pub(crate) fn fstat(self: &Arc<Self>) {
        let table = FileTable::current();
        self.with(|engine| {
            engine.revoke_from(|holder| holder.table == table, uapi::RDMAFD_CAUSE_FSTAT);
            engine.service();
        });
    }
}
