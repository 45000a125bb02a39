// SPDX-License-Identifier: MIT OR Apache-2.0

//! One queue pair, which knows nothing of the protocol. Sends are synchronous, for simplicity.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use rdmafd_harness::{wait_limit, SECOND};

use super::cm::{check, created, readable, Id};
use super::wire::{Ring, MAX_WRITE, RECEIVE_SIZE};

pub type PrivateData = Vec<u8>;

/// `IB_CM_REJ_STALE_CONN`: the other host still had a connection to our queue pair's number. It has
/// ended that one, and has shown the request to nobody.
const STALE_CONNECTION: i32 = 10;

/// A live protection domain.
struct Domain(*mut ibv_pd);

// SAFETY: libibverbs' objects belong to no thread, and its calls are thread-safe.
unsafe impl Send for Domain {}
// SAFETY: As above.
unsafe impl Sync for Domain {}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: Whatever uses the domain holds a reference to it.
        unsafe { ibv_dealloc_pd(self.0) };
    }
}

/// Registered memory. The device writes it at any time, so it is only ever copied.
///
/// # Invariants
///
/// `mr` is live and covers `memory`, which came from a `Box`.
pub struct Region {
    mr: *mut ibv_mr,
    memory: *mut [u8],
    _domain: Arc<Domain>,
}

// SAFETY: The region owns its memory, and libibverbs' objects belong to no thread.
unsafe impl Send for Region {}

impl Region {
    fn new(domain: &Arc<Domain>, size: usize) -> io::Result<Self> {
        let memory = Box::into_raw(vec![0u8; size].into_boxed_slice());
        let access =
            ibv_access_flags::IBV_ACCESS_LOCAL_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        // SAFETY: The domain is live, and the memory is freed only after it is deregistered.
        let mr = created(unsafe { ibv_reg_mr(domain.0, memory.cast(), size, access.0 as _) })?;
        Ok(Self {
            mr,
            memory,
            _domain: domain.clone(),
        })
    }

    /// What the other side needs to write here.
    pub fn ring(&self) -> Ring {
        Ring {
            address: self.span(0, 0) as u64,
            // SAFETY: `mr` is live.
            key: unsafe { (*self.mr).rkey },
            size: self.memory.len() as u32,
        }
    }

    fn span(&self, at: usize, length: usize) -> *mut u8 {
        assert!(at + length <= self.memory.len());
        self.memory.cast::<u8>().wrapping_add(at)
    }

    pub fn read(&self, at: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        // SAFETY: `span` checks the range, and `bytes` is a separate allocation.
        unsafe { ptr::copy_nonoverlapping(self.span(at, length), bytes.as_mut_ptr(), length) };
        bytes
    }

    fn fill(&mut self, bytes: &[u8]) {
        // SAFETY: `span` checks the range, and no reference into the region exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.span(0, bytes.len()), bytes.len()) };
    }

    fn entry(&self, at: usize, length: usize) -> ibv_sge {
        ibv_sge {
            addr: self.span(at, length) as u64,
            length: length as u32,
            // SAFETY: `mr` is live.
            lkey: unsafe { (*self.mr).lkey },
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: Both are ours, and the device leaves the memory alone once it is deregistered.
        unsafe {
            ibv_dereg_mr(self.mr);
            drop(Box::from_raw(self.memory));
        }
    }
}

/// What to post.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    Send,
    SendAndInvalidate {
        key: u32,
    },
    Write {
        address: u64,
        key: u32,
        immediate: Option<u32>,
    },
}

/// What came from the other side.
#[derive(Debug)]
pub enum Arrival {
    Message(Vec<u8>),
    Immediate { bits: u32, length: u32 },
    Disconnected,
}

/// A queue pair, with its receives posted.
///
/// # Invariants
///
/// `id` has a live queue pair, with completion queues and channels that librdmacm made.
pub struct Link {
    inbox: Region,
    outbox: Region,
    domain: Arc<Domain>,
    /// Last, because the device's context lives only as long as its identifiers.
    id: Id,
    /// It has sent a reply, or has got one.
    is_connected: bool,
    disconnected: bool,
}

