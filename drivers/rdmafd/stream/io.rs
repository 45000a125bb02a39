// SPDX-License-Identifier: GPL-2.0

//! The kernel path.
//!
//! A call claims its direction, which revokes the lease, copies with the engine unlocked, and then
//! moves the cursor. So a page fault in one process delays neither the engine nor a device's removal.

use super::{
    engine::Engine,
    rings::ATOMIC_WRITE,
    spans::Source,
    wait::{Step, WaitPolicy},
    Stream,
};
use crate::{
    abstractions::{
        os::{socket::message, stream_file::Splice, task},
        rdma::{dma::DmaBytes, loan::Loan},
    },
    common::{direction::Direction, quota::Pages, uapi},
    protocol::outcome::Write,
};
use kernel::{
    iov::{IovIterDest, IovIterSource},
    prelude::*,
    sync::Arc,
};

/// What a write may do.
pub(super) enum Room {
    /// Add this many bytes, and no fewer than [`ATOMIC_WRITE`] unless that is all of them.
    Bytes(usize),
    /// Succeed, and add nothing.
    Discard,
}

/// The receive ring, and the offset and the number of the bytes that wait in it.
type Unread = (Arc<Pages>, u64, usize);

impl Engine {
    /// The result of a write to a stream that has ended. One that has moved bytes just stops.
    fn ended_write(&mut self, partial: bool) -> Result<Room> {
        if partial {
            return Err(EAGAIN);
        }
        match self.outcome.write()? {
            Write::Discard => self.due.everyone = true,
            Write::Queue => return Err(EAGAIN),
        }
        Ok(Room::Discard)
    }

    /// Makes room for a write of `wanted` bytes, and takes the cursor if there is some.
    ///
    /// It runs again after every sleep, so a lease granted meanwhile is revoked too.
    pub(super) fn claim_room(
        &mut self,
        wanted: usize,
        cause: u32,
        partial: bool,
    ) -> Step<Result<Room>> {
        if self.side(Direction::Send).busy {
            return Step::Busy;
        }
        let least = wanted.min(ATOMIC_WRITE);
        if !self.outcome.write_ended()
            && (self.grow_send_buffer(wanted) || self.send_room() >= least)
        {
            self.revoke(Direction::Send, cause);
        }
        if self.outcome.write_ended() {
            Step::Ready(self.ended_write(partial))
        } else if self.send_room() >= least {
            Step::Ready(
                self.spans
                    .reserve()
                    .map(|()| Room::Bytes(wanted.min(self.send_room()))),
            )
        } else {
            self.wants_space = true;
            Step::Pending
        }
    }

    /// Adds a span, for which [`Self::claim_room`] has made room.
    pub(super) fn append(&mut self, source: Source, length: usize) -> Result<usize> {
        if length > 0 {
            self.spans
                .push(source, self.session.outbound().written(), length as u64)?;
            self.written(length as u64);
        }
        Ok(length)
    }

    /// Claims the unread bytes once there are `least`, or the stream has ended.
    fn claim_bytes(
        &mut self,
        least: u64,
        cause: u32,
        partial: bool,
    ) -> Step<Result<Option<Unread>>> {
        if self.side(Direction::Receive).busy {
            return Step::Busy;
        }
        let enough = |engine: &Self| {
            let least = if engine.outcome.read_ended() {
                1
            } else {
                least
            };
            engine.session.inbound().unread() >= least
        };
        if enough(self) {
            self.revoke(Direction::Receive, cause);
        }
        if enough(self) {
            self.side(Direction::Receive).busy = true;
            let (pages, inbound) = (self.receive_ring.pages().clone(), self.session.inbound());
            Step::Ready(Ok(Some((
                pages,
                inbound.consumed(),
                inbound.unread() as usize,
            ))))
        } else if !self.outcome.read_ended() {
            Step::Pending
        } else if partial {
            Step::Ready(Err(EAGAIN))
        } else {
            Step::Ready(self.outcome.read_end().map(|()| None).map_err(Error::from))
        }
    }

    fn unclaim(&mut self, direction: Direction) {
        self.side(direction).busy = false;
        self.due.progress = true;
    }
}

/// Calls `piece` with the bytes done so far until there are `length`, as a socket's write loops.
///
/// An error is reported, and `EPIPE` raises its signal, only if no byte has moved.
pub(super) fn write_all(
    length: usize,
    flags: u32,
    mut policy: WaitPolicy,
    mut piece: impl FnMut(usize, WaitPolicy) -> Result<usize>,
) -> Result<usize> {
    let mut done = 0;
    loop {
        match piece(done, policy) {
            Ok(more) => done += more,
            Err(_) if done > 0 => return Ok(done),
            Err(error) => {
                if error == EPIPE && flags & message::NOSIGNAL == 0 {
                    task::raise_sigpipe();
                }
                return Err(error);
            }
        }
        if done >= length {
            return Ok(done);
        }
        policy.partial = true;
    }
}

impl Stream {
    /// `flags` are those of `send`.
    pub(crate) fn send(
        self: &Arc<Self>,
        from: &mut IovIterSource<'_>,
        flags: u32,
        policy: WaitPolicy,
    ) -> Result<usize> {
        use message::{DONTWAIT, EOR, MORE, NOSIGNAL, WAITALL};
        if flags & !(DONTWAIT | NOSIGNAL | MORE | EOR | WAITALL) != 0 {
            return Err(EOPNOTSUPP);
        }
        write_all(from.len(), flags, policy, |_, policy| {
            self.send_some(from, flags & MORE != 0, policy)
        })
    }

