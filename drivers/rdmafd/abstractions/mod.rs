// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what the `kernel` crate lacks. All of the module's `unsafe` is here, and the
//! raw bindings are private to it.

pub(crate) mod address;
pub(crate) mod cm;
pub(crate) mod device;
pub(crate) mod dma;
pub(crate) mod inode;
pub(crate) mod iov;
pub(crate) mod loan;
pub(crate) mod mapping;
pub(crate) mod misc;
pub(crate) mod module;
pub(crate) mod pages;
pub(crate) mod socket;
pub(crate) mod stream_file;
pub(crate) mod task;
pub(crate) mod verbs;
pub(crate) mod wait;
pub(crate) mod work;

#[allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
mod c {
    pub use kernel::bindings::*;

    include!(concat!(env!("RDMAFD_GENERATED"), "/bindings_generated.rs"));
}

/// Converts the result of a C function that returns a count or an errno.
fn to_count(result: isize) -> kernel::error::Result<usize> {
    usize::try_from(result).map_err(|_| kernel::error::Error::from_errno(result as i32))
}
