// SPDX-License-Identifier: GPL-2.0

//! The queues of a locked TCP connection, to which a stream gives its bytes back.

use super::{c, socket::is_ours, to_count, Sock};
use crate::protocol::{
    connection::{
        error_copy::ErrorSlot,
        tcp::{TcpQueues, TcpState, TcpStatus},
    },
    direction::Direction,
};
use core::{
    marker::PhantomData,
    mem::{zeroed, ManuallyDrop},
    ptr::{self, NonNull},
};
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*};

/// The most bytes of one buffer that is put back. Any kernel's buffers can have this many pages.
const BUFFER_SIZE: usize = 16 * PAGE_SIZE;

/// A connection that is locked, and that has a socket.
///
/// # Invariants
///
/// This thread holds its lock, and so its `sk_socket` stays as it is, which is not null.
pub(crate) struct Locked<'a> {
    sock: &'a Sock,
    _thread: PhantomData<*mut ()>,
}

impl Sock {
    /// Locks it, unless it has yet to be accepted or has been closed.
    pub(crate) fn lock(&self) -> Option<Locked<'_>> {
        // A listener that closes expects its waiting children to be unlocked.
        if !self.has_socket() {
            return None;
        }
        // SAFETY: It is alive.
        unsafe { c::rdmafd_lock_sock(self.as_raw()) };
        let (sock, _thread) = (self, PhantomData);
        Some(Locked { sock, _thread }).filter(|_| self.has_socket())
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // SAFETY: `lock` took the lock, in this thread.
        unsafe { c::release_sock(self.sock.as_raw()) };
    }
}

/// A packet buffer that no queue has.
///
/// # Invariants
///
/// It owns the buffer, which has `length` bytes.
struct Buffer {
    raw: NonNull<c::sk_buff>,
    length: u32,
}

impl Buffer {
    fn new(bytes: &[u8]) -> Result<Self> {
        let (length, mut error) = (u32::try_from(bytes.len())?, 0);
        // SAFETY: The buffer that is made is ours, and has pages for `length` bytes.
        unsafe {
            let raw = c::alloc_skb_with_frags(0, bytes.len(), 0, &mut error, c::GFP_KERNEL);
            let this = Self {
                raw: NonNull::new(raw).ok_or(ENOMEM)?,
                length,
            };
            c::rdmafd_skb_set_paged_length(raw, length);
            to_result(c::skb_store_bits(
                raw,
                0,
                bytes.as_ptr().cast(),
                length as c_int,
            ))?;
            Ok(this)
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the buffer is ours.
        unsafe { c::rdmafd_consume_skb(self.raw.as_ptr()) };
    }
}

impl Locked<'_> {
    /// Whether its socket's calls reach the upper-layer protocol. They do not if a listener without
    /// one has accepted it, or if something else in the kernel has taken the socket over.
    pub(crate) fn has_upgraded_socket(&self) -> bool {
        // SAFETY: By the invariant, it has a socket.
        let is_ours = unsafe { is_ours(c::rdmafd_sk_socket(self.sock.as_raw())) };
        is_ours && !self.sock.has_kernel_user()
    }

    /// Sends an acknowledgement, which has no data.
    pub(crate) fn acknowledge(&mut self) {
        if self.sock.state() == TcpState::Connected {
            // SAFETY: It is a connected TCP socket, and is locked.
            unsafe { c::rdmafd_tcp_send_ack(self.sock.as_raw()) };
        }
    }

    /// Sets or clears `TCP_FASTOPEN_CONNECT`, before a connect or after.
    pub(crate) fn set_fast_open(&mut self, on: bool) {
        // SAFETY: It is a TCP socket, and is locked.
        unsafe { c::rdmafd_sk_set_fastopen_connect(self.sock.as_raw(), on) };
    }

    /// Has its `close` neither wait nor reset, whatever `SO_LINGER` said.
    pub(crate) fn clear_linger(&mut self) {
        // SAFETY: It is locked.
        unsafe { c::rdmafd_sock_valbool_flag(self.sock.as_raw(), c::C_SOCK_LINGER, false) };
    }
}

impl ErrorSlot for Locked<'_> {
    fn is_full(&self) -> bool {
        self.status().error.is_some()
    }

    fn put(&mut self, error: Error) {
        self.sock.set_error(error);
    }

    fn take(&mut self) -> bool {
        self.sock.take_error().is_err()
    }
}

