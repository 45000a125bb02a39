// SPDX-License-Identifier: MIT OR Apache-2.0

//! The sending direction: who may write, how much, and where the bytes are until they have left.

mod buffer;
pub mod congestion;
pub mod cork;
pub mod frames;
pub mod pacer;
pub mod registered;
pub mod spans;

use super::{
    actions::Step,
    context::Context,
    fast_path::{
        cursor::{Cursor, Moved, Revocation},
        kicks::Kicks,
    },
    lifecycle::change::Change,
    platform::{Expense, Holder, Mapped, Pages, Platform},
    sizing,
    timing::laps::Laps,
};
use crate::protocol::{
    direction::Direction,
    errno::{EAGAIN, EBUSY, EFAULT, EPIPE, ESTALE},
    failure::Failure,
    link::{
        link_message::Position,
        verbs::{Mapped as _, Pages as _},
    },
    options::Options,
    outcome::Write,
    uapi, Result,
};
use congestion::Window;
use core::time::Duration;
use cork::Cork;
use frames::Frames;
use pacer::Pacer;
use spans::{Source, Spans};

/// A write of up to this many bytes joins the stream whole.
pub const ATOMIC_WRITE: usize = 4096;

/// What a write may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// Add this many bytes, and no fewer than [`ATOMIC_WRITE`] unless that is all of them.
    Bytes(usize),
    /// Count this many bytes as written, and add nothing.
    Discard(usize),
}

/// The sending direction.
pub struct Sender<P: Platform> {
    cursor: Cursor<P>,
    spans: Spans<P>,
    /// The size of the send buffer: the bytes that may be written and not released, on either path.
    size: usize,
    /// It pays for `kernel_ring`, or for the pages of pipes.
    _charge: P::Charge,
    /// When the quota refused a larger buffer. None is promised until the stream has been idle since.
    denied_at: Option<Duration>,
    /// Where writes on the kernel path go. They never use a holder's ring, into which a holder
    /// that has been revoked may still be copying.
    kernel_ring: Option<Mapped<P>>,
    /// The ring that the lease covers.
    leased_ring: Option<Mapped<P>>,
    /// A writer has found no room, and is owed a wake-up when there is.
    wants_space: bool,

    laps: Laps,
    kicks: Kicks,
    frames: Frames,
    pacer: Pacer,
    window: Option<Window>,
    cork: Cork,
    /// The window, the pacer or the cork may hold bytes back. Most streams test only this.
    throttled: bool,
    /// The offset before which no span is kept.
    released: u64,
}

impl<P: Platform> Sender<P> {
    /// An empty direction with the smallest buffer.
    pub fn new(platform: &P) -> Result<Self> {
        let size = sizing::first_send_size::<P>();
        Ok(Self {
            cursor: Cursor::new(Direction::Send, platform.now()),
            spans: Spans::default(),
            size,
            _charge: platform.charge(Expense::Basic(size))?,
            denied_at: None,
            kernel_ring: None,
            leased_ring: None,
            wants_space: false,

            laps: Laps::default(),
            kicks: Kicks::default(),
            frames: Frames::default(),
            pacer: Pacer::default(),
            window: None,
            cork: Cork::default(),
            throttled: true,
            released: 0,
        })
    }

    /// Who moves the cursor.
    pub fn cursor(&self) -> &Cursor<P> {
        &self.cursor
    }

    /// The size of the send buffer.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes that have been written and are not released.
    pub fn spans(&mut self) -> &mut Spans<P> {
        &mut self.spans
    }

    /// Who harvests a write that comes without a kick.
    pub fn kicks(&mut self) -> &mut Kicks {
        &mut self.kicks
    }

    /// What holds bytes back for a pacing rate.
    pub fn pacer(&mut self) -> &mut Pacer {
        &mut self.pacer
    }

    /// What holds bytes back for `RDMAFD_OPT_CORK` and `MSG_MORE`.
    pub fn cork(&mut self) -> &mut Cork {
        &mut self.cork
    }

    /// Follows a change from the `old` options.
    pub fn options_changed(&mut self, cx: &mut Context<P>, old: &Options) {
        self.throttled = true;
        if cx.options().cork != old.cork {
            // What the holder has committed so far was written under the old option.
            self.harvest(cx);
            let written = cx.session().outbound().written();
            if old.cork {
                self.cork.push(written);
            } else {
                self.cork.start_at(written);
            }
        }
    }

    /// The bytes from the offset `start` on were written with `MSG_MORE`.
    pub fn expect_more(&mut self, cx: &Context<P>, start: u64) {
        if !cx.options().cork {
            self.cork.start_at(start);
        }
        self.cork.expect_more(cx.session().outbound().written());
        self.throttled = true;
    }

