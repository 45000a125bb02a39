// SPDX-License-Identifier: GPL-2.0

//! A TCP upper-layer protocol that takes over a socket's operations, as kernel TLS does.
//!
//! The socket keeps its file, its `struct sock` and its place in TCP's tables. So the core, the
//! security modules and io_uring treat it as any other.

mod operations;
mod requests;

pub(crate) use requests::{Accept, Incoming, Outgoing, Target};

use super::{
    c,
    inode::{Static, THIS_MODULE},
    socket::{underlying, Side, Socket},
    sockopt::{Name, Value},
    wait::PollTable,
};
use core::{
    mem::{zeroed, MaybeUninit},
    net::SocketAddr,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    seq_file::SeqFile,
    sync::{
        atomic::{atomic_store, Acquire, AtomicFlag, Full, Release},
        Arc, Completion,
    },
};

/// Serves the calls on one upgraded socket. Where it returns `None`, TCP answers.
pub(crate) trait Protocol: Send + Sync {
    /// The socket's file has gone. Its release then waits until every [`Socket`] for it has too.
    fn release(&self);
    /// Fails if TCP must not bind the socket now.
    fn check_bind(&self) -> Result;
    fn connect(&self, target: Target, nonblocking: bool) -> Result;
    fn listen(&self, backlog: u32) -> Result;
    fn accept(&self, request: &Accept<'_>) -> Result;
    /// An address, in the socket's family.
    fn name(&self, side: Side) -> Option<Result<SocketAddr>>;
    fn shutdown(&self, how: u32) -> Result;
    /// The caller is on the socket's wait queue already. `waits` says that it has just joined it.
    fn poll(&self, table: &PollTable<'_>, waits: bool) -> u32;
    /// Answers an ioctl whose result is an `int`.
    fn ioctl(&self, command: u32) -> Option<Result<u32>>;
    /// Takes the options of every level.
    fn set_option(&self, name: Name, value: &Value<'_>) -> Result;
    /// The core answers for `SOL_SOCKET` by itself.
    fn get_option(&self, name: Name, value: UserPtr, length: UserPtr) -> Option<Result>;
    fn send(&self, message: &mut Outgoing<'_>) -> Result<usize>;
    fn receive(&self, message: &mut Incoming<'_>) -> Result<usize>;
    /// Whether a splice can take the bytes from TCP's own queue.
    fn receives_from_tcp(&self) -> bool;
    fn show_fdinfo(&self, out: &SeqFile);
}

/// Makes the protocol of each socket that a program upgrades with `TCP_ULP`.
pub(crate) trait Upgrade {
    /// The socket is locked, and is listening or has no connection. On failure, no other thread
    /// may have been given it.
    fn upgrade(socket: Socket) -> Result<Arc<dyn Protocol>>;
}

/// What the `icsk_ulp_data` of a socket points to, while its `icsk_ulp_ops` is [`ULP`].
struct Attached {
    protocol: Arc<dyn Protocol>,
    /// Completes when the last [`Socket`] has gone.
    unused: Arc<Completion>,
}

/// These are written once, by [`Registration::new`], before any socket can point to them.
static ULP: Static<MaybeUninit<c::tcp_ulp_ops>> = Static::new(MaybeUninit::zeroed());
static IPV4: Static<MaybeUninit<c::proto_ops>> = Static::new(MaybeUninit::zeroed());
static IPV6: Static<MaybeUninit<c::proto_ops>> = Static::new(MaybeUninit::zeroed());
static WRITTEN: AtomicFlag = AtomicFlag::new(false);

fn ulp() -> *mut c::tcp_ulp_ops {
    ULP.get().cast()
}

/// TCP's operations for each family, and ours.
fn tables() -> [(*const c::proto_ops, *const c::proto_ops); 2] {
    [
        (&raw const c::inet_stream_ops, IPV4.get().cast()),
        (&raw const c::inet6_stream_ops, IPV6.get().cast()),
    ]
}

/// Our operations for a socket that has `operations`, if those are TCP's or ours.
fn overlying(operations: *const c::proto_ops) -> Result<*const c::proto_ops> {
    let mut pairs = tables().into_iter();
    let found = pairs.find(|(plain, ours)| [*plain, *ours].contains(&operations));
    found.map(|(_, ours)| ours).ok_or(EOPNOTSUPP)
}

/// # Safety
///
/// The socket must be alive, and have our operations or TCP's.
unsafe fn tcp(socket: *mut c::socket) -> &'static c::proto_ops {
    // SAFETY: By this function's contract, the result is one of TCP's static tables.
    unsafe { &*underlying((*socket).ops) }
}

/// Calls one of TCP's operations.
macro_rules! forward {
    ($name:ident, $socket:expr $(, $argument:expr)*) => {
        match tcp($socket).$name {
            Some(operation) => operation($socket $(, $argument)*),
            None => from_result(|| Err(EOPNOTSUPP)),
        }
    };
}
use forward;

/// Gives a socket other operations, and moves its reference to their module.
///
/// # Safety
///
/// The socket must be alive, and locked or not yet shared. The operations must suit it. If its old
/// ones are ours, something else must keep this module loaded.
unsafe fn set_operations(socket: *mut c::socket, operations: *const c::proto_ops) {
    // SAFETY: By this function's contract. Callers that do not lock read the pointer whole.
    unsafe {
        let old = (*socket).ops;
        c::rdmafd_get_module((*operations).owner);
        atomic_store(
            (&raw mut (*socket).ops).cast(),
            operations.cast_mut(),
            Release,
        );
        c::rdmafd_put_module((*old).owner);
    }
}

/// Hands a socket's calls to `attached`, until the socket is released.
///
/// # Safety
///
/// The socket must be alive, locked or not yet shared, and have no upper-layer protocol.
/// `operations` must come from [`overlying`]. The caller gives it a reference to this module.
unsafe fn attach(
    socket: *mut c::socket,
    operations: *const c::proto_ops,
    attached: KBox<Attached>,
) {
    // SAFETY: By this function's contract.
    unsafe {
        c::rdmafd_sk_set_ulp((*socket).sk, ulp(), KBox::into_raw(attached).cast());
        set_operations(socket, operations);
        c::rdmafd_socket_set_flag(socket, c::C_SOCK_CUSTOM_SOCKOPT as c_int);
        // A send that copies has finished with io_uring's buffer when it returns, which is allowed.
        c::rdmafd_socket_set_flag(socket, c::C_SOCK_SUPPORT_ZC as c_int);
    }
}

/// Lends a socket to the protocol that `make` returns.
///
/// # Safety
///
/// `raw` must be a TCP socket whose file the caller holds, and the result must be attached to it.
unsafe fn lend(
    raw: *mut c::socket,
    make: impl FnOnce(Socket) -> Result<Arc<dyn Protocol>>,
) -> Result<KBox<Attached>> {
    let room = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
    let unused = Arc::pin_init(Completion::new(), GFP_KERNEL_ACCOUNT)?;
    // SAFETY: The socket's release will wait for `unused`, or else this function does.
    let protocol = unsafe { Socket::lent(raw, unused.clone()) }.and_then(make);
    let protocol = protocol.inspect_err(|_| unused.wait_for_completion())?;
    Ok(KBox::write(room, Attached { protocol, unused }))
}

/// What serves `socket`, if it has been upgraded.
///
/// A socket that `accept` is filling in has our operations without that.
///
/// # Safety
///
/// The socket must be alive. The result is valid until it is released.
unsafe fn attached(socket: *mut c::socket) -> Option<NonNull<Attached>> {
    // SAFETY: A socket with our operations is a TCP socket, and keeps its `sk` if it has one.
    unsafe {
        let sk = NonNull::new((*socket).sk)?.as_ptr();
        let is_ours = ptr::eq(c::rdmafd_sk_ulp(sk), ulp());
        NonNull::new(is_ours.then(|| c::rdmafd_sk_ulp_data(sk))?.cast())
    }
}

/// Ends the protocol of a socket, which is plain TCP afterwards.
///
/// # Safety
///
/// To be called by the socket's release only, whose operations keep this module loaded.
unsafe fn detach(socket: *mut c::socket) {
    // SAFETY: The socket is alive, and no other operation runs on it now or later. So the box that
    // `attach` left is ours, and so is the reference to the module.
    let Attached { protocol, unused } = unsafe {
        let Some(attached) = attached(socket) else {
            return;
        };
        // TCP may keep the `sk` for minutes yet, which must not keep the module.
        c::rdmafd_lock_sock((*socket).sk);
        c::rdmafd_sk_set_ulp((*socket).sk, ptr::null(), ptr::null_mut());
        c::release_sock((*socket).sk);
        c::rdmafd_module_put();
        KBox::into_inner(KBox::from_raw(attached.as_ptr()))
    };
    protocol.release();
    drop(protocol);
    unused.wait_for_completion();
}

/// # Safety
///
/// To be called by `tcp_set_ulp` only.
unsafe extern "C" fn init<T: Upgrade>(sk: *mut c::sock) -> c_int {
    // SAFETY: The `sk` is locked and has no upper-layer protocol, and `tcp_set_ulp` has taken a
    // reference to this module for it. A process's socket is reached through its file, which the
    // caller of `setsockopt` holds.
    from_result(|| unsafe {
        if c::rdmafd_sk_is_kernels(sk) || !c::rdmafd_sk_has_file(sk) {
            return Err(EOPNOTSUPP);
        }
        let socket = c::rdmafd_sk_socket(sk);
        let operations = overlying((*socket).ops)?;
        let is_idle = [c::C_TCP_CLOSE, c::C_TCP_LISTEN].contains(&c::rdmafd_sk_state(sk));
        if !is_idle || (*socket).state != c::C_SS_UNCONNECTED {
            return Err(EISCONN);
        }
        attach(socket, operations, lend(socket, T::upgrade)?);
        Ok(0)
    })
}

/// Leaves a listener's TCP client a plain socket.
///
/// # Safety
///
/// To be called by TCP only, with the copy that it has just made of a listener.
unsafe extern "C" fn clone(_: *const c::request_sock, sk: *mut c::sock, _: c::gfp_t) {
    // SAFETY: The copy is not shared yet, and owns nothing that these fields point to.
    unsafe { c::rdmafd_sk_set_ulp(sk, ptr::null(), ptr::null_mut()) };
}

/// The name under which `TCP_ULP` finds the protocol. Upgraded sockets keep the module loaded.
///
/// # Invariants
///
/// [`ULP`] is registered.
pub(crate) struct Registration(());

impl Registration {
    /// A module can do this only once.
    pub(crate) fn new<T: Upgrade>(name: &CStr) -> Result<Self> {
        let mut padded = [0; c::TCP_ULP_NAME_MAX as usize];
        let name = name.to_bytes_with_nul();
        padded
            .get_mut(..name.len())
            .ok_or(EINVAL)?
            .copy_from_slice(name);
        if WRITTEN.xchg(true, Full) {
            return Err(EBUSY);
        }
        // SAFETY: Only this call writes the statics, and nothing points to them yet. TCP's tables
        // are constant, and zero is valid for the other fields.
        to_result(unsafe {
            for (plain, ours) in tables() {
                ours.cast_mut().write(operations::over(plain.read()));
            }
            ulp().write(c::tcp_ulp_ops {
                init: Some(init::<T>),
                clone: Some(clone),
                name: padded,
                owner: THIS_MODULE,
                ..zeroed()
            });
            c::tcp_register_ulp(ulp())
        })?;
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant, it is registered.
        unsafe { c::tcp_unregister_ulp(ulp()) };
    }
}

impl Socket {
    /// Upgrades it, in whatever state it is. It is `EEXIST` if it has an upper-layer protocol.
    ///
    /// `protocol` may own copies of `self`, but then [`Self::disown`] must follow.
    pub(crate) fn upgrade(&self, protocol: Arc<dyn Protocol>) -> Result {
        if !WRITTEN.load(Acquire) {
            return Err(ENOENT);
        }
        let unused = Arc::pin_init(Completion::new(), GFP_KERNEL_ACCOUNT)?;
        let attached = KBox::new(Attached { protocol, unused }, GFP_KERNEL_ACCOUNT)?;
        // SAFETY: The socket is alive and locked, and is given a reference to this module. Its
        // release will wait for `unused`.
        self.locked(|sk| unsafe {
            if !c::rdmafd_sk_ulp(sk).is_null() || self.is_upgraded() {
                return Err(EEXIST);
            }
            let operations = overlying((*self.as_raw()).ops)?;
            self.set_upgraded(attached.unused.clone());
            c::rdmafd_module_get();
            attach(self.as_raw(), operations, attached);
            Ok(())
        })
    }
}
