// SPDX-License-Identifier: MIT OR Apache-2.0

//! The control messages that TCP's recvmsg(2) gives on request: timestamps and `TCP_INQ`.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use libc::{cmsghdr, msghdr, IPPROTO_TCP, SOL_SOCKET};
use rdmafd::{sys, Endpoint};

use crate::raw::ProgramFd;
use crate::store::Store;
use crate::tcp_info::peer_has_finished;
use crate::{live_options, process, Result};

// From <asm-generic/socket.h> and <linux/tcp.h>.
const SO_TIMESTAMP_NEW: c_int = 63;
const SO_TIMESTAMPNS_NEW: c_int = 64;
const TCP_INQ: c_int = 36;

/// The level and the name of each option that asks for a message, which has the same two. At most
/// one timestamp is given: the first here that is on.
const OPTIONS: [(c_int, c_int); 5] = [
    (SOL_SOCKET, libc::SO_TIMESTAMPNS),
    (SOL_SOCKET, SO_TIMESTAMPNS_NEW),
    (SOL_SOCKET, libc::SO_TIMESTAMP),
    (SOL_SOCKET, SO_TIMESTAMP_NEW),
    (IPPROTO_TCP, TCP_INQ),
];

/// Whether this process has ever set each option. Until it has, recvmsg makes no call to look.
static EVER_SET: [AtomicBool; OPTIONS.len()] = [const { AtomicBool::new(false) }; OPTIONS.len()];

/// Notes that the program has set an option on some endpoint.
pub fn note_option(level: c_int, name: c_int) {
    if let Some(index) = OPTIONS.iter().position(|&known| known == (level, name)) {
        EVER_SET[index].store(true, Relaxed);
    }
}

/// Appends a control message, or as much of it as fits in the `room` bytes of the buffer.
///
/// # Safety
///
/// `msg_control` must be null or have `room` bytes, of which `msg_controllen` are in use.
unsafe fn append(message: &mut msghdr, room: usize, (level, kind): (c_int, c_int), data: &[u8]) {
    const HEADER: usize = size_of::<cmsghdr>();
    let left = room.saturating_sub(message.msg_controllen);
    let length = (HEADER + data.len()).min(left);
    if length < HEADER + data.len() || message.msg_control.is_null() {
        message.msg_flags |= libc::MSG_CTRUNC;
    }
    if length < HEADER || message.msg_control.is_null() {
        return;
    }
    let header = cmsghdr {
        cmsg_len: length,
        cmsg_level: level,
        cmsg_type: kind,
    };
    // SAFETY: By this function's contract, `length` bytes are free after those in use.
    unsafe {
        let start = message.msg_control.cast::<u8>().add(message.msg_controllen);
        start.cast::<cmsghdr>().write_unaligned(header);
        let payload = start.add(HEADER);
        payload.copy_from_nonoverlapping(data.as_ptr(), length - HEADER);
    }
    message.msg_controllen += length.next_multiple_of(size_of::<usize>()).min(left);
}

/// The time now, as a `timespec` or a `timeval`. The device does not record when bytes arrived.
fn timestamp(name: c_int) -> [[u8; 8]; 2] {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
    let fraction = match name {
        libc::SO_TIMESTAMPNS | SO_TIMESTAMPNS_NEW => now.subsec_nanos(),
        _ => now.subsec_micros(),
    };
    [now.as_secs(), fraction.into()].map(u64::to_ne_bytes)
}

/// The bytes left to read. As in TCP, the end of the stream counts as one if nothing else is left.
fn unread(status: &sys::rdmafd_status) -> c_int {
    let [_, receive] = &status.directions;
    let count = receive.wire.saturating_sub(receive.cursor) as c_int;
    count.max(peer_has_finished(status).into())
}

/// Passes each message that the program has asked for to `put`.
fn each_message(
    endpoint: Endpoint<'_>,
    got_bytes: bool,
    mut put: impl FnMut((c_int, c_int), &[u8]),
) -> Result<()> {
    let store = Store::adopted(endpoint);
    // Reading the clock can take a system call, which a sandbox may forbid.
    let mut wants_timestamp = got_bytes && !process::is_sandboxed();
    for (&(level, name), ever_set) in OPTIONS.iter().zip(&EVER_SET) {
        if !ever_set.load(Relaxed) || !process::may_ioctl() || store.number(level, name)? == 0 {
            continue;
        }
        let Some(status) = live_options::established(endpoint)? else {
            break;
        };
        if level == IPPROTO_TCP {
            put((level, name), &unread(&status).to_ne_bytes());
        } else if std::mem::take(&mut wants_timestamp) {
            put((level, name), timestamp(name).as_flattened());
        }
    }
    Ok(())
}

/// Adds the control messages to a recvmsg that has just succeeded on an endpoint.
///
/// # Safety
///
/// `room` must be the program's `msg_controllen`, which must since have been set to zero.
#[export_name = "shim_add_control"]
pub unsafe extern "C" fn add(fd: ProgramFd, message: &mut msghdr, room: usize, got_bytes: bool) {
    // The bytes have been taken, so the call succeeds whatever happens here.
    let _ = each_message(fd.endpoint(), got_bytes, |kind, data| {
        // SAFETY: By this function's contract.
        unsafe { append(message, room, kind, data) }
    });
}
