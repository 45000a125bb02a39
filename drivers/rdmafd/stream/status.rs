// SPDX-License-Identifier: GPL-2.0

//! Describes a connection. Looking posts nothing and revokes nothing.

use super::{
    engine::{Custody, Engine, Phase},
    Stream,
};
use crate::{
    abstractions::os::task::now,
    common::{
        direction::Direction,
        failure::Failure,
        options::micros,
        registry::Listed,
        uapi::{self, rdmafd_counters, rdmafd_direction_status, rdmafd_status},
    },
};
use crate::protocol::errno::number as errno;
use kernel::{page::PAGE_SIZE, sync::atomic::Relaxed};
use zerocopy::FromZeros;

impl Engine {
    /// It includes what the holder has committed since the last harvest.
    fn fast_bytes(&self, direction: Direction) -> u64 {
        let side = &self.sides[direction as usize];
        side.fast_bytes + side.unharvested(direction)
    }

    fn kernel_bytes(&self, direction: Direction) -> u64 {
        let harvested = match direction {
            Direction::Send => self.session.outbound().written(),
            Direction::Receive => self.session.inbound().consumed(),
        };
        harvested - self.sides[direction as usize].fast_bytes
    }

    fn direction_status(&self, direction: Direction) -> rdmafd_direction_status {
        let side = &self.sides[direction as usize];
        let (fast_bytes, kernel_bytes) = (self.fast_bytes(direction), self.kernel_bytes(direction));
        let mut status = rdmafd_direction_status {
            cursor: fast_bytes + kernel_bytes,
            fast_bytes,
            kernel_bytes,
            migrations: side.migrations,
            idle: micros(now().saturating_sub(side.progress_at)),
            path: if side.is_fast() {
                uapi::RDMAFD_PATH_FAST
            } else {
                uapi::RDMAFD_PATH_KERNEL
            },
            cause: side.cause,
            holder_pid: side.holder_pid(),
            ..FromZeros::new_zeroed()
        };
        let (session, outbound, inbound) = (
            &self.session,
            self.session.outbound(),
            self.session.inbound(),
        );
        match direction {
            Direction::Send => {
                status.wire = outbound.sent();
                status.acknowledged = session.delivered();
                status.credit = outbound.credit() as u32;
                status.ring_size = self.send_buffer.size() as u32;
                status.shut = self.outcome.write_ended().into();
                if !self.stopped {
                    let awaited = session.queue().expects_completion();
                    if awaited || status.acknowledged < status.wire {
                        status.in_flight = session.queue().outstanding() as u32;
                    }
                    if awaited {
                        status.waiting = uapi::RDMAFD_WAITING_NETWORK;
                    } else if outbound.pending() > 0 {
                        status.waiting = uapi::RDMAFD_WAITING_CREDIT;
                    }
                }
            }
            Direction::Receive => {
                status.wire = inbound.received();
                status.acknowledged = inbound.reported();
                status.credit = inbound.credit() as u32;
                status.ring_size = self.receive_ring.pages().size() as u32;
                status.shut = self.outcome.read_ended().into();
                if status.cursor < status.wire {
                    status.waiting = uapi::RDMAFD_WAITING_READER;
                }
            }
        }
        if matches!(self.phase, Phase::Connecting) {
            status.waiting = uapi::RDMAFD_WAITING_HANDSHAKE;
        }
        status
    }

    fn memory(&self) -> usize {
        let kernel_ring = self
            .send_buffer
            .ring()
            .map_or(0, |ring| ring.pages().size());
        let messages = if self.queue_pair.is_some() {
            2 * PAGE_SIZE
        } else {
            0
        };
        self.receive_ring.pages().size() + kernel_ring + messages + self.holders.memory()
    }
}

impl Stream {
    pub(crate) fn status(&self) -> rdmafd_status {
        let mut status = self.identity.status();
        status.transports = uapi::RDMAFD_TRANSPORT_RDMA;
        status.counters = self.counters();
        if let Ok((local, peer)) = self.addresses() {
            (status.local, status.peer) =
                (self.identity.present(local), self.identity.present(peer));
        }

        let engine = self.engine.lock();
        status.state = match engine.phase {
            Phase::Connecting => uapi::RDMAFD_STATE_CONNECTING,
            Phase::Replaced(_) => uapi::RDMAFD_STATE_TCP,
            _ if engine.failure.is_some() => uapi::RDMAFD_STATE_FAILED,
            _ if engine.stopped => uapi::RDMAFD_STATE_CLOSED,
            _ => uapi::RDMAFD_STATE_CONNECTED,
        };
        status.held = match engine.custody {
            Custody::Backlog => uapi::RDMAFD_HELD_BACKLOG,
            Custody::File => uapi::RDMAFD_HELD_FILE,
            Custody::Closing { .. } => uapi::RDMAFD_HELD_CLOSING,
        };
        (status.device, status.port) = engine.label;
        status.qp_number = engine
            .queue_pair
            .as_ref()
            .map_or(0, |queue_pair| queue_pair.number());
        status.error = engine
            .outcome
            .fault()
            .map_or(0, |fault| errno(fault.into()));
        if let Some(failure) = engine.failure {
            failure.describe(&mut status);
        }
        status.memory = engine.memory() as u64;
        status.registered = engine.buffers.pinned() as u64;
        status.directions = Direction::BOTH.map(|direction| engine.direction_status(direction));
        status
    }
}

impl Listed for Stream {
    fn listing(&self) -> Option<rdmafd_status> {
        // Once TCP has taken over, the endpoint speaks for itself.
        Some(self.status()).filter(|status| status.state != uapi::RDMAFD_STATE_TCP)
    }

    fn counters(&self) -> rdmafd_counters {
        let engine = self.engine.lock();
        let both = |count: fn(&Engine, Direction) -> u64| {
            Direction::BOTH.map(|way| count(&engine, way)).iter().sum()
        };
        rdmafd_counters {
            sent_bytes: engine.session.outbound().sent(),
            received_bytes: engine.session.inbound().received(),
            fast_bytes: both(Engine::fast_bytes),
            kernel_bytes: both(Engine::kernel_bytes),
            copied_bytes: engine.copied_bytes,
            migrations: engine.sides.iter().map(|side| side.migrations).sum(),
            work_requests: engine.session.queue().posted(),
            completions: engine.completions,
            interrupts: self.interrupts.load(Relaxed),
            wakeups: self.wakeups.load(Relaxed),
            connections: engine.is_open().into(),
            protocol_errors: matches!(engine.failure, Some(Failure::Protocol)).into(),
            ..FromZeros::new_zeroed()
        }
    }
}
