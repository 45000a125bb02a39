// SPDX-License-Identifier: MIT OR Apache-2.0

//! `TCP_INFO`: a TCP socket's answer, with what RDMA knows written over it.

use rdmafd::status::State;
use rdmafd::sys;

use crate::raw::Output;
use crate::store::Store;
use crate::Result;

// Offsets in the kernel's `struct tcp_info`, most of which the C library's lacks.
const STATE: usize = 0;
const UNACKED: usize = 24;
const SACKED: usize = 28;
const LAST_DATA_SENT: usize = 44;
const LAST_DATA_RECEIVED: usize = 52;
const BYTES_ACKED: usize = 120;
const BYTES_RECEIVED: usize = 128;
const NOT_SENT: usize = 144;
const BYTES_SENT: usize = 200;
const SEND_WINDOW: usize = 228;

// Values of `tcpi_state`.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const FIN_WAIT2: u8 = 5;
const CLOSE: u8 = 7;
const CLOSE_WAIT: u8 = 8;
const LISTEN: u8 = 10;

/// Has room for the structure to grow.
struct Info([u8; 512]);

impl Info {
    fn put<const N: usize>(&mut self, offset: usize, bytes: [u8; N]) {
        self.0[offset..offset + N].copy_from_slice(&bytes);
    }

    fn put_u32(&mut self, offset: usize, value: u64) {
        self.put(
            offset,
            u32::try_from(value).unwrap_or(u32::MAX).to_ne_bytes(),
        );
    }

    /// For a listener, TCP gives the queue's length and its limit in these two fields.
    fn describe_listener(&mut self, status: &sys::rdmafd_status) {
        let over_tcp = u32::from_ne_bytes(std::array::from_fn(|i| self.0[UNACKED + i]));
        self.put(STATE, [LISTEN]);
        self.put_u32(UNACKED, u64::from(over_tcp) + u64::from(status.queued));
        self.put_u32(SACKED, status.backlog.into());
    }

    fn describe_connection(&mut self, state: State, status: &sys::rdmafd_status) {
        let [send, receive] = &status.directions;
        let peer_finished = receive.shut != 0 || state == State::Closed;
        let state = match (state, send.shut != 0, peer_finished) {
            (State::Connecting, ..) => SYN_SENT,
            (State::Failed, ..) | (_, true, true) => CLOSE,
            (_, true, false) => FIN_WAIT2,
            (_, false, true) => CLOSE_WAIT,
            (_, false, false) => ESTABLISHED,
        };
        self.put(STATE, [state]);
        self.put_u32(UNACKED, send.in_flight.into());
        self.put_u32(LAST_DATA_SENT, send.idle / 1000);
        self.put_u32(LAST_DATA_RECEIVED, receive.idle / 1000);
        self.put_u32(NOT_SENT, send.cursor.saturating_sub(send.wire));
        self.put_u32(SEND_WINDOW, send.credit.into());
        self.put(BYTES_ACKED, send.acknowledged.to_ne_bytes());
        self.put(BYTES_RECEIVED, receive.wire.to_ne_bytes());
        self.put(BYTES_SENT, send.wire.to_ne_bytes());
    }
}

pub fn get(store: &Store<'_>, output: Output) -> Result<()> {
    let mut info = Info([0; 512]);
    let mut length = info.0.len() as libc::socklen_t;
    let start = info.0.as_mut_ptr().cast();
    // SAFETY: `info` has `length` bytes.
    unsafe { store.get(libc::IPPROTO_TCP, libc::TCP_INFO, start, &mut length) }?;
    let status = store.endpoint.raw_status()?;
    match State::from_raw(status.state) {
        State::Idle | State::Bound | State::Tcp => {}
        State::Listening => info.describe_listener(&status),
        state => info.describe_connection(state, &status),
    }
    output.put_option(info.0.get(..length as usize).unwrap_or(&info.0));
    Ok(())
}
