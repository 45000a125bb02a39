// SPDX-License-Identifier: MIT OR Apache-2.0

//! The instructions of classic BPF that the filters on `socket` are made of.

use libc::{sock_filter, BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};

/// From `<linux/net.h>`.
pub const SOCK_TYPE_MASK: u32 = 0xf;

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

/// Loads the 32-bit word at `offset`.
pub fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_ABS, offset as u32, 0, 0)
}

pub fn answer(action: u32) -> sock_filter {
    instruction(BPF_RET, action, 0, 0)
}

/// Skips `count` instructions if `value` was loaded.
pub fn skip_if(value: u32, count: u8) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ, value, count, 0)
}

/// Skips `count` instructions unless `value` was loaded.
pub fn skip_unless(value: u32, count: u8) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ, value, 0, count)
}

/// Answers `allow` unless the `family` and the `kind` that it loads are those of a TCP socket.
pub fn allow_all_but_tcp(
    family: sock_filter,
    kind: sock_filter,
    allow: sock_filter,
) -> [sock_filter; 8] {
    [
        family,
        skip_if(libc::AF_INET as u32, 2),
        skip_if(libc::AF_INET6 as u32, 1),
        allow,
        kind,
        instruction(BPF_ALU | BPF_AND, SOCK_TYPE_MASK, 0, 0),
        skip_if(libc::SOCK_STREAM as u32, 1),
        allow,
    ]
}
