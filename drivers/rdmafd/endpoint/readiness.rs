// SPDX-License-Identifier: GPL-2.0

//! What `poll` and the counting ioctls report, put together from the two transports.

use super::{Endpoint, Mode};
use crate::abstractions::{
    os::{
        stream_file::ioctls,
        wait::{events, PollTable},
    },
    tcp::Socket,
};
use kernel::sync::{atomic::Acquire, Arc};

/// What only the transport that has the next byte to read may report.
const INPUT: u32 =
    events::READABLE | events::READ_HANG_UP | events::URGENT | events::HANG_UP | events::ERROR;

impl Endpoint {
    pub(crate) fn poll(self: &Arc<Self>, socket: &Socket, table: &PollTable<'_>) -> u32 {
        let on_rdma = events::mask([
            (self.sends_on_rdma.load(Acquire), events::WRITABLE),
            (self.receives_on_rdma.load(Acquire), INPUT),
        ]);
        // TCP is asked first, since it is connected a moment before the mode says how.
        let tcp_has_a_say =
            self.last_mode() != Mode::Required && on_rdma != events::WRITABLE | INPUT;
        let tcp = tcp_has_a_say.then(|| socket.poll());
        let (mode, stream) = (self.mode(), self.stream_for_call());
        // The notices of sends without a copy are on TCP's error queue, whatever carried the bytes.
        let notices = events::mask([(self.sock().has_queued_error(), events::ERROR)]);
        match (mode, stream) {
            (mode, _) if mode.is_connecting() => 0,
            (Mode::Required, Some(stream)) => {
                let ready = stream.poll(Some(table));
                let is_taken = ready & events::ERROR != 0 && self.update_error();
                (ready & !events::mask([(is_taken, events::ERROR)])) | notices
            }
            (Mode::Optional, Some(stream)) if on_rdma != 0 => {
                let ready = stream.poll(Some(table)) & on_rdma;
                // If the sender has just gone back, the stream will wake no writer again.
                let missed = if on_rdma & events::WRITABLE != 0 && !self.sends_on_rdma.load(Acquire)
                {
                    socket.poll() & events::WRITABLE
                } else {
                    0
                };
                (tcp.unwrap_or(0) & !on_rdma) | ready | missed | notices
            }
            _ => tcp.unwrap_or_else(|| socket.poll()),
        }
    }

    /// Answers an ioctl that asks how many bytes are queued, unless TCP can.
    pub(crate) fn queued_bytes(self: &Arc<Self>, command: u32) -> Option<u32> {
        let (is_required, stream) = (self.mode() == Mode::Required, self.stream()?);
        // TCP counts FIN as a byte. The lock keeps the bytes from going back to it meanwhile.
        let sending = [ioctls::SIOCOUTQ, ioctls::SIOCOUTQNSD]
            .contains(&command)
            .then(|| self.send_path.lock());
        let sends = is_required || sending.as_ref().is_some_and(|path| !path.is_on_tcp());
        let fin = u32::from(sending.as_ref().is_some_and(|path| path.is_shut()));
        let receives = is_required || self.receives_on_rdma.load(Acquire);
        Some(match command {
            ioctls::FIONREAD if receives => stream.unread() as u32,
            ioctls::SIOCATMARK if receives => stream.is_at_mark().into(),
            ioctls::SIOCOUTQ if sends => {
                stream.unsent().0 as u32 + self.sock().status().unacknowledged + fin
            }
            ioctls::SIOCOUTQNSD if sends => {
                stream.unsent().1 as u32 + self.sock().status().unsent + fin
            }
            _ => return None,
        })
    }

    /// Whether it has a peer, in the sense of `getpeername`, if TCP has one.
    pub(crate) fn has_peer(self: &Arc<Self>, socket: &Socket) -> bool {
        match self.mode() {
            Mode::Required => self.stream().is_some_and(|stream| stream.has_peer()),
            // A `connect` that began as TCP's may have ended before the link is made.
            mode => !mode.is_connecting() || socket.is_connected(),
        }
    }
}