    /// A holder's write with `MSG_MORE` has ended at a position, given as `RDMAFD_KICK_MORE` has it.
    pub fn kick_with_more(&mut self, cx: &mut Context<P>, position: u32) {
        let start = cx.session().outbound().written();
        self.harvest(cx);
        // Another thread may have written since, without that flag.
        if cx.session().outbound().written() as u32 | uapi::RDMAFD_KICK_MORE == position {
            self.expect_more(cx, start);
        }
    }

    /// Sends what the cork holds, since something waits for those bytes.
    pub fn push(&mut self, cx: &mut Context<P>) {
        if self.cork.is_holding() {
            cx.request_service();
        }
        self.cork.push(cx.session().outbound().written());
    }

    /// The offset up to which bytes may be posted now.
    #[inline(always)]
    pub fn post_limit(&mut self, cx: &mut Context<P>) -> u64 {
        if self.throttled {
            self.throttle(cx)
        } else {
            u64::MAX
        }
    }

    #[cold]
    fn throttle(&mut self, cx: &mut Context<P>) -> u64 {
        let (corked, rate) = (cx.options().cork, cx.options().pacing_rate);
        let (outbound, now) = (cx.session().outbound(), cx.platform().now());
        // Nothing can join the held bytes if the stream has ended or its writer has no room.
        if self.wants_space || cx.outcome().write_ended() || cx.session().is_ending() {
            self.cork.push(outbound.written());
        }
        let mut limit = self
            .cork
            .limit(corked, outbound.written(), now)
            .min(self.window_end(cx));
        if let Some(rate) = rate {
            limit = limit.min(self.pacer.release(rate, outbound, now));
        }
        cx.actions().housekeeping |=
            self.pacer.take_timer_request() | self.cork.take_timer_request();
        self.throttled =
            corked || self.cork.is_holding() || rate.is_some() || self.window.is_some();
        limit
    }

    fn window_end(&mut self, cx: &Context<P>) -> u64 {
        let size = self
            .window
            .as_mut()
            .and_then(|window| window.size(cx.platform().now()));
        self.window.take_if(|_| size.is_none());
        size.map_or(u64::MAX, |size| cx.session().outbound().completed() + size)
    }

    // The fast path.

    /// Leases the cursor to `holder`, whose own ring is kept in `ring`, and fills in `request`.
    pub fn grant(
        &mut self,
        cx: &mut Context<P>,
        holder: &P::Holder,
        ring: &mut Option<Mapped<P>>,
        request: &mut uapi::rdmafd_lease,
    ) -> Result {
        self.cursor.check_free_for(holder.id())?;
        // A lane has no place for this option, so only the kernel path can honour it.
        if cx.options().unsent_lowat.is_some() {
            return Err(EBUSY);
        }
        self.revoke(cx, Revocation::Silent);
        if cx.outcome().write_ended() {
            return Err(EPIPE);
        }
        let is_direct = request.flags & uapi::RDMAFD_LEASE_DIRECT != 0;
        self.set_direct_holder(cx, is_direct.then_some(holder.id()));
        self.spans.make_room()?;
        // A holder's ring pays for itself, because it may outlast the stream.
        let expense = sizing::expense(self.size, sizing::first_send_size::<P>());
        let ring = Self::fitting_ring(self.size, cx, ring, expense)?;
        holder.show(Direction::Send, Some(ring.pages()));
        self.leased_ring = Some(ring.clone());
        request.offset = cx.session().outbound().written();
        request.epoch = self.cursor.grant(holder, request.offset).get();
        request.ring_size = self.size as u32;
        cx.request_service();
        Ok(())
    }

    /// Takes in what the holder has committed.
    #[inline(always)]
    pub fn harvest(&mut self, cx: &mut Context<P>) {
        if self.cursor.has_moved() {
            let moved = self.cursor.harvest();
            self.commit(cx, moved);
        }
    }

    /// Takes the cursor back from its holder, if it has one.
    #[inline(always)]
    pub fn revoke(&mut self, cx: &mut Context<P>, why: Revocation) {
        if let Some(moved) = self.cursor.end_lease(why) {
            if let Revocation::Migration(cause) = why {
                cx.report(Change::Migrated(Direction::Send, cause));
            }
            self.commit(cx, moved);
            self.leased_ring = None;
            cx.actions().wake_callers = true;
        }
    }

