// SPDX-License-Identifier: GPL-2.0

//! Gives a connection its streams, takes its peer's requests for links, and lets the streams go.

use super::{Agreement, Control, Endpoint, Mode};
use crate::{
    abstractions::{
        os::{parameters, task::now},
        tcp::find_address,
    },
    common::{
        direction::Direction,
        failure::Failure,
        registry::{self, Reservation},
    },
    peer::link_port::{Call, Candidate, LinkPort, Linkable},
    protocol::{
        connection::tcp::TcpState,
        events::ConnectionEvent,
        link::link_message::Unverified,
        offer::{
            networks::{Arrival, Network},
            terms::Terms,
        },
        session::Role,
        stream::{
            context::Plan, lifecycle::keys::Request, platform::Platform, syscalls::wait::Runtime,
        },
        wire::Refusal,
    },
    stream::{Ends, Kernel, Stream},
};
use core::{mem::replace, net::SocketAddr, time::Duration};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};
use zerocopy::FromZeros;

/// How long a connection that allows TCP looks for a link, before it waits to try again.
const OPTIONAL_PATIENCE: Duration = Duration::from_secs(5);

/// A genuine request that has found no stream. Making one may wait for a program, which rdma_cm's
/// handler must not, so that is left to the worker.
pub(super) enum Mailbox {
    Empty,
    Reserved,
    Full(Candidate, Unverified, Arrival),
}

/// The network that a server's first link may be on.
fn server_network(terms: &Terms) -> Network {
    let paired =
        parameters::with_pairs(|pairs| pairs.for_server(terms.local.ip(), terms.peer.ip()));
    Network {
        interface: terms.interface,
        paired,
    }
}

impl Linkable for Endpoint {
    fn on_call(self: Arc<Self>, call: Call<'_>) -> Result<(), Refusal> {
        let (Agreement { terms, keys, .. }, arrival) = (
            self.agreement().ok_or(Refusal::UnknownStream)?,
            call.arrival,
        );
        let request = keys.check(call.message, arrival.peer.ip(), Kernel::sign)?;
        let stream = self.stream();
        // A stream that resumes has no other way, and may go on over any network.
        let resumes = terms.offer.required
            && stream
                .as_ref()
                .is_some_and(|stream| stream.lock().context().was_linked());
        if matches!(request, Request::Link(_))
            && !resumes
            && !server_network(&terms).admits(arrival.local.ip(), arrival.interface)
        {
            self.note(
                ConnectionEvent::Rejection(Refusal::Forbidden),
                (terms.local, terms.peer),
            );
            return Err(Refusal::Forbidden);
        }
        if let Some(stream) = stream {
            return stream.on_call(call);
        }
        let mut mailbox = self.mailbox.lock();
        if !matches!((request, &*mailbox), (Request::Link(_), Mailbox::Empty)) {
            return Err(Refusal::Busy);
        }
        *mailbox = Mailbox::Reserved;
        drop(mailbox);
        let link = (call.take)();
        let result = link.as_ref().map(drop).map_err(|_| Refusal::Resources);
        *self.mailbox.lock() = link.map_or(Mailbox::Empty, |link| {
            Mailbox::Full(link, call.message, arrival)
        });
        self.run_now();
        result
    }
}

impl Endpoint {
    /// Makes a stream for the request in the mailbox, or refuses that.
    pub(super) fn answer_call(self: &Arc<Self>, control: &mut Control) {
        let mut mailbox = self.mailbox.lock();
        if !matches!(*mailbox, Mailbox::Full(..)) {
            return;
        }
        let Mailbox::Full(link, message, arrival) = replace(&mut *mailbox, Mailbox::Empty) else {
            return;
        };
        drop(mailbox);
        let mut link = Some(link);
        let take = &mut || link.take().ok_or(EINVAL);
        let result = self.stream_for_peer(control).and_then(|stream| {
            stream.on_call(Call {
                message,
                arrival,
                take,
            })
        });
        if let Some((link, refusal)) = link.zip(result.err()) {
            if refusal == Refusal::Resources {
                self.note(ConnectionEvent::Rejection(refusal), self.addresses());
            }
            link.refuse(refusal);
        }
    }

    fn stream_for_peer(self: &Arc<Self>, control: &mut Control) -> Result<Arc<Stream>, Refusal> {
        if let Some(stream) = self.stream() {
            return Ok(stream);
        }
        match self
            .connection(control)
            .ok_or(Refusal::UnknownStream)?
            .may_open()
        {
            Ok(true) => self.open_stream(control).ok_or(Refusal::Resources),
            Ok(false) => Err(Refusal::Busy),
            Err(why) if why.is_fault() && !matches!(why, Failure::Guarded(_)) => {
                Err(Refusal::Resources)
            }
            Err(_) => Err(Refusal::Forbidden),
        }
    }

    /// Gives the connection a stream, or tells it why it can have none.
    pub(super) fn open_stream(self: &Arc<Self>, control: &mut Control) -> Option<Arc<Stream>> {
        let made = self.make_stream();
        let connection = control.connection.as_mut()?;
        let stream = made
            .inspect_err(|why| connection.cannot_open(*why, now()))
            .ok()?;
        connection.opened(now());
        self.streams.lock().current = Some(stream.clone());
        self.has_stream.store(true, Release);
        Some(stream)
    }

