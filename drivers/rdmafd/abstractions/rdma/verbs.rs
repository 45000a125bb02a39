// SPDX-License-Identifier: GPL-2.0

//! A reliable-connected queue pair, with a protection domain and a completion queue of its own.

use super::{
    c,
    cm::Id,
    device::Device,
    dma::{Direction, DmaBytes, DmaPages, Segment},
    loan::{Ledger, Loan},
};
use crate::abstractions::os::pages::Pages;
use crate::protocol::link::event::{Completion, Status, StatusKind};
use core::{
    iter::once,
    mem::{zeroed, MaybeUninit},
    ptr,
};
use kernel::{
    error::{from_err_ptr, to_result},
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, ArcBorrow},
    time::{delay::fsleep, Delta},
};

/// The depth of the send queue, and of the receive queue. Devices round it up to a power of two,
/// some after adding one.
pub(crate) const DEPTH: u16 = 31;
/// The size of a message's buffer.
pub(crate) const MESSAGE_SIZE: usize = 64;
/// The most segments that one write gathers, on a device that takes as many.
const MAX_SEGMENTS: usize = 16;
/// Completions fetched from the device at a time.
const POLL_BATCH: usize = 8;
/// Marks the id of a receive, whose other bits are its slot.
const RECEIVE: u64 = 1 << 63;
/// Where any other id has its [`Ledger::TAG`], above the bits that are the caller's.
const TAG_SHIFT: u32 = 48;
const CALLERS_BITS: u64 = (1 << TAG_SHIFT) - 1;

static_assert!(Ledger::TAG << TAG_SHIFT < RECEIVE);

/// Receives a queue pair's events, in any context.
pub(crate) trait Handler: Send + Sync + 'static {
    /// The armed completion queue has a new entry. It may be locked, so this must not poll.
    fn interrupt(this: ArcBorrow<'_, Self>);

    /// The device stops the queue pair because the peer made a request that it had no right to.
    fn trespass(&self);
}

/// # Invariants
///
/// It owns the protection domain.
struct Domain {
    raw: *mut c::ib_pd,
    device: Arc<Device>,
}

// SAFETY: Verbs objects may be used and destroyed from any thread.
unsafe impl Send for Domain {}
// SAFETY: As above.
unsafe impl Sync for Domain {}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: The domain is ours, and whatever is in it keeps it alive.
        unsafe { c::rdmafd_ib_dealloc_pd(self.raw) };
    }
}

/// # Invariants
///
/// It owns the queue, whose context points into `_handler`.
struct CompletionQueue {
    raw: *mut c::ib_cq,
    _handler: Arc<dyn Send + Sync>,
    _device: Arc<Device>,
}

impl CompletionQueue {
    fn new<H: Handler>(device: &Arc<Device>, handler: Arc<H>, spread: u32) -> Result<Self> {
        /// # Safety
        ///
        /// `context` must be a live `Arc<H>`.
        unsafe extern "C" fn interrupt<H: Handler>(_: *mut c::ib_cq, context: *mut c_void) {
            // SAFETY: By the invariant, the context outlives the queue.
            H::interrupt(unsafe { ArcBorrow::from_raw(context.cast()) });
        }

        // SAFETY: The device is registered. The context outlives the queue.
        let raw = from_err_ptr(unsafe {
            let vectors = (*device.as_raw()).num_comp_vectors.max(1) as u32;
            let attributes = c::ib_cq_init_attr {
                // After an error every request completes, signalled or not.
                cqe: 2 * u32::from(DEPTH),
                comp_vector: spread % vectors,
                flags: 0,
            };
            let context = Arc::as_ptr(&handler).cast_mut().cast();
            let name = c"rdmafd".as_char_ptr();
            c::__ib_create_cq(
                device.as_raw(),
                Some(interrupt::<H>),
                None,
                context,
                &attributes,
                name,
            )
        })?;
        Ok(Self {
            raw,
            _handler: handler,
            _device: device.clone(),
        })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours, and its queue pair is gone. No handler runs afterwards.
        unsafe { c::rdmafd_ib_destroy_cq(self.raw) };
    }
}

