// SPDX-License-Identifier: MIT OR Apache-2.0

//! One end of a connection that allows TCP. It drives the core as the module's `endpoint/` does.
//!
//! Its worker runs only for the reasons that the module's has, so a missing wake-up or timer shows
//! as a connection that stops.

use std::rc::Rc;
use std::time::Duration;

use rdmafd_protocol::connection::life::{Command, Connection, Holder, StreamView, View};
use rdmafd_protocol::connection::paths::{ReceivePath, SendPath};
use rdmafd_protocol::connection::tcp::TcpQueues;
use rdmafd_protocol::connection::threshold::Threshold;
use rdmafd_protocol::direction::Direction::{self, Receive, Send};
use rdmafd_protocol::events::ConnectionEvent;
use rdmafd_protocol::failure::Failure;
use rdmafd_protocol::link::link_message::Unverified;
use rdmafd_protocol::link::warm::Terms;
use rdmafd_protocol::offer::option::Offer;
use rdmafd_protocol::session::Role;
use rdmafd_protocol::stream::context::Plan;
use rdmafd_protocol::stream::lifecycle::keys::{Keys, Request};
use rdmafd_protocol::stream::syscalls::wait::Runtime;
use rdmafd_protocol::wire::{ControlMessage, Refusal};

use super::device::QueuePair;
use super::host::{Host, Shape, CREDENTIALS};
use super::manager::{Packet, ADDRESS};
use super::platform::{sign, Plain, Simulated, World};
use super::tcp::Tcp;

/// How long a stream looks for a link.
const PATIENCE: Duration = Duration::from_secs(5);

/// The peer's request for the link with this number, and its RING if that link is warm.
type Call = (u32, Unverified, Option<ControlMessage>);

pub struct Endpoint {
    shape: Shape,
    pub world: Rc<World>,
    /// It has one queue pair at a time, which a stream or `parked` has.
    pub device: QueuePair,
    pub tcp: Tcp,
    /// The sequence numbers of TCP's first bytes, out and in.
    first: (u32, u32),
    connection: Connection,
    keys: Keys,
    threshold: Threshold,
    budget: i64,
    pub send_path: SendPath<Simulated<Plain>>,
    pub receive_path: ReceivePath<Simulated<Plain>>,
    /// Whether each direction has left TCP, and is not back yet.
    on_rdma: [bool; 2],
    pub stream: Option<Rc<Host>>,
    /// Its last stream, which may have yet to give up its link.
    retired: Option<Rc<Host>>,
    /// The number and the terms of a link that a stream has left.
    parked: Option<(u32, Terms)>,
    /// A request that has found no stream.
    call: Option<Call>,
    pub outbox: Vec<Packet>,
    worker_at: Option<Duration>,
    holder: Holder,
    pub is_connecting: bool,
    pub is_finished: bool,
    pub events: Vec<ConnectionEvent>,
    /// How many of its streams have had a warm link.
    pub warm_streams: u32,
}

impl Endpoint {
    pub fn new(
        role: Role,
        shape: Shape,
        threshold: Threshold,
        first: (u32, u32),
        world: World,
    ) -> Self {
        let offer = Offer {
            required: false,
            waits: threshold.0 == Some(0),
        };
        let (is_client, now) = (role == Role::Initiator, world.clock.get());
        Self {
            shape,
            world: Rc::new(world),
            device: shape.device(),
            tcp: Tcp::new(first),
            first,
            connection: Connection::new(role, offer, shape.options().fallback_timeout, now),
            keys: Keys::new(CREDENTIALS, role),
            threshold,
            budget: threshold.total(),
            send_path: SendPath::default(),
            receive_path: ReceivePath::default(),
            on_rdma: [false; 2],
            stream: None,
            retired: None,
            parked: None,
            call: None,
            outbox: Vec::new(),
            worker_at: offer.waits.then_some(now),
            holder: if is_client {
                Holder::Program
            } else {
                Holder::Listener
            },
            is_connecting: is_client && offer.waits,
            is_finished: false,
            events: Vec::new(),
            warm_streams: 0,
        }
    }

    pub fn now(&self) -> Duration {
        self.world.clock.get()
    }

    fn wake(&mut self) {
        self.worker_at = Some(self.now());
    }

    fn hosts(&self) -> impl Iterator<Item = Rc<Host>> {
        self.stream.clone().into_iter().chain(self.retired.clone())
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.hosts()
            .filter_map(|host| host.next_timer())
            .chain(self.worker_at)
            .min()
    }

    /// Takes the connection from its listener, unless that has been done.
    pub fn accept(&mut self) {
        if std::mem::replace(&mut self.holder, Holder::Program) == Holder::Listener {
            self.run();
        }
    }

    /// Counts a call on TCP towards the threshold.
    pub fn count(&mut self, bytes: usize) {
        if self.budget > 0 {
            self.budget -= self.threshold.weight(bytes);
            if self.budget <= 0 {
                self.wake();
            }
        }
    }

