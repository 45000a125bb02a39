// SPDX-License-Identifier: GPL-2.0

//! A reliable-connected queue pair, with a completion queue of its own.

use super::{
    c,
    cm::Id,
    completion_queue::{CompletionQueue, Handler},
    device::Device,
    dma::{Direction, DmaBytes, DmaPages, Segment},
    loan::{Ledger, Loan},
    placeholder::Placeholder,
    region::{Domain, Region},
};
use crate::abstractions::os::pages::Pages;
use crate::protocol::{
    check,
    link::event::{Completion, Status, StatusKind},
};
use core::{
    iter::once,
    mem::{zeroed, MaybeUninit},
    ptr,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    time::{delay::fsleep, Delta},
};

/// The depth of the send queue, and of the receive queue. Devices round it up to a power of two,
/// some after adding one.
pub(crate) const DEPTH: u16 = 31;
/// The size of a message's buffer.
pub(crate) const MESSAGE_SIZE: usize = 64;
/// Where the buffers for sending start, after those for receiving.
const OUTBOX: usize = DEPTH as usize * MESSAGE_SIZE;
/// The most pages, or buffers of a pipe, that one write gathers. The peer sees no byte of a write
/// until it has all of them, so a longer one would only delay it.
const MAX_PIECES: usize = 16;
/// The most bytes that a request carries inline. No card's send queue has room for many more.
const MAX_INLINE: usize = 256;
/// Completions fetched from the device at a time.
const POLL_BATCH: usize = 8;
/// Marks the id of a receive, whose other bits are its slot.
const RECEIVE: u64 = 1 << 63;
/// Where any other id has its [`Ledger::TAG`], above the bits that are the caller's.
const TAG_SHIFT: u32 = 48;
const CALLERS_BITS: u64 = (1 << TAG_SHIFT) - 1;

static_assert!(Ledger::TAG << TAG_SHIFT < RECEIVE);

fn failed(code: c::ib_wc_status) -> Status {
    let kind = match code {
        c::IB_WC_WR_FLUSH_ERR => StatusKind::Flushed,
        c::IB_WC_RETRY_EXC_ERR | c::IB_WC_RESP_TIMEOUT_ERR => StatusKind::TimedOut,
        _ => StatusKind::Other,
    };
    Status { kind, code }
}

/// Whether the connection manager has dropped the request of `id`, which is on `device`. Creating a
/// queue pair for it then fails with the same error as asking the device for too much.
///
/// # Safety
///
/// The id's handler mutex must be held.
unsafe fn is_withdrawn(id: &Id, device: &Device) -> bool {
    // SAFETY: Zero is valid for every field. The call needs an id that has a device, and the mutex
    // keeps the id on it.
    unsafe {
        let (mut attributes, mut mask): (c::ib_qp_attr, c_int) = (zeroed(), 0);
        attributes.qp_state = c::IB_QPS_INIT;
        (*id.as_raw()).device == device.as_raw()
            && c::rdma_init_qp_attr(id.as_raw(), &mut attributes, &mut mask) != 0
    }
}

/// Makes it safe to destroy a queue pair.
///
/// # Safety
///
/// `queue_pair` must be a live one of `device`.
pub(super) unsafe fn quiesce(device: &Device, queue_pair: *mut c::ib_qp) {
    if !device.is_rxe() {
        return;
    }
    // A reset spins until rxe's workers have flushed the queues, so let them run first.
    fsleep(Delta::from_millis(2));
    // rxe's receive path uses a queue pair just after handing over the packet that held its
    // reference. In the reset state it takes no new packet, and it runs in softirqs.
    // SAFETY: Zero is valid for every field, and the caller vouches for the queue pair.
    unsafe {
        let mut attributes: c::ib_qp_attr = zeroed();
        attributes.qp_state = c::IB_QPS_RESET;
        c::ib_modify_qp(queue_pair, &mut attributes, c::IB_QP_STATE as c_int);
    }
    kernel::sync::rcu::synchronize_rcu();
}

