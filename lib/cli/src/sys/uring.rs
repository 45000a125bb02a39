// SPDX-License-Identifier: MIT OR Apache-2.0

//! A filter on the sockets that io_uring makes, which seccomp does not see.

use rdmafd::{raw_syscall, Errno};

use super::bpf::{allow_all_but_tcp, answer, load};

// From <linux/io_uring.h> and <linux/io_uring/bpf_filter.h>.
const IORING_REGISTER_BPF_FILTER: usize = 37;
const IORING_OP_SOCKET: u32 = 45;
const IO_URING_BPF_CMD_FILTER: u16 = 1;
/// The offsets in `struct io_uring_bpf_ctx` of a socket's family and type.
const FAMILY: usize = 16;
const TYPE: usize = 20;

/// `struct io_uring_bpf`.
#[repr(C)]
#[derive(Default)]
struct Registration {
    command: u16,
    _reserved: [u16; 3],
    opcode: u32,
    _flags: u32,
    length: u32,
    /// How much of the opcode's own data the filter reads.
    data_size: u8,
    _padding: [u8; 3],
    program: u64,
    _unused: [u64; 5],
}

/// Makes `IORING_OP_SOCKET` fail with `EACCES` for TCP, in this process and all that it starts.
///
/// It needs the rights that a seccomp filter does.
pub fn refuse_tcp_sockets() -> Result<(), Errno> {
    let others = allow_all_but_tcp(load(FAMILY), load(TYPE), answer(1));
    let program = [&others[..], &[answer(0)]].concat();
    let mut registration = Registration {
        command: IO_URING_BPF_CMD_FILTER,
        opcode: IORING_OP_SOCKET,
        length: program.len() as u32,
        data_size: 8,
        program: program.as_ptr() as u64,
        ..Registration::default()
    };
    let (no_ring, argument) = (usize::MAX, &raw mut registration as usize);
    let call = [no_ring, IORING_REGISTER_BPF_FILTER, argument, 1];
    // SAFETY: The kernel reads the program, and reads and writes the registration.
    unsafe { raw_syscall(libc::SYS_io_uring_register, call) }.map(drop)
}
