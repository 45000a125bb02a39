// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why RDMA ended, or was not used, and the errno for it.

use super::{
    endpoint::guard::Guard,
    errno::{self, *},
    link::event::{Event, EventKind, Status, StatusKind},
    outcome::Fault,
    uapi,
};

/// Why RDMA ended, or was not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The connection manager reported this event.
    Cm(Event),
    /// A work request failed.
    Completion(Status),
    /// The peer broke the protocol.
    Protocol,
    /// The peer aborted the connection.
    PeerReset,
    /// One of our own timers ran out.
    Timeout,
    /// An operation in this kernel failed.
    Local(Error),
    /// An rdmafd peer refused, for this reason.
    Rejected(u8),
    /// No RDMA device has the address, or the route to the peer.
    NoDevice,
    /// RDMA cannot serve a loopback address.
    Loopback,
    /// The endpoint's options rule RDMA out.
    Disabled,
    /// A holder's control page made no sense.
    ControlPage,
    /// An operator has reset the connection.
    Killed,
    /// The client's handshake did not offer RDMA.
    TcpClient,
    /// The socket has a guard that RDMA would bypass.
    Guarded(Guard),
    /// The module makes no new connections.
    Draining,
    /// The device cannot register memory as a connection needs.
    UnfitDevice,
    /// The queue pair that carries the device's handshakes is in error.
    BrokenDevice,
    /// The server's handshake did not answer the offer.
    TcpServer,
    /// The connection has not carried enough to be worth a link.
    NotYet,
    /// It has been idle, and has given up its link.
    Idle,
    /// The program has made a call that only TCP can serve.
    NeedsTcp,
    /// RDMA would use another interface than TCP does.
    OtherNetwork,
    /// The reader did not take what TCP had brought, so the switch could not end.
    SlowReader,
    /// The peer has gone back to TCP.
    PeerLeft,
    /// A rule of the host's policy keeps it on TCP.
    HostRule,
    /// The host's policy allows none of the transports that the program does.
    Forbidden,
}

impl Failure {
    /// What the application is told.
    pub fn fault(self) -> Fault<Error> {
        Fault::Lost(match self {
            Self::PeerReset => return Fault::Reset,
            Self::Cm(event) => match event.kind {
                EventKind::Disconnected => return Fault::Reset,
                EventKind::Rejected | EventKind::ConnectError => ECONNREFUSED,
                EventKind::NoNeighbour | EventKind::NoRoute => EHOSTUNREACH,
                EventKind::DeviceRemoval | EventKind::AddressLost => ENETDOWN,
                _ => ETIMEDOUT,
            },
            // A flush with no other cause is how a device says that its link went away.
            Self::Completion(status) if status.kind != StatusKind::Other => ETIMEDOUT,
            Self::Completion(_) | Self::Protocol => ECONNRESET,
            Self::Timeout => ETIMEDOUT,
            Self::Local(error) => error,
            Self::Rejected(_) | Self::TcpServer => ECONNREFUSED,
            Self::OtherNetwork => ENETUNREACH,
            Self::NotYet | Self::Idle | Self::NeedsTcp | Self::SlowReader | Self::PeerLeft => {
                ECONNRESET
            }
            Self::NoDevice => ENODEV,
            Self::Loopback => EADDRNOTAVAIL,
            Self::Disabled | Self::TcpClient | Self::Guarded(_) | Self::UnfitDevice => EOPNOTSUPP,
            Self::Draining | Self::BrokenDevice => ENETDOWN,
            Self::HostRule | Self::Forbidden => EACCES,
            Self::ControlPage => EPROTO,
            Self::Killed => ECONNABORTED,
        })
    }

    /// Whether something has gone wrong. A connection is on TCP for any other reason by design.
    pub fn is_fault(self) -> bool {
        !matches!(
            self,
            Self::Loopback
                | Self::Disabled
                | Self::TcpClient
                | Self::TcpServer
                | Self::NotYet
                | Self::Idle
                | Self::NeedsTcp
                | Self::SlowReader
                | Self::PeerLeft
                | Self::HostRule
        )
    }

    /// Whether the peer's host has answered that nobody listens at the port.
    pub fn is_closed_port(self) -> bool {
        /// `IB_CM_REJ_INVALID_SERVICE_ID`.
        const INVALID_SERVICE: i32 = 8;
        // iWARP gives an errno instead: siw that of `connect`, and irdma and cxgb4 that of a reset.
        let [refused, reset] =
            [ECONNREFUSED, ECONNRESET].map(|error| -(errno::number(error) as i32));
        matches!(self, Self::Cm(event) if event.kind == EventKind::Rejected
            && [INVALID_SERVICE, refused, reset].contains(&event.status))
    }

