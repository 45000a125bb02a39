// SPDX-License-Identifier: MIT OR Apache-2.0

//! The receiving direction: who may read, when there is enough to, and which ring the peer writes.

use super::{
    actions::Step,
    change::Change,
    context::Context,
    cursor::{Cursor, Moved, Revocation},
    holders::Holders,
    platform::{Expense, Holder, Pages, Platform, Region},
    sizing,
    state::State,
    urgent::{Readable, Urgent},
};
use crate::protocol::{
    direction::Direction,
    errno::{Error, EAGAIN, EBUSY, EINVAL, EPIPE, ESTALE},
    failure::Failure,
    link::verbs::{Pages as _, Region as _},
    options::Options,
    uapi,
    wire::Ring,
    Result,
};
use core::{mem::replace, time::Duration};

/// A ring on its way to replacing the current one.
enum Replacement<P: Platform> {
    None,
    /// A worker is to allocate and register one of this size.
    Wanted(usize),
    /// The peer has been, or is about to be, told of it.
    Offered(Region<P>),
}

/// Work on regions, which can take a card milliseconds, and so is done with the engine unlocked.
pub struct RegionWork<P: Platform> {
    /// A region that is no longer in use. Drop it.
    pub retired: Option<Region<P>>,
    /// The size and the charge of a ring to register, or the error, to pass to [`Receiver::offer`].
    pub wanted: Option<Result<(usize, P::Charge)>>,
}

/// Bytes that a call on the kernel path may copy.
pub struct Unread<P: Platform> {
    /// The ring that holds them.
    pub ring: Pages<P>,
    /// The stream offset of the first.
    pub offset: u64,
    /// How many there are.
    pub length: usize,
}

/// What a call on the kernel path is waiting for.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    /// The fewest bytes that will do while more can come; at least 1.
    pub least: usize,
    /// It leaves the bytes where they are.
    pub peek: bool,
    /// It has no buffer, and only asks whether there are bytes.
    pub empty: bool,
    /// The `enum rdmafd_cause` of the migration that it makes.
    pub cause: u32,
    /// It has moved bytes already.
    pub partial: bool,
}

/// The receiving direction.
pub struct Receiver<P: Platform> {
    cursor: Cursor<P>,
    /// The ring that the peer writes. It outlasts the link, until it has been read.
    ring: Pages<P>,
    region: Option<Region<P>>,
    /// The largest ring that the link's device can register.
    device_limit: usize,
    replacement: Replacement<P>,
    retired: Option<Region<P>>,
    /// When a larger ring could not be had. None is asked for until the stream has been idle since.
    denied_at: Option<Duration>,
    /// The most bytes that a peek has waited for.
    awaited: usize,
    /// How many unread bytes the next peek skips, if the application has asked for that.
    peek_offset: Option<u32>,
    urgent: Urgent,
    /// The next byte was urgent, and is to be dropped once the cursor is free.
    drop_next: bool,
}

impl<P: Platform> Receiver<P> {
    /// An empty direction with its first ring.
    pub fn new(platform: &P, options: &Options) -> Result<Self> {
        let size = sizing::first_receive_size::<P>(options);
        Ok(Self {
            cursor: Cursor::new(Direction::Receive, platform.now()),
            ring: platform.allocate(size, platform.charge(Expense::Basic(size))?)?,
            region: None,
            device_limit: 0,
            replacement: Replacement::None,
            retired: None,
            denied_at: None,
            awaited: 0,
            peek_offset: options.peek_offset,
            urgent: Urgent::default(),
            drop_next: false,
        })
    }

    /// Who moves the cursor.
    pub fn cursor(&self) -> &Cursor<P> {
        &self.cursor
    }

    // The ring.

    /// The ring that the peer writes.
    pub fn ring(&self) -> &Pages<P> {
        &self.ring
    }

    /// Takes the region that a new link has made of [`Self::ring`].
    pub fn set_region(&mut self, region: Region<P>, device_limit: usize) {
        (self.region, self.device_limit) = (Some(region), device_limit);
    }

    /// The region that the next registration is of.
    pub fn newest_region(&mut self) -> Option<&mut Region<P>> {
        match &mut self.replacement {
            Replacement::Offered(region) => Some(region),
            _ => self.region.as_mut(),
        }
    }

