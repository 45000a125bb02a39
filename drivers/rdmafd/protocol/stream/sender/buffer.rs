// SPDX-License-Identifier: MIT OR Apache-2.0

//! The send buffer: how much room a writer has, and when that grows and shrinks.

use super::{spans::spare_spans, Sender, ATOMIC_WRITE};
use crate::protocol::{
    direction::Direction,
    errno::EPIPE,
    link::verbs::{Mapped as _, Pages as _},
    stream::{
        context::Context,
        fast_path::{cursor::Revocation, holders::Holders},
        lifecycle::change::Change,
        platform::{Expense, Mapped, Platform},
        sizing,
    },
    Result,
};
use core::time::Duration;

impl<P: Platform> Sender<P> {
    /// How many bytes a write may add under the low-water mark for unsent ones.
    pub(super) fn room_below_lowat(cx: &Context<P>) -> usize {
        let unsent = cx.session().outbound().pending();
        match cx.options().unsent_lowat.map(u64::from) {
            Some(lowat) if unsent >= lowat => 0,
            Some(lowat) => ((lowat - unsent) as usize).max(ATOMIC_WRITE),
            None => usize::MAX,
        }
    }

    pub(super) fn unfinished(cx: &Context<P>) -> usize {
        (cx.session().outbound().written() - cx.session().released()) as usize
    }

    pub(super) fn space(&self, cx: &Context<P>) -> usize {
        self.size.saturating_sub(Self::unfinished(cx))
    }

    /// How many bytes a new span may have. Each span may keep a page for a single byte.
    #[inline(always)]
    pub(super) fn room(&self, cx: &Context<P>) -> usize {
        let most = 2 * self.size / P::PAGE_SIZE + spare_spans(cx.session().queue().depth());
        if self.spans.count() < most {
            self.space(cx)
        } else {
            0
        }
    }

    fn may_grow(&self, cx: &Context<P>) -> bool {
        self.size < sizing::send_limit(cx.options(), self.laps.needed()) && self.denied_at.is_none()
    }

    /// Whether a write would not block. As in TCP, a third of the buffer must be free, and
    /// less than half of the low-water mark unsent.
    #[inline(always)]
    pub(super) fn is_writable(&self, cx: &Context<P>) -> bool {
        let (unsent, lowat) = (cx.session().outbound().pending(), cx.options().unsent_lowat);
        (self.room(cx) >= self.size / 3 || self.may_grow(cx))
            && lowat.is_none_or(|lowat| 2 * unsent < lowat.into())
    }

    /// Whether `poll` reports `POLLOUT`. If not, the waiters are woken once it would.
    pub fn poll(&mut self, cx: &mut Context<P>) -> bool {
        if cx.has_moved(Direction::Send) {
            // Whoever has taken the bytes wakes them, once TCP has all of those.
            self.wants_space = true;
            return false;
        }
        let writable = cx.outcome().write_ended() || self.is_writable(cx);
        if !writable {
            self.wait_for_space(cx);
        }
        writable
    }

    pub(super) fn wait_for_space(&mut self, cx: &mut Context<P>) {
        self.wants_space = true;
        self.push(cx);
        self.ask_if_blocked(cx);
    }

    /// Whether a writer is owed a wake-up.
    pub fn wants_space(&self) -> bool {
        self.wants_space
    }

    /// Enlarges the buffer if `wanted` more bytes do not fit, and returns whether it did.
    #[inline(always)]
    pub(super) fn grow(&mut self, cx: &mut Context<P>, wanted: usize) -> bool {
        if self.room(cx) >= wanted || !self.may_grow(cx) {
            return false;
        }
        let needed = Self::unfinished(cx).saturating_add(wanted);
        let limit = sizing::send_limit(cx.options(), self.laps.needed());
        let size = sizing::larger_send_size(self.size, needed, limit);
        cx.request_timers();
        let Ok(charge) = cx.platform().charge(Expense::Growth(size)) else {
            self.denied_at = Some(cx.platform().now());
            return false;
        };
        // A lease covers a ring of the old size, and must never be told the new limit.
        self.revoke(cx, Revocation::Resize);
        cx.report(Change::Resized(Direction::Send, self.size, size));
        (self.size, self._charge) = (size, charge);
        true
    }

    /// Whether [`Self::shrink`] may have something to do.
    pub fn has_grown(&self) -> bool {
        self.size > sizing::first_send_size::<P>() || self.denied_at.is_some()
    }

    /// Since when neither bytes have moved nor a buffer has been refused.
    pub fn idle_since(&self) -> Duration {
        self.cursor
            .progress_at()
            .max(self.denied_at.unwrap_or_default())
    }

    /// Gives back the memory of a buffer that has been idle, if it is empty.
    pub fn shrink(&mut self, cx: &mut Context<P>, holders: &mut Holders<P>) {
        let size = sizing::first_send_size::<P>();
        let is_empty =
            |cx: &Context<P>| cx.session().delivered() == cx.session().outbound().written();
        self.denied_at = None;
        if self.size == size || self.cursor.is_claimed() || !is_empty(cx) {
            return;
        }
        // The holder may commit more until the revocation.
        self.revoke(cx, Revocation::Resize);
        if let Some(charge) = cx
            .platform()
            .charge(Expense::Basic(size))
            .ok()
            .filter(|_| is_empty(cx))
        {
            cx.report(Change::Resized(Direction::Send, self.size, size));
            (self.size, self._charge, self.kernel_ring) = (size, charge, None);
            holders.free_send_rings();
            // An unsignalled request would keep its span, and so the large ring.
            cx.session_mut().flush();
        }
    }

    /// Frees the rings of a stream that has been quiet, if they are empty. The next write makes one.
    pub fn rest(&mut self, cx: &mut Context<P>, holders: &mut Holders<P>) {
        let has_ring = self.kernel_ring.is_some() || holders.send_rings().next().is_some();
        if has_ring && !self.cursor.is_claimed() && !cx.session().is_sending() {
            // Bytes that the holder commits until the revocation keep their ring through their span.
            self.revoke(cx, Revocation::Resize);
            self.kernel_ring = None;
            holders.free_send_rings();
            cx.session_mut().flush();
        }
    }

    /// Returns `ring`, after replacing it if it is not as large as the buffer is now.
    #[inline(always)]
    pub(super) fn fitting_ring<'a>(
        size: usize,
        cx: &Context<P>,
        ring: &'a mut Option<Mapped<P>>,
        expense: Expense,
    ) -> Result<&'a Mapped<P>> {
        if ring.as_ref().is_none_or(|ring| ring.pages().size() != size) {
            let pages = cx
                .platform()
                .allocate(size, cx.platform().charge(expense)?)?;
            *ring = Some(cx.map(pages)?);
        }
        ring.as_ref().ok_or(EPIPE)
    }
}
