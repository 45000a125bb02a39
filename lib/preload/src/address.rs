// SPDX-License-Identifier: MIT OR Apache-2.0

//! Socket addresses in the C library's form.

use std::ffi::c_int;
use std::mem::{offset_of, transmute};
use std::net::{SocketAddr, SocketAddrV6};

use libc::{sa_family_t, sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage, socklen_t};
use rdmafd::Errno;

use crate::raw::{copy_in, Output};
use crate::Result;

/// Reads an address as connect(2) does. `None` is `AF_UNSPEC`.
///
/// # Safety
///
/// A plausible `address` must have `length` bytes.
pub unsafe fn read(address: *const sockaddr, length: socklen_t) -> Result<Option<SocketAddr>> {
    // The scope is a later addition, which a caller may leave out.
    const SCOPE: usize = offset_of!(sockaddr_in6, sin6_scope_id);
    let length = length as usize;
    if !(size_of::<sa_family_t>()..=size_of::<sockaddr_storage>()).contains(&length) {
        return Err(Errno(libc::EINVAL));
    }
    let mut bytes = [0u8; size_of::<sockaddr_in6>()];
    // SAFETY: By this function's contract, once `copy_in` has found the pointer plausible. Any
    // bytes are a valid address structure, and the IPv4 one is the shorter.
    let (family, v4, v6) = unsafe {
        let family = copy_in(address.cast::<sa_family_t>())?;
        let count = length.min(bytes.len());
        bytes.as_mut_ptr().copy_from(address.cast(), count);
        let v4 = bytes.as_ptr().cast::<sockaddr_in>().read_unaligned();
        (
            family,
            v4,
            bytes.as_ptr().cast::<sockaddr_in6>().read_unaligned(),
        )
    };
    let port = u16::from_be(v4.sin_port);
    match c_int::from(family) {
        libc::AF_UNSPEC => Ok(None),
        _ if length < size_of::<sockaddr_in>() => Err(Errno(libc::EINVAL)),
        libc::AF_INET => Ok(Some((v4.sin_addr.s_addr.to_ne_bytes(), port).into())),
        libc::AF_INET6 if length < SCOPE => Err(Errno(libc::EINVAL)),
        libc::AF_INET6 => {
            let ip = v6.sin6_addr.s6_addr.into();
            Ok(Some(
                SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into(),
            ))
        }
        _ => Err(Errno(libc::EAFNOSUPPORT)),
    }
}

/// Gives an address to a caller.
pub fn write(address: SocketAddr, output: Output) {
    match address {
        SocketAddr::V4(v4) => {
            let raw = sockaddr_in {
                sin_family: libc::AF_INET as sa_family_t,
                sin_port: v4.port().to_be(),
                sin_addr: libc::in_addr {
                    s_addr: v4.ip().to_bits().to_be(),
                },
                sin_zero: [0; 8],
            };
            // SAFETY: The structure is all integers, with no padding.
            output.put_address(&unsafe { transmute::<sockaddr_in, [u8; 16]>(raw) });
        }
        SocketAddr::V6(v6) => {
            let raw = sockaddr_in6 {
                sin6_family: libc::AF_INET6 as sa_family_t,
                sin6_port: v6.port().to_be(),
                sin6_flowinfo: 0,
                sin6_addr: libc::in6_addr {
                    s6_addr: v6.ip().octets(),
                },
                sin6_scope_id: v6.scope_id(),
            };
            // SAFETY: The structure is all integers, with no padding.
            output.put_address(&unsafe { transmute::<sockaddr_in6, [u8; 28]>(raw) });
        }
    }
}
