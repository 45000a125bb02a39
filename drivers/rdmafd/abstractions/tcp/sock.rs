// SPDX-License-Identifier: GPL-2.0

//! A TCP connection or listener, as the network stack knows it.

use crate::{
    abstractions::{
        c,
        os::task::{self, Net, NetId},
    },
    protocol::{
        connection::tcp::{TcpState, TcpStatus},
        direction::Direction,
        endpoint::guard::Guard,
        errno,
    },
};
use core::{
    net::{Ipv6Addr, SocketAddr, SocketAddrV6},
    ptr::{self, NonNull},
    time::Duration,
};
use kernel::{
    prelude::*,
    sync::{aref::AlwaysRefCounted, rcu},
    types::Opaque,
};

/// What `SIGIO` reports, in its `si_code`.
#[derive(Clone, Copy)]
pub(crate) enum Band {
    Readable = c::POLL_IN as isize,
    Writable = c::POLL_OUT as isize,
    Error = c::POLL_ERR as isize,
}

/// A `struct sock`. It has no socket before `accept`, and none after `close`.
///
/// Unless they say otherwise, its methods take no lock, and are callable from any context.
///
/// # Invariants
///
/// It is a full TCP socket that a process has made, or that such a listener has.
#[repr(transparent)]
pub(crate) struct Sock(Opaque<c::sock>);

// SAFETY: A reference to it may be dropped from any thread.
unsafe impl Send for Sock {}
// SAFETY: It has its own locks, and what is read without them is read once.
unsafe impl Sync for Sock {}

// SAFETY: `sock_hold` keeps it alive until the matching `sock_put`.
unsafe impl AlwaysRefCounted for Sock {
    fn inc_ref(&self) {
        // SAFETY: The reference shows that the count is not zero.
        unsafe { c::rdmafd_sock_hold(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller owns a reference.
        unsafe { c::rdmafd_sock_put(this.as_ptr().cast()) };
    }
}

impl Sock {
    /// # Safety
    ///
    /// `raw` must be as the invariant says, and somebody must hold a reference to it for `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut c::sock) -> &'a Self {
        // SAFETY: By this function's contract, and `Self` is transparent.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut c::sock {
        self.0.get()
    }

    /// Its network namespace.
    pub(crate) fn net(&self) -> Net {
        // SAFETY: A process's socket holds a reference to its namespace.
        unsafe { Net::from_raw(c::rdmafd_sock_net(self.as_raw())) }
    }

    /// The id of that, for which no reference is taken.
    pub(crate) fn net_id(&self) -> NetId {
        // SAFETY: A process's socket holds a reference to its namespace.
        unsafe { NetId::of(c::rdmafd_sock_net(self.as_raw())) }
    }

    /// Looks at one name in the path of the cgroup that it was made in, if that has this `level`.
    /// The root's children are at 1. `body` must not sleep.
    pub(crate) fn with_cgroup_name<R>(
        &self,
        level: usize,
        body: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        let (level, _rcu) = (level.try_into().ok()?, rcu::read_lock());
        // SAFETY: It holds a reference to its cgroup, and that to its ancestors. A name is a C
        // string, which RCU keeps alive.
        unsafe {
            let name = c::rdmafd_sk_cgroup_name(self.as_raw(), level);
            (!name.is_null()).then(|| body(CStr::from_char_ptr(name).to_bytes()))
        }
    }

    /// `AF_INET` or `AF_INET6`.
    pub(crate) fn family(&self) -> u16 {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sk_family(self.as_raw()) as u16 }
    }

    pub(crate) fn state(&self) -> TcpState {
        // SAFETY: It is alive.
        match unsafe { c::rdmafd_sk_state(self.as_raw()) } {
            c::C_TCP_CLOSE => TcpState::Closed,
            c::C_TCP_LISTEN => TcpState::Listening,
            c::C_TCP_SYN_SENT | c::C_TCP_SYN_RECV => TcpState::Connecting,
            _ => TcpState::Connected,
        }
    }

    /// How its bytes stand. The fields agree with each other only while it is locked.
    pub(crate) fn status(&self) -> TcpStatus {
        // SAFETY: It is a TCP socket, and is alive.
        let raw = unsafe { c::rdmafd_sk_status(self.as_raw()) };
        TcpStatus {
            state: self.state(),
            written: raw.write_seq,
            unacknowledged: raw.write_seq.wrapping_sub(raw.snd_una),
            unsent: raw.write_seq.wrapping_sub(raw.snd_nxt),
            read: raw.copied_seq,
            received: raw.rcv_nxt,
            urgent: raw.has_urgent.then_some(raw.urg_seq),
            has_fin: raw.done,
            read_shut: u32::from(raw.shutdown) & c::C_RCV_SHUTDOWN != 0,
            write_shut: u32::from(raw.shutdown) & c::C_SEND_SHUTDOWN != 0,
            error: (raw.error != 0).then(|| Error::from_errno(-raw.error)),
            lowat: raw.lowat as u32,
            peek_offset: raw.peek_offset.try_into().ok(),
        }
    }