    #[inline(always)]
    fn commit(&mut self, cx: &mut Context<P>, moved: Moved) {
        match (moved, &self.leased_ring) {
            (Err(_), _) => cx.fail(Failure::ControlPage),
            (Ok(0), _) | (_, None) => {}
            (Ok(length), Some(ring)) => {
                // The grant made room for this span.
                let offset = cx.session().outbound().written();
                match self.spans.push_ring(ring, offset, length.into()) {
                    Ok(()) => self.written(cx, length.into()),
                    Err(error) => cx.fail(Failure::Local(error)),
                }
                if self.has_direct_holder() {
                    self.count_direct_write(cx, length);
                }
            }
        }
    }

    /// Wakes a writer that has room again, and tells the holder how far it may go. Returns true if
    /// the holder needs harvesting again.
    #[inline(always)]
    pub fn publish(&mut self, cx: &mut Context<P>) -> bool {
        if self.wants_space && self.is_writable(cx) && !cx.has_moved(Direction::Send) {
            self.wants_space = false;
            cx.actions().writable = true;
            cx.actions().wake_callers = true;
        }
        if self.has_direct_holder() {
            self.publish_frames(cx);
        }
        let (session, size) = (cx.session(), self.size as u64);
        let has_passed = self.cursor.publish(|| {
            // With half of the buffer on its way, the device has work until the next completion.
            let saturated = 2 * Self::unfinished(cx) >= self.size
                && session.queue().expects_completion()
                && session.is_waiting();
            let slack = if saturated {
                size
            } else {
                self.kicks.slack(cx.options())
            };
            (session.released() + size, session.pump_at() + slack)
        });
        has_passed && !self.is_framed(cx)
    }

    /// What a holder with a lease and `bytes` left to write is to do: an `enum rdmafd_wait_result`.
    pub fn wait_on_lane(&mut self, cx: &mut Context<P>, bytes: usize) -> Step<u32> {
        // Bytes that have left in frames take room too.
        self.harvest(cx);
        if self.grow(cx, bytes) {
            Step::Ready(Ok(uapi::RDMAFD_WAIT_RESIZED))
        } else if self.space(cx) >= bytes.min(ATOMIC_WRITE) {
            Step::Ready(Ok(uapi::RDMAFD_WAIT_READY))
        } else {
            self.wait_for_space(cx);
            Step::Pending
        }
    }

    // The kernel path.

    /// The result of a write to a stream that has ended. One that has moved bytes just stops.
    ///
    /// As in TCP, no more of the `wanted` bytes seem to leave than the buffer could have held.
    fn refuse(cx: &mut Context<P>, wanted: usize, partial: bool) -> Result<Room> {
        if partial || cx.outcome_mut().write()? == Write::Queue {
            return Err(EAGAIN);
        }
        cx.actions().wake_all = true;
        Ok(Room::Discard(wanted.min(cx.options().send_ring as usize)))
    }

    /// Makes room for a write of `wanted` bytes, and revokes the lease for `cause` if there is some.
    ///
    /// It runs again after every sleep, so a lease granted meanwhile is revoked too.
    #[inline(always)]
    pub fn make_room(
        &mut self,
        cx: &mut Context<P>,
        wanted: usize,
        cause: u32,
        partial: bool,
    ) -> Step<Room> {
        if self.cursor.is_claimed() {
            return Step::Busy;
        } else if cx.has_moved(Direction::Send) {
            return Step::Ready(Err(ESTALE));
        }
        let (least, allowed) = (
            wanted.min(ATOMIC_WRITE),
            wanted.min(Self::room_below_lowat(cx)),
        );
        if !cx.outcome().write_ended() && (self.grow(cx, allowed) || self.room(cx) >= least) {
            self.revoke(cx, Revocation::Migration(cause));
        }
        let room = self.room(cx).min(Self::room_below_lowat(cx));
        if cx.outcome().write_ended() {
            Step::Ready(Self::refuse(cx, wanted, partial))
        } else if room >= least {
            Step::Ready(
                self.spans
                    .make_room()
                    .map(|()| Room::Bytes(allowed.min(room))),
            )
        } else {
            self.wait_for_space(cx);
            Step::Pending
        }
    }

    /// Adds bytes that need no copy, for which [`Self::make_room`] has just made room.
    pub fn append(&mut self, cx: &mut Context<P>, source: Source<P>, length: usize) -> Result {
        if length > 0 {
            self.spans
                .push(source, cx.session().outbound().written(), length as u64)?;
            self.written(cx, length as u64);
        }
        Ok(())
    }

    /// Claims the cursor just after [`Self::make_room`], and returns the ring and the offset to
    /// copy to. [`Self::end_copy`] must follow.
    #[inline(always)]
    pub fn begin_copy(&mut self, cx: &Context<P>) -> Result<(Pages<P>, u64)> {
        // The buffer's own charge pays for this ring.
        let ring = Self::fitting_ring(self.size, cx, &mut self.kernel_ring, Expense::Basic(0))?;
        self.cursor.claim();
        Ok((ring.pages().clone(), cx.session().outbound().written()))
    }

