// SPDX-License-Identifier: MIT OR Apache-2.0

//! `errno`, and the advice that goes with it.

use std::cell::Cell;
use std::ffi::{c_char, c_int, CStr};
use std::io::{self, Write};

use rdmafd::Errno;

thread_local! {
    /// The error number that `ADVICE` is about, or 0.
    static ADVISED: Cell<c_int> = const { Cell::new(0) };
    static ADVICE: Cell<[u8; 256]> = const { Cell::new([0; 256]) };
}

pub(crate) const EFAULT: Errno = Errno(libc::EFAULT);
pub(crate) const EINVAL: Errno = Errno(libc::EINVAL);

fn set_errno(errno: c_int) {
    // SAFETY: every thread has an `errno`.
    unsafe { *libc::__errno_location() = errno };
}

/// The C result of a call that moves bytes. This is async-signal-safe.
#[inline]
pub(crate) fn count(result: Result<usize, Errno>) -> libc::ssize_t {
    result.map_or_else(
        |errno| {
            set_errno(errno.0);
            -1
        },
        |count| count as libc::ssize_t,
    )
}

/// The C result of any other call.
pub(crate) fn value(call: impl FnOnce() -> io::Result<c_int>) -> c_int {
    call().unwrap_or_else(|error| {
        let errno = Errno::of(&error).unwrap_or(EINVAL).0;
        ADVISED.set(0);
        if error.raw_os_error().is_none() {
            let mut text = [0; 256];
            // A text that does not fit is cut short.
            let _ = write!(&mut text[..255], "{error}");
            ADVICE.set(text);
            ADVISED.set(errno);
        }
        drop(error);
        set_errno(errno);
        -1
    })
}

/// As [`value`], for a call that returns 0.
pub(crate) fn done(call: impl FnOnce() -> io::Result<()>) -> c_int {
    value(|| call().map(|()| 0))
}

/// # Safety
///
/// `text` must be null, or a C string that outlives the result.
pub(crate) unsafe fn string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: by this function's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// Describes errno, just after a function of this library has failed.
///
/// Where the cause is peculiar to rdmafd, the text says what to do. It is
/// valid until this thread's next call into the library.
#[no_mangle]
pub extern "C" fn rdmafd_error() -> *const c_char {
    let errno = io::Error::last_os_error()
        .raw_os_error()
        .unwrap_or_default();
    if errno != 0 && errno == ADVISED.get() {
        return ADVICE.with(|text| text.as_ptr().cast_const().cast());
    }
    // SAFETY: any number is allowed.
    unsafe { libc::strerror(errno) }
}