    /// Whether the peer's host remembers an earlier connection with our queue pair's number. The
    /// peer's module has seen nothing, and another try can succeed.
    pub fn is_stale(self) -> bool {
        /// `IB_CM_REJ_STALE_CONN`.
        const STALE_CONNECTION: i32 = 10;
        matches!(self, Self::Cm(event) if event.kind == EventKind::Rejected
            && event.status == STALE_CONNECTION)
    }

    /// Whether the peer's host has refused with none of our reasons. rdma_cm does so for a closed
    /// port that is open in another of its network namespaces.
    pub fn is_foreign_refusal(self) -> bool {
        /// `IB_CM_REJ_CONSUMER_DEFINED`.
        const CONSUMER_DEFINED: i32 = 28;
        matches!(self, Self::Cm(event) if event.kind == EventKind::Rejected
            && event.status == CONSUMER_DEFINED)
    }

    /// Fills in the failure fields of a status.
    pub fn describe(self, status: &mut uapi::rdmafd_status) {
        (status.failure, status.failure_code, status.failure_detail) = self.to_abi();
    }

    /// Its `enum rdmafd_failure`, with the code and the detail.
    pub fn to_abi(self) -> (u32, u32, i32) {
        match self {
            Self::Cm(event) => (uapi::RDMAFD_FAILURE_CM_EVENT, event.code, event.status),
            Self::Completion(Status { code, .. }) => (uapi::RDMAFD_FAILURE_COMPLETION, code, 0),
            Self::Protocol => (uapi::RDMAFD_FAILURE_PROTOCOL, 0, 0),
            Self::PeerReset => (uapi::RDMAFD_FAILURE_PEER_RESET, 0, 0),
            Self::Timeout => (uapi::RDMAFD_FAILURE_TIMEOUT, 0, 0),
            Self::Local(error) => (uapi::RDMAFD_FAILURE_LOCAL, errno::number(error), 0),
            Self::Rejected(reason) => (uapi::RDMAFD_FAILURE_REJECTED, reason.into(), 0),
            Self::NoDevice => (uapi::RDMAFD_FAILURE_NO_DEVICE, 0, 0),
            Self::Loopback => (uapi::RDMAFD_FAILURE_LOOPBACK, 0, 0),
            Self::Disabled => (uapi::RDMAFD_FAILURE_DISABLED, 0, 0),
            Self::ControlPage => (uapi::RDMAFD_FAILURE_CONTROL_PAGE, 0, 0),
            Self::Killed => (uapi::RDMAFD_FAILURE_KILLED, 0, 0),
            Self::TcpClient => (uapi::RDMAFD_FAILURE_TCP_CLIENT, 0, 0),
            Self::Guarded(guard) => (uapi::RDMAFD_FAILURE_GUARDED, guard as u32, 0),
            Self::Draining => (uapi::RDMAFD_FAILURE_DRAINING, 0, 0),
            Self::UnfitDevice => (uapi::RDMAFD_FAILURE_UNFIT_DEVICE, 0, 0),
            Self::BrokenDevice => (uapi::RDMAFD_FAILURE_BROKEN_DEVICE, 0, 0),
            Self::TcpServer => (uapi::RDMAFD_FAILURE_TCP_SERVER, 0, 0),
            Self::NotYet => (uapi::RDMAFD_FAILURE_NOT_YET, 0, 0),
            Self::Idle => (uapi::RDMAFD_FAILURE_IDLE, 0, 0),
            Self::NeedsTcp => (uapi::RDMAFD_FAILURE_NEEDS_TCP, 0, 0),
            Self::OtherNetwork => (uapi::RDMAFD_FAILURE_OTHER_NETWORK, 0, 0),
            Self::SlowReader => (uapi::RDMAFD_FAILURE_SLOW_READER, 0, 0),
            Self::PeerLeft => (uapi::RDMAFD_FAILURE_PEER_LEFT, 0, 0),
            Self::HostRule => (uapi::RDMAFD_FAILURE_HOST_RULE, 0, 0),
            Self::Forbidden => (uapi::RDMAFD_FAILURE_FORBIDDEN, 0, 0),
        }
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
