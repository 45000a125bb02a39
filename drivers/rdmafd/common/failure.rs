// SPDX-License-Identifier: GPL-2.0

//! Why RDMA ended, or was not used, and the errno for it.

use crate::{
    abstractions::rdma::{
        cm::{Event, EventKind},
        verbs::Status,
    },
    common::uapi,
    protocol::outcome::Fault,
};
use kernel::prelude::*;

#[derive(Clone, Copy)]
pub(crate) enum Failure {
    Cm(Event),
    Completion(Status),
    Protocol,
    PeerReset,
    Timeout,
    Local(Error),
    /// An rdmafd listener refused, for this reason.
    Rejected(u8),
    NoDevice,
    Loopback,
    Remembered,
    Disabled,
    ControlPage,
}

impl Failure {
    /// What the application is told.
    pub(crate) fn fault(self) -> Fault<Error> {
        Fault::Lost(match self {
            Self::PeerReset => return Fault::Reset,
            Self::Cm(event) => match event.kind {
                EventKind::Disconnected => return Fault::Reset,
                EventKind::Rejected | EventKind::ConnectError => ECONNREFUSED,
                EventKind::NoNeighbour | EventKind::NoRoute => EHOSTUNREACH,
                EventKind::DeviceRemoval => ENETDOWN,
                _ => ETIMEDOUT,
            },
            // A flush with no other cause is how a device says that its link went away.
            Self::Completion(status) if status.is_timeout() || status.is_flush() => ETIMEDOUT,
            Self::Completion(_) | Self::Protocol => ECONNRESET,
            Self::Timeout | Self::Remembered => ETIMEDOUT,
            Self::Local(error) => error,
            Self::Rejected(_) => ECONNREFUSED,
            Self::NoDevice => ENODEV,
            Self::Loopback => EADDRNOTAVAIL,
            Self::Disabled => EOPNOTSUPP,
            Self::ControlPage => EPROTO,
        })
    }

    /// Whether the peer's host gave no answer at all.
    pub(crate) fn is_silence(self) -> bool {
        match self {
            Self::Cm(event) => matches!(
                event.kind,
                EventKind::NoNeighbour | EventKind::NoRoute | EventKind::Unreachable
            ),
            _ => matches!(self, Self::Timeout),
        }
    }

    pub(crate) fn describe(self, status: &mut uapi::rdmafd_status) {
        (status.failure, status.failure_code, status.failure_detail) = match self {
            Self::Cm(event) => (uapi::RDMAFD_FAILURE_CM_EVENT, event.code, event.status),
            Self::Completion(Status(code)) => (uapi::RDMAFD_FAILURE_COMPLETION, code, 0),
            Self::Protocol => (uapi::RDMAFD_FAILURE_PROTOCOL, 0, 0),
            Self::PeerReset => (uapi::RDMAFD_FAILURE_PEER_RESET, 0, 0),
            Self::Timeout => (uapi::RDMAFD_FAILURE_TIMEOUT, 0, 0),
            Self::Local(error) => (uapi::RDMAFD_FAILURE_LOCAL, errno(error), 0),
            Self::Rejected(reason) => (uapi::RDMAFD_FAILURE_REJECTED, reason.into(), 0),
            Self::NoDevice => (uapi::RDMAFD_FAILURE_NO_DEVICE, 0, 0),
            Self::Loopback => (uapi::RDMAFD_FAILURE_LOOPBACK, 0, 0),
            Self::Remembered => (uapi::RDMAFD_FAILURE_REMEMBERED, 0, 0),
            Self::Disabled => (uapi::RDMAFD_FAILURE_DISABLED, 0, 0),
            Self::ControlPage => (uapi::RDMAFD_FAILURE_CONTROL_PAGE, 0, 0),
        };
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error == ENODEV {
            Self::NoDevice
        } else {
            Self::Local(error)
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.fault().into()
    }
}

impl From<Fault<Error>> for Error {
    fn from(fault: Fault<Error>) -> Self {
        match fault {
            Fault::Reset => ECONNRESET,
            Fault::Pipe => EPIPE,
            Fault::Lost(error) => error,
        }
    }
}

/// An error as user space numbers it.
pub(crate) fn errno(error: Error) -> u32 {
    error.to_errno().unsigned_abs()
}
