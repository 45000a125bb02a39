// SPDX-License-Identifier: MIT OR Apache-2.0

//! One run of a stream's housekeeping worker: the handshake, the timers and the receive ring.
//!
//! The calls that it makes on the link may sleep for long, so the engine is unlocked for them.

use super::{
    platform::{Platform, Region},
    state::State,
    timers::CONFIRM_AFTER,
    wait::Runtime,
};
use crate::protocol::{
    failure::Failure,
    link::handshake::{Command, Handshake, Mailbox},
    Result,
};
use core::time::Duration;

/// The calls on a stream's link that may sleep for long.
pub trait LinkControl<P: Platform> {
    /// Takes a step of the handshake. One that creates a queue pair gives it to the engine.
    fn execute(&mut self, command: Command) -> Result;

    /// Allocates a ring of `size` bytes, which `charge` pays for, and makes a region of it.
    fn create_region(&mut self, size: usize, charge: P::Charge) -> Result<Region<P>>;
}

/// Handles the `mail` and the time, and returns how long to wait before the next run.
///
/// `fallback` is when an initiator that has another way to its peer stops waiting for this one.
pub fn run<R: Runtime>(
    runtime: &R,
    link: &mut impl LinkControl<R::Platform>,
    handshake: &mut Handshake,
    mail: Mailbox,
    fallback: Option<Duration>,
) -> Option<Duration> {
    let advanced = advance(runtime, link, handshake, mail);
    runtime.with(|engine| {
        let next = advanced.and_then(|()| match engine.context().state() {
            State::Open => Ok(engine.tick()),
            State::Connecting => {
                let cx = engine.context_mut();
                let now = cx.platform().now();
                if handshake.take_ping(now) {
                    cx.session_mut().ping();
                }
                // The peer may have answered since the fallback's deadline was read.
                let fallback = fallback.filter(|_| !cx.session().inbound().has_offered());
                let deadline = handshake.deadline(cx.options().connect_timeout, fallback, now)?;
                // This soon at the latest, so that a stream needs no new timer when it opens.
                Ok(Some(deadline.saturating_sub(now).min(CONFIRM_AFTER)))
            }
            _ => Ok(None),
        });
        next.map_err(|failure| engine.context_mut().fail(failure))
            .ok()?
    })
}

fn advance<R: Runtime>(
    runtime: &R,
    link: &mut impl LinkControl<R::Platform>,
    handshake: &mut Handshake,
    mail: Mailbox,
) -> Result<(), Failure> {
    let (state, now, regions) = runtime.with(|engine| {
        // What arrived before the end still counts, and a CLOSE among it makes the end clean.
        if mail.has_ended() {
            engine.run(runtime.notifier(), false);
        }
        let (receiver, cx) = engine.receiver();
        (
            cx.state(),
            cx.platform().now(),
            receiver.take_region_work(cx),
        )
    });
    if state.has_stopped() {
        return Ok(());
    }
    drop(regions.retired);
    if let Some(wanted) = regions.wanted {
        let region = wanted.and_then(|(size, charge)| link.create_region(size, charge));
        let _unused = runtime.with(|engine| {
            let (receiver, cx) = engine.receiver();
            receiver.offer(cx, region)
        });
    }

    let Some(command) = handshake.advance(mail, state.was_opened(), now)? else {
        return Ok(());
    };
    link.execute(command)?;
    if let Command::Accept(peer) = command {
        runtime.with(|engine| {
            engine.start(peer);
            engine.run(runtime.notifier(), true);
        });
    }
    Ok(())
}