/// Has `request` carry `bytes` inline, and returns the entry for that. It has the CPU's address of
/// them, and is of use only until they are next changed.
fn inline_entry(request: &mut c::ib_send_wr, bytes: &[u8]) -> c::ib_sge {
    request.send_flags |= c::IB_SEND_INLINE as c_int;
    c::ib_sge {
        addr: bytes.as_ptr() as u64,
        length: bytes.len() as u32,
        lkey: 0,
    }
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
/// `raw` is the queue pair of `id`, in `domain`, and completes to `completions`. Its context is
/// `access_violation`. `messages` has a slot for each receive and each send. The first `gathered` of
/// `segments` are set, to memory that `ledger` has borrowed for the next request. The device takes
/// `max_inline` bytes inline, and the next request has the first `inlined` of `inline`.
pub(crate) struct QueuePair {
    raw: *mut c::ib_qp,
    segments: [c::ib_sge; MAX_PIECES],
    gathered: usize,
    /// How many pieces of memory those entries cover.
    pieces: usize,
    max_segments: usize,
    inline: [u8; MAX_INLINE],
    inlined: usize,
    max_inline: usize,
    is_iwarp: bool,
    ledger: Ledger,
    messages: DmaPages<()>,
    /// The device stopped the queue pair because the peer made a request that it had no right to.
    access_violation: Arc<AtomicFlag>,
    completions: CompletionQueue,
    domain: Arc<Domain>,
    id: Arc<Id>,
}

// SAFETY: Verbs objects may be used and destroyed from any thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Gives `id` its queue pair, in `domain`, with interrupts on the completion `vector`, and with
    /// none of the next `skip` numbers that the device would give.
    ///
    /// It is `ECONNABORTED` if the peer has withdrawn the request that `id` came with.
    pub(crate) fn new<H: Handler>(
        id: &Arc<Id>,
        domain: &Arc<Domain>,
        handler: Arc<H>,
        vector: u32,
        skip: u8,
    ) -> Result<Self> {
        /// # Safety
        ///
        /// `event` must be valid, and `context` a live `AtomicFlag`.
        unsafe extern "C" fn event(event: *mut c::ib_event, context: *mut c_void) {
            // SAFETY: By the invariant, the context is `access_violation`, which outlives the queue pair.
            let (kind, flag) = unsafe { ((*event).event, &*context.cast::<AtomicFlag>()) };
            if matches!(kind, c::IB_EVENT_QP_ACCESS_ERR | c::IB_EVENT_QP_REQ_ERR) {
                flag.store(true, Relaxed);
            }
        }

        let device = domain.device();
        let max_segments = (device.attributes().max_send_sge as usize).clamp(1, MAX_PIECES);
        let pages = Arc::new(Pages::zeroed(2 * OUTBOX, ())?, GFP_KERNEL_ACCOUNT)?;
        let messages = DmaPages::new(device, pages, Direction::Both)?;
        let ledger = Ledger::new()?;

        let access_violation = Arc::new(AtomicFlag::new(false), GFP_KERNEL_ACCOUNT)?;
        // After an error every request completes, signalled or not.
        let completions = CompletionQueue::new(device, 2 * u32::from(DEPTH), handler, vector)?;
        let mut placeholders = KVec::new();
        for _ in 0..skip {
            // SAFETY: The completion queue is of the domain's device.
            let placeholder = unsafe { Placeholder::new(domain, &completions) }?;
            placeholders.push(placeholder, GFP_KERNEL_ACCOUNT)?;
        }

        // SAFETY: Zero is valid for every field. The id, the domain and the completion queue
        // outlive the queue pair; rdma_cm checks that they are of one device. The handler mutex
        // keeps two threads from both finding that the id has none.
        let (raw, max_inline) = unsafe {
            let mut attributes: c::ib_qp_init_attr = zeroed();
            attributes.event_handler = Some(event);
            attributes.qp_context = Arc::as_ptr(&access_violation).cast_mut().cast();
            attributes.send_cq = completions.as_raw();
            attributes.recv_cq = completions.as_raw();
            attributes.cap.max_send_wr = DEPTH.into();
            attributes.cap.max_recv_wr = DEPTH.into();
            attributes.cap.max_send_sge = max_segments as u32;
            attributes.cap.max_recv_sge = 1;
            attributes.cap.max_inline_data = device.inline_to_ask_for();
            attributes.sq_sig_type = c::IB_SIGNAL_REQ_WR;
            attributes.qp_type = c::IB_QPT_RC;
            c::rdma_lock_handler(id.as_raw());
            let created = if (*id.as_raw()).qp.is_null() {
                to_result(c::rdma_create_qp(
                    id.as_raw(),
                    domain.as_raw(),
                    &mut attributes,
                ))
                .map(|()| (*id.as_raw()).qp)
                .map_err(|error| {
                    if is_withdrawn(id, device) {
                        ECONNABORTED
                    } else {
                        error
                    }
                })
            } else {
                Err(EEXIST)
            };
            c::rdma_unlock_handler(id.as_raw());
            // A driver that has no inline sends for the kernel leaves zero here.
            (created?, attributes.cap.max_inline_data as usize)
        };
        drop(placeholders);
        let this = Self {
            raw,
            segments: [c::ib_sge {
                addr: 0,
                length: 0,
                lkey: 0,
            }; MAX_PIECES],
            gathered: 0,
            pieces: 0,
            max_segments,
            inline: [0; MAX_INLINE],
            inlined: 0,
            max_inline: max_inline.min(MAX_INLINE),
            is_iwarp: device.is_iwarp(),
            ledger,
            messages,
            access_violation,
            completions,
            domain: domain.clone(),
            id: id.clone(),
        };
        (0..DEPTH).try_for_each(|slot| this.post_receive(slot.into()))?;
        Ok(this)
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        self.domain.device()
    }

    pub(crate) fn id(&self) -> &Arc<Id> {
        &self.id
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.is_iwarp
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: The queue pair is alive, and its number is fixed.
        unsafe { (*self.raw).qp_num }
    }

    fn entry(&self, segment: Segment) -> c::ib_sge {
        c::ib_sge {
            addr: segment.address,
            length: segment.length,
            // SAFETY: The domain is alive, and this key is fixed.
            lkey: unsafe { (*self.domain.as_raw()).local_dma_lkey },
        }
    }

    fn post_receive(&self, slot: usize) -> Result {
        let buffer = self.messages.lend(slot * MESSAGE_SIZE, MESSAGE_SIZE).next();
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
        (self.gathered, self.pieces, self.inlined) = (0, 0, 0);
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

    /// Posts the registration of a region of this queue pair's domain.
    pub(crate) fn post_registration<T>(
        &mut self,
        signal: Signal,
        region: &mut Loan<Region<T>>,
    ) -> Result {
        check(region.is_in(&self.domain))?;
        let region = self.ledger.borrow(region)?;
        let request = c::ib_reg_wr {
            wr: self.request(signal, c::IB_WR_REG_MR),
            mr: region.as_raw(),
            key: region.key(),
            access: (c::IB_ACCESS_LOCAL_WRITE | c::IB_ACCESS_REMOTE_WRITE) as c_int,
        };
        // SAFETY: The request has the type that its opcode calls for, and is copied. The region is
        // of this device. The loan outlasts the request, and the region keeps its pages for as long as the peer can reach them.
        to_result(unsafe { c::rdmafd_ib_post_send(self.raw, ptr::from_ref(&request).cast()) })
    }

    /// Posts a SEND from buffer `slot`, which no outstanding request may be using.
    pub(crate) fn post_send(&mut self, signal: Signal, slot: usize, message: &[u8]) -> Result {
        let length = message.len();
        check(slot < DEPTH.into() && length <= MESSAGE_SIZE)?;
        let mut request = self.request(signal, c::IB_WR_SEND);
        let mut entry = if length <= self.max_inline {
            inline_entry(&mut request, message)
        } else {
            let position = OUTBOX + slot * MESSAGE_SIZE;
            self.messages.pages().write(position, message);
            self.entry(self.messages.lend(position, length).next().ok_or(EINVAL)?)
        };
        request.sg_list = &mut entry;
        request.num_sge = 1;
        // SAFETY: The request is copied, with any inline bytes. A slot outlives the queue pair.
        to_result(unsafe { c::rdmafd_ib_post_send(self.raw, &request) })
    }

    /// The most bytes that one write can carry inline.
    pub(crate) fn max_inline(&self) -> usize {
        self.max_inline
    }

    /// Copies a range into the next request, if that is a [`Self::post_write`] which gathers nothing
    /// else. So the device need not fetch the bytes from memory.
    pub(crate) fn copy_inline<T>(
        &mut self,
        pages: &Pages<T>,
        position: usize,
        length: usize,
    ) -> Result {
        let end = self.inlined.saturating_add(length);
        check(end <= self.max_inline && self.gathered == 0 && !pages.writable().is_empty())?;
        pages.read_range(
            position,
            self.inline.get_mut(self.inlined..end).ok_or(EINVAL)?,
        );
        self.inlined = end;
        Ok(())
    }

    /// Adds as much of a range as fits to the next request, if that is a [`Self::post_write`], and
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
        let (device, segment) = bytes.lend(position, length).ok_or(EINVAL)?;
        self.gather(device, once(segment))
    }

    fn gather(&mut self, device: &Device, pieces: impl Iterator<Item = Segment>) -> Result<usize> {
        check(device.as_raw() == self.device().as_raw() && self.inlined == 0)?;
        let mut bytes = 0;
        for piece in pieces.take(MAX_PIECES - self.pieces) {
            // Pieces that follow each other on the bus share an entry.
            match self.segments.get_mut(self.gathered.wrapping_sub(1)) {
                Some(last) if last.addr.checked_add(last.length.into()) == Some(piece.address) => {
                    last.length = last.length.checked_add(piece.length).ok_or(EINVAL)?;
                }
                _ if self.gathered == self.max_segments => break,
                _ => {
                    *self.segments.get_mut(self.gathered).ok_or(EINVAL)? = self.entry(piece);
                    self.gathered += 1;
                }
            }
            self.pieces += 1;
            bytes += piece.length as usize;
        }
        Ok(bytes)
    }

    /// Posts an RDMA WRITE of what has been gathered.
    pub(crate) fn post_write(
        &mut self,
        signal: Signal,
        address: u64,
        key: u32,
        immediate: Option<u32>,
    ) -> Result {
        let opcode = immediate.map_or(c::IB_WR_RDMA_WRITE, |_| c::IB_WR_RDMA_WRITE_WITH_IMM);
        let (mut gathered, inlined) = (self.gathered, self.inlined);
        let mut request = c::ib_rdma_wr {
            wr: self.request(signal, opcode),
            remote_addr: address,
            rkey: key,
        };
        if let Some(bytes) = self.inline.get(..inlined).filter(|bytes| !bytes.is_empty()) {
            (self.segments[0], gathered) = (inline_entry(&mut request.wr, bytes), 1);
        }
        request.wr.sg_list = self.segments.as_mut_ptr();
        request.wr.num_sge = gathered as c_int;
        request.wr.ex.imm_data = immediate.unwrap_or(0).to_be();
        // SAFETY: The request has the type that its opcode calls for, and is copied with its list and
        // any inline bytes. By the invariant, other memory in that list is kept until the request is complete.
        to_result(unsafe { c::rdmafd_ib_post_send(self.raw, ptr::from_ref(&request).cast()) })
    }

    /// Takes a batch of completions, posting each receive again before `handle` sees it.
    ///
    /// Returns whether there may be more.
    pub(crate) fn poll_completions(
        &mut self,
        mut handle: impl FnMut(Completion<'_>),
    ) -> Result<bool> {
        let mut batch = [const { MaybeUninit::<c::ib_wc>::uninit() }; POLL_BATCH];
        // SAFETY: The array has room for the batch, and `&mut self` admits one poller.
        let count = unsafe {
            c::rdmafd_ib_poll_cq(
                self.completions.as_raw(),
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
            let completion = if status != c::IB_WC_SUCCESS && self.access_violation.load(Relaxed) {
                Completion::Forbidden
            } else if status != c::IB_WC_SUCCESS && id & RECEIVE == 0 {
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
                let length = unsafe { (*entry).byte_len } as usize;
                self.messages
                    .sync_for_cpu(slot * MESSAGE_SIZE, MESSAGE_SIZE);
                self.messages
                    .pages()
                    .read(slot * MESSAGE_SIZE, &mut message);
                self.post_receive(slot)?;
                Completion::Message(message.get(..length).unwrap_or(&message))
            };
            handle(completion);
        }
        Ok(count as usize == POLL_BATCH)
    }

    /// Asks for one interrupt, and returns whether completions are there that will not cause it.
    pub(crate) fn request_interrupt(&mut self) -> Result<bool> {
        self.completions.request_interrupt()
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: The queue pair is alive, and of this device.
        unsafe { quiesce(self.device(), self.raw) };
        // No request owns memory, so there is nothing to drain: once this returns, the device
        // touches no buffer, and the fields go in the order that the verbs require.
        // SAFETY: By the invariant, the id is alive and has this queue pair.
        unsafe { c::rdma_destroy_qp(self.id.as_raw()) };
        self.ledger.close();
    }
}
