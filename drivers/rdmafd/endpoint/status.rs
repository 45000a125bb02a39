// SPDX-License-Identifier: GPL-2.0

//! What an endpoint tells operators and `TCP_INFO` about itself.

use super::{Endpoint, Mode};
use crate::{
    abstractions::{
        os::task::now,
        tcp::{Socket, TcpInfo},
    },
    common::{
        direction::Direction,
        events::Reporter,
        failure::Failure,
        identity::Identity,
        registry::{self, Listed},
        uapi::{self, rdmafd_counters, rdmafd_status},
    },
    link::id,
    protocol::{
        connection::tcp::TcpState,
        endpoint::{
            address::encode,
            tcp_options::{tcp_state, TCP_SYN_SENT},
        },
        errno,
        options::micros,
        stream::syscalls::wait::Runtime,
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed, Release},
        Arc,
    },
};
use zerocopy::FromZeros;

fn transport(on_rdma: bool) -> u32 {
    match on_rdma {
        true => uapi::RDMAFD_TRANSPORT_RDMA,
        false => uapi::RDMAFD_TRANSPORT_TCP,
    }
}

impl Endpoint {
    /// A file has been made for its socket, and keeps that upgraded. It counts even if this fails,
    /// which it does if the socket has just been handed back.
    pub(crate) fn add_file(&self) -> Result {
        let control = self.control.lock();
        self.files.add(1, Relaxed);
        (!control.is_finished()).then_some(()).ok_or(ENETDOWN)
    }

    pub(crate) fn remove_file(&self) {
        self.files.fetch_sub(1, Relaxed);
    }

    /// Says which transport has the next byte in `direction`, whose path the caller has locked.
    /// Returns whether that is a change.
    pub(super) fn set_on_rdma(&self, direction: Direction, on_rdma: bool) -> bool {
        let (flag, moved_at) = match (direction, &self.moved_at) {
            (Direction::Send, [moved_at, _]) => (&self.sends_on_rdma, moved_at),
            (Direction::Receive, [_, moved_at]) => (&self.receives_on_rdma, moved_at),
        };
        if flag.load(Relaxed) == on_rdma {
            return false;
        }
        let now = micros(now());
        let lasted = now.saturating_sub(moved_at.xchg(now, Relaxed));
        flag.store(on_rdma, Release);
        Reporter::new(&self.identity, self.addresses()).moved(
            direction,
            transport(on_rdma),
            lasted,
        );
        true
    }

    /// Its socket is about to have a new connection, or none.
    pub(super) fn restart_transport_ages(&self) {
        let now = micros(now());
        self.moved_at
            .iter()
            .for_each(|time| time.store(now, Relaxed));
    }

    /// The status of its stream if it has one, with the counters of its whole life.
    fn stream_status(&self) -> rdmafd_status {
        let mut status: rdmafd_status = FromZeros::new_zeroed();
        let (stream, past) = {
            let streams = self.streams.lock();
            (streams.current.clone(), streams.past)
        };
        stream.inspect(|stream| stream.describe(&mut status));
        registry::add(&mut status.counters, &past);
        status.counters.tcp_bytes = self.tcp_bytes.load(Relaxed);
        status
    }

    pub(super) fn counters(&self) -> rdmafd_counters {
        if self.has_stream.load(Acquire) {
            return self.stream_status().counters;
        }
        rdmafd_counters {
            tcp_bytes: self.tcp_bytes.load(Relaxed),
            ..self.streams.lock().past
        }
    }

    pub(crate) fn status(&self) -> rdmafd_status {
        let (mut status, sock, mode) = (self.stream_status(), self.sock(), self.last_mode());
        let (local, peer) = sock.addresses();
        (status.id, status.uid) = (self.identity.id(), self.identity.owner().user().to_uid());
        (status.family, status.local) = (sock.family().into(), encode(local));
        if peer.port() != 0 {
            status.peer = encode(peer);
        }
        if self.files.load(Relaxed) == 0 {
            status.flags = uapi::RDMAFD_UPGRADED;
        }
        status.held = match sock.has_socket() {
            _ if self.is_closed.load(Relaxed) => uapi::RDMAFD_HELD_CLOSING,
            true => uapi::RDMAFD_HELD_FILE,
            false => uapi::RDMAFD_HELD_BACKLOG,
        };
        let has_link =
            self.has_stream.load(Acquire) && status.state == uapi::RDMAFD_STATE_CONNECTED;
        match (sock.state(), mode) {
            (TcpState::Listening, _) => self.describe_listener(&mut status),
            (_, Mode::Required) => {
                status.transports = uapi::RDMAFD_TRANSPORT_RDMA;
                status.state = status.state.max(uapi::RDMAFD_STATE_CONNECTING);
            }
            (_, Mode::Optional) if has_link => status.transports = uapi::RDMAFD_TRANSPORT_RDMA,
            (TcpState::Connecting, _) | (_, Mode::Refused | Mode::Linking) => {
                status.state = uapi::RDMAFD_STATE_CONNECTING;
            }
            _ => self.describe_tcp(&mut status),
        }
        if peer.port() != 0 {
            self.describe_transports(&mut status, mode);
        }
        status
    }

