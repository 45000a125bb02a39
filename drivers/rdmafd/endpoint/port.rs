// SPDX-License-Identifier: GPL-2.0

//! Bound addresses. rdma_cm has no `SO_REUSEPORT`, so listeners that share one share its id.

use crate::{
    abstractions::rdma::cm::{self, EventKind},
    common::{
        failure::Failure, identity::Owner, options::Options, queues, registry::registry, uapi,
    },
    driver,
    endpoint::listener::{Listener, MAX_BACKLOG},
    link::id as cm_id,
    protocol::wire::Refusal,
};
use core::{net::SocketAddr, time::Duration};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        new_mutex, Arc, ArcBorrow, Mutex,
    },
    workqueue::{impl_has_delayed_work, new_delayed_work, DelayedWork, WorkItem},
};

/// How often a port whose device has gone looks for it again.
const REBIND_INTERVAL: Duration = Duration::from_secs(1);

/// The ports that may be shared, once for each binding of them.
#[pin_data]
pub(crate) struct Ports {
    #[pin]
    shared: Mutex<KVec<Arc<Port>>>,
}

impl Ports {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { shared <- new_mutex!(KVec::new()) })
    }
}

struct Bound {
    address: SocketAddr,
    /// `None` while the address's device is away, and after the last binding.
    id: Option<cm::Id>,
    /// The name and the port of the device, for an address that has one.
    device: Option<([u8; 64], u32)>,
    options: Options,
    listening: bool,
    closed: bool,
}

#[pin_data]
struct Port {
    owner: Arc<Owner>,
    /// The id's device has gone, or has changed.
    stale: AtomicFlag,
    #[pin]
    bound: Mutex<Bound>,
    /// The next request goes to the first.
    #[pin]
    listeners: Mutex<KVec<Arc<Listener>>>,
    #[pin]
    rebind: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for Port { self.rebind }
}

impl Port {
    fn bind(self: &Arc<Self>, bound: &mut Bound) -> Result {
        let wildcard = bound.address.ip().is_unspecified();
        let made = cm_id::bind(&bound.options, self.owner.net(), self, bound.address);
        let (mut id, address) = made.map_err(|error| {
            // rdma_cm reports a clash with a wildcard as if the address were not this host's.
            if error == EADDRNOTAVAIL && (wildcard || self.is_local(bound)) {
                EADDRINUSE
            } else {
                error
            }
        })?;
        let device = (!wildcard).then(|| id.device()).transpose()?;
        if bound.listening {
            Self::listen(&id, &bound.options)?;
        }
        bound.address.set_port(address.port());
        bound.device = device.map(|device| (device.name(), device.port()));
        bound.id = Some(id);
        Ok(())
    }

    fn is_local(self: &Arc<Self>, bound: &Bound) -> bool {
        let mut any_port = bound.address;
        any_port.set_port(0);
        let probe = cm::Id::new(self.owner.net(), self.clone());
        probe.and_then(|mut id| id.bind(any_port)).is_ok()
    }

    fn listen(id: &cm::Id, options: &Options) -> Result {
        cm_id::tune(options, id)?;
        id.listen(MAX_BACKLOG)
    }

    fn admits_sharing(&self, owner: &Owner, address: SocketAddr, options: &Options) -> bool {
        let bound = self.bound.lock();
        (
            self.owner.net().id(),
            self.owner.user(),
            bound.address,
            bound.options.v6only,
        ) == (owner.net().id(), owner.user(), address, options.v6only)
    }
}

impl cm::Handler for Port {
    fn event(this: ArcBorrow<'_, Self>, event: cm::Event, _data: &[u8]) {
        if matches!(
            event.kind,
            EventKind::DeviceRemoval | EventKind::AddressChange
        ) {
            this.stale.store(true, Relaxed);
            queues::housekeeping().run_now(Arc::from(this));
        }
    }