    /// Moves `direction` to the stream if that is ready for it, and returns whether it has moved now.
    pub fn switch(&mut self, direction: Direction) -> bool {
        let (Some(stream), tcp) = (self.stream.as_deref(), self.tcp.status()) else {
            return false;
        };
        let announce = || self.on_rdma[direction as usize] = true;
        match direction {
            Send => self.send_path.switch(stream, &tcp, self.first.0, announce),
            Receive => self
                .receive_path
                .switch(stream, &tcp, self.first.1, announce),
        }
    }

    /// TCP has received bytes, or else has changed its state.
    pub fn on_tcp(&mut self, is_data: bool) {
        if self.on_rdma[Receive as usize] || (!is_data && self.stream.is_some()) {
            self.wake();
        }
    }

    /// Runs the worker if it is due.
    pub fn work(&mut self) -> bool {
        let has_changed = self.hosts().any(|host| host.changed.get());
        let is_due = has_changed || self.worker_at.is_some_and(|time| time <= self.now());
        if is_due {
            self.run();
        }
        is_due
    }

    fn run(&mut self) {
        self.worker_at = None;
        self.hosts().for_each(|host| host.changed.set(false));
        self.answer_call();
        let wait = self.steer().map(|wait| self.now() + wait);
        self.worker_at = self.worker_at.or(wait);
    }

    fn view(&self) -> View {
        let stream = self.stream.as_ref().map(|stream| {
            let engine = stream.lock();
            StreamView {
                state: engine.context().state(),
                was_linked: engine.context().was_linked(),
                has_peer: engine.has_peer(),
                proposal: engine
                    .proposal()
                    .map(|count| self.first.1.wrapping_add(count)),
                idle_since: engine.idle_since(),
            }
        });
        View {
            tcp: self.tcp.status(),
            holder: self.holder,
            stream,
            sends_on_rdma: self.on_rdma[Send as usize],
            receives_on_rdma: self.on_rdma[Receive as usize],
            is_worth_a_link: self.budget <= 0,
        }
    }

    fn steer(&mut self) -> Option<Duration> {
        for _ in 0..32 {
            if self.is_finished {
                return None;
            }
            let (view, now) = (self.view(), self.now());
            match (self.connection.next(&view, now), self.stream.clone()) {
                (Command::Wait(wait), _) => return wait,
                (Command::Open, None) => self.open_stream(),
                (Command::Connect, _) => self.is_connecting = false,
                (Command::Report(event), _) => self.events.push(event),
                (Command::Acknowledge, _) => {}
                (Command::Reset(error), _) => self.tcp.abort(error),
                (Command::Count, _) => self.budget = self.threshold.total(),
                (Command::Retire, Some(_)) => self.retire_stream(),
                (Command::Finish, _) => self.finish(),
                (Command::Agree, Some(_)) => _ = self.switch(Receive),
                (Command::Leave, Some(stream)) => stream.with(|engine| engine.leave()),
                (Command::Stop(why), Some(stream)) => stream.stop(why),
                (Command::GoBack(wait), Some(stream)) => {
                    if !self.go_back(&stream) {
                        return Some(wait);
                    }
                }
                (command, _) => panic!("{command:?} cannot be carried out: {view:?}"),
            }
        }
        panic!("commands do not die down: {:?}", self.connection);
    }

    /// Returns whether either direction has got back to TCP.
    fn go_back(&mut self, stream: &Host) -> bool {
        let tcp = || Some(self.tcp.clone());
        self.send_path.go_back(stream, tcp);
        let result = self.receive_path.go_back(stream, tcp);
        result.expect("an honest record is refused");
        let on_rdma = [!self.send_path.is_on_tcp(), !self.receive_path.is_on_tcp()];
        std::mem::replace(&mut self.on_rdma, on_rdma) != on_rdma
    }

    fn open_stream(&mut self) {
        while self.tend_links() {}
        let (options, is_client) = (self.shape.options(), self.keys.role() == Role::Initiator);
        let is_awaited = !is_client && self.threshold.0 == Some(0) && self.keys.link() == 0;
        let plan = Plan {
            keys: self.keys,
            optional: true,
            patience: PATIENCE,
            hold: if is_awaited {
                options.fallback_timeout
            } else {
                Duration::ZERO
            },
        };
        let host = Host::with_plan(
            plan,
            self.shape,
            &options,
            self.world.clone(),
            self.device.clone(),
        );
        host.parks.set(true);
        host.manager.borrow_mut().warm = self.parked.take_if(|_| is_client).map(|(_, terms)| terms);
        (self.stream, self.retired) = (Some(Rc::new(host)), None);
        self.connection.opened(self.now());
    }

    fn retire_stream(&mut self) {
        if let Some(stream) = self.stream.take() {
            stream.with(|engine| {
                engine.detach(|_| true);
                engine.cancel();
            });
            self.keys = *stream.lock().context().keys();
            self.warm_streams += u32::from(stream.lock().context().is_warm());
            self.retired = Some(stream);
        }
    }