    /// Adds the bytes that were `copied`, out of the `room` that there was.
    #[inline(always)]
    pub fn end_copy(
        &mut self,
        cx: &mut Context<P>,
        room: usize,
        copied: usize,
        partial: bool,
    ) -> Result<Room> {
        self.cursor.unclaim();
        cx.actions().wake_callers = true;
        // Another thread may have shut the stream down meanwhile, and nothing follows FIN.
        if cx.outcome().write_ended() {
            return Self::refuse(cx, room, partial);
        }
        if copied < room.min(ATOMIC_WRITE) {
            return Err(EFAULT);
        }
        let (ring, offset) = (
            self.kernel_ring.as_ref().ok_or(EPIPE)?,
            cx.session().outbound().written(),
        );
        self.spans.push_ring(ring, offset, copied as u64)?;
        self.written(cx, copied as u64);
        Ok(Room::Bytes(copied))
    }

    // Both paths.

    /// Adds bytes to the stream, whose span has been queued.
    #[inline(always)]
    fn written(&mut self, cx: &mut Context<P>, length: u64) {
        // The time since progress counts from when there was something to send.
        if cx.session().delivered() == cx.session().outbound().written() {
            self.cursor.progress(cx.platform().now());
        }
        cx.session_mut().write(length);
        cx.request_timers();
    }

    /// Lets go of the bytes that a completion or a receipt has just released.
    #[inline(always)]
    pub fn release(&mut self, cx: &Context<P>) {
        if cx.session().released() > self.released {
            self.released = cx.session().released();
            self.cursor.progress(cx.platform().now());
            self.spans.release(self.released);
            self.laps
                .pass(self.released, self.size, cx.round_trip(), cx.platform());
        }
    }

    /// Asks the peer for a receipt if a writer waits for nothing else, and returns whether it did.
    #[inline(always)]
    pub fn ask_if_blocked(&self, cx: &mut Context<P>) -> bool {
        let asks = self.wants_space && cx.session().lacks_receipt() && !self.is_writable(cx);
        if asks {
            cx.session_mut().ping();
        }
        asks
    }

    /// Goes back to where the `peer` is, on a new link. Returns false if that ends the stream.
    pub fn rewind(&mut self, cx: &mut Context<P>, peer: Position) -> bool {
        let outbound = cx.session().outbound();
        let in_flight = outbound.sent() - outbound.completed();
        self.window = Window::after_loss(in_flight, cx.platform().now()).or(self.window);
        self.throttled = true;
        let resumed = cx.session_mut().resume(peer);
        self.release(cx);
        resumed.map_err(|_| cx.fail(Failure::Protocol)).is_ok()
    }

    /// Its own rings, and the memory of its spans.
    pub fn mapped(&mut self) -> (impl Iterator<Item = &mut Mapped<P>>, &mut Spans<P>) {
        (
            self.kernel_ring.iter_mut().chain(&mut self.leased_ring),
            &mut self.spans,
        )
    }

    /// Lets go of all its memory, once the queue pair is gone and nothing more will be sent.
    pub fn forget(&mut self, cx: &mut Context<P>) {
        self.revoke(cx, Revocation::Silent);
        (self.spans, self.kernel_ring, self.leased_ring) = (Spans::default(), None, None);
    }

    /// The memory of its own ring.
    pub fn memory(&self) -> usize {
        self.kernel_ring
            .as_ref()
            .map_or(0, |ring| ring.pages().size())
    }

    /// Describes this direction.
    pub fn describe(&self, cx: &Context<P>, status: &mut uapi::rdmafd_direction_status) {
        let (session, outbound) = (cx.session(), cx.session().outbound());
        status.direct = self.direct_state();
        self.cursor
            .describe(outbound.written(), cx.platform().now(), status);
        status.wire = outbound.sent();
        status.acknowledged = session.delivered();
        status.credit = outbound.credit() as u32;
        status.ring_size = self.size as u32;
        status.shut = cx.outcome().write_ended().into();
        if cx.state().has_stopped() {
            return;
        }
        let awaited = session.queue().expects_completion() || session.awaits_receipt();
        if awaited || status.acknowledged < status.wire {
            status.in_flight = session.queue().outstanding() as u32;
        }
        if awaited {
            status.waiting = uapi::RDMAFD_WAITING_NETWORK;
        } else if outbound.pending() > 0 {
            status.waiting = uapi::RDMAFD_WAITING_CREDIT;
        }
    }
}
