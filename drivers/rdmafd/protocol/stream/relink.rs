// SPDX-License-Identifier: MIT OR Apache-2.0

//! Starts an engine on a link: a new one, one that replaces a lost one, or one that is warm.

use super::{engine::Engine, platform::Platform, resume::Request, state::State};
use crate::protocol::{
    errno::EPIPE,
    failure::Failure,
    link::{
        call::{Call, Unverified},
        handshake::needs_patient_link,
        notifier::Notifier,
        verbs::QueuePair,
        warm::Terms,
    },
    wire::{Hello, Refusal},
    Result,
};
use core::net::{IpAddr, Ipv6Addr};

/// Starts an initiator on its responder's `reply`, and returns whether the stream goes on.
pub fn answered<P: Platform>(
    engine: &mut Engine<P>,
    notifier: &Notifier<P::Word>,
    reply: &[u8],
) -> bool {
    let cx = engine.context_mut();
    if let State::Suspended(_) = cx.state() {
        match cx.resume().and_then(|own| own.reply(reply, P::sign)) {
            Some(reply) => resume(engine, &reply),
            // A stranger has the peer's port, so the peer has not.
            None => cx.fail(Failure::PeerReset),
        }
    } else {
        let has_retries = cx.queue_pair().is_ok_and(|own| !own.is_iwarp());
        let is_hasty = has_retries && cx.resume().is_some() && needs_patient_link(cx.options());
        match Hello::parse(reply) {
            Ok(peer) if is_hasty && peer.resumption.is_none() => cx.connect_without_resumption(),
            Ok(peer) => engine.start(peer),
            Err(_) => cx.fail(Failure::Protocol),
        }
    }
    let goes_on = engine.context().queue_pair().is_ok();
    engine.offer_first_ring();
    engine.run(notifier, true);
    goes_on
}

/// Starts a new stream on the warm link that it has just been given. Its initiator has `port`.
pub fn reuse<P: Platform>(
    engine: &mut Engine<P>,
    notifier: &Notifier<P::Word>,
    terms: &Terms,
    port: u16,
) {
    engine.start(terms.peer);
    engine.context_mut().session_mut().reuse_link(port);
    match terms.open {
        Some(open) => engine.receive(|session| session.receive(open)),
        None => engine.offer_first_ring(),
    }
    engine.run(notifier, true);
}

/// The private data of a probe `from` this address, or with `resume` of a request for a new link.
pub fn call<P: Platform>(
    engine: &mut Engine<P>,
    resume: bool,
    hello: Hello,
    from: IpAddr,
) -> Result<[u8; Call::SIZE]> {
    let cx = engine.context_mut();
    let position = cx.session().position();
    let own = cx.resume_mut().ok_or(EPIPE)?;
    Ok(own.call(resume, (hello, position), from, P::sign))
}

/// The private data with which a responder agrees to a new link.
pub fn reply<P: Platform>(engine: &mut Engine<P>, hello: Hello) -> Result<[u8; Call::SIZE]> {
    call(engine, true, hello, Ipv6Addr::UNSPECIFIED.into())
}

/// Goes on over the link that has been attached, from where the `peer` says that it is.
pub fn resume<P: Platform>(engine: &mut Engine<P>, peer: &Call) {
    let (sender, cx) = engine.sender();
    if cx.queue_pair().is_ok() && sender.rewind(cx, peer.position) {
        engine.start_session(peer.hello);
    }
}

/// Handles a call that has come `from` this address. A request is taken only if `has_room`.
///
/// An error is the answer to give. A probe always gets one, since it asks for no link.
pub fn called<P: Platform>(
    engine: &mut Engine<P>,
    call: Unverified,
    from: IpAddr,
    has_room: bool,
) -> Result<Call, Refusal> {
    let cx = engine.context_mut();
    let is_open = matches!(cx.state(), State::Open | State::Suspended(_));
    let own = cx.resume().filter(|_| is_open && cx.session().can_resume());
    let request = own
        .ok_or(Refusal::UnknownStream)?
        .check(call, from, P::sign)?;
    let Some(own) = cx.resume_mut().filter(|_| request != Request::Stale) else {
        return Err(Refusal::Busy);
    };
    own.heard_from(from);
    let taken = match request {
        Request::Resume(call) if has_room => Some(call),
        _ => None,
    };
    taken.inspect(|call| own.accept(call));
    if cx.state() == State::Open || cx.attached_queue_pair().is_some() {
        cx.lose_link(Failure::PeerReset);
    }
    taken.ok_or(Refusal::Busy)
}
