// SPDX-License-Identifier: MIT OR Apache-2.0

//! Socket addresses, and names.

use std::ffi::{c_char, CStr};
use std::net::{SocketAddr, SocketAddrV6};
use std::{io, mem, ptr};

use libc::{sockaddr, sockaddr_in, sockaddr_in6, socklen_t};
use rdmafd::{Errno, Family};

use crate::error::{string, EFAULT, EINVAL};

/// # Safety
///
/// `address` must be null, or readable for `length` bytes.
pub(crate) unsafe fn read(
    address: *const sockaddr,
    length: socklen_t,
) -> Result<SocketAddr, Errno> {
    unsafe fn get<T>(address: *const sockaddr, length: socklen_t) -> Result<T, Errno> {
        match length as usize {
            length if length < size_of::<T>() => Err(EINVAL),
            _ if address.is_null() => Err(EFAULT),
            // SAFETY: that many bytes are readable, and each `T` here is made of integers.
            _ => Ok(unsafe { address.cast::<T>().read_unaligned() }),
        }
    }
    // SAFETY: by this function's contract.
    unsafe {
        match Family::from_raw(get::<libc::sa_family_t>(address, length)?.into()) {
            Some(Family::V4) => get(address, length).map(|v4: sockaddr_in| {
                (v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into()
            }),
            Some(Family::V6) => get(address, length).map(|v6: sockaddr_in6| {
                let port = u16::from_be(v6.sin6_port);
                SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), port, 0, v6.sin6_scope_id).into()
            }),
            _ => Err(Errno(libc::EAFNOSUPPORT)),
        }
    }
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
    unsafe fn put<T>(value: T, out: *mut sockaddr, length: &mut socklen_t) {
        let room = mem::replace(length, size_of::<T>() as socklen_t) as usize;
        let bytes = (&raw const value).cast::<u8>();
        // SAFETY: neither the value nor the room is exceeded.
        unsafe { ptr::copy_nonoverlapping(bytes, out.cast(), room.min(size_of::<T>())) };
    }
    // SAFETY: by this function's contract.
    unsafe {
        let length = length.as_mut().filter(|_| !out.is_null()).ok_or(EFAULT)?;
        match address {
            SocketAddr::V4(v4) => {
                let raw = sockaddr_in {
                    sin_family: Family::V4 as _,
                    sin_port: v4.port().to_be(),
                    sin_addr: libc::in_addr {
                        s_addr: v4.ip().to_bits().to_be(),
                    },
                    sin_zero: [0; 8],
                };
                put(raw, out, length);
            }
            SocketAddr::V6(v6) => {
                let raw = sockaddr_in6 {
                    sin6_family: Family::V6 as _,
                    sin6_port: v6.port().to_be(),
                    sin6_flowinfo: 0,
                    sin6_addr: libc::in6_addr {
                        s6_addr: v6.ip().octets(),
                    },
                    sin6_scope_id: v6.scope_id(),
                };
                put(raw, out, length);
            }
        }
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