impl Link {
    fn new(id: Id, receives: u16) -> io::Result<Self> {
        // SAFETY: An identifier that is resolved, or came from a request, has a device.
        let domain = Arc::new(Domain(created(unsafe { ibv_alloc_pd((*id.raw()).verbs) })?));
        let inbox = Region::new(&domain, usize::from(receives) * RECEIVE_SIZE)?;
        let outbox = Region::new(&domain, MAX_WRITE)?;
        // SAFETY: The structure is plain data.
        let mut attributes: ibv_qp_init_attr = unsafe { mem::zeroed() };
        attributes.qp_type = ibv_qp_type::IBV_QPT_RC;
        attributes.sq_sig_all = 1;
        attributes.cap.max_send_wr = 4;
        attributes.cap.max_recv_wr = receives.into();
        attributes.cap.max_send_sge = 1;
        attributes.cap.max_recv_sge = 1;
        // SAFETY: The identifier and the domain are live, and on one device.
        check(unsafe { rdma_create_qp(id.raw(), domain.0, &mut attributes) })?;
        let link = Self {
            inbox,
            outbox,
            domain,
            id,
            is_connected: false,
            disconnected: false,
        };
        (0..receives.into()).try_for_each(|slot| link.post_receive(slot))?;
        Ok(link)
    }

