// SPDX-License-Identifier: MIT OR Apache-2.0

//! One stream's decisions: who moves its cursors, what it buffers, when it wakes whom, and what
//! its calls return.
//!
//! Each file here uses only those after it in this list:
//!
//! - [`read`] and [`write`] are the calls of the kernel path, and [`housekeeping`] a worker's.
//! - [`recovery`] finds a suspended stream a link, and [`relink`] starts the engine on any link.
//! - [`wait`] locks the engine for them, and blocks them.
//! - [`lazy`] and [`poller`] save a holder its system calls, and [`kicks`] is their state.
//! - [`engine`] holds a stream's state, and turns completions and time into [`actions`].
//! - [`sender`] and [`receiver`] are the two directions, and [`buffers`] the registered memory.
//! - [`context`] is what the two directions share, and [`state`] the stream's life.
//! - [`cursor`], [`holders`], [`spans`], [`header`], [`sizing`], [`pacer`], [`congestion`],
//!   [`timers`], [`resume`] and [`round_trip`] are their parts.
//! - [`platform`] is what all of them need from outside, and [`change`] what they report to it.
//!
//! A method that is marked to be inlined runs in every read or write, and usually finds nothing to
//! do. As calls, those methods cost a small write a third of its speed.

pub mod actions;
pub mod buffers;
pub mod change;
pub mod congestion;
pub mod context;
pub mod cursor;
pub mod engine;
pub mod header;
pub mod holders;
pub mod housekeeping;
pub mod kicks;
pub mod lazy;
pub mod pacer;
pub mod platform;
pub mod poller;
pub mod read;
pub mod receiver;
pub mod recovery;
pub mod relink;
pub mod resume;
pub mod round_trip;
pub mod sender;
pub mod sizing;
pub mod spans;
pub mod state;
pub mod timers;
pub mod wait;
pub mod write;
