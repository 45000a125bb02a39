// SPDX-License-Identifier: GPL-2.0

//! Registered buffers: a process's own memory, pinned so that any holder can send from it.

use super::{
    io::{write_all, Room},
    spans::{Mapped, Source},
    wait::{Step, WaitPolicy},
    Stream,
};
use crate::{
    abstractions::rdma::loan::Loan,
    common::{
        check,
        direction::Direction,
        quota::{Account, Pages, Resource},
        uapi,
    },
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

const MAX_BUFFERS: usize = 64;
const MAX_LENGTH: u64 = 1 << 30;

struct Buffer {
    handle: u32,
    pages: Mapped,
    /// Where in the first page it starts.
    start: usize,
    length: usize,
}

#[derive(Default)]
pub(super) struct Buffers {
    registered: KVec<Buffer>,
    last_handle: u32,
}

impl Buffers {
    /// The bytes that they pin.
    pub(super) fn pinned(&self) -> usize {
        self.registered
            .iter()
            .map(|buffer| buffer.pages.pages().size())
            .sum()
    }

    fn find(&self, handle: u32) -> Result<usize> {
        self.registered
            .iter()
            .position(|buffer| buffer.handle == handle)
            .ok_or(ENOENT)
    }

    /// The pages of a range of a buffer, and the position of its first byte.
    fn locate(&self, request: &uapi::rdmafd_send_buffer) -> Result<(Mapped, usize)> {
        let buffer = &self.registered[self.find(request.handle)?];
        match request.offset.checked_add(request.length) {
            Some(end) if end <= buffer.length as u64 => {
                Ok((buffer.pages.clone(), buffer.start + request.offset as usize))
            }
            _ => Err(ERANGE),
        }
    }
}

impl Stream {
    /// Pins the caller's memory, at the caller's expense, and returns its handle.
    pub(crate) fn register(&self, address: u64, length: u64) -> Result<u32> {
        check((1..=MAX_LENGTH).contains(&length))?;
        let (address, length) = (
            usize::try_from(address).map_err(|_| EFAULT)?,
            length as usize,
        );
        let start = address % PAGE_SIZE;
        let count = (start + length).div_ceil(PAGE_SIZE);
        let charge = Account::current()?.charge(Resource::Pinned, count * PAGE_SIZE)?;
        let pages = Arc::new(Pages::pin(address, count, charge)?, GFP_KERNEL_ACCOUNT)?;

        let mut engine = self.engine.lock();
        let pages = engine.map_for_sending(pages)?;
        let buffers = &mut engine.buffers;
        let handle = buffers.last_handle.checked_add(1);
        let handle = handle
            .filter(|_| buffers.registered.len() < MAX_BUFFERS)
            .ok_or(ENOSPC)?;
        let buffer = Buffer {
            handle,
            pages,
            start,
            length,
        };
        buffers.registered.push(buffer, GFP_KERNEL_ACCOUNT)?;
        buffers.last_handle = handle;
        Ok(handle)
    }

    /// Forgets a handle. The pages stay pinned until the sends from them are complete.
    pub(crate) fn unregister(&self, handle: u32) -> Result {
        let mut engine = self.engine.lock();
        let Ok(index) = engine.buffers.find(handle) else {
            // The end of the connection unregisters everything, which its users cannot foresee.
            return engine.stopped.then_some(()).ok_or(ENOENT);
        };
        let _ = engine.buffers.registered.remove(index);
        Ok(())
    }

    /// Returns how many bytes were taken, and sets `request.end`.
    pub(crate) fn send_buffer(
        self: &Arc<Self>,
        request: &mut uapi::rdmafd_send_buffer,
        policy: WaitPolicy,
    ) -> Result<usize> {
        let length = request.length.min(MAX_LENGTH) as usize;
        write_all(length, request.msg_flags, policy, |done, policy| {
            self.wait(Direction::Send, policy, |engine| {
                // A stream that has ended has no buffers, and its own error is the one to give.
                let range = engine.buffers.locate(request);
                if let Some(error) = range
                    .as_ref()
                    .err()
                    .filter(|_| !engine.outcome.write_ended())
                {
                    return Step::Ready(Err(*error));
                }
                let room =
                    engine.claim_room(length - done, uapi::RDMAFD_CAUSE_BUFFER, policy.partial);
                room.and_then(|room| {
                    let taken = match room {
                        Room::Discard => length - done,
                        Room::Bytes(room) => {
                            let (pages, position) = range?;
                            let source = Source::Buffer(Loan::new(pages), position + done);
                            engine.append(source, room)?
                        }
                    };
                    request.end = engine.session.outbound().written();
                    engine.service();
                    Ok(taken)
                })
            })?
        })
    }

    /// Waits until the device has finished with every byte before `end`.
    pub(crate) fn wait_sent(self: &Arc<Self>, end: u64, policy: WaitPolicy) -> Result {
        let mut flushed = false;
        self.wait(Direction::Send, policy, |engine| {
            let outbound = engine.session.outbound();
            if end > outbound.written() {
                Step::Ready(Err(EINVAL))
            } else if end <= outbound.completed() || (end <= outbound.consumed() && engine.stopped)
            {
                Step::Ready(Ok(()))
            } else if engine.stopped {
                Step::Ready(Err(EPIPE))
            } else {
                if !flushed && end <= outbound.sent() {
                    flushed = true;
                    engine.session.flush();
                    engine.service();
                }
                Step::Pending
            }
        })?
    }
}
