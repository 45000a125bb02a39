// SPDX-License-Identifier: MIT OR Apache-2.0

//! A seccomp filter that hands the making of TCP sockets to another process.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{self, offset_of};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::{seccomp_data, sock_filter};
use nix::sys::prctl::set_no_new_privs;
use nix::sys::socket::{recvmsg, sendmsg, ControlMessage, ControlMessageOwned, MsgFlags};
use rdmafd::{raw_syscall, Errno};
use rdmafd_settings::program::MACHINE;
use rdmafd_settings::SHIM_MARK;

use super::bpf::{allow_all_but_tcp, answer, load, skip_if, skip_unless, SOCK_TYPE_MASK};

// From <linux/audit.h>.
const AUDIT_ARCH_64BIT: u32 = 0x8000_0000;
const AUDIT_ARCH_LE: u32 = 0x4000_0000;

/// The filter. It allows every call but `socket` by its number alone, which the kernel caches.
fn program() -> Vec<sock_filter> {
    let is_little = cfg!(target_endian = "little");
    let architecture =
        u32::from(MACHINE) | AUDIT_ARCH_64BIT | if is_little { AUDIT_ARCH_LE } else { 0 };
    let argument = |index: usize| {
        load(offset_of!(seccomp_data, args) + 8 * index + if is_little { 0 } else { 4 })
    };
    let allow = answer(libc::SECCOMP_RET_ALLOW);
    [
        &[
            load(offset_of!(seccomp_data, arch)),
            skip_if(architecture, 1),
            allow,
        ][..],
        &[
            load(offset_of!(seccomp_data, nr)),
            skip_if(libc::SYS_socket as u32, 1),
            allow,
        ],
        &allow_all_but_tcp(argument(0), argument(1), allow),
        &[argument(3), skip_unless(SHIM_MARK, 1), allow],
        // Go asks for Multipath TCP first, and for TCP if there is none.
        &[argument(2), skip_unless(libc::IPPROTO_MPTCP as u32, 1)],
        &[answer(
            libc::SECCOMP_RET_ERRNO | libc::EPROTONOSUPPORT as u32,
        )],
        &[skip_if(0, 2), skip_if(libc::IPPROTO_TCP as u32, 1), allow],
        &[answer(libc::SECCOMP_RET_USER_NOTIF)],
    ]
    .concat()
}

/// A call of `socket` that waits for its answer.
pub struct Request {
    id: u64,
    /// The thread that made it.
    pub thread: u32,
    pub family: i32,
    /// The bits of the type that are not `SOCK_STREAM`.
    pub flags: i32,
}

/// Where the filter's calls arrive. Once every copy of this is closed, they fail with `ENOSYS`.
pub struct Listener(OwnedFd);

impl Listener {
    /// Installs the filter, for this process and all that it starts.
    ///
    /// Without `CAP_SYS_ADMIN`, that takes a promise to gain no privilege by exec.
    pub fn install() -> io::Result<Self> {
        if MACHINE == 0 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut filter = program();
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        // This is no sandbox, so it does not ask for a sandbox's slower speculation.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
            | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
            | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let call = [
            libc::SECCOMP_SET_MODE_FILTER as usize,
            flags as usize,
            &raw const program as usize,
        ];
        // SAFETY: The kernel only reads the program.
        let install = || unsafe { raw_syscall(libc::SYS_seccomp, call) };
        let fd = match install() {
            Err(Errno(libc::EACCES)) => set_no_new_privs().map(|()| install())??,
            result => result?,
        };
        // SAFETY: The descriptor is new.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }))
    }

    /// Passes it over a Unix socket.
    pub fn send(self, channel: &OwnedFd) -> io::Result<()> {
        let (byte, fds) = ([IoSlice::new(&[0])], [self.0.as_raw_fd()]);
        let rights = [ControlMessage::ScmRights(&fds)];
        sendmsg::<()>(
            channel.as_raw_fd(),
            &byte,
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }

    /// Takes what [`Self::send`] has passed.
    pub fn receive(channel: &OwnedFd) -> Option<Self> {
        let (mut byte, mut room) = ([0], nix::cmsg_space!(RawFd));
        let (fd, parts) = (channel.as_raw_fd(), &mut [IoSliceMut::new(&mut byte)]);
        let message = recvmsg::<()>(fd, parts, Some(&mut room), MsgFlags::empty()).ok()?;
        let ControlMessageOwned::ScmRights(fds) = message.cmsgs().ok()?.next()? else {
            return None;
        };
        // SAFETY: The descriptor is new.
        Some(Self(unsafe { OwnedFd::from_raw_fd(*fds.first()?) }))
    }

    /// # Safety
    ///
    /// `request` must take a `T`.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        let call = [
            self.0.as_raw_fd() as usize,
            request as usize,
            &raw mut *argument as usize,
        ];
        // SAFETY: By this function's contract.
        unsafe { raw_syscall(libc::SYS_ioctl, call) }?;
        Ok(())
    }

    /// Takes the next call. It fails if that has been interrupted since the listener was readable.
    pub fn next(&self) -> io::Result<Request> {
        // SAFETY: Zero is valid for every field, and the request takes this structure.
        let call = unsafe {
            let mut call: libc::seccomp_notif = mem::zeroed();
            self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)?;
            call
        };
        Ok(Request {
            id: call.id,
            thread: call.pid,
            family: call.data.args[0] as i32,
            flags: call.data.args[1] as i32 & !(SOCK_TYPE_MASK as i32),
        })
    }

    /// Answers a call with a copy of `socket`.
    pub fn give(&self, request: &Request, socket: &OwnedFd) -> io::Result<()> {
        let mut answer = libc::seccomp_notif_addfd {
            id: request.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: socket.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: (request.flags & libc::SOCK_CLOEXEC) as u32,
        };
        // SAFETY: The request takes this structure.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut answer) }
    }

    /// Fails a call with `error` or, without one, lets the kernel make a plain socket.
    pub fn decline(&self, request: &Request, error: Option<i32>) {
        let mut answer = libc::seccomp_notif_resp {
            id: request.id,
            val: 0,
            error: -error.unwrap_or(0),
            flags: error.map_or(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32, |_| 0),
        };
        // SAFETY: The request takes this structure. It fails only if the caller has gone.
        let _ = unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
