// SPDX-License-Identifier: GPL-2.0

//! The one queue through which every byte leaves, in stream order, wherever it is kept.

use crate::{
    abstractions::rdma::{
        dma::{DmaBytes, DmaPages},
        loan::Loan,
        verbs::{QueuePair, DEPTH},
    },
    common::quota::Charge,
    protocol::session::Gathered,
};
use kernel::{prelude::*, sync::Arc};

/// The most spans that a write may keep with no completion to come. Half a send queue of such
/// writes stays within [`SPARE_SPANS`], so no writer ever waits for them.
const UNSIGNALLED_SPANS: usize = 2;
/// The spans that a connection may have besides those that its send buffer pays for.
pub(super) const SPARE_SPANS: usize = UNSIGNALLED_SPANS * (DEPTH as usize).div_ceil(2);

/// Pages that the device can send from.
pub(super) type Mapped = Arc<DmaPages<Charge>>;

/// Where a span's bytes are.
pub(super) enum Source {
    /// A holder's send ring or the kernel's, indexed by stream offset.
    Ring(Loan<Mapped>),
    /// A registered buffer, from this position.
    Buffer(Loan<Mapped>, usize),
    Pipe(Loan<DmaBytes>),
}

struct Span {
    source: Source,
    start: u64,
    end: u64,
}

/// Covers the stream from its completed offset to its written one.
#[derive(Default)]
pub(super) struct Spans(KVVec<Span>);

impl Spans {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it keeps a pipe's pages, which may be a file's.
    pub(super) fn has_foreign_pages(&self) -> bool {
        self.0
            .iter()
            .any(|span| matches!(span.source, Source::Pipe(_)))
    }

    /// Makes sure that the next [`Self::push`] has room.
    pub(super) fn reserve(&mut self) -> Result {
        Ok(self.0.reserve(1, GFP_KERNEL_ACCOUNT)?)
    }

    /// Appends the bytes from `start`. Those that continue the last span need no room.
    pub(super) fn push(&mut self, source: Source, start: u64, length: u64) -> Result {
        let end = start + length;
        if let (Some(last), Source::Ring(ring)) = (self.0.last_mut(), &source) {
            if matches!(&last.source, Source::Ring(same) if Arc::ptr_eq(same, ring)) {
                last.end = end;
                return Ok(());
            }
        }
        let span = Span { source, start, end };
        self.0.push_within_capacity(span).map_err(|_| ENOMEM)
    }

    /// Lets go of the memory of everything before `completed`.
    pub(super) fn release(&mut self, completed: u64) {
        self.0.retain(|span| span.end > completed);
    }

    /// Lines up as many as one write can take of the `length` bytes at `offset`.
    pub(super) fn gather(
        &mut self,
        queue_pair: &mut QueuePair,
        offset: u64,
        length: u32,
    ) -> Result<Gathered> {
        let (mut at, end) = (offset, offset + u64::from(length));
        let (mut registered, mut count) = (false, 0);
        let first = self.0.partition_point(|span| span.end <= offset);
        for span in self.0.iter_mut().skip(first) {
            let (skip, wanted) = (
                (at - span.start) as usize,
                (span.end.min(end) - at) as usize,
            );
            registered |= matches!(span.source, Source::Buffer(..));
            count += 1;
            at += match &mut span.source {
                Source::Ring(ring) => queue_pair.gather_pages(ring, at as usize, wanted),
                Source::Buffer(pages, base) => queue_pair.gather_pages(pages, *base + skip, wanted),
                Source::Pipe(bytes) => queue_pair.gather_bytes(bytes, skip, wanted),
            }? as u64;
            if at == end || at < span.end {
                break;
            }
        }
        let length = (at - offset) as u32;
        let borrowed = registered || count > UNSIGNALLED_SPANS;
        (length > 0)
            .then_some(Gathered { length, borrowed })
            .ok_or(EINVAL)
    }
}