    fn request(this: ArcBorrow<'_, Self>, request: &mut cm::Request<'_>) {
        let listener = {
            let mut listeners = this.listeners.lock();
            let next = listeners.first().cloned();
            let turn = listeners.len().min(1);
            listeners.rotate_left(turn);
            next
        };
        let result = listener.map_or(Err(Refusal::Busy), |listener| listener.request(request));
        if let Err(refusal) = result {
            registry().count(|totals| totals.rejections += 1);
            request.reject(&refusal.encode());
        }
    }
}

impl WorkItem for Port {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let mut bound = this.bound.lock();
        if this.stale.xchg(false, Relaxed) {
            bound.id = None;
        }
        if !bound.closed && bound.id.is_none() && this.bind(&mut bound).is_err() {
            queues::housekeeping().run_after(this.clone(), REBIND_INTERVAL);
        }
    }
}

/// An endpoint's hold on an address, which is free again as soon as the last is dropped.
pub(crate) struct Binding {
    port: Arc<Port>,
    listener: Option<Arc<Listener>>,
}

impl Binding {
    /// Binds to `address`, which is canonical.
    pub(crate) fn new(
        owner: &Arc<Owner>,
        address: SocketAddr,
        options: &Options,
    ) -> Result<Self, Failure> {
        // rdma_cm would take it for the wildcard, and open the listener to the whole fabric.
        if address.ip().is_loopback() {
            return Err(Failure::Loopback);
        }
        if !options.reuse_port {
            let port = Self::open(owner, address, options)?;
            return Ok(Self {
                port,
                listener: None,
            });
        }
        let mut shared = driver().ports.shared.lock();
        shared.reserve(1, GFP_KERNEL).map_err(Error::from)?;
        let port = match shared
            .iter()
            .find(|port| port.admits_sharing(owner, address, options))
        {
            Some(port) => port.clone(),
            None => Self::open(owner, address, options)?,
        };
        let _ = shared.push_within_capacity(port.clone());
        Ok(Self {
            port,
            listener: None,
        })
    }

    fn open(owner: &Arc<Owner>, address: SocketAddr, options: &Options) -> Result<Arc<Port>> {
        let port = pin_init!(Port {
            owner: owner.clone(),
            stale: AtomicFlag::new(false),
            bound <- new_mutex!(Bound {
                address,
                id: None,
                device: None,
                options: *options,
                listening: false,
                closed: true,
            }),
            listeners <- new_mutex!(KVec::new()),
            rebind <- new_delayed_work!("rdmafd::Port"),
        });
        let port = Arc::pin_init(port, GFP_KERNEL_ACCOUNT)?;
        let mut bound = port.bound.lock();
        port.bind(&mut bound)?;
        bound.closed = false;
        drop(bound);
        Ok(port)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.bound.lock().address
    }

    pub(crate) fn describe(&self, status: &mut uapi::rdmafd_status) {
        let bound = self.port.bound.lock();
        match (&bound.id, bound.device) {
            (None, _) => Failure::NoDevice.describe(status),
            (_, Some(device)) => (status.device, status.port) = device,
            (_, None) => {}
        }
    }

    /// Sends requests to `listener`, or its share of them.
    pub(crate) fn listen(&mut self, listener: Arc<Listener>, options: &Options) -> Result {
        let mut bound = self.port.bound.lock();
        self.port
            .listeners
            .lock()
            .push(listener.clone(), GFP_KERNEL)?;
        self.listener = Some(listener);
        if !bound.listening {
            bound.options.traffic_class = options.traffic_class;
            if let Some(id) = &bound.id {
                Port::listen(id, &bound.options)?;
            }
            bound.listening = true;
        }
        Ok(())
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if let Some(own) = &self.listener {
            let mut listeners = self.port.listeners.lock();
            listeners.retain(|listener| !Arc::ptr_eq(listener, own));
        }
        let mut shared = driver().ports.shared.lock();
        let is_this = |port: &Arc<Port>| Arc::ptr_eq(port, &self.port);
        if let Some(index) = shared.iter().position(is_this) {
            let _ = shared.remove(index);
        }
        if !shared.iter().any(is_this) {
            let mut bound = self.port.bound.lock();
            bound.closed = true;
            bound.id = None;
            // A retry that waits for its time must not outlast the module.
            queues::housekeeping().run_now(self.port.clone());
        }
    }
}