    /// Has the session tell the peer of the newest region.
    pub fn offer_newest(&mut self, cx: &mut Context<P>) {
        let region = self.newest_region().ok_or(EPIPE);
        let ring =
            |region: &mut Region<P>| Ring::new(0, region.key(), region.pages().size() as u32);
        match region.and_then(|region| ring(region).map_err(|_| EINVAL)) {
            Ok(ring) => cx.session_mut().offer(ring),
            Err(error) => cx.fail(Failure::Local(error)),
        }
    }

    fn may_replace(&self, cx: &Context<P>) -> bool {
        let may_offer = cx.session().inbound().can_offer() && cx.state() == State::Open;
        may_offer && matches!(self.replacement, Replacement::None)
    }

    /// The size that the ring would grow to if the peer ran out of credit.
    fn larger_size(&self, cx: &Context<P>) -> Option<usize> {
        let awaited = self.awaited.max(cx.options().receive_lowat as usize);
        let reader_has_moved = cx.session().inbound().reader_has_moved();
        let limit = sizing::receive_limit(cx.options(), reader_has_moved, awaited);
        sizing::larger_receive_size(self.ring.size(), limit.min(self.device_limit))
            .filter(|_| self.denied_at.is_none())
    }

    fn request_ring(&mut self, cx: &mut Context<P>, size: usize) {
        self.replacement = Replacement::Wanted(size);
        cx.actions().housekeeping = true;
    }

    /// Asks for a larger ring if this one is what holds the peer back.
    #[inline(always)]
    pub fn grow_if_starved(&mut self, cx: &mut Context<P>) {
        if cx.session().inbound().is_peer_starved() && self.may_replace(cx) {
            if let Some(size) = self.larger_size(cx) {
                self.request_ring(cx, size);
            }
        }
    }

    /// Whether [`Self::shrink`] may have something to do.
    pub fn has_grown(&self, cx: &Context<P>) -> bool {
        let large = self.ring.size() > sizing::first_receive_size::<P>(cx.options());
        self.denied_at.is_some() || (large && self.may_replace(cx))
    }

    /// Since when neither bytes have moved nor a ring has been refused.
    pub fn idle_since(&self) -> Duration {
        self.cursor
            .progress_at()
            .max(self.denied_at.unwrap_or_default())
    }

    /// Asks for the smallest ring in place of one that has been idle, if it is empty.
    pub fn shrink(&mut self, cx: &mut Context<P>) {
        self.denied_at = None;
        cx.request_service();
        if cx.session().inbound().unread() == 0 && self.has_grown(cx) {
            self.request_ring(cx, sizing::first_receive_size::<P>(cx.options()));
        }
    }

    /// Asks for the smallest ring of all, for a stream that has been quiet, if this one is empty.
    pub fn rest(&mut self, cx: &mut Context<P>) {
        let size = sizing::smallest::<P>();
        let is_spare = self.ring.size() > size && cx.session().inbound().unread() == 0;
        if is_spare && self.denied_at.is_none() && self.may_replace(cx) {
            self.request_ring(cx, size);
        }
    }

    /// Returns the work for the housekeeping worker, which is the only caller.
    pub fn take_region_work(&mut self, cx: &Context<P>) -> RegionWork<P> {
        let first = sizing::first_receive_size::<P>(cx.options());
        RegionWork {
            retired: self.retired.take(),
            wanted: match self.replacement {
                Replacement::Wanted(size) => {
                    let charge = cx.platform().charge(sizing::expense(size, first));
                    Some(charge.map(|charge| (size, charge)))
                }
                _ => None,
            },
        }
    }

    /// Takes the region that [`RegionWork::wanted`] asked for. Returns it if it has come too late.
    #[must_use]
    pub fn offer(&mut self, cx: &mut Context<P>, made: Result<Region<P>>) -> Option<Region<P>> {
        let was_readable = self.is_readable(cx);
        self.replacement = Replacement::None;
        // The stream may have ended meanwhile, or its options may have changed.
        let most = self.larger_size(cx).unwrap_or(self.ring.size());
        let open = self.may_replace(cx);
        let mut unused = None;
        match made {
            Ok(late) if !open || late.pages().size() > most => unused = Some(late),
            Ok(region) => {
                self.replacement = Replacement::Offered(region);
                self.offer_newest(cx);
            }
            Err(_) => self.denied_at = Some(cx.platform().now()),
        }
        // A reader that waits for more than can come now must take what there is.
        cx.actions().readable |= self.is_readable(cx) && !was_readable;
        cx.actions().wake_callers = true;
        cx.request_service();
        unused
    }

