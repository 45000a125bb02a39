// SPDX-License-Identifier: MIT OR Apache-2.0

//! `errno`, and the advice that goes with it.

use std::cell::Cell;
use std::ffi::{c_char, c_int, CStr};
use std::io::{self, Write};
use std::ptr;
use std::sync::OnceLock;

use rdmafd::Errno;

thread_local! {
    static ADVICE: Cell<[u8; 256]> = const { Cell::new([0; 256]) };
}

/// Each thread's value is the error number that its `ADVICE` is about, or 0.
///
/// A signal handler clears it, and the first use of a `thread_local!` may allocate.
static ADVISED: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

pub(crate) const EFAULT: Errno = Errno(libc::EFAULT);
pub(crate) const EINVAL: Errno = Errno(libc::EINVAL);

fn new_key() -> Option<libc::pthread_key_t> {
    let mut key = 0;
    // SAFETY: the pointer is valid.
    (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
}

/// Sets `errno`, and notes whether `ADVICE` is about it. Without advice this allocates nothing.
fn fail(errno: c_int, advised: bool) {
    let mark = ptr::without_provenance(if advised { errno as usize } else { 0 });
    // SAFETY: the key is never deleted, and every thread has an `errno`.
    unsafe {
        if let Some(&Some(key)) = ADVISED.get() {
            libc::pthread_setspecific(key, mark);
        }
        *libc::__errno_location() = errno;
    }
}

fn is_advised(errno: c_int) -> bool {
    // SAFETY: the key is never deleted.
    let mark = |key| unsafe { libc::pthread_getspecific(key) }.addr();
    errno != 0 && ADVISED.get().copied().flatten().map(mark) == Some(errno as usize)
}

/// The C result of a call that moves bytes. This is async-signal-safe.
#[inline]
pub(crate) fn count(result: Result<usize, Errno>) -> libc::ssize_t {
    result.map_or_else(
        |errno| {
            fail(errno.0, false);
            -1
        },
        |count| count as libc::ssize_t,
    )
}

/// The C result of any other call.
pub(crate) fn value(call: impl FnOnce() -> io::Result<c_int>) -> c_int {
    call().unwrap_or_else(|error| {
        let errno = Errno::of(&error).unwrap_or(EINVAL).0;
        let advised = error.raw_os_error().is_none();
        if advised {
            let mut text = [0; 256];
            // A text that does not fit is cut short.
            let _ = write!(&mut text[..255], "{error}");
            ADVICE.set(text);
            ADVISED.get_or_init(new_key);
        }
        drop(error);
        fail(errno, advised);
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
    if is_advised(errno) {
        return ADVICE.with(|text| text.as_ptr().cast_const().cast());
    }
    // SAFETY: any number is allowed.
    unsafe { libc::strerror(errno) }
}
