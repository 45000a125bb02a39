// SPDX-License-Identifier: MIT OR Apache-2.0

//! Socket addresses as the bytes of a C `struct sockaddr`, for code that serves C callers.
//!
//! Nothing here allocates.

use std::ffi::c_int;
use std::mem::offset_of;
use std::net::{SocketAddr, SocketAddrV6};
use std::ops::Deref;

use libc::{sa_family_t, sockaddr_in, sockaddr_in6, sockaddr_storage};

use crate::error::{Errno, Result};
use crate::Family;

/// The length of the longest address, which is an IPv6 one.
pub const MAX_LENGTH: usize = size_of::<sockaddr_in6>();

// The family and the port have one place in both structures.
const FAMILY: usize = offset_of!(sockaddr_in, sin_family);
const PORT: usize = offset_of!(sockaddr_in, sin_port);
const IPV4: usize = offset_of!(sockaddr_in, sin_addr);
const IPV6: usize = offset_of!(sockaddr_in6, sin6_addr);
const SCOPE: usize = offset_of!(sockaddr_in6, sin6_scope_id);

/// A `sockaddr_in` or a `sockaddr_in6`. It dereferences to its bytes, which are not aligned.
#[derive(Clone, Copy, Debug)]
pub struct Encoded {
    bytes: [u8; MAX_LENGTH],
    length: usize,
}

impl Deref for Encoded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// Writes an address as getsockname(2) does, with no flow label.
pub fn encode(address: SocketAddr) -> Encoded {
    let mut bytes = [0; MAX_LENGTH];
    let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
    put(FAMILY, &(Family::of(address) as sa_family_t).to_ne_bytes());
    put(PORT, &address.port().to_be_bytes());
    let length = match address {
        SocketAddr::V4(v4) => {
            put(IPV4, &v4.ip().octets());
            size_of::<sockaddr_in>()
        }
        SocketAddr::V6(v6) => {
            put(IPV6, &v6.ip().octets());
            put(SCOPE, &v6.scope_id().to_ne_bytes());
            size_of::<sockaddr_in6>()
        }
    };
    Encoded { bytes, length }
}

/// Reads an address as connect(2) does, with its errors. `None` is `AF_UNSPEC`.
pub fn decode(bytes: &[u8]) -> Result<Option<SocketAddr>> {
    fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
        let found = bytes.get(at..).and_then(<[u8]>::first_chunk);
        found.copied().ok_or(Errno(libc::EINVAL))
    }
    if bytes.len() > size_of::<sockaddr_storage>() {
        return Err(Errno(libc::EINVAL));
    }
    let port = || field(bytes, PORT).map(u16::from_be_bytes);
    match c_int::from(sa_family_t::from_ne_bytes(field(bytes, FAMILY)?)) {
        libc::AF_UNSPEC => Ok(None),
        _ if bytes.len() < size_of::<sockaddr_in>() => Err(Errno(libc::EINVAL)),
        libc::AF_INET => Ok(Some((field::<4>(bytes, IPV4)?, port()?).into())),
        libc::AF_INET6 => {
            // The scope is a later addition, which a caller may leave out.
            let scope = field(bytes, SCOPE).map_or(0, u32::from_ne_bytes);
            let ip = field::<16>(bytes, IPV6)?.into();
            Ok(Some(SocketAddrV6::new(ip, port()?, 0, scope).into()))
        }
        _ => Err(Errno(libc::EAFNOSUPPORT)),
    }
}

/// As [`decode`], from a C caller's arguments. A null pointer is `EFAULT`.
///
/// # Safety
///
/// `address` must be null, or readable for `length` bytes if an address can have that many.
pub unsafe fn read(
    address: *const libc::sockaddr,
    length: libc::socklen_t,
) -> Result<Option<SocketAddr>> {
    let length = length as usize;
    if !(1..=size_of::<sockaddr_storage>()).contains(&length) {
        return Err(Errno(libc::EINVAL));
    }
    if address.is_null() {
        return Err(Errno(libc::EFAULT));
    }
    // SAFETY: by this function's contract.
    decode(unsafe { std::slice::from_raw_parts(address.cast(), length.min(MAX_LENGTH)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(family: c_int, rest: &[&[u8]]) -> Vec<u8> {
        [&(family as u16).to_ne_bytes()[..], &rest.concat()].concat()
    }

    #[test]
    fn both_families_have_the_kernels_layout() {
        let v4 = layout(libc::AF_INET, &[&[0x1d, 0x2f, 192, 0, 2, 1], &[0; 8]]);
        let ip = [&[0xfe, 0x80][..], &[0; 13], &[1]].concat();
        let scope = 7u32.to_ne_bytes();
        let v6 = layout(libc::AF_INET6, &[&[0x1d, 0x2f], &[0; 4], &ip, &scope]);
        for (text, bytes) in [("192.0.2.1:7471", &v4), ("[fe80::1%7]:7471", &v6)] {
            let address = text.parse().unwrap();
            assert_eq!(&encode(address)[..], bytes);
            assert_eq!(decode(bytes), Ok(Some(address)));
        }
        assert_eq!(decode(&v6[..24]), Ok("[fe80::1]:7471".parse().ok()));
    }

    #[test]
    fn lengths_and_families_fail_as_in_connect() {
        for (family, length, expected) in [
            (libc::AF_UNSPEC, 1, Err(Errno(libc::EINVAL))),
            (libc::AF_UNSPEC, 2, Ok(None)),
            (libc::AF_INET, 15, Err(Errno(libc::EINVAL))),
            (libc::AF_INET, 129, Err(Errno(libc::EINVAL))),
            (libc::AF_INET6, 23, Err(Errno(libc::EINVAL))),
            (libc::AF_UNIX, 16, Err(Errno(libc::EAFNOSUPPORT))),
        ] {
            let bytes = layout(family, &[&[0; 127]]);
            assert_eq!(decode(&bytes[..length]), expected, "{family}, {length}");
            // SAFETY: there are that many bytes.
            let got = unsafe { read(bytes.as_ptr().cast(), length as u32) };
            assert_eq!(got, expected, "{family}, {length}");
        }
    }
}