    fn finish(&mut self) {
        self.is_finished = true;
        self.retire_stream();
        (self.send_path, self.receive_path, self.on_rdma) = Default::default();
        self.answer_call();
        self.tcp.close();
    }

    /// Has the stream deliver its bytes and end, as it does when it is idle.
    pub fn leave(&mut self) {
        self.connection.leave(Failure::Idle);
        self.run();
    }

    /// Ends any stream now, as a call that only TCP can serve does.
    pub fn return_to_tcp(&mut self, stay: bool) {
        match stay {
            true => self.connection.pin(Failure::NeedsTcp),
            false => self.connection.leave(Failure::NeedsTcp),
        }
        self.stream
            .as_ref()
            .inspect(|stream| stream.with(|engine| engine.cancel()));
        self.run();
    }

    pub fn shutdown(&mut self, direction: Direction) {
        match direction {
            Send if !self.send_path.is_on_tcp() => self.send_path.shut_down_later(),
            Receive if !self.receive_path.is_on_tcp() => self.receive_path.shut_down_later(),
            _ => {
                self.tcp.shutdown(direction);
                return self.on_tcp(false);
            }
        }
        let stream = self.stream.as_ref().unwrap();
        stream
            .with(|engine| engine.shutdown(direction == Receive, direction == Send))
            .ok();
        self.connection.leave(Failure::NeedsTcp);
        self.run();
    }

    pub fn close(&mut self) {
        let Some(stream) = &self.stream else {
            return self.finish();
        };
        let on_stream = stream.with(|engine| {
            engine.detach(|_| true);
            stream.catch_up(engine);
            let (receiver, cx) = engine.receiver();
            receiver.queued(cx)
        });
        let unread = match self.on_rdma[Receive as usize] {
            true => on_stream as usize,
            false => self.tcp.status().unread(),
        };
        self.connection.close(unread > 0, self.now());
        self.run();
    }

    /// Handles a packet of the peer's connection manager.
    pub fn receive(&mut self, packet: Packet) {
        let link = packet.link();
        let owner = self
            .hosts()
            .find(|host| host.manager.borrow().link == Some(link));
        match (packet, owner) {
            (Packet::Request(_, message), _) => self.on_call((link, message, None)),
            (packet, Some(host)) => host.receive(packet),
            (Packet::Reply(..), None) => self.destroy(link),
            (_, None) => _ = self.parked.take_if(|(parked, _)| *parked == link),
        }
    }

    fn on_call(&mut self, call @ (link, message, ring): Call) {
        let answer = match (self.keys.check(message, ADDRESS, sign), &self.stream) {
            _ if self.is_finished => Err(Refusal::UnknownStream),
            (Err(refusal), _) => Err(refusal),
            (_, Some(stream)) => stream.on_call(link, message, ring),
            (Ok(Request::Link(_)), None) if self.call.is_none() => {
                self.call = Some(call);
                return self.wake();
            }
            _ => Err(Refusal::Busy),
        };
        answer.unwrap_or_else(|refusal| self.refuse(call, refusal));
    }

    fn answer_call(&mut self) {
        let Some(call) = self.call.take() else {
            return;
        };
        match self.connection.may_open() {
            _ if self.stream.is_some() || self.is_finished => {}
            Ok(true) => self.open_stream(),
            Ok(false) => return self.refuse(call, Refusal::Busy),
            Err(_) => return self.refuse(call, Refusal::Forbidden),
        }
        self.on_call(call);
    }

    fn refuse(&mut self, (link, _, ring): Call, refusal: Refusal) {
        match ring {
            Some(_) => self.destroy(link),
            None => self.outbox.push(Packet::Reject(link, refusal)),
        }
    }

    fn destroy(&mut self, link: u32) {
        let mut device = self.device.0.borrow_mut();
        device.disconnected |= device.link == link;
        self.outbox.push(Packet::Disconnect(link));
    }

    /// Takes a retired stream apart, and looks after a parked link. Returns whether it did anything.
    pub fn tend_links(&mut self) -> bool {
        let any = self
            .retired
            .as_ref()
            .is_some_and(|host| host.housekeep() | host.work());
        let link = self.device.0.borrow().link;
        for host in self.hosts() {
            self.outbox.append(&mut host.manager.borrow_mut().outbox);
            if let Some(terms) = host.parked.take() {
                host.device().start_next_stream();
                self.parked = Some((link, terms));
            }
        }
        let Some((parked, mut terms)) = self.parked.take() else {
            return any;
        };
        if parked != link || !terms.watch(self.keys.role(), &mut self.device) {
            self.destroy(parked);
        } else if let Some((request, ring)) = terms.request() {
            self.on_call((link, request, Some(ring)));
        } else {
            self.parked = Some((link, terms));
            return any;
        }
        true
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let gates = self
            .stream
            .as_ref()
            .map(|stream| stream.lock().context().session().gates().copied());
        write!(
            f,
            "{:?}\n{:?}\n{gates:?} {:?}",
            self.connection,
            self.view(),
            self.events
        )
    }
}
