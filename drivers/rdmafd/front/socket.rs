// SPDX-License-Identifier: GPL-2.0

//! A TCP socket that has been upgraded in place. `docs/socket.md` describes what a program sees.

use super::{endpoint_ioctls::Ioctl, fdinfo, socket_options};
use crate::{
    abstractions::{
        os::{
            mapping, parameters,
            task::{self, FileTable, Net},
            wait::PollTable,
        },
        tcp::{
            flags,
            upgrade::{
                Choice, Closing, Driver, Output, Protocol, SpliceRead, SynVerdict, TheDriver,
            },
            Incoming, Name, Outgoing, Reply, Sock, Socket, Target, Value,
        },
    },
    common::{check, registry::registry},
    endpoint::{automatic::review_sockets, Endpoint, Start, MARKS},
    protocol::offer::{option::Answer, segment::Segment},
    stream::Blocking,
};
use kernel::{mm::virt::VmaNew, prelude::*, seq_file::SeqFile, sync::Arc, task::Task};

/// What serves the calls on an upgraded socket.
pub(crate) struct Upgraded(pub(super) Arc<Endpoint>);

impl Driver for TheDriver {
    type Protocol = Upgraded;
}

/// How a call with these `flags` may wait.
pub(super) fn blocking(flags: u32) -> Blocking {
    Blocking::new(flags & flags::DONTWAIT != 0, task::now())
}

impl Protocol for Upgraded {
    type Settings = Start;

    fn upgrade(socket: &Socket) -> Result<Self> {
        let start = Start::for_caller();
        if !start.is_permitted(socket.sock()) || parameters::drain() {
            return Err(EPERM);
        }
        check(socket.sock().net().id() == Net::current()?.id())?;
        Endpoint::open(socket, start)
            .inspect(Endpoint::catch_up_with_drain)
            .map(Self)
    }

    fn may_choose(sock: &Sock, task: &Task) -> bool {
        Start::may_be_unasked(sock, task)
    }

    fn choose(sock: &Sock, task: &Task) -> Option<Choice<Self>> {
        let (settings, is_binding) = Start::unasked(sock, task)?;
        Some(Choice {
            settings,
            is_binding,
        })
    }

    fn adopt(start: Start, sock: &Sock, id: u64, task: &Task) -> Result<Self> {
        start.is_permitted(sock).then_some(()).ok_or(EPERM)?;
        Endpoint::open_for(task, sock, id, start)
            .inspect(Endpoint::catch_up_with_drain)
            .map(Self)
    }

    fn found_connecting(&self, fast_open: bool) -> bool {
        self.0.join_connect(fast_open)
    }

    fn found_starting_to_listen(&self) {
        self.0.listen_soon();
    }

    fn found_listening(&self) {
        self.0.catch_up_with_listening();
    }

    fn drain_changed() {
        if parameters::drain() {
            registry().drain();
            MARKS.get().drain();
        }
        review_sockets();
    }

    fn release(&self, socket: Closing<'_>) {
        self.0.release(socket);
    }

    fn bind(&self, socket: &Socket, target: &mut Target) -> Result {
        self.0.bind(socket, target)
    }

    fn connect(&self, socket: &Socket, target: &mut Target, nonblocking: bool) -> Result {
        self.0.connect(socket, target, nonblocking)
    }

    fn listen(&self, listen: &dyn Fn() -> Result) -> Result {
        self.0.listen(listen)
    }

    fn accepted(&self, socket: &Socket) -> Result {
        self.0.accepted(socket)
    }

    fn admits_plain(&self, client: &Socket) -> bool {
        self.0.admits_plain(client)
    }

    fn has_peer(&self, socket: &Socket) -> bool {
        self.0.has_peer(socket)
    }

    fn shutdown(&self, socket: &Socket, how: u32) -> Result {
        self.0.shutdown(socket, how)
    }

    fn poll(&self, socket: &Socket, table: &PollTable<'_>) -> u32 {
        self.0.poll(socket, table)
    }

    fn ioctl(&self, socket: &Socket, command: u32, argument: usize) -> Option<Result<isize>> {
        Ioctl {
            endpoint: &self.0,
            socket,
            file: None,
        }
        .run(command, argument)
    }

    fn queued_bytes(&self, command: u32) -> Option<u32> {
        self.0.queued_bytes(command)
    }

    fn mmap(&self, area: &VmaNew) -> Option<Result> {
        // TCP's own mappings are at the first offset, which no holder has.
        (mapping::file_offset(area) != Some(0)).then(|| self.0.stream().ok_or(ENODEV)?.mmap(area))
    }

    fn set_option(&self, socket: &Socket, name: Name, value: &Value<'_>) -> Result {
        socket_options::set(&self.0, socket, name, value)
    }

    fn get_option(&self, socket: &Socket, name: Name, reply: &Reply) -> Option<Result> {
        socket_options::get(&self.0, socket, name, reply)
    }

    fn send(&self, message: &mut Outgoing<'_>) -> Result<usize> {
        self.0.send(message, blocking(message.flags()))
    }

    fn receive(&self, message: &mut Incoming<'_>) -> Result<usize> {
        self.0.receive(message, blocking(message.flags()))
    }

    fn splice_read(&self, splice: &mut SpliceRead<'_>) -> Result<usize> {
        self.0.splice_read(splice)
    }

    fn show_fdinfo(&self, out: &SeqFile) {
        fdinfo::print(&self.0.status(), out);
    }

    fn closed_by(&self, table: FileTable) {
        self.0.stream().inspect(|stream| stream.flush(table));
    }

    fn on_syn(&self, syn: &Segment) -> SynVerdict {
        self.0.on_syn(syn)
    }

    fn answer(&self, syn_ack: &Segment) -> Option<Answer> {
        self.0.answer(syn_ack)
    }

    fn child(&self, child: &Sock, ack: &Segment, sequence: u32, answered: bool) -> Option<Self> {
        self.0.child(child, ack, sequence, answered).map(Self)
    }

    fn watches_output(&self) -> bool {
        self.0.watches_output()
    }

    fn on_output(&self, segment: &Segment) -> Output {
        self.0.on_output(segment)
    }

    fn on_syn_ack(&self, syn_ack: &Segment) {
        self.0.on_syn_ack(syn_ack);
    }

    fn found_kernel_user(&self) {
        self.0.found_kernel_user();
    }

    fn on_data(&self) {
        self.0.on_data();
    }

    fn on_state_change(&self) {
        self.0.on_state_change();
    }

    fn abandoned(&self) {
        self.0.abandoned();
    }
}