    /// Sends a request, and gives the private data of the reply or of the rejection, if either comes
    /// within `timeout`.
    pub fn connect(
        from: IpAddr,
        to: SocketAddr,
        receives: u16,
        private: &[u8],
        timeout: Duration,
    ) -> io::Result<Result<(Self, PrivateData), PrivateData>> {
        let mut link = Self::new(Id::resolve(from, to)?, receives)?;
        link.id.greet(private, true)?;
        if readable([link.id.fd()], timeout) == [false] {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let event = link.id.event()?;
        match event.kind {
            RDMA_CM_EVENT_ESTABLISHED => {
                link.is_connected = true;
                Ok(Ok((link, event.private)))
            }
            RDMA_CM_EVENT_REJECTED if event.status == STALE_CONNECTION => {
                Self::connect(from, to, receives, private, timeout)
            }
            RDMA_CM_EVENT_REJECTED => Ok(Err(event.private)),
            kind => Err(io::Error::other(format!(
                "rdma_cm event {kind} during connect"
            ))),
        }
    }

    pub fn register(&self, size: u32) -> io::Result<Region> {
        Region::new(&self.domain, size as usize)
    }

    fn raw(&self) -> &rdma_cm_id {
        // SAFETY: The identifier is live, and changes only in calls that this link makes.
        unsafe { &*self.id.raw() }
    }

    fn post_receive(&self, slot: usize) -> io::Result<()> {
        let mut entry = self.inbox.entry(slot * RECEIVE_SIZE, RECEIVE_SIZE);
        let mut request = ibv_recv_wr {
            wr_id: slot as u64,
            next: ptr::null_mut(),
            sg_list: &mut entry,
            num_sge: 1,
        };
        // SAFETY: The queue pair is live, and is destroyed before the inbox.
        check(unsafe { ibv_post_recv(self.raw().qp, &mut request, &mut ptr::null_mut()) })
    }

    /// Takes a completion from one of this link's queues; gives up at a disconnect.
    fn completion(&mut self, cq: *mut ibv_cq, timeout: Duration) -> io::Result<Option<ibv_wc>> {
        let deadline = Instant::now() + timeout;
        // SAFETY: The queue is live, and has a channel to itself.
        let (channel, fd) = unsafe { ((*cq).channel, (*(*cq).channel).fd) };
        loop {
            // SAFETY: The queue is live, and a completion is plain data.
            unsafe {
                let mut completion = mem::zeroed();
                check(ibv_req_notify_cq(cq, 0))?;
                if ibv_poll_cq(cq, 1, &mut completion) == 1 {
                    return Ok(Some(completion));
                }
            }
            if self.disconnected {
                return Ok(None);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            match readable([fd, self.id.fd()], left) {
                // SAFETY: The channel is live, and its events are all for `cq`.
                [true, _] => unsafe {
                    check(ibv_get_cq_event(
                        channel,
                        &mut ptr::null_mut(),
                        &mut ptr::null_mut(),
                    ))?;
                    ibv_ack_cq_events(cq, 1);
                },
                [_, true] => self.disconnected = self.id.event()?.kind != RDMA_CM_EVENT_ESTABLISHED,
                _ => return Ok(None),
            }
        }
    }

    /// Posts `bytes`, and says whether the other side's device took them.
    pub fn post(&mut self, what: Request, bytes: &[u8]) -> io::Result<bool> {
        if self.disconnected {
            return Ok(false);
        }
        self.outbox.fill(bytes);
        let mut entry = self.outbox.entry(0, bytes.len());
        // SAFETY: The structure is plain data.
        let mut request: ibv_send_wr = unsafe { mem::zeroed() };
        request.sg_list = &mut entry;
        request.num_sge = (!bytes.is_empty()).into();
        request.opcode = match what {
            Request::Send => ibv_wr_opcode::IBV_WR_SEND,
            Request::SendAndInvalidate { key } => {
                request.imm_data_invalidated_rkey_union.invalidated_rkey = key;
                ibv_wr_opcode::IBV_WR_SEND_WITH_INV
            }
            Request::Write {
                address,
                key,
                immediate,
            } => {
                request.wr.rdma = rdma_t {
                    remote_addr: address,
                    rkey: key,
                };
                request.imm_data_invalidated_rkey_union.imm_data = immediate.unwrap_or(0).to_be();
                match immediate {
                    Some(_) => ibv_wr_opcode::IBV_WR_RDMA_WRITE_WITH_IMM,
                    None => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
                }
            }
        };
        // SAFETY: The queue pair is live, and is destroyed before the outbox.
        check(unsafe { ibv_post_send(self.raw().qp, &mut request, &mut ptr::null_mut()) })?;
        match self.completion(self.raw().send_cq, wait_limit())? {
            Some(completion) => Ok(completion.status == ibv_wc_status::IBV_WC_SUCCESS),
            None if self.disconnected => Ok(false),
            None => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    /// Waits for the next arrival, and posts its receive again.
    pub fn next(&mut self, timeout: Duration) -> io::Result<Option<Arrival>> {
        while let Some(completion) = self.completion(self.raw().recv_cq, timeout)? {
            // After a flush the disconnect is still to come.
            if completion.status != ibv_wc_status::IBV_WC_SUCCESS {
                continue;
            }
            let (slot, length) = (completion.wr_id as usize, completion.byte_len);
            let arrival = if completion.opcode == ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM {
                // SAFETY: Both members of the union are integers of one size.
                let bits = unsafe { completion.imm_data_invalidated_rkey_union.imm_data };
                Arrival::Immediate {
                    bits: u32::from_be(bits),
                    length,
                }
            } else {
                Arrival::Message(self.inbox.read(slot * RECEIVE_SIZE, length as usize))
            };
            self.post_receive(slot)?;
            return Ok(Some(arrival));
        }
        Ok(self.disconnected.then_some(Arrival::Disconnected))
    }

    /// Discards what arrives until the other side disconnects.
    pub fn await_disconnect(&mut self) -> io::Result<()> {
        loop {
            match self.next(wait_limit())? {
                Some(Arrival::Disconnected) => return Ok(()),
                Some(_) => {}
                None => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
    }

    /// Whether the other side's next step is to disconnect.
    pub fn is_dropped_in_silence(&mut self) -> io::Result<bool> {
        Ok(matches!(
            self.next(wait_limit())?,
            Some(Arrival::Disconnected)
        ))
    }

    pub fn disconnect(&mut self) {
        self.id.disconnect();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.id.disconnect();
        // A card may give the queue pair's number to the next, so the other host must forget it first.
        while self.is_connected && !self.disconnected && readable([self.id.fd()], SECOND) == [true]
        {
            self.disconnected = !self
                .id
                .event()
                .is_ok_and(|event| event.kind == RDMA_CM_EVENT_ESTABLISHED);
        }
        // SAFETY: The queue pair is live, and every completion event has been acknowledged.
        unsafe { rdma_destroy_qp(self.id.raw()) };
    }
}

/// Takes connection requests.
pub struct Acceptor(Id);

// SAFETY: Any number of threads may take events from one channel, and nothing else is done with it.
unsafe impl Sync for Acceptor {}

impl Acceptor {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Id::listen(address).map(Self)
    }

    pub fn request(&self) -> io::Result<Pending> {
        let (id, private) = self.0.request()?;
        Ok(Pending { id, private })
    }
}

/// A request that has not been answered.
pub struct Pending {
    id: Id,
    pub private: Vec<u8>,
}

impl Pending {
    pub fn accept(self, receives: u16, private: &[u8]) -> io::Result<Link> {
        let mut link = Link::new(self.id, receives)?;
        link.id.greet(private, false)?;
        link.is_connected = true;
        Ok(link)
    }

    pub fn reject(self, private: &[u8]) -> io::Result<()> {
        self.id.reject(private)
    }
}
