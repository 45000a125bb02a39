// SPDX-License-Identifier: GPL-2.0

//! A server's side of the handshake: which SYNs get an answer, and the children that follow.
//!
//! TCP keeps the queues, so the backlog, SYN cookies and `SO_REUSEPORT` are its own.

use super::{Agreement, Control, Endpoint, Mode, Start, ENDPOINT_MEMORY};
use crate::{
    abstractions::{
        os::{
            module::{Clear, Global},
            parameters,
            secret::random_bytes,
        },
        tcp::{find_address, upgrade::SynVerdict, Sock, Socket, Target},
    },
    common::{failure::Failure, quota::Resource, registry::Reservation},
    peer::link_port::LinkPort,
    protocol::{
        connection::tcp::TcpState,
        endpoint::address::{canonical, is_routable},
        events::ConnectionEvent,
        link::link_message::Secret,
        offer::{
            option::{Answer, Offer, Ticket},
            segment::Segment,
            terms::{self, Terms},
        },
        session::Role,
        stream::{lifecycle::keys::Keys, platform::Platform},
        wire::Refusal,
    },
    stream::Kernel,
};
use core::net::{IpAddr, SocketAddr};
use kernel::{prelude::*, sync::Arc};

pub(crate) static TICKET_KEYS: Global<TicketKeys> = Global::new();

/// The secrets from which every ticket is made.
pub(crate) struct TicketKeys([Secret; 2]);

impl TicketKeys {
    pub(crate) fn new() -> Result<Self> {
        let mut keys = [Secret::default(); 2];
        random_bytes(keys.as_flattened_mut()).map(|()| Self(keys))
    }
}

impl Clear for TicketKeys {
    fn clear(&self) {}
}

impl Endpoint {
    pub(crate) fn bind(&self, socket: &Socket, target: &mut Target) -> Result {
        // Rules are about the server's address, which this may not be.
        let checks = socket.is_unconnected()
            && self.sock().state() == TcpState::Closed
            && self.shared.lock().policy.always_requires_rdma();
        if let Some(address) = target.address(socket).filter(|_| checks) {
            let checked = self.check_device(canonical(address));
            self.shared.lock().why_tcp = checked.err();
            checked?;
        }
        socket.bind(target)
    }

    /// `listen` makes the call itself, on a socket that has no connection.
    pub(crate) fn listen(self: &Arc<Self>, listen: &dyn Fn() -> Result) -> Result {
        let control = &mut *self.control.lock();
        match self.sock().state() {
            _ if control.is_finished() => return listen(),
            TcpState::Closed => self.forget_connection(control, None),
            TcpState::Listening => {}
            _ => return listen(),
        }
        self.identity.note_caller();
        let result = self.serve_clients(control).and_then(|()| listen());
        self.notice_end_of_listening();
        result
    }

    /// Follows the options and rules of an endpoint that listens or is about to. It fails if they
    /// require RDMA, and that cannot be had.
    pub(super) fn serve_clients(&self, _: &mut Control) -> Result {
        let local = self.addresses().0;
        let wish = self.follow_rules_to_listen(local);
        let allowed = self.shared.lock().policy.check(wish);
        let port = match allowed {
            Err(why) => Err(why),
            Ok(()) if local.ip().is_loopback() => Err(Failure::Loopback),
            Ok(()) => LinkPort::open(self.identity.owner().net()).map_err(Failure::from),
        };
        let mut obstacle = port.as_ref().err().copied();
        self.shared.lock().port = Some(port);
        if obstacle.is_none() || !wish.tcp {
            self.sock().watch_clients()?;
        }
        if wish.tcp {
            return Ok(());
        }
        obstacle = obstacle.or(self.sock().guard().map(Failure::Guarded));
        obstacle = obstacle.or_else(|| self.check_device(local).err());
        self.shared.lock().why_tcp = obstacle;
        obstacle.map_or(Ok(()), |why| Err(why.into()))
    }

    /// Starts to serve the clients of a socket that was upgraded while it listened.
    pub(crate) fn catch_up_with_listening(&self) {
        self.start_listening(&mut self.control.lock());
    }

    pub(super) fn start_listening(&self, control: &mut Control) {
        if self.sock().state() == TcpState::Listening
            && !control.is_finished()
            && self.shared.lock().port.is_none()
        {
            // Its status tells what is in the way.
            let _ = self.serve_clients(control);
        }
    }

    /// Lets go of the port for links, if it listens no longer.
    pub(super) fn notice_end_of_listening(&self) {
        if self.sock().state() != TcpState::Listening {
            self.shared.lock().port = None;
        }
    }

    /// `accept` is about to return this endpoint's socket.
    pub(crate) fn accepted(self: &Arc<Self>, socket: &Socket) -> Result {
        let control = &mut *self.control.lock();
        if control.is_finished() {
            return Ok(());
        }
        self.identity.share_id(socket);
        self.identity.note_caller();
        self.enlist(Reservation::new()?);
        if self.stream().is_some()
            || self
                .agreement()
                .is_some_and(|agreement| agreement.terms.offer.waits)
        {
            self.run(control);
            self.stream_for_call();
            self.update_error();
        }
        Ok(())
    }

    /// Whether this listener's `accept` may return a `client` that has no endpoint.
    pub(crate) fn admits_plain(&self, client: &Socket) -> bool {
        let (local, peer) = client.sock().addresses();
        let addresses = (canonical(local), canonical(peer));
        let obstacle = match is_routable(addresses.1.ip()) {
            true => self.admit(addresses.0, addresses.1.ip()).err(),
            false => Some(Failure::Loopback),
        };
        let allows_tcp = self.shared.lock().policy.wish_at(addresses.0).tcp;
        if allows_tcp {
            self.identity.note_caller();
            self.report(
                ConnectionEvent::Fallback(obstacle.unwrap_or(Failure::TcpClient)),
                addresses,
            );
        }
        allows_tcp
    }
}

