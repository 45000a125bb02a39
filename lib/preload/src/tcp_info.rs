// SPDX-License-Identifier: MIT OR Apache-2.0

//! `TCP_INFO`: a TCP socket's answer, with what RDMA knows written over it.

use rdmafd::status::State;
use rdmafd::sys;

use crate::raw::Output;
use crate::store::Store;
use crate::Result;

// Offsets in the kernel's `struct tcp_info`, most of which the C library's lacks.
const STATE: usize = 0;
const SEND_MSS: usize = 16;
const RECEIVE_MSS: usize = 20;
const UNACKED: usize = 24;
const SACKED: usize = 28;
const LAST_DATA_SENT: usize = 44;
const LAST_DATA_RECEIVED: usize = 52;
const PATH_MTU: usize = 60;
const ROUND_TRIP: usize = 68;
const ROUND_TRIP_VARIATION: usize = 72;
const ADVERTISED_MSS: usize = 84;
const BYTES_ACKED: usize = 120;
const BYTES_RECEIVED: usize = 128;
const NOT_SENT: usize = 144;
const BYTES_SENT: usize = 200;
const SEND_WINDOW: usize = 228;

/// The values of `tcpi_state` that an endpoint can have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TcpState {
    Established = 1,
    SynSent = 2,
    FinWait2 = 5,
    Close = 7,
    CloseWait = 8,
    Listen = 10,
}

/// Whether the peer has ended its half of the stream.
pub fn peer_has_finished(status: &sys::rdmafd_status) -> bool {
    let [_, receive] = &status.directions;
    receive.shut != 0 || State::from_raw(status.state) == State::Closed
}

impl TcpState {
    /// The state that TCP would be in, or `None` if the endpoint's own socket is in it.
    pub fn of(status: &sys::rdmafd_status) -> Option<Self> {
        let [send, _] = &status.directions;
        let state = State::from_raw(status.state);
        Some(match (state, send.shut != 0, peer_has_finished(status)) {
            (State::Idle | State::Bound | State::Tcp, ..) => return None,
            (State::Listening, ..) => Self::Listen,
            (State::Connecting, ..) => Self::SynSent,
            (State::Failed, ..) | (_, true, true) => Self::Close,
            (_, true, false) => Self::FinWait2,
            (_, false, true) => Self::CloseWait,
            (_, false, false) => Self::Established,
        })
    }
}

/// The bytes of a `struct tcp_info`, with room for it to grow.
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
        self.put_u32(UNACKED, u64::from(over_tcp) + u64::from(status.queued));
        self.put_u32(SACKED, status.backlog.into());
    }

    /// Only an adopted socket can report the route, so a stand-in keeps TCP's defaults.
    fn describe_route(&mut self, store: &Store<'_>) -> Result<()> {
        self.put_u32(PATH_MTU, store.number(libc::IPPROTO_IP, libc::IP_MTU)?);
        let segment = store.number(libc::IPPROTO_TCP, libc::TCP_MAXSEG)?;
        for offset in [SEND_MSS, RECEIVE_MSS, ADVERTISED_MSS] {
            self.put_u32(offset, segment);
        }
        Ok(())
    }

    fn describe_connection(&mut self, status: &sys::rdmafd_status) {
        let [send, receive] = &status.directions;
        self.put_u32(UNACKED, send.in_flight.into());
        self.put_u32(LAST_DATA_SENT, send.idle / 1000);
        self.put_u32(LAST_DATA_RECEIVED, receive.idle / 1000);
        self.put_u32(ROUND_TRIP, send.rtt.into());
        self.put_u32(ROUND_TRIP_VARIATION, send.rtt_variation.into());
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
    if let Some(state) = TcpState::of(&status) {
        info.put(STATE, [state as u8]);
        if state == TcpState::Listen {
            info.describe_listener(&status);
        } else {
            info.describe_connection(&status);
            let _ = info.describe_route(store);
        }
    }
    output.put_option(info.0.get(..length as usize).unwrap_or(&info.0));
    Ok(())
}