    fn send_some(
        self: &Arc<Self>,
        from: &mut IovIterSource<'_>,
        more: bool,
        policy: WaitPolicy,
    ) -> Result<usize> {
        let wanted = from.len();
        if wanted == 0 {
            return self
                .engine
                .lock()
                .outcome
                .write_nothing()
                .map(|()| 0)
                .map_err(Error::from);
        }
        let claim = self.wait(Direction::Send, policy, |engine| {
            let room = engine.claim_room(wanted, uapi::RDMAFD_CAUSE_WRITE, policy.partial);
            room.and_then(|room| {
                let Room::Bytes(length) = room else {
                    return Ok(None);
                };
                let pages = engine.kernel_ring()?.pages().clone();
                engine.side(Direction::Send).busy = true;
                Ok(Some((pages, engine.session.outbound().written(), length)))
            })
        })??;
        let Some((pages, offset, length)) = claim else {
            return Ok(wanted);
        };

        let copied = pages.fill(offset as usize, length, from);
        self.with(|engine| {
            engine.unclaim(Direction::Send);
            // Another thread may have shut the stream down meanwhile, and nothing follows FIN.
            if engine.outcome.write_ended() {
                return engine.ended_write(policy.partial).map(|_| wanted);
            }
            if copied < length.min(ATOMIC_WRITE) {
                return Err(EFAULT);
            }
            let ring = engine.kernel_ring()?;
            engine.append(Source::Ring(Loan::new(ring)), copied)?;
            engine.copied_bytes += copied as u64;
            let small = engine.session.outbound().pending() <= ATOMIC_WRITE as u64;
            if small && (engine.headers.written() || more) {
                engine.due.later_run = true;
            } else {
                engine.service();
            }
            Ok(copied)
        })
    }

    /// Sends a pipe's pages without copying them.
    pub(crate) fn splice(
        self: &Arc<Self>,
        splice: &mut Splice<'_>,
        mut policy: WaitPolicy,
    ) -> Result<usize> {
        let had_header = self.engine.lock().headers.spliced();
        let result = splice.for_each(|bytes, more| {
            let taken = write_all(0, 0, policy, |_, policy| {
                self.wait(Direction::Send, policy, |engine| {
                    let room =
                        engine.claim_room(bytes.len(), uapi::RDMAFD_CAUSE_SPLICE, policy.partial);
                    room.and_then(|room| {
                        let Room::Bytes(length) = room else {
                            return Ok(bytes.len());
                        };
                        let device = engine.queue_pair.as_ref().ok_or(EPIPE)?.device();
                        let mapped = DmaBytes::new(device, bytes, length)?;
                        engine.append(Source::Pipe(Loan::new(mapped)), length)?;
                        if !more {
                            engine.service();
                        }
                        Ok(length)
                    })
                })?
            });
            policy.partial = true;
            taken
        });
        self.with(|engine| {
            if had_header {
                self.run_for_worker(engine);
            } else {
                self.catch_up(engine);
            }
        });
        result
    }

    /// `flags` are those of `recv`. `cause` is what to call the migration.
    pub(crate) fn receive(
        self: &Arc<Self>,
        to: &mut IovIterDest<'_>,
        flags: u32,
        cause: u32,
        mut policy: WaitPolicy,
    ) -> Result<usize> {
        use message::{DONTWAIT, NOSIGNAL, PEEK, TRUNC, WAITALL};
        if flags & !(DONTWAIT | NOSIGNAL | PEEK | TRUNC | WAITALL) != 0 {
            return Err(EOPNOTSUPP);
        }
        let (length, mut done) = (to.len(), 0);
        let mut target = length.min(1);
        while done < target {
            let claim = self.wait(Direction::Receive, policy, |engine| {
                if !policy.nonblocking {
                    let lowat = engine.options.receive_lowat as usize;
                    target = if flags & WAITALL != 0 {
                        length
                    } else {
                        length.min(lowat)
                    };
                }
                // A peek leaves the bytes where they are, so it waits for all at once.
                let least = engine.read_threshold(if flags & PEEK != 0 { target } else { 1 });
                engine.claim_bytes(least, cause, policy.partial)
            });
            let (pages, offset, unread) = match claim.and_then(|claim| claim) {
                Ok(Some(claim)) => claim,
                Ok(None) => break,
                Err(_) if done > 0 => break,
                Err(error) => return Err(error),
            };

            let wanted = unread.min(length - done);
            let copied = if flags & TRUNC != 0 {
                wanted
            } else {
                pages.drain(offset as usize, wanted, to)
            };
            self.with(|engine| {
                engine.unclaim(Direction::Receive);
                if flags & PEEK == 0 {
                    engine.consumed(copied as u64);
                    engine.copied_bytes += copied as u64;
                }
                engine.service();
            });
            done += copied;
            if done == 0 {
                return Err(EFAULT);
            }
            if copied < wanted || flags & PEEK != 0 {
                break;
            }
            policy.partial = true;
        }
        Ok(done)
    }

    /// `FIONREAD`.
    pub(crate) fn unread(self: &Arc<Self>) -> u64 {
        self.with(|engine| {
            self.catch_up(engine);
            engine.session.inbound().unread()
        })
    }

    /// `SIOCOUTQ`, and `SIOCOUTQNSD`.
    pub(crate) fn unsent(self: &Arc<Self>) -> (u64, u64) {
        self.with(|engine| {
            engine.service();
            if engine.stopped {
                return (0, 0);
            }
            let undelivered = engine.session.outbound().written() - engine.session.delivered();
            // The caller may be waiting for zero, which takes a completion.
            if undelivered > 0 {
                engine.session.flush();
                engine.service();
            }
            (undelivered, engine.session.outbound().pending())
        })
    }
}
