// SPDX-License-Identifier: GPL-2.0

//! Endpoints that no program has asked for: a process bears a mark, or root has enabled the place
//! where a socket was made.

use super::{
    marks::MARKS,
    policy::{Origin, Policy, Start},
    Endpoint, Mode,
};
use crate::{
    abstractions::{
        os::{parameters, task},
        tcp::{upgrade::automatic::Listener, Sock, Socket, Value},
    },
    common::{failure::Failure, host_policy, queues},
    peer::link_port::LINK_PORTS,
    protocol::{
        connection::tcp::TcpState,
        endpoint::{
            address::canonical,
            mark::{self, Mark},
        },
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
    task::Task,
};

/// How long the module keeps a socket whose peer has no rdmafd. Most are closed sooner.
const PLAIN_LIFE: Duration = Duration::from_secs(1);

fn mark_of(task: &Task) -> Option<Mark> {
    Mark::in_limit(task::lock_limit(task))
}

impl Start {
    /// For a socket that the caller upgrades, which has the settings of its mark too.
    pub(crate) fn for_caller() -> Self {
        let policy = mark_of(current!()).and_then(|mark| MARKS.get().policy(mark));
        Self {
            origin: Origin::Program,
            policy: policy.unwrap_or_default(),
        }
    }

    /// Whether [`Self::unasked`] may give one. Callable from any context.
    pub(crate) fn may_be_unasked(sock: &Sock, task: &Task) -> bool {
        mark_of(task).is_some() || host_policy::enables(sock)
    }

    /// For a `sock` of `task` that connects or listens, if it is to be upgraded. The flag says that
    /// it may not use TCP.
    pub(crate) fn unasked(sock: &Sock, task: &Task) -> Option<(Self, bool)> {
        let (origin, policy) = match mark_of(task) {
            // Settings that have been forgotten may have kept any connection off RDMA.
            Some(mark) => (
                Origin::Mark,
                MARKS.get().policy(mark).unwrap_or_else(Policy::only_tcp),
            ),
            None => host_policy::enables(sock).then(|| (Origin::Host, Policy::default()))?,
        };
        let ((local, peer), listens) = (sock.addresses(), sock.state() == TcpState::Listening);
        let server = canonical(if listens { local } else { peer });
        let wish = policy.wish_for(server, listens);
        mark::is_worth_upgrading(wish, server, listens, parameters::drain())
            .then_some((Self { origin, policy }, !wish.tcp))
    }

    /// Whether the caller may have it for `sock`. Root's enabling outranks `socket_group`.
    pub(crate) fn is_permitted(&self, sock: &Sock) -> bool {
        parameters::caller_may_upgrade()
            || (self.origin != Origin::Program && host_policy::enables(sock))
    }
}

/// The policy or `drain` has changed, or the module has been loaded. This finds what the registry has
/// not got: clients in a backlog that are to be let go, and listeners that are to be upgraded.
pub(crate) fn review_sockets() {
    // A handshake that has seen the old state ends in a soft interrupt.
    rcu::synchronize_rcu();
    LINK_PORTS
        .get()
        .for_each(|connection| connection.follow_policy());
    if parameters::drain() {
        return;
    }
    for process in task::processes() {
        for listener in Listener::of(&process) {
            task::as_task(&process, || listener.adopt(&process));
        }
    }
}

impl Endpoint {
    /// `RDMAFD_SO_MARK`.
    pub(crate) fn mark(&self) -> Result<Mark> {
        let policy = self.shared.lock().policy.clone();
        let claim = MARKS.get().claim(policy)?;
        let mark = claim.mark();
        self.control.lock().claim = Some(claim);
        Ok(mark)
    }

    /// Why its socket is to go back to TCP for good, if it is.
    pub(super) fn reason_to_let_go(&self) -> Option<Failure> {
        if parameters::drain() {
            return Some(Failure::Draining);
        } else if self.listens_for_kernel() && self.options().allow_tcp() {
            return Some(Failure::NeedsTcp);
        } else if self.shared.lock().origin != Origin::Host {
            return None;
        }
        let is_plain =
            self.last_mode() == Mode::Plain && self.sock().state() == TcpState::Connected;
        (is_plain || !host_policy::enables(self.sock())).then_some(Failure::Disabled)
    }

    /// A drain that began while this endpoint was being made has not found it in the registry.
    pub(crate) fn catch_up_with_drain(self: &Arc<Self>) {
        if parameters::drain() && self.options().allow_tcp() {
            self.run_now();
        }
    }

    /// Its connection will stay on TCP. Callable from any context.
    pub(super) fn let_go_later(self: &Arc<Self>) {
        if self.shared.lock().origin == Origin::Host {
            queues::housekeeping().run_after(self.clone(), PLAIN_LIFE);
        }
    }

    /// Its socket will listen once a call that has it locked has ended.
    pub(crate) fn listen_soon(self: &Arc<Self>) {
        self.run_now();
    }

    /// Serves `TCP_ULP` for a socket that its program takes for a plain one. Returns whether that is
    /// all there is to do.
    pub(super) fn yield_to_ulp(
        self: &Arc<Self>,
        socket: &Socket,
        value: &Value<'_>,
    ) -> Result<bool> {
        if self.shared.lock().origin == Origin::Program {
            return Ok(false);
        } else if value.is_name(b"rdmafd")? {
            self.shared.lock().origin = Origin::Program;
            return Ok(true);
        } else if !self.is_committed_to_rdma() && self.options().allow_tcp() {
            self.hand_back(socket)?;
        }
        Ok(false)
    }
}