    /// The peer has taken the offer: moves the unread bytes, and has the old key withdrawn.
    pub fn switch(&mut self, cx: &mut Context<P>, holders: &Holders<P>) {
        self.revoke(cx, Revocation::Resize);
        let Replacement::Offered(region) = replace(&mut self.replacement, Replacement::None) else {
            return;
        };
        let inbound = cx.session().inbound();
        let unread = inbound.unread() as usize;
        region
            .pages()
            .copy_from(&self.ring, inbound.consumed() as usize, unread);
        cx.report(Change::Resized(
            Direction::Receive,
            self.ring.size(),
            region.pages().size(),
        ));
        self.ring = region.pages().clone();
        self.retired = self.region.replace(region);
        cx.actions().housekeeping = true;
        // A holder may be looking at unread bytes in place, and keeps the old ring until it asks
        // for the lease again.
        if unread == 0 {
            holders.hide_receive_ring();
        }
    }

    /// Gives up the regions, to be dropped after the queue pair.
    pub fn take_regions(&mut self) -> impl Sized + use<P> {
        let replacement = replace(&mut self.replacement, Replacement::None);
        (self.region.take(), replacement, self.retired.take())
    }

    // Arriving bytes.

    /// Whether the peer can send no more until some of what has come is read.
    fn is_full(&self, cx: &Context<P>) -> bool {
        let inbound = cx.session().inbound();
        match &self.replacement {
            _ if inbound.owes_credit() => false,
            Replacement::None => inbound.credit() == 0 && self.larger_size(cx).is_none(),
            Replacement::Wanted(_) => false,
            Replacement::Offered(region) => {
                inbound.received() - inbound.reported() > region.pages().size() as u64
            }
        }
    }

    /// What a read would return that left out the first `skip` bytes.
    #[inline(always)]
    fn readable(&self, cx: &Context<P>, skip: usize) -> Readable {
        let (inbound, in_line) = (cx.session().inbound(), cx.options().urgent_inline);
        let start = inbound.consumed() + skip as u64;
        self.urgent.readable(start, inbound.received(), in_line)
    }

    /// Whether there are `least` bytes after the first `skip`, or some and no more can come.
    #[inline(always)]
    fn has(&self, cx: &Context<P>, skip: usize, least: usize) -> bool {
        let Readable { length, stops, .. } = self.readable(cx, skip);
        length >= least || (length > 0 && (stops || cx.outcome().read_ended() || self.is_full(cx)))
    }

    /// Whether there are as many bytes as the low-water mark asks for.
    pub fn is_readable(&self, cx: &Context<P>) -> bool {
        self.has(cx, 0, cx.options().receive_lowat as usize)
    }

    /// Accounts for `length` bytes that the peer has written at `offset`.
    pub fn arrived(&mut self, cx: &mut Context<P>, offset: u64, length: u64) {
        self.cursor.progress(cx.platform().now());
        if let Some(region) = &self.region {
            region.sync_for_cpu(offset as usize, length as usize);
        }
        cx.actions().readable |= self.is_readable(cx);
        if let Some(mark) = self.urgent.mark() {
            cx.actions().urgent |= (offset..offset + length).contains(&mark);
        }
    }

    /// Takes bytes out of the ring.
    fn consumed(&mut self, cx: &mut Context<P>, length: u32) {
        if let Some(region) = &self.region {
            region.sync_for_device(cx.session().inbound().consumed() as usize, length as usize);
        }
        cx.session_mut().consume(length.into());
        self.urgent.pass(cx.session().inbound().consumed());
        self.drop_next &= length == 0;
        self.cursor.progress(cx.platform().now());
        self.peek_offset = self.peek_offset.map(|offset| offset.saturating_sub(length));
    }

    // Urgent data.

    /// The peer says that the byte at `offset` is urgent.
    pub fn set_mark(&mut self, cx: &mut Context<P>, offset: u64) {
        if self.urgent.is_new(offset) {
            self.revoke(cx, Revocation::Migration(uapi::RDMAFD_CAUSE_REQUEST));
            self.pass_urgent_byte(cx);
            self.urgent.set(offset);
            cx.actions().signal_urgent = true;
            cx.actions().readable |= self.is_readable(cx);
        }
    }

    /// Drops the urgent byte if it is the next, and is not to be read in line.
    fn pass_urgent_byte(&mut self, cx: &mut Context<P>) {
        let arrived = cx.session().inbound().unread() > 0;
        self.drop_next |= self.is_at_mark(cx) && arrived && !cx.options().urgent_inline;
        self.drop_if_due(cx);
    }

