// SPDX-License-Identifier: GPL-2.0

//! What a descriptor refers to: something that binds, listens or connects, as a socket does.

mod accept;
mod calls;
mod fallback;
mod file;
mod listener;
pub(crate) mod port;
pub(crate) mod reachability;
mod setup;
mod sockopts;
mod status;

use crate::{
    abstractions::os::{address::AF_INET, socket::Socket, stream_file},
    common::{
        direction::Direction,
        failure::Failure,
        identity::Identity,
        options::Options,
        registry::{registry, Key, Reservation},
    },
    endpoint::{listener::Listener, port::Binding},
    protocol::subnet::Subnet,
    stream::{Phase, Stream, WaitPolicy},
};
use core::{
    mem::replace,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};
use kernel::{
    fs::File,
    prelude::*,
    sync::{aref::ARef, lock::mutex::MutexGuard, new_mutex, new_spinlock, Arc, Mutex, SpinLock},
};
use sockopts::Settings;
use zerocopy::FromZeros;

enum Role {
    Idle,
    Bound(Binding),
    Listening {
        listener: Arc<Listener>,
        /// Its RDMA address, or why only TCP listens.
        binding: Result<Binding, Failure>,
        /// The next accept looks at TCP's queue first.
        tcp_first: bool,
    },
    /// The connection is in `Endpoint::connection`.
    Stream {
        /// `connect` has reported success.
        announced: bool,
    },
    /// The adopted socket carries the connection, for this reason.
    Tcp(Failure),
}

struct State {
    role: Role,
    options: Options,
    subnets: Option<Arc<KVec<Subnet>>>,
    /// The address that `bind` gave it, which is canonical.
    source: Option<SocketAddr>,
    /// The adopted socket. It stays until the file is released, since pollers wait on it.
    socket: Option<Socket>,
    settings: Settings,
    /// Why the last connect or listen failed, and left it idle.
    setback: Option<Failure>,
    key: Option<Key>,
}

#[pin_data]
pub(crate) struct Endpoint {
    identity: Arc<Identity>,
    #[pin]
    state: Mutex<State>,
    /// Changed under `state`, but apart from it, so that I/O and `mmap` need not take that.
    #[pin]
    connection: SpinLock<Option<Arc<Stream>>>,
}

/// What carries an endpoint's bytes.
enum Carrier {
    Rdma(Arc<Stream>),
    /// An adopted socket. One that is not connected gives the right errors.
    Tcp(Socket),
    None,
}

impl Endpoint {
    /// Makes an endpoint that is neither bound nor connected, and its file.
    pub(crate) fn open(
        identity: Arc<Identity>,
        socket: Option<Socket>,
        nonblocking: bool,
    ) -> Result<ARef<File>> {
        let room = Reservation::new()?;
        let options = Options::new(identity.adopted());
        let this = Self::new(
            identity,
            Role::Idle,
            options,
            socket,
            Settings::default(),
            None,
        )?;
        let file = stream_file::create(this.clone(), this.identity.id(), nonblocking)?;
        let key = registry().insert(room, this.identity.owner().net().id(), this.clone());
        this.state.lock().key = Some(key);
        Ok(file)
    }

    fn new(
        identity: Arc<Identity>,
        role: Role,
        options: Options,
        socket: Option<Socket>,
        settings: Settings,
        connection: Option<Arc<Stream>>,
    ) -> Result<Arc<Self>> {
        let endpoint = pin_init!(Self {
            identity,
            state <- new_mutex!(State {
                role,
                options,
                subnets: None,
                source: None,
                socket,
                settings,
                setback: None,
                key: None,
            }),
            connection <- new_spinlock!(connection),
        });
        Arc::pin_init(endpoint, GFP_KERNEL_ACCOUNT)
    }

    fn connection(&self) -> Option<Arc<Stream>> {
        self.connection.lock().clone()
    }

    /// Locks the state, and brings it up to date if TCP has taken over from the connection.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if let Some(Phase::Replaced(why)) = self.connection().map(|connection| connection.phase()) {
            self.change_role(&mut state, Role::Tcp(why));
        }
        state
    }

    /// Takes on a new role, and lets go of what the old one had.
    fn change_role(&self, state: &mut State, role: Role) {
        match replace(&mut state.role, role) {
            Role::Listening { listener, .. } => listener.close(),
            Role::Stream { .. } => {
                let connection = self.connection.lock().take();
                if let Some(connection) = connection {
                    connection.release();
                }
            }
            Role::Idle | Role::Bound(_) | Role::Tcp(_) => {}
        }
    }

    /// What carries its bytes now. An RDMA connection may still be connecting.
    fn carrier(&self) -> Carrier {
        match self.connection() {
            Some(connection) if !matches!(connection.phase(), Phase::Replaced(_)) => {
                Carrier::Rdma(connection)
            }
            _ => {
                let state = self.lock();
                let socket = || state.socket.clone().map_or(Carrier::None, Carrier::Tcp);
                self.connection().map_or_else(socket, Carrier::Rdma)
            }
        }
    }

    /// As [`Self::carrier`], once a handshake that is under way has ended.
    fn settled_carrier(&self, direction: Direction, policy: WaitPolicy) -> Result<Carrier> {
        loop {
            match self.carrier() {
                Carrier::Rdma(connection)
                    if matches!(connection.phase(), Phase::Connecting | Phase::Replaced(_)) =>
                {
                    connection.wait_for_handshake(direction, policy)?;
                }
                carrier => return Ok(carrier),
            }
        }
    }

    /// The connection, for calls that only an open RDMA one has.
    fn open_connection(&self) -> Result<Arc<Stream>> {
        match self.connection() {
            Some(connection) if matches!(connection.phase(), Phase::Open) => Ok(connection),
            _ if matches!(self.lock().role, Role::Tcp(_)) => Err(EOPNOTSUPP),
            _ => Err(ENOTCONN),
        }
    }

    fn wildcard(&self) -> SocketAddr {
        let any: IpAddr = match self.identity.family() {
            AF_INET => Ipv4Addr::UNSPECIFIED.into(),
            _ => Ipv6Addr::UNSPECIFIED.into(),
        };
        (any, 0).into()
    }

    fn local_address(&self) -> Result<SocketAddr> {
        match self.carrier() {
            Carrier::Rdma(connection) => Ok(connection.addresses()?.0),
            Carrier::Tcp(socket) => socket.local_address(),
            Carrier::None => Ok(self.lock().source.unwrap_or(self.wildcard())),
        }
    }

    fn peer_address(&self) -> Result<SocketAddr> {
        match self.carrier() {
            Carrier::Rdma(connection) if connection.has_peer() => Ok(connection.addresses()?.1),
            Carrier::Tcp(socket) => socket.peer_address(),
            _ => Err(ENOTCONN),
        }
    }

    /// The file is gone, though its inode may keep this object for a while.
    fn close(&self) {
        let mut state = self.state.lock();
        let stream = self.connection();
        self.change_role(&mut state, Role::Idle);
        state.socket = None;
        if let Some(key) = state.key.take() {
            registry().remove(key, &FromZeros::new_zeroed());
        }
        drop(state);
        if let Some(stream) = stream {
            stream.linger();
        }
    }
}