    /// Its own address and its peer's, in its family. What it has not got is zero.
    pub(crate) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        let name = |peer| {
            // SAFETY: It is a TCP socket, and is alive.
            let raw = unsafe { c::rdmafd_sk_name(self.as_raw(), peer) };
            let ip = Ipv6Addr::from(raw.v6);
            let scope = if ip.is_unicast_link_local() {
                raw.interface
            } else {
                0
            };
            match u32::from(self.family()) {
                c::AF_INET => SocketAddr::from((raw.v4, raw.port)),
                _ => SocketAddrV6::new(ip, raw.port, 0, scope).into(),
            }
        };
        (name(false), name(true))
    }

    /// How many connections wait for a listener's `accept`, and how many may.
    pub(crate) fn backlog(&self) -> (u32, u32) {
        // SAFETY: It is alive.
        unsafe {
            (
                c::rdmafd_sk_queued(self.as_raw()),
                c::rdmafd_sk_backlog(self.as_raw()),
            )
        }
    }

    /// A count that grows when `connect` is given `AF_UNSPEC`, or reports a failed handshake. TCP's
    /// reads and connects fail with `EPIPE` if it grows while they sleep.
    #[inline(always)]
    pub(crate) fn disconnects(&self) -> u32 {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sk_disconnects(self.as_raw()) }
    }

    /// `SO_SNDTIMEO` or `SO_RCVTIMEO`.
    pub(crate) fn timeout(&self, direction: Direction) -> Option<Duration> {
        // SAFETY: It is alive.
        task::timeout(unsafe { c::rdmafd_sk_timeout(self.as_raw(), direction == Direction::Send) })
    }

    /// Sets what `SO_ERROR` will report.
    pub(crate) fn set_error(&self, error: Error) {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sk_set_err(self.as_raw(), errno::number(error) as c_int) };
    }

    /// Takes what `SO_ERROR` would report.
    pub(crate) fn take_error(&self) -> Result {
        // SAFETY: It is alive.
        kernel::error::to_result(unsafe { c::rdmafd_sock_error(self.as_raw()) })
    }

    /// The largest packet that both the route of its connection and its peer take.
    pub(crate) fn path_mtu(&self, ipv4: bool) -> u32 {
        let headers = if ipv4 { 40 } else { 60 };
        // SAFETY: It is a TCP socket, and is alive.
        unsafe {
            c::rdmafd_sk_route_mtu(self.as_raw())
                .min(c::rdmafd_sk_peer_mss(self.as_raw()) + headers)
        }
    }

    /// `SO_RCVLOWAT`.
    pub(crate) fn lowat(&self) -> u32 {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sk_rcvlowat(self.as_raw()) as u32 }
    }

    /// `SO_PEEK_OFF`.
    pub(crate) fn peek_offset(&self) -> Option<u32> {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sk_peek_off(self.as_raw()) }
            .try_into()
            .ok()
    }

    /// Sets what `SO_PEEK_OFF` will report.
    pub(crate) fn set_peek_offset(&self, offset: u32) {
        let offset = offset.try_into().unwrap_or(c_int::MAX);
        // SAFETY: It is alive, and TCP takes any offset.
        unsafe { c::rdmafd_sk_set_peek_off(self.as_raw(), offset) };
    }

    /// Whether it has `TCP_FASTOPEN_CONNECT`.
    pub(crate) fn wants_fast_open(&self) -> bool {
        // SAFETY: It is a TCP socket, and is alive.
        unsafe { c::rdmafd_sk_fastopen_connect(self.as_raw()) }
    }

    pub(super) fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sock_flag(self.as_raw(), flag) }
    }

    /// Whether `MSG_ERRQUEUE` would receive something.
    pub(crate) fn has_queued_error(&self) -> bool {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sk_has_queued_error(self.as_raw()) }
    }

    /// A check that TCP makes for this socket and that RDMA would bypass, if it has any.
    pub(crate) fn guard(&self) -> Option<Guard> {
        let (sk, _rcu) = (self.as_raw(), rcu::read_lock());
        // SAFETY: It is a TCP socket and is alive, and the RCU read lock is held.
        let guards = unsafe {
            [
                (c::rdmafd_sk_has_filter(sk), Guard::Filter),
                (c::rdmafd_sk_min_ttl(sk) != 0, Guard::HopLimit),
                (c::rdmafd_sk_min_hopcount(sk) != 0, Guard::HopLimit),
                (c::rdmafd_sk_has_md5_key(sk), Guard::Signature),
                (c::rdmafd_sk_has_ao(sk), Guard::Signature),
                (c::rdmafd_sk_has_xfrm_policy(sk), Guard::Ipsec),
                (c::rdmafd_sk_in_repair(sk), Guard::Repair),
            ]
        };
        guards.iter().find(|(has, _)| *has).map(|(_, guard)| *guard)
    }

    /// Resets its connection as `ss -K` does, with this `error` for its own program. It may sleep.
    ///
    /// It is `ENOTCONN` unless it has a connection and has been accepted.
    pub(crate) fn abort(&self, error: Error) -> Result {
        let error = errno::number(error) as c_int;
        let may = self.has_socket() && self.state() != TcpState::Listening;
        // SAFETY: It is alive, and may be locked since it has had a socket.
        let aborted = may && unsafe { c::tcp_abort(self.as_raw(), error) } == 0;
        aborted.then_some(()).ok_or(ENOTCONN)
    }

    /// Sends what `TCP_CORK` or `MSG_MORE` holds back. It may sleep.
    pub(crate) fn push(&self) {
        if self.has_socket() {
            let corked = self.options().cork;
            // SAFETY: It is a TCP socket, and may be locked since it has had a socket.
            unsafe {
                c::tcp_sock_set_cork(self.as_raw(), false);
                if corked {
                    c::tcp_sock_set_cork(self.as_raw(), true);
                }
            }
        }
    }

    /// Whether it has been accepted, or was never a listener's, and has not been closed.
    pub(crate) fn has_socket(&self) -> bool {
        // SAFETY: It is alive.
        !unsafe { c::rdmafd_sk_socket(self.as_raw()) }.is_null()
    }
}