/// These may run in TCP's soft interrupt.
impl Endpoint {
    /// Why this listener offers RDMA to no client at all, if that is so.
    pub(super) fn obstacle(&self) -> Option<Failure> {
        let port = self
            .shared
            .lock()
            .port
            .as_ref()
            .map(|port| port.as_ref().err().copied());
        port.unwrap_or(Some(Failure::NotYet))
            .or_else(|| self.check_guards().err())
    }

    /// Fails unless this listener offers RDMA to `peer` at its address `local`.
    fn admit(&self, local: SocketAddr, peer: IpAddr) -> Result<(), Failure> {
        self.obstacle().map_or(Ok(()), Err)?;
        let policy = &self.shared.lock().policy;
        policy.check(policy.wish_at(local))?;
        policy
            .allows(peer)
            .then_some(())
            .ok_or(Failure::Rejected(Refusal::Forbidden as u8))
    }

    pub(crate) fn on_syn(self: &Arc<Self>, syn: &Segment) -> SynVerdict {
        let required = !self.shared.lock().policy.wish_at(syn.destination).tcp;
        let offer = terms::offered(syn);
        let why = match offer
            .and_then(|offer| self.admit(syn.destination, syn.source.ip()).map(|()| offer))
        {
            Ok(offer) => {
                return SynVerdict::Answer {
                    required: required || offer.required,
                }
            }
            Err(why) => why,
        };
        // The worker has yet to open the port for links, as just after io_uring's `listen`.
        if why == Failure::NotYet && offer.is_ok_and(|offer| required || offer.waits) {
            return SynVerdict::Drop;
        }
        let refusal = match why {
            Failure::Draining | Failure::Local(_) => Refusal::Resources,
            _ => Refusal::Forbidden,
        };
        if required
            || offer.is_ok_and(|offer| offer.required || matches!(why, Failure::Rejected(_)))
        {
            self.note(
                ConnectionEvent::Rejection(refusal),
                (syn.destination, syn.source),
            );
        }
        if required {
            SynVerdict::Reset
        } else {
            SynVerdict::Plain
        }
    }

    fn ticket(&self, server: SocketAddr, client: SocketAddr, sequence: u32) -> Ticket {
        let net = self.identity.owner().net().id().cookie();
        terms::ticket(
            (&TICKET_KEYS.get().0, Kernel::sign),
            net,
            (server, client),
            sequence,
        )
    }

    pub(crate) fn answer(&self, syn_ack: &Segment) -> Option<Answer> {
        let (local, peer) = (syn_ack.source, syn_ack.destination);
        terms::check(syn_ack).ok()?;
        let paired = parameters::with_pairs(|pairs| pairs.for_server(local.ip(), peer.ip()));
        let in_paired = paired.and_then(|subnet| {
            find_address(self.identity.owner().net(), None, |address| {
                subnet.contains(address.into())
            })
        });
        // The client may know this host by another address, which NAT has replaced.
        let own = match local.ip() {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        };
        let wish = self.shared.lock().policy.wish_at(local);
        Some(Answer {
            required: !wish.tcp,
            defers: self.sock().defers_accept(),
            switch_after: wish.switch_after,
            ticket: self.ticket(local, peer, syn_ack.sequence),
            address: in_paired.or(own),
        })
    }

    /// The endpoint of a new connection, if it may use RDMA. `ack` has ended its handshake, whose
    /// SYN-ACK had this `sequence` number and is known to have been `answered`, or not.
    pub(crate) fn child(
        &self,
        sock: &Sock,
        ack: &Segment,
        sequence: u32,
        answered: bool,
    ) -> Option<Arc<Self>> {
        let repeated = Offer::find(&ack.options);
        // Only a bare ACK repeats the offer, and a client that requires RDMA sends nothing else.
        let mut offer = repeated.or(answered.then(Offer::default))?;
        terms::check(ack)
            .and_then(|()| self.admit(ack.destination, ack.source.ip()))
            .ok()?;
        let (origin, policy, port) = {
            let shared = self.shared.lock();
            (
                shared.origin,
                shared.policy.for_child(ack.destination),
                shared.port.clone()?.ok()?,
            )
        };
        if !policy.wish().tcp {
            offer = repeated.filter(|offer| offer.required)?;
        }
        offer.waits |= offer.required;
        let ticket = self.ticket(ack.destination, ack.source, sequence);
        let terms = Terms::new(Role::Responder, ack, offer, ticket, Kernel::sign);
        // TCP's backlog limits these, and a client must not be refused that TCP would have taken.
        let account = self.identity.owner().account();
        let memory = account
            .charge_within(Resource::Memory, ENDPOINT_MEMORY, usize::MAX)
            .ok()?;
        let child = Self::new(
            self.identity.child(sock).ok()?,
            Start { origin, policy },
            memory,
            GFP_ATOMIC,
        )
        .ok()?;
        let (keys, first) = (
            Keys::new(terms.credentials, terms.role),
            (sequence.wrapping_add(1), sock.status().received),
        );
        child.set_mode(if offer.required {
            Mode::Required
        } else {
            Mode::Optional
        });
        let mut shared = child.shared.lock();
        (shared.agreement, shared.why_tcp) = (
            Some(Agreement { terms, keys, first }),
            Some(Failure::NotYet),
        );
        drop(shared);
        let listing = port.list(keys.id(), terms.role, child.clone()).ok()?;
        child.shared.lock().listing = Some(listing);
        Some(child)
    }
}
