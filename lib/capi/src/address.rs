// SPDX-License-Identifier: MIT OR Apache-2.0

//! Socket addresses, and names.

use std::ffi::{c_char, CStr};
use std::net::SocketAddr;
use std::{io, mem, ptr};

use libc::{sockaddr, socklen_t};
use rdmafd::Errno;

use crate::error::{string, EFAULT};

/// # Safety
///
/// `address` must be null, or readable for `length` bytes.
pub(crate) unsafe fn read(
    address: *const sockaddr,
    length: socklen_t,
) -> Result<SocketAddr, Errno> {
    // SAFETY: by this function's contract.
    unsafe { rdmafd::sockaddr::read(address, length) }?.ok_or(Errno(libc::EAFNOSUPPORT))
}

/// Stores an address as getsockname(2) does: cut to fit, with its whole length reported.
///
/// # Safety
///
/// `length` must be null or valid, and `out` null or writable for that many bytes.
pub(crate) unsafe fn write(
    address: SocketAddr,
    out: *mut sockaddr,
    length: *mut socklen_t,
) -> Result<(), Errno> {
    let bytes = rdmafd::sockaddr::encode(address);
    // SAFETY: by this function's contract; neither the bytes nor the room are exceeded.
    unsafe {
        let length = length.as_mut().filter(|_| !out.is_null()).ok_or(EFAULT)?;
        let room = mem::replace(length, bytes.len() as socklen_t) as usize;
        ptr::copy_nonoverlapping(bytes.as_ptr(), out.cast(), room.min(bytes.len()));
    }
    Ok(())
}

/// Looks up a host and a service. With no host, gives the wildcards, IPv6 first.
///
/// # Safety
///
/// Each must be null or a C string.
pub(crate) unsafe fn resolve(
    host: *const c_char,
    service: *const c_char,
) -> io::Result<Vec<SocketAddr>> {
    let (mut list, mut addresses) = (ptr::null_mut(), Vec::new());
    // SAFETY: the strings are the caller's, zeros are valid hints, and the list is freed once,
    // after its last use.
    unsafe {
        let hints = libc::addrinfo {
            ai_flags: libc::AI_PASSIVE,
            ai_socktype: libc::SOCK_STREAM,
            ..mem::zeroed()
        };
        let code = libc::getaddrinfo(host, service, &hints, &mut list);
        if code != 0 {
            let text = |text| string(text).map_or("*".into(), CStr::to_string_lossy);
            let (host, service, why) = (text(host), text(service), text(libc::gai_strerror(code)));
            let errno = Errno(if code == libc::EAI_AGAIN {
                libc::EAGAIN
            } else {
                libc::ENXIO
            });
            return Err(errno.advise(format!("cannot look up {host}, port {service}: {why}")));
        }
        let mut next = list;
        while let Some(entry) = next.as_ref() {
            addresses.extend(read(entry.ai_addr, entry.ai_addrlen));
            next = entry.ai_next;
        }
        libc::freeaddrinfo(list);
    }
    if host.is_null() {
        addresses.sort_by_key(SocketAddr::is_ipv4);
    }
    Ok(addresses)
}
