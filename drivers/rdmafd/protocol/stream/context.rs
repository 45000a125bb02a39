// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the two directions of a stream share: its state, its session and its link.

use super::{
    actions::Actions,
    change::Change,
    platform::Platform,
    state::{HeldBy, State},
    timers::Timers,
};
use crate::protocol::{
    errno::{Error, EPIPE},
    failure::Failure,
    options::Options,
    outcome::Outcome,
    session::{Role, Session},
    Result,
};
use core::mem::{replace, take};

/// The part of a stream that belongs to neither direction.
///
/// It notes each change that may call for a post or for new positions, so that the engine services
/// the stream before it is unlocked, and no caller has to remember that.
pub struct Context<P: Platform> {
    platform: P,
    options: Options,
    state: State,
    held_by: HeldBy,
    session: Session,
    outcome: Outcome<Error>,
    timers: Timers,
    queue_pair: Option<P::QueuePair>,
    actions: Actions,
    needs_service: bool,
    /// The stream stopped because the link did, or because the peer did not answer.
    link_lost: bool,
}

impl<P: Platform> Context<P> {
    /// The context of a stream whose handshake starts now.
    pub fn new(platform: P, options: &Options, role: Role) -> Self {
        Self {
            options: *options,
            state: State::Connecting,
            held_by: match role {
                Role::Initiator => HeldBy::File,
                Role::Responder => HeldBy::Listener,
            },
            session: Session::new(role),
            outcome: Outcome::default(),
            timers: Timers::new(platform.now()),
            queue_pair: None,
            actions: Actions::default(),
            needs_service: false,
            link_lost: false,
            platform,
        }
    }

    /// The stream's surroundings.
    pub fn platform(&self) -> &P {
        &self.platform
    }

    /// The stream's options.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Replaces the options, and returns the old ones.
    pub fn set_options(&mut self, options: &Options) -> Options {
        self.needs_service = true;
        replace(&mut self.options, *options)
    }

    /// Where the stream is in its life.
    pub fn state(&self) -> State {
        self.state
    }

    /// Goes to `next` and returns true, if that is allowed. Nothing else changes the state.
    pub fn enter(&mut self, next: State) -> bool {
        if !self.state.may_become(next) {
            return false;
        }
        self.actions.teardown |= next.has_stopped() && !self.state.has_stopped();
        self.actions.wake_all = true;
        self.needs_service = true;
        self.report(Change::State(self.state, next));
        self.state = next;
        true
    }

    /// Tells operators of a change.
    pub fn report(&self, change: Change) {
        self.platform.report(change, &self.session);
    }

    /// Ends the stream, unless it has ended already.
    pub fn fail(&mut self, failure: Failure) {
        self.link_lost |= !self.state.has_stopped()
            && matches!(
                failure,
                Failure::Timeout | Failure::Completion(_) | Failure::Cm(_)
            );
        // After our own CLOSE or RESET, the end of the link is the answer that we wait for.
        let is_closing = self.session.is_over() && matches!(self.held_by, HeldBy::Closing(_));
        if is_closing && failure != Failure::Killed {
            self.enter(State::Closed);
        } else if self.enter(State::Failed(failure)) {
            self.outcome.fail(failure.fault());
        }
        // A failed handshake is reported once it is clear that nothing else will take over.
        self.enter(State::Aborted(failure));
    }

    /// Whether the peer can be reached, as far as is known.
    pub fn is_peer_reachable(&self) -> bool {
        !self.link_lost
    }

    /// What keeps the stream alive.
    pub fn held_by(&self) -> HeldBy {
        self.held_by
    }

    /// Hands the stream on.
    pub fn set_held_by(&mut self, held_by: HeldBy) {
        self.held_by = held_by;
    }

    /// The protocol's positions.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The protocol's positions, to change. What that makes due is posted before the unlock.
    pub fn session_mut(&mut self) -> &mut Session {
        self.needs_service = true;
        &mut self.session
    }

    /// The ways in which the stream has ended so far.
    pub fn outcome(&self) -> &Outcome<Error> {
        &self.outcome
    }

    /// As [`Self::outcome`], to change.
    pub fn outcome_mut(&mut self) -> &mut Outcome<Error> {
        &mut self.outcome
    }

    /// The stream's timers.
    pub fn timers(&mut self) -> &mut Timers {
        &mut self.timers
    }

    /// Makes sure that the timers run soon, to confirm a write or to shrink a ring later.
    pub fn request_timers(&mut self) {
        self.actions.housekeeping |= self.timers.request_look();
    }

    /// The queue pair, or `EPIPE` if the stream has none or has stopped.
    pub fn queue_pair(&self) -> Result<&P::QueuePair> {
        self.queue_pair
            .as_ref()
            .filter(|_| !self.state.has_stopped())
            .ok_or(EPIPE)
    }

    /// The queue pair, until it is destroyed. A stream that has stopped must not use it.
    pub fn attached_queue_pair(&self) -> Option<&P::QueuePair> {
        self.queue_pair.as_ref()
    }

    /// Replaces the queue pair.
    pub fn swap_queue_pair(&mut self, new: Option<P::QueuePair>) -> Option<P::QueuePair> {
        replace(&mut self.queue_pair, new)
    }

    /// Calls the device, unless the stream has none or has stopped. An error ends the stream.
    pub fn drive<T>(
        &mut self,
        call: impl FnOnce(&mut Session, &mut P::QueuePair) -> Result<T>,
    ) -> Option<T> {
        let queue_pair = self
            .queue_pair
            .as_mut()
            .filter(|_| !self.state.has_stopped())?;
        let result = call(&mut self.session, queue_pair);
        result
            .map_err(|error| self.fail(Failure::Local(error)))
            .ok()
    }

    /// What to do once the engine has been unlocked.
    pub fn actions(&mut self) -> &mut Actions {
        &mut self.actions
    }

    /// Has the stream serviced before the unlock, although its session has not changed.
    pub fn request_service(&mut self) {
        self.needs_service = true;
    }

    /// Returns whether the stream needs service, and takes that need away.
    pub fn take_service_request(&mut self) -> bool {
        take(&mut self.needs_service)
    }
}