/// Pages that the peer may write, once [`QueuePair::register`] has been posted for them.
///
/// Its first byte has the remote address 0, so the peer learns nothing of this host's memory.
///
/// # Invariants
///
/// It owns the region, which covers exactly `memory`.
pub(crate) struct Region<T> {
    raw: *mut c::ib_mr,
    memory: DmaPages<T>,
    _domain: Arc<Domain>,
}

// SAFETY: Verbs objects may be used and destroyed from any thread.
unsafe impl<T: Send + Sync> Send for Region<T> {}

impl<T> Region<T> {
    pub(crate) fn key(&self) -> u32 {
        // SAFETY: The region is alive, and its key is fixed.
        unsafe { (*self.raw).rkey }
    }

    pub(crate) fn memory(&self) -> &DmaPages<T> {
        &self.memory
    }
}

impl<T> Drop for Region<T> {
    fn drop(&mut self) {
        // SAFETY: The region is ours.
        if unsafe { c::rdmafd_ib_dereg_mr(self.raw) } != 0 {
            // The peer may still be able to write to the pages, so they can never be freed.
            core::mem::forget(self.memory.pages().clone());
        }
    }
}

fn failed(code: c::ib_wc_status) -> Status {
    let kind = match code {
        c::IB_WC_WR_FLUSH_ERR => StatusKind::Flushed,
        c::IB_WC_RETRY_EXC_ERR | c::IB_WC_RESP_TIMEOUT_ERR => StatusKind::TimedOut,
        _ => StatusKind::Other,
    };
    Status { kind, code }
}

/// How a request on the send queue completes. The top 16 bits of `id` are lost.
#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub(crate) id: u64,
    pub(crate) wanted: bool,
}

/// A queue pair that keeps [`DEPTH`] receives posted.
///
/// # Invariants
///
/// `raw` is the queue pair of `id`, in `domain`, and completes to `completions`. `inbox` and `outbox`
/// have a slot for each receive and each send. The first `gathered` of `segments` are set, to memory
/// that `ledger` has borrowed for the next request.
pub(crate) struct QueuePair {
    raw: *mut c::ib_qp,
    segments: [c::ib_sge; MAX_SEGMENTS],
    gathered: usize,
    max_segments: usize,
    ledger: Ledger,
    inbox: DmaPages<()>,
    outbox: DmaPages<()>,
    completions: CompletionQueue,
    domain: Arc<Domain>,
    id: Arc<Id>,
}

