// SPDX-License-Identifier: MIT OR Apache-2.0

//! The receiver's record of TCP's urgent byte.
//!
//! The byte travels in the stream like any other, and a message before it gives its offset. Reads
//! stop at that mark, and then pass over the byte unless the application wants it in line. As in
//! TCP there is one mark, so a later one turns the earlier byte into ordinary data.

/// Where the urgent byte is, until the reader has passed it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Urgent {
    mark: Option<u64>,
    /// `MSG_OOB` has read it.
    taken: bool,
}

impl Urgent {
    /// The byte's offset in the stream.
    #[inline(always)]
    pub fn mark(self) -> Option<u64> {
        self.mark
    }

    /// The same, unless `MSG_OOB` has read it.
    pub fn untaken(self) -> Option<u64> {
        self.mark.filter(|_| !self.taken)
    }

    /// Whether `offset` would be a new mark. A resumed stream may repeat the last.
    pub fn is_new(self, offset: u64) -> bool {
        self.mark.is_none_or(|mark| offset > mark)
    }

    /// Moves the mark.
    pub fn set(&mut self, offset: u64) {
        (self.mark, self.taken) = (Some(offset), false);
    }

    /// Notes that `MSG_OOB` has read the byte at `offset`, which may no longer be the mark.
    pub fn take(&mut self, offset: u64) {
        self.taken |= self.mark == Some(offset);
    }

    /// Forgets a mark that is before `consumed`.
    #[inline(always)]
    pub fn pass(&mut self, consumed: u64) {
        self.mark = self.mark.filter(|mark| *mark >= consumed);
    }

    /// Of the bytes from `start` to `end`, those that one read may return.
    #[inline(always)]
    pub fn readable(self, start: u64, end: u64, in_line: bool) -> Readable {
        let (mut start, mut end, mut stops) = (start, end, false);
        match self.mark {
            Some(mark) if mark == start && !in_line => start = start.saturating_add(1),
            Some(mark) if mark > start && mark <= end => (end, stops) = (mark, true),
            _ => {}
        }
        Readable {
            offset: start,
            length: end.saturating_sub(start) as usize,
            stops,
        }
    }
}

/// What one read may return.
#[derive(Clone, Copy, Debug)]
pub struct Readable {
    /// The stream offset of the first byte.
    pub offset: u64,
    /// How many bytes.
    pub length: usize,
    /// They end at the mark, so waiting would bring no more.
    pub stops: bool,
}