    fn make_stream(self: &Arc<Self>) -> Result<Arc<Stream>, Failure> {
        let (Agreement { terms, keys, .. }, options) =
            (self.agreement().ok_or(ENOTCONN)?, self.options());
        self.check_guards()?;
        self.enlist(Reservation::new()?);
        let (optional, is_client) = (!terms.offer.required, terms.role == Role::Initiator);
        if optional && self.sock().times_packets() {
            return Err(Failure::NeedsTcp);
        } else if is_client && !optional {
            // Its server probes it after losing a link.
            let port = LinkPort::open(self.identity.owner().net())?;
            let listing = port.list(keys.id(), terms.role, self.clone())?;
            self.shared.lock().listing = Some(listing);
        }
        let is_awaited = optional && !is_client && terms.offer.waits && keys.link() == 0;
        let deadline = self.shared.lock().connect_deadline;
        let plan = Plan {
            keys,
            optional,
            patience: match deadline {
                _ if optional => OPTIONAL_PATIENCE,
                Some(deadline) => deadline.saturating_sub(now()),
                None => options.connect_timeout,
            },
            hold: if is_awaited {
                options.fallback_timeout
            } else {
                Duration::ZERO
            },
        };
        Ok(Stream::open(
            self.identity.clone(),
            self.clone(),
            &options,
            plan,
            self.ends(&terms)?,
        )?)
    }

    fn ends(&self, terms: &Terms) -> Result<Ends, Failure> {
        let (tcp, mtu) = (
            (terms.local, terms.peer),
            Some(self.sock().path_mtu(terms.peer.is_ipv4())),
        );
        let Some(server) = terms.server_address else {
            return Ok(Ends {
                tcp,
                mtu,
                link: tcp,
                network: Network {
                    interface: terms.interface,
                    paired: None,
                },
            });
        };
        let paired =
            parameters::with_pairs(|pairs| pairs.for_client(terms.local.ip(), server.into()));
        let local = match paired {
            Some(subnet) => {
                let own = find_address(self.identity.owner().net(), None, |address| {
                    subnet.contains(address.into())
                });
                SocketAddr::from((own.ok_or(Failure::NoDevice)?, 0))
            }
            None if terms.local.is_ipv4() => terms.local,
            None => return Err(Failure::OtherNetwork),
        };
        let network = Network {
            interface: terms.interface,
            paired,
        };
        Ok(Ends {
            tcp,
            mtu: mtu.filter(|_| paired.is_none()),
            link: (local, (server, 0).into()),
            network,
        })
    }

    /// Lets go of its stream, and keeps that one's counters and keys.
    pub(super) fn retire_stream(&self) {
        let Some(stream) = self.stream() else {
            return;
        };
        let keys = stream.with(|engine| {
            engine.retire();
            *engine.context().keys()
        });
        let mut status = FromZeros::new_zeroed();
        stream.describe(&mut status);
        if let Some(agreement) = &mut self.shared.lock().agreement {
            agreement.keys = keys;
        }
        let mut streams = self.streams.lock();
        registry::add(&mut streams.past, &status.counters);
        // `stream` is another reference, so this frees nothing under the spinlock.
        streams.current = None;
        self.has_stream.store(false, Release);
    }

    /// Its stream, for a call that only RDMA has. It is `EBUSY` while TCP carries the connection,
    /// and `EOPNOTSUPP` if TCP always will.
    pub(crate) fn require_stream(self: &Arc<Self>) -> Result<Arc<Stream>> {
        match self.mode() {
            Mode::Required => self.stream_for_call().ok_or(ENOTCONN),
            Mode::Optional => self.stream_for_call().ok_or(EBUSY),
            Mode::Plain
                if self.sock().state() != TcpState::Listening && self.addresses().1.port() != 0 =>
            {
                Err(if self.options().allow_tcp() {
                    EOPNOTSUPP
                } else {
                    ENOTCONN
                })
            }
            _ => Err(ENOTCONN),
        }
    }

    /// As [`Self::require_stream`], for a call that TCP could not take over.
    pub(crate) fn require_rdma_only(self: &Arc<Self>) -> Result<Arc<Stream>> {
        match self.mode() {
            Mode::Optional => Err(EOPNOTSUPP),
            _ => self.require_stream(),
        }
    }

    /// Whether the stream has the next byte in `direction`, after moving that there if it can be.
    pub(crate) fn claim_for_stream(&self, direction: Direction, stream: &Arc<Stream>) -> bool {
        match direction {
            _ if self.last_mode() == Mode::Required => true,
            Direction::Send => {
                self.switch_sending(&mut self.send_path.lock(), stream);
                self.sends_on_rdma.load(Acquire)
            }
            Direction::Receive => {
                self.switch_receiving(&mut self.receive_path.lock(), stream);
                self.receives_on_rdma.load(Acquire)
            }
        }
    }
}