// SAFETY: Verbs objects may be used and destroyed from any thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Gives `id`, which is bound to `device`, its queue pair. `spread` picks an interrupt vector.
    pub(crate) fn new<H: Handler>(
        id: &Arc<Id>,
        device: &Arc<Device>,
        handler: Arc<H>,
        spread: u32,
    ) -> Result<Self> {
        /// # Safety
        ///
        /// `event` must be valid, and `context` a live `H`.
        unsafe extern "C" fn event<H: Handler>(event: *mut c::ib_event, context: *mut c_void) {
            // SAFETY: The completion queue keeps the handler alive, and outlives the queue pair.
            let (kind, handler) = unsafe { ((*event).event, &*context.cast::<H>()) };
            if matches!(kind, c::IB_EVENT_QP_ACCESS_ERR | c::IB_EVENT_QP_REQ_ERR) {
                handler.trespass();
            }
        }

        let context = Arc::as_ptr(&handler).cast_mut().cast();
        let limits = device.attributes();
        if limits.device_cap_flags & c::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 == 0 {
            return Err(EOPNOTSUPP);
        }
        let max_segments = MAX_SEGMENTS.min(limits.max_send_sge as usize);
        let messages = |direction| {
            let pages = Pages::zeroed(usize::from(DEPTH) * MESSAGE_SIZE, ())?;
            DmaPages::new(device, Arc::new(pages, GFP_KERNEL_ACCOUNT)?, direction)
        };
        let (inbox, outbox) = (
            messages(Direction::FromDevice)?,
            messages(Direction::ToDevice)?,
        );
        let ledger = Ledger::new()?;

        let name = c"rdmafd".as_char_ptr();
        // SAFETY: The device is registered. No flag asks for the unsafe global key.
        let raw = from_err_ptr(unsafe { c::__ib_alloc_pd(device.as_raw(), 0, name) })?;
        let domain = Domain {
            raw,
            device: device.clone(),
        };
        let domain = Arc::new(domain, GFP_KERNEL_ACCOUNT)?;
        let completions = CompletionQueue::new(device, handler, spread)?;

        // SAFETY: Zero is valid for every field. The id, the domain and the completion queue
        // outlive the queue pair; rdma_cm checks that they are of one device.
        let raw = unsafe {
            let mut attributes: c::ib_qp_init_attr = zeroed();
            attributes.event_handler = Some(event::<H>);
            attributes.qp_context = context;
            attributes.send_cq = completions.raw;
            attributes.recv_cq = completions.raw;
            attributes.cap.max_send_wr = DEPTH.into();
            attributes.cap.max_recv_wr = DEPTH.into();
            attributes.cap.max_send_sge = max_segments as u32;
            attributes.cap.max_recv_sge = 1;
            attributes.sq_sig_type = c::IB_SIGNAL_REQ_WR;
            attributes.qp_type = c::IB_QPT_RC;
            if !(*id.as_raw()).qp.is_null() {
                return Err(EEXIST);
            }
            to_result(c::rdma_create_qp(id.as_raw(), domain.raw, &mut attributes))?;
            (*id.as_raw()).qp
        };
        let this = Self {
            raw,
            segments: [c::ib_sge {
                addr: 0,
                length: 0,
                lkey: 0,
            }; MAX_SEGMENTS],
            gathered: 0,
            max_segments,
            ledger,
            inbox,
            outbox,
            completions,
            domain,
            id: id.clone(),
        };
        (0..DEPTH).try_for_each(|slot| this.post_receive(slot.into()))?;
        Ok(this)
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.domain.device
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: The queue pair is alive, and its number is fixed.
        unsafe { (*self.raw).qp_num }
    }

    /// Prepares `pages` for the peer to write. `salt` is the part of the key that is ours to choose.
    pub(crate) fn region<T>(&self, pages: Arc<Pages<T>>, salt: u8) -> Result<Region<T>> {
        let memory = DmaPages::new(self.device(), pages, Direction::FromDevice)?;
        let count = memory.addresses().len();
        let mut list = KVVec::<c::scatterlist>::with_capacity(count, GFP_KERNEL)?;
        let list = list
            .spare_capacity_mut()
            .as_mut_ptr()
            .cast::<c::scatterlist>();
        let count = c_int::try_from(count)?;

        // SAFETY: The domain is alive.
        let raw = from_err_ptr(unsafe {
            c::ib_alloc_mr(self.domain.raw, c::IB_MR_TYPE_MEM_REG, count as u32)
        })?;
        let region = Region {
            raw,
            memory,
            _domain: self.domain.clone(),
        };
        let pages = region.memory.pages().raw().iter();
        // SAFETY: The list has room for `count` entries, and is only read while mapping. The
        // region is not registered yet, so its fields are ours to change.
        unsafe {
            c::sg_init_table(list, count as u32);
            for (index, (&page, &address)) in pages.zip(region.memory.addresses()).enumerate() {
                c::rdmafd_sg_set(list.add(index), page, address);
            }
            let mapped = c::ib_map_mr_sg(raw, list, count, ptr::null_mut(), PAGE_SIZE as u32);
            to_result(mapped)?;
            if mapped != count {
                return Err(EINVAL);
            }
            (*raw).iova = 0;
            c::rdmafd_ib_update_fast_reg_key(raw, salt);
        }
        Ok(region)
    }

    fn entry(&self, segment: Segment) -> c::ib_sge {
        c::ib_sge {
            addr: segment.address,
            length: segment.length,
            // SAFETY: The domain is alive, and this key is fixed.
            lkey: unsafe { (*self.domain.raw).local_dma_lkey },
        }
    }

    fn post_receive(&self, slot: usize) -> Result {
        let buffer = self.inbox.lend(slot * MESSAGE_SIZE, MESSAGE_SIZE).next();
        let mut entry = self.entry(buffer.ok_or(EINVAL)?);
        // SAFETY: Zero is valid for every field. The buffer outlives the queue pair, and the
        // request is copied.
        to_result(unsafe {
            let mut request: c::ib_recv_wr = zeroed();
            request.__bindgen_anon_1.wr_id = RECEIVE | slot as u64;
            request.sg_list = &mut entry;
            request.num_sge = 1;
            c::rdmafd_ib_post_recv(self.raw, &request)
        })
    }

    /// Starts the next request. What has been gathered is of no use to a later one.
    fn request(&mut self, signal: Signal, opcode: c::ib_wr_opcode) -> c::ib_send_wr {
        self.gathered = 0;
        // SAFETY: Zero is valid for every field.
        let mut request: c::ib_send_wr = unsafe { zeroed() };
        request.__bindgen_anon_1.wr_id =
            (self.ledger.post() << TAG_SHIFT) | (signal.id & CALLERS_BITS);
        request.opcode = opcode;
        if signal.wanted {
            request.send_flags = c::IB_SEND_SIGNALED as c_int;
        }
        request
    }

    /// Posts the registration of a region that this queue pair made.
    pub(crate) fn register<T>(&mut self, signal: Signal, region: &mut Loan<Region<T>>) -> Result {
        let region = self.ledger.borrow(region)?;
        let request = c::ib_reg_wr {
            wr: self.request(signal, c::IB_WR_REG_MR),
            mr: region.raw,
            key: region.key(),
            access: (c::IB_ACCESS_LOCAL_WRITE | c::IB_ACCESS_REMOTE_WRITE) as c_int,
        };
        // SAFETY: The request has the type that its opcode calls for, and is copied. The loan
        // outlasts it, and the region keeps its pages for as long as the peer can reach them.
        to_result(unsafe { c::rdmafd_ib_post_send(self.raw, ptr::from_ref(&request).cast()) })
    }

    /// Posts a SEND from buffer `slot`, which no outstanding request may be using.
    pub(crate) fn send(&mut self, signal: Signal, slot: usize, message: &[u8]) -> Result {
        let (position, length) = (slot * MESSAGE_SIZE, message.len().min(MESSAGE_SIZE));
        self.outbox.pages().write(position, &message[..length]);
        let mut entry = self.entry(self.outbox.lend(position, length).next().ok_or(EINVAL)?);
        let mut request = self.request(signal, c::IB_WR_SEND);
        request.sg_list = &mut entry;
        request.num_sge = 1;
        // SAFETY: The buffer outlives the queue pair, and the request is copied.
        to_result(unsafe { c::rdmafd_ib_post_send(self.raw, &request) })
    }

    /// Adds as much of a range as fits to the next request, if that is a [`Self::write`], and
    /// returns how many bytes it added.
    pub(crate) fn gather_pages<T>(
        &mut self,
        pages: &mut Loan<Arc<DmaPages<T>>>,
        position: usize,
        length: usize,
    ) -> Result<usize> {
        let pages = self.ledger.borrow(pages)?;
        self.gather(pages.device(), pages.lend(position, length))
    }

    /// As [`Self::gather_pages`].
    pub(crate) fn gather_bytes(
        &mut self,
        bytes: &mut Loan<DmaBytes>,
        position: usize,
        length: usize,
    ) -> Result<usize> {
        let bytes = self.ledger.borrow(bytes)?;
        self.gather(bytes.device(), once(bytes.lend(position, length)))
    }

    fn gather(
        &mut self,
        device: &Device,
        segments: impl Iterator<Item = Segment>,
    ) -> Result<usize> {
        if device.as_raw() != self.device().as_raw() {
            return Err(EINVAL);
        }
        let mut bytes = 0;
        for segment in segments.take(self.max_segments - self.gathered) {
            self.segments[self.gathered] = self.entry(segment);
            self.gathered += 1;
            bytes += segment.length as usize;
        }
        Ok(bytes)
    }

    /// Posts an RDMA WRITE of what has been gathered.
    pub(crate) fn write(
        &mut self,
        signal: Signal,
        address: u64,
        key: u32,
        immediate: Option<u32>,
    ) -> Result {
        let opcode = immediate.map_or(c::IB_WR_RDMA_WRITE, |_| c::IB_WR_RDMA_WRITE_WITH_IMM);
        let gathered = self.gathered;
        let mut request = c::ib_rdma_wr {
            wr: self.request(signal, opcode),
            remote_addr: address,
            rkey: key,
        };
        request.wr.sg_list = self.segments.as_mut_ptr();
        request.wr.num_sge = gathered as c_int;
        request.wr.ex.imm_data = immediate.unwrap_or(0).to_be();
        // SAFETY: The request has the type that its opcode calls for, and is copied with its list.
        // By the invariant, the memory in that list is kept until the request is complete.
        to_result(unsafe { c::rdmafd_ib_post_send(self.raw, ptr::from_ref(&request).cast()) })
    }

    /// Takes a batch of completions, posting each receive again before `handle` sees it.
    ///
    /// Returns how many there were, and whether there may be more.
    pub(crate) fn poll(&mut self, mut handle: impl FnMut(Completion<'_>)) -> Result<(usize, bool)> {
        let mut batch = [const { MaybeUninit::<c::ib_wc>::uninit() }; POLL_BATCH];
        // SAFETY: The array has room for the batch, and `&mut self` admits one poller.
        let count = unsafe {
            c::rdmafd_ib_poll_cq(
                self.completions.raw,
                POLL_BATCH as c_int,
                batch.as_mut_ptr().cast(),
            )
        };
        to_result(count)?;
        for entry in batch.iter().take(count as usize).map(MaybeUninit::as_ptr) {
            // SAFETY: A device always sets these two fields.
            let (id, status) = unsafe { ((*entry).__bindgen_anon_1.wr_id, (*entry).status) };
            let slot = (id & !RECEIVE) as usize;
            let mut message = [0; MESSAGE_SIZE];
            let completion = if status != c::IB_WC_SUCCESS && id & RECEIVE == 0 {
                Completion::SendFailed(failed(status))
            } else if status != c::IB_WC_SUCCESS {
                Completion::ReceiveFailed(failed(status))
            } else if id & RECEIVE == 0 {
                self.ledger.complete(id >> TAG_SHIFT);
                Completion::Sent(id & CALLERS_BITS)
            // SAFETY: A successful receive has an opcode.
            } else if unsafe { (*entry).opcode } == c::IB_WC_RECV_RDMA_WITH_IMM {
                self.post_receive(slot)?;
                // SAFETY: With this opcode it has an immediate.
                Completion::Immediate(u32::from_be(unsafe { (*entry).ex.imm_data }))
            // SAFETY: A successful receive has flags.
            } else if unsafe { (*entry).wc_flags } as u32
                & (c::IB_WC_WITH_IMM | c::IB_WC_WITH_INVALIDATE)
                != 0
            {
                Completion::Forbidden
            } else {
                // SAFETY: A successful receive has a length.
                let length = MESSAGE_SIZE.min(unsafe { (*entry).byte_len } as usize);
                self.inbox.reclaim(slot * MESSAGE_SIZE, MESSAGE_SIZE);
                self.inbox.pages().read(slot * MESSAGE_SIZE, &mut message);
                self.post_receive(slot)?;
                Completion::Message(&message[..length])
            };
            handle(completion);
        }
        Ok((count as usize, count as usize == POLL_BATCH))
    }

    /// Asks for one interrupt, and returns whether completions are there that will not cause it.
    pub(crate) fn arm(&mut self) -> Result<bool> {
        let flags = c::IB_CQ_NEXT_COMP | c::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: The queue is alive.
        let missed = unsafe { c::rdmafd_ib_req_notify_cq(self.completions.raw, flags) };
        to_result(missed).map(|()| missed > 0)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if self.device().is_rxe() {
            // A reset spins until rxe's workers have flushed the queues, so let them run first.
            fsleep(Delta::from_millis(2));
            // rxe's receive path uses a queue pair just after handing over the packet that held
            // its reference. In the reset state it takes no new packet, and it runs in softirqs.
            // SAFETY: Zero is valid for every field, and the queue pair is alive.
            unsafe {
                let mut attributes: c::ib_qp_attr = zeroed();
                attributes.qp_state = c::IB_QPS_RESET;
                c::ib_modify_qp(self.raw, &mut attributes, c::IB_QP_STATE as c_int);
            }
            kernel::sync::rcu::synchronize_rcu();
        }
        // No request owns memory, so there is nothing to drain: once this returns, the device
        // touches no buffer, and the fields go in the order that the verbs require.
        // SAFETY: By the invariant, the id is alive and has this queue pair.
        unsafe { c::rdma_destroy_qp(self.id.as_raw()) };
        self.ledger.close();
    }
}
