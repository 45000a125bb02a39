// SPDX-License-Identifier: MIT OR Apache-2.0

//! Handles that own their fast path, so that no descriptor number leads to it.

use std::ffi::{c_int, c_void};
use std::ptr;

use libc::{iovec, ssize_t};
use rdmafd::{Direction, FastPath, Opt, OwnedFastPath};

use crate::endpoint;
use crate::error::{count, done, EFAULT};
use crate::exchange::exchange;
use crate::in_place::{peek, reserve, Span};
use crate::io::{single, vectored};

/// A handle from rdmafd_stream_new().
pub struct Stream {
    fd: c_int,
    path: OwnedFastPath,
}

/// Runs `call` on a handle's fast path and descriptor.
///
/// # Safety
///
/// `stream` must be null, or a handle that outlives the call and any span that it lends.
#[inline(always)]
unsafe fn with(
    stream: *const Stream,
    call: impl FnOnce(&'static FastPath, c_int) -> ssize_t,
) -> ssize_t {
    // SAFETY: by this function's contract.
    match unsafe { stream.as_ref::<'static>() } {
        Some(stream) => call(&stream.path, stream.fd),
        None => count(Err(EFAULT)),
    }
}

/// Makes a handle for sending and receiving on fd, or returns NULL.
///
/// The fast path belongs to the handle and not to the number, so fd may be
/// closed in any way, in any thread. After that, only free the handle.
#[no_mangle]
pub extern "C" fn rdmafd_stream_new(fd: c_int) -> *mut Stream {
    let mut stream = ptr::null_mut();
    done(|| {
        // Any other kind of file refuses this.
        endpoint(fd).option(Opt::Transports)?;
        let path = OwnedFastPath::new()?;
        stream = Box::into_raw(Box::new(Stream { fd, path }));
        Ok(())
    });
    stream
}

/// Frees a handle, if it is not null, and unmaps its rings. It closes nothing.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_free(stream: *mut Stream) {
    if !stream.is_null() {
        // SAFETY: the handle came from `rdmafd_stream_new`, and the caller has finished with it.
        drop(unsafe { Box::from_raw(stream) });
    }
}

/// As rdmafd_send(), on a handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_send(
    stream: *mut Stream,
    data: *const c_void,
    length: usize,
    flags: c_int,
) -> ssize_t {
    let data = data.cast_mut().cast();
    // SAFETY: the handle and the memory are the caller's, and a send only reads.
    unsafe {
        with(stream, |path, fd| {
            single(path, fd, Direction::Send, data, length, flags)
        })
    }
}

/// As rdmafd_recv(), on a handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_recv(
    stream: *mut Stream,
    data: *mut c_void,
    length: usize,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the handle and the memory are the caller's.
    unsafe {
        with(stream, |path, fd| {
            single(path, fd, Direction::Receive, data.cast(), length, flags)
        })
    }
}

/// As rdmafd_sendv(), on a handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_sendv(
    stream: *mut Stream,
    vector: *const iovec,
    count: usize,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the handle and the memory are the caller's.
    unsafe {
        with(stream, |path, fd| {
            vectored(path, fd, Direction::Send, vector, count, flags)
        })
    }
}

/// As rdmafd_recvv(), on a handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_recvv(
    stream: *mut Stream,
    vector: *const iovec,
    count: usize,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the handle and the memory are the caller's.
    unsafe {
        with(stream, |path, fd| {
            vectored(path, fd, Direction::Receive, vector, count, flags)
        })
    }
}

/// As rdmafd_exchange(), on a handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_exchange(
    stream: *mut Stream,
    request: *const c_void,
    request_length: usize,
    reply: *mut c_void,
    reply_length: usize,
    flags: c_int,
    sent: *mut usize,
) -> ssize_t {
    let request = ptr::slice_from_raw_parts(request.cast(), request_length);
    let reply = ptr::slice_from_raw_parts_mut(reply.cast(), reply_length);
    // SAFETY: the handle and the memory are the caller's.
    unsafe {
        with(stream, |path, fd| {
            exchange(path, fd, request, reply, flags, sent.as_mut())
        })
    }
}

/// As rdmafd_reserve(), on a handle. End the span before freeing the handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_reserve(
    stream: *mut Stream,
    span: *mut Span,
    length: usize,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the handle and the span are the caller's.
    unsafe { with(stream, |path, fd| reserve(path, fd, span, length, flags)) }
}

/// As rdmafd_peek(), on a handle. End the span before freeing the handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_peek(
    stream: *mut Stream,
    span: *mut Span,
    flags: c_int,
) -> ssize_t {
    // SAFETY: the handle and the span are the caller's.
    unsafe { with(stream, |path, fd| peek(path, fd, span, flags)) }
}

/// As rdmafd_take_fast_path(), on a handle.
#[no_mangle]
pub unsafe extern "C" fn rdmafd_stream_take_fast_path(stream: *mut Stream) -> c_int {
    done(|| {
        // SAFETY: the handle is the caller's.
        let stream = unsafe { stream.as_ref() }.ok_or(EFAULT)?;
        Ok(stream.path.acquire(endpoint(stream.fd))?)
    })
}