    fn describe_transports(&self, status: &mut rdmafd_status, mode: Mode) {
        let on_rdma = [&self.sends_on_rdma, &self.receives_on_rdma].map(|flag| flag.load(Acquire));
        let directions = status.directions.iter_mut().zip(&self.moved_at);
        for ((direction, moved_at), on_rdma) in directions.zip(on_rdma) {
            direction.transport = transport(on_rdma || mode == Mode::Required);
            direction.transport_age = micros(now()).saturating_sub(moved_at.load(Relaxed));
        }
    }

    fn describe_listener(&self, status: &mut rdmafd_status) {
        status.state = uapi::RDMAFD_STATE_LISTENING;
        (status.queued, status.backlog) = self.sock().backlog();
        status.counters.rejections = self.shared.lock().rejections;
        let local = self.addresses().0;
        let obstacle = self.obstacle().or_else(|| self.check_device(local).err());
        if let Ok(device) = id::probe(self.identity.owner().net(), local) {
            (status.device, status.port) = device;
        }
        match obstacle {
            Some(why) => why.describe(status),
            None => status.transports = uapi::RDMAFD_TRANSPORT_RDMA,
        }
        if self.options().allow_tcp() {
            status.transports |= uapi::RDMAFD_TRANSPORT_TCP;
        }
    }

    /// For an endpoint that has no link: it is on TCP, or has no connection.
    fn describe_tcp(&self, status: &mut rdmafd_status) {
        // The worker may have yet to see that the stream has stopped.
        let stopped = self.stream().map(|stream| {
            let failure = stream.lock().context().state().failure();
            failure.unwrap_or(Failure::PeerLeft)
        });
        let why = self.shared.lock().why_tcp.or(stopped);
        let tcp = self.sock().status();
        let has_peer = status.peer.port != 0;
        status.state = match status.local.port {
            _ if has_peer
                && self.last_mode() == Mode::Offering
                && tcp.state == TcpState::Closed =>
            {
                uapi::RDMAFD_STATE_FAILED
            }
            _ if has_peer && (tcp.state == TcpState::Connected || self.options().allow_tcp()) => {
                uapi::RDMAFD_STATE_TCP
            }
            _ if has_peer => uapi::RDMAFD_STATE_FAILED,
            0 => uapi::RDMAFD_STATE_IDLE,
            _ => uapi::RDMAFD_STATE_BOUND,
        };
        // A failed connect keeps its error here after a call has taken the socket's.
        let failure = why.filter(|_| status.state == uapi::RDMAFD_STATE_FAILED);
        let error = tcp.error.or(failure.map(Error::from));
        status.error = error.map_or(0, errno::number);
        if status.state == uapi::RDMAFD_STATE_TCP {
            status.transports = uapi::RDMAFD_TRANSPORT_TCP;
            why.unwrap_or(Failure::TcpClient).describe(status);
        } else if let Some(why) = why.or(tcp.error.map(Failure::Local)) {
            why.describe(status);
        }
    }

    /// TCP's answer to `TCP_INFO`, with what RDMA has done added. It is `None` if that is nothing.
    pub(crate) fn tcp_info(self: &Arc<Self>, socket: &Socket) -> Option<TcpInfo> {
        let mode =
            Some(self.mode()).filter(|mode| !matches!(mode, Mode::Plain | Mode::Offering))?;
        let (status, mut answer) = (self.status(), TcpInfo::of(socket));
        let (info, counters, [send, receive]) =
            (&mut answer.0, &status.counters, &status.directions);
        let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        if mode.is_connecting() {
            info.tcpi_state = TCP_SYN_SENT;
        } else if mode == Mode::Required {
            info.tcpi_state = tcp_state(&status).unwrap_or(info.tcpi_state);
        }
        info.tcpi_bytes_sent += counters.sent_bytes;
        info.tcpi_bytes_acked += counters.sent_bytes - send.wire + send.acknowledged;
        info.tcpi_bytes_received += counters.received_bytes;
        if send.transport == uapi::RDMAFD_TRANSPORT_RDMA {
            (info.tcpi_unacked, info.tcpi_snd_wnd) = (send.in_flight, send.credit);
            (info.tcpi_rtt, info.tcpi_rttvar) = (send.rtt, send.rtt_variation);
            info.tcpi_last_data_sent = narrow(send.idle / 1000);
            info.tcpi_notsent_bytes += narrow(send.cursor.saturating_sub(send.wire));
        }
        if receive.transport == uapi::RDMAFD_TRANSPORT_RDMA {
            info.tcpi_last_data_recv = narrow(receive.idle / 1000);
        }
        Some(answer)
    }
}

impl Listed for Endpoint {
    fn listing(&self) -> Option<rdmafd_status> {
        Some(self.status())
    }

    fn counters(&self) -> rdmafd_counters {
        self.counters()
    }

    fn identity(&self) -> Option<&Identity> {
        Some(&self.identity)
    }

    fn drain(self: Arc<Self>) {
        self.run_now();
    }

    fn follow_policy(self: Arc<Self>) {
        self.follow_host_policy();
    }

    fn kill(self: Arc<Self>) -> Result {
        self.reset()
    }
}