/// Waking those who wait on its socket. Without a socket, these wake nobody.
impl Sock {
    fn with_queue(&self, body: impl FnOnce(*mut c::socket_wq) -> bool) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: It is alive, and its queue is freed only after a grace period.
        let queue = NonNull::new(unsafe { c::rdmafd_sk_wq(self.as_raw()) });
        queue.is_some_and(|queue| body(queue.as_ptr()))
    }

    pub(crate) fn has_waiters(&self) -> bool {
        // SAFETY: The queue is alive while it is lent.
        self.with_queue(|queue| unsafe { c::rdmafd_wq_has_sleeper(&raw mut (*queue).wait) })
    }

    /// Wakes those who wait for any of `events`, but only one exclusive waiter. Returns whether
    /// there was a waiter.
    pub(crate) fn wake(&self, events: u32) -> bool {
        self.wake_some(1, events)
    }

    /// Wakes every waiter.
    pub(crate) fn wake_all(&self) -> bool {
        self.wake_some(0, 0)
    }

    /// Wakes the threads in blocking calls. Nobody polls for this event, so nobody sees an edge.
    pub(crate) fn wake_callers(&self) {
        self.wake_some(0, c::C_EPOLLMSG);
    }

    /// Whether a part of the kernel has taken it over, to read TCP's queue or to accept by itself.
    pub(crate) fn has_kernel_user(&self) -> bool {
        // SAFETY: It is alive.
        unsafe { c::rdmafd_sk_has_kernel_user(self.as_raw()) }
    }

    /// How many bytes TCP has carried, in both directions.
    pub(crate) fn bytes_moved(&self) -> u64 {
        // SAFETY: It is a TCP socket, and is alive.
        unsafe { c::rdmafd_sk_bytes_moved(self.as_raw()) }
    }

    fn wake_some(&self, exclusive: c_int, events: u32) -> bool {
        let key = ptr::without_provenance_mut(events as usize);
        // SAFETY: The queue is alive while it is lent, and a poll key is never dereferenced.
        self.with_queue(|queue| unsafe {
            let head = &raw mut (*queue).wait;
            let waited = c::rdmafd_wq_has_sleeper(head);
            if waited {
                c::__wake_up(head, c::TASK_INTERRUPTIBLE, exclusive, key);
            }
            waited
        })
    }

    /// Whether any of its files has `O_ASYNC`.
    pub(crate) fn wants_signal(&self) -> bool {
        self.has_flag(c::C_SOCK_FASYNC)
    }

    /// Raises `SIGIO` for those files.
    pub(crate) fn signal(&self, band: Band) {
        let how = c::C_SOCK_WAKE_IO as c_int;
        // SAFETY: The queue is alive while it is lent.
        self.with_queue(|queue| unsafe { c::sock_wake_async(queue, how, band as c_int) } == 0);
    }
}