    #[inline(always)]
    fn drop_if_due(&mut self, cx: &mut Context<P>) {
        if self.drop_next && !self.cursor.is_claimed() {
            self.consumed(cx, 1);
            cx.request_service();
        }
    }

    /// `SIOCATMARK`.
    pub fn is_at_mark(&self, cx: &Context<P>) -> bool {
        self.urgent.mark() == Some(cx.session().inbound().consumed())
    }

    /// Whether the urgent byte has come, and `MSG_OOB` has not read it.
    pub fn has_urgent_byte(&self, cx: &Context<P>) -> bool {
        let received = cx.session().inbound().received();
        self.urgent.untaken().is_some_and(|mark| mark < received)
    }

    /// `FIONREAD`, which counts only as far as an urgent byte that is not in line.
    pub fn queued(&self, cx: &Context<P>) -> u64 {
        let inbound = cx.session().inbound();
        let mark = self.urgent.mark().filter(|_| !cx.options().urgent_inline);
        let end = mark.unwrap_or(u64::MAX).min(inbound.received());
        end.saturating_sub(inbound.consumed())
    }

    /// Claims the cursor, so that the urgent byte stays while it is copied, or returns `None` if
    /// the stream has ended without it. [`Self::end_urgent_copy`] must follow a claim.
    pub fn begin_urgent_copy(&mut self, cx: &Context<P>) -> Step<Option<Unread<P>>> {
        if self.cursor.is_claimed() {
            return Step::Busy;
        }
        Step::Ready(
            match self
                .urgent
                .untaken()
                .filter(|_| !cx.options().urgent_inline)
            {
                None => Err(EINVAL),
                Some(offset) if self.has_urgent_byte(cx) => {
                    self.cursor.claim();
                    let (ring, length) = (self.ring.clone(), 1);
                    Ok(Some(Unread {
                        ring,
                        offset,
                        length,
                    }))
                }
                Some(_) if cx.outcome().read_ended() => Ok(None),
                Some(_) => Err(EAGAIN),
            },
        )
    }

    /// Ends the copy of the byte at `offset`, which a `peek` leaves to be read again.
    pub fn end_urgent_copy(&mut self, cx: &mut Context<P>, offset: u64, peek: bool) {
        self.cursor.unclaim();
        cx.actions().wake_callers = true;
        if !peek {
            self.urgent.take(offset);
        }
        self.drop_if_due(cx);
    }

    // The fast path.

    /// Leases the cursor to `holder`, and fills in `request`.
    pub fn grant(
        &mut self,
        cx: &mut Context<P>,
        holder: &P::Holder,
        request: &mut uapi::rdmafd_lease,
    ) -> Result {
        self.cursor.check_free_for(holder.id())?;
        // A lane has no place for these, so only the kernel path can honour them.
        if cx.options().receive_lowat > 1
            || self.peek_offset.is_some()
            || self.urgent.mark().is_some()
        {
            return Err(EBUSY);
        }
        self.revoke(cx, Revocation::Silent);
        holder.show(Direction::Receive, Some(&self.ring));
        request.offset = cx.session().inbound().consumed();
        request.epoch = self.cursor.grant(holder, request.offset).get();
        request.ring_size = self.ring.size() as u32;
        cx.request_service();
        Ok(())
    }

    /// Takes in what the holder has read.
    #[inline(always)]
    pub fn harvest(&mut self, cx: &mut Context<P>) {
        let moved = self.cursor.harvest();
        self.commit(cx, moved);
    }

    /// Takes the cursor back from its holder, if it has one.
    #[inline(always)]
    pub fn revoke(&mut self, cx: &mut Context<P>, why: Revocation) {
        if let Some(moved) = self.cursor.end_lease(why) {
            if let Revocation::Migration(cause) = why {
                cx.report(Change::Migrated(Direction::Receive, cause));
            }
            self.commit(cx, moved);
            cx.actions().wake_callers = true;
        }
    }

    #[inline(always)]
    fn commit(&mut self, cx: &mut Context<P>, moved: Moved) {
        match moved {
            Ok(0) => {}
            Ok(length) => self.consumed(cx, length),
            Err(_) => cx.fail(Failure::ControlPage),
        }
    }

    /// Tells the holder how far it may read. Returns true if it needs harvesting again.
    #[inline(always)]
    pub fn publish(&mut self, cx: &Context<P>) -> bool {
        let inbound = cx.session().inbound();
        self.cursor.publish(|| {
            // Credit that is owed already waits for something other than a kick.
            let needs_no_kick = inbound.owes_credit() || cx.state().has_stopped();
            let kick_at = if needs_no_kick {
                inbound.received()
            } else {
                inbound.report_at() - 1
            };
            (inbound.received(), kick_at)
        })
    }

