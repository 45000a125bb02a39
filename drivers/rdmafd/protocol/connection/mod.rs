// SPDX-License-Identifier: MIT OR Apache-2.0

//! A TCP connection whose two ends have rdmafd, and the streams that carry its bytes over RDMA.
//!
//! One that requires RDMA has one stream for life, and TCP carries nothing. Any other starts on
//! TCP, *switches* to a stream when that is worth it, and *goes back* when the stream ends. Each
//! direction does both by itself, and has one source of bytes at a time:
//!
//! 1. The sender stops writing to TCP, and sends START with how much it has written there.
//! 2. Once the program at the other end has read just that much, its kernel answers GO.
//! 3. When the stream has stopped, the sender writes to TCP whatever has not been confirmed. If it
//!    had GO, a *return record* comes first, and says where those bytes start.
//! 4. The receiver skips what it has already, and puts what is unread in front of TCP's queue.
//!
//! A receiver cannot know whether its GO arrived. So START also has the value of the first byte,
//! and a record starts with that value inverted: TCP's next byte always says which it is.

pub mod error_copy;
pub mod keepalive;
pub mod life;
pub mod paths;
pub mod tcp;
pub mod threshold;