impl TcpQueues for Locked<'_> {
    fn status(&self) -> TcpStatus {
        self.sock.status()
    }

    fn peek(&mut self, into: &mut [u8]) -> usize {
        let (sk, start, mut done) = (self.sock.as_raw(), self.status().read, 0);
        // SAFETY: It is locked, so the buffers of its receive queue stay. Each copy is within what
        // is left of `into`, and checks its range against the buffer.
        unsafe {
            let mut skb = c::rdmafd_sk_first_received(sk);
            while !skb.is_null() && done < into.len() {
                let offset = start
                    .wrapping_add(done as u32)
                    .wrapping_sub(c::rdmafd_skb_seq(skb));
                let there = c::rdmafd_skb_len(skb).saturating_sub(offset) as usize;
                let (to, length) = (into.as_mut_ptr().add(done), there.min(into.len() - done));
                if length > 0
                    && c::skb_copy_bits(skb, offset as c_int, to.cast(), length as c_int) != 0
                {
                    break;
                }
                done += length;
                skb = c::rdmafd_sk_next_received(sk, skb);
            }
        }
        done
    }

    fn discard(&mut self, length: usize) {
        // SAFETY: It is a TCP socket, and is locked.
        unsafe { c::tcp_read_done(self.sock.as_raw(), length) };
    }

    fn put_back(&mut self, bytes: &[u8]) -> Result {
        let mut buffers = KVec::new();
        for chunk in bytes.chunks(BUFFER_SIZE) {
            buffers.push(Buffer::new(chunk)?, GFP_KERNEL)?;
        }
        let Some(first) = buffers.first() else {
            return Ok(());
        };
        let (sk, status) = (self.sock.as_raw(), self.status());

        // SAFETY: It is locked. The buffers take the sequence numbers just before the next byte to
        // read. A buffer that has been read in part then overlaps them, as TCP allows.
        // The queue takes each over, once the memory for all has been granted.
        unsafe {
            let sizes = buffers
                .iter()
                .map(|own| c::rdmafd_skb_truesize(own.raw.as_ptr()));
            let size = c_int::try_from(sizes.sum::<u32>())?;
            if !c::rdmafd_sk_rmem_schedule(sk, first.raw.as_ptr(), size) {
                return Err(ENOBUFS);
            }
            // A read that has reached FIN has counted it as a byte, and must find it again.
            let mut has_fin = status.has_fin && status.read == status.received;
            let mut end = status.read;
            while let Some(buffer) = buffers.pop() {
                let (raw, length) = (buffer.raw.as_ptr(), ManuallyDrop::new(buffer).length);
                let start = end.wrapping_sub(length + u32::from(has_fin));
                c::rdmafd_skb_set_segment(raw, start, end, has_fin);
                c::rdmafd_sk_receive_first(sk, raw);
                (end, has_fin) = (start, false);
            }
            c::rdmafd_sk_rewind(sk, status.read.wrapping_sub(end));
            // The window that the peer has been given must still fit behind them.
            c::rdmafd_sk_fit_receive_buffer(sk);
        }
        Ok(())
    }

    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        let vector = c::kvec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        let sk = self.sock.as_raw();
        // SAFETY: It is locked and has a socket, and a send that must not wait keeps the lock. Zero
        // is valid for every field of a message, whose bytes are only read, and are copied.
        to_count(unsafe {
            let mut header: c::msghdr = zeroed();
            header.msg_flags = c::MSG_DONTWAIT | c::MSG_NOSIGNAL;
            c::iov_iter_kvec(
                &mut header.msg_iter,
                c::ITER_SOURCE,
                &vector,
                1,
                bytes.len(),
            );
            // The program has been told that these bytes were taken, so its limits do not apply.
            let limits = c::rdmafd_sk_swap_send_limits(
                sk,
                c::rdmafd_send_limits {
                    buffer: c_int::MAX,
                    unsent: c_int::MAX as u32,
                },
            );
            let sent = c::tcp_sendmsg_locked(sk, ptr::from_mut(&mut header), bytes.len());
            c::rdmafd_sk_swap_send_limits(sk, limits);
            sent as isize
        })
    }

    fn shutdown(&mut self, direction: Direction) {
        let how = match direction {
            Direction::Send => c::C_SEND_SHUTDOWN,
            Direction::Receive => c::C_RCV_SHUTDOWN,
        };
        // SAFETY: It is a TCP socket, and is locked.
        unsafe { c::rdmafd_sk_shutdown(self.sock.as_raw(), how as c_int) };
    }
}