    /// What a holder with a lease is to do: an `enum rdmafd_wait_result`.
    pub fn wait_on_lane(&self, cx: &Context<P>) -> Step<u32> {
        if cx.session().inbound().unread() > 0 {
            Step::Ready(Ok(uapi::RDMAFD_WAIT_READY))
        } else if cx.outcome().read_ended() {
            Step::Ready(Ok(uapi::RDMAFD_WAIT_ENDED))
        } else {
            Step::Pending
        }
    }

    /// Takes `length` bytes that were read in place, if they are still the next in the stream.
    pub fn consume_at(&mut self, cx: &mut Context<P>, offset: u64, length: u32) -> Step<()> {
        if self.cursor.is_claimed() {
            return Step::Busy;
        }
        if cx.session().inbound().consumed() == offset {
            self.revoke(cx, Revocation::Migration(uapi::RDMAFD_CAUSE_READ));
        }
        let inbound = cx.session().inbound();
        Step::Ready(if inbound.consumed() != offset {
            Err(ESTALE)
        } else if inbound.unread() < length.into() {
            Err(EINVAL)
        } else {
            self.consumed(cx, length);
            Ok(())
        })
    }

    // The kernel path.

    /// How many unread bytes the next peek skips, if the application has asked for that.
    pub fn peek_offset(&self) -> Option<u32> {
        self.peek_offset
    }

    /// Sets what [`Self::peek_offset`] returns.
    pub fn set_peek_offset(&mut self, cx: &mut Context<P>, offset: Option<u32>) {
        if offset.is_some() {
            self.revoke(cx, Revocation::Migration(uapi::RDMAFD_CAUSE_REQUEST));
        }
        self.peek_offset = offset;
    }

    /// Claims the cursor once there are the bytes that a call wants, or returns `None` if the call
    /// is to return 0. [`Self::end_copy`] must follow a claim.
    pub fn begin_copy(&mut self, cx: &mut Context<P>, want: Want) -> Step<Option<Unread<P>>> {
        if self.cursor.is_claimed() {
            return Step::Busy;
        }
        let skip = self.peek_offset.filter(|_| want.peek).unwrap_or(0) as usize;
        if want.partial && self.is_at_mark(cx) {
            return Step::Ready(Err(EAGAIN));
        } else if !want.peek {
            self.pass_urgent_byte(cx);
        }
        if want.peek && skip.saturating_add(want.least) > self.awaited {
            self.awaited = skip.saturating_add(want.least);
            self.grow_if_starved(cx);
        }
        if self.has(cx, skip, want.least) {
            if want.empty {
                return Step::Ready(Ok(None));
            }
            self.revoke(cx, Revocation::Migration(want.cause));
        }
        // The holder may have read on until the revocation.
        if self.has(cx, skip, want.least) {
            self.cursor.claim();
            let Readable { offset, length, .. } = self.readable(cx, skip);
            Step::Ready(Ok(Some(Unread {
                ring: self.ring.clone(),
                offset,
                length,
            })))
        } else if !cx.outcome().read_ended() {
            Step::Pending
        } else if want.partial {
            Step::Ready(Err(EAGAIN))
        } else {
            Step::Ready(
                cx.outcome_mut()
                    .read_end()
                    .map(|()| None)
                    .map_err(Error::from),
            )
        }
    }

    /// Accounts for the bytes that a read, or a `peek`, has `copied`.
    pub fn end_copy(&mut self, cx: &mut Context<P>, copied: u32, peek: bool) {
        self.cursor.unclaim();
        cx.actions().wake_callers = true;
        if peek {
            self.peek_offset = self.peek_offset.map(|offset| offset.saturating_add(copied));
        } else {
            self.consumed(cx, copied);
        }
        self.drop_if_due(cx);
    }

    /// Describes this direction.
    pub fn describe(&self, cx: &Context<P>, status: &mut uapi::rdmafd_direction_status) {
        let inbound = cx.session().inbound();
        self.cursor
            .describe(inbound.consumed(), cx.platform().now(), status);
        status.wire = inbound.received();
        status.acknowledged = inbound.reported();
        status.credit = inbound.credit() as u32;
        status.ring_size = self.ring.size() as u32;
        status.shut = cx.outcome().read_ended().into();
        if status.cursor < status.wire {
            status.waiting = uapi::RDMAFD_WAITING_READER;
        }
    }
}
