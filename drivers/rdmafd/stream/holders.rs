// SPDX-License-Identifier: GPL-2.0

//! The file tables that have mapped a connection, and may ask for its leases.

use super::{engine::Engine, spans::Mapped, Stream};
use crate::{
    abstractions::os::task::{self, FileTable, Process, User},
    common::{direction::Direction, uapi},
    protocol::lane,
    stream::window::Window,
};
use kernel::{
    mm::virt::VmaNew,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

const MAX_HOLDERS: usize = 16;

/// Ids are never used again, so a holder that asks on another connection's descriptor finds out.
static LAST_HOLDER: Atomic<u64> = Atomic::new(0);

/// A file table's attachment to a connection. It ends before that table can be freed, since
/// closing any descriptor of the connection ends it.
pub(super) struct Holder {
    pub(super) id: u64,
    pub(super) table: FileTable,
    process: Process,
    user: User,
    pub(super) window: Window,
}

impl Holder {
    /// Its process, if the caller may know it.
    pub(super) fn pid(&self) -> Option<i32> {
        let visible = self.user == User::effective() || task::may_inspect_others();
        visible.then(|| self.process.number())
    }
}

pub(super) struct Attached {
    pub(super) holder: Arc<Holder>,
    /// Only this holder is ever granted this ring, and only once it has asked again.
    pub(super) ring: Option<Mapped>,
}

/// The holders, oldest first.
#[derive(Default)]
pub(super) struct Holders {
    attached: KVec<Attached>,
    last_serial: u8,
}

impl Holders {
    /// The caller's holder with this id.
    pub(super) fn find(&mut self, id: u64) -> Result<&mut Attached> {
        let (mut attached, table) = (self.attached.iter_mut(), FileTable::current());
        let own = attached.find(|own| own.holder.id == id && own.holder.table == table);
        own.ok_or(ESTALE)
    }

    /// The memory of their rings and control pages.
    pub(super) fn memory(&self) -> usize {
        let ring = |own: &Attached| own.ring.as_ref().map_or(0, |ring| ring.pages().size());
        self.attached
            .iter()
            .map(|own| kernel::page::PAGE_SIZE + ring(own))
            .sum()
    }

    /// Takes the send rings from the device. Holders keep seeing them.
    pub(super) fn unmap_rings(&mut self) {
        self.attached.iter_mut().for_each(|own| own.ring = None);
    }

    /// Frees the send rings, after a revocation, except under a reservation.
    pub(super) fn drop_send_rings(&mut self) {
        self.unmap_rings();
        for window in self.attached.iter().map(|own| &own.holder.window) {
            if !lane::is_reserving(&window.lane(Direction::Send)) {
                window.show(Direction::Send, None);
            }
        }
    }

    pub(super) fn hide_receive_rings(&self) {
        for own in &self.attached {
            own.holder.window.show(Direction::Receive, None);
        }
    }
}

impl Engine {
    /// Ends the chosen holders. Nothing of the connection stays within their reach.
    pub(super) fn detach(&mut self, chosen: impl Fn(&Holder) -> bool) {
        self.revoke_from(&chosen, uapi::RDMAFD_CAUSE_CLOSE);
        self.holders.attached.retain(|own| {
            if !chosen(&own.holder) {
                return true;
            }
            let window = &own.holder.window;
            window.show(Direction::Receive, None);
            if lane::is_reserving(&window.lane(Direction::Send)) {
                window.keep_copy(&self.owner);
            } else {
                window.show(Direction::Send, None);
            }
            false
        });
    }
}

impl Stream {
    /// Makes the caller's file table a holder, and fills in `request`.
    pub(crate) fn attach(self: &Arc<Self>, request: &mut uapi::rdmafd_attach) -> Result {
        let serial = self.with(|engine| {
            engine.holders.last_serial = engine.holders.last_serial.wrapping_add(1);
            engine.holders.last_serial
        });
        let holder = Holder {
            id: LAST_HOLDER.fetch_add(1, Relaxed) + 1,
            table: FileTable::current(),
            process: Process::current(),
            user: User::effective(),
            window: Window::new(self.identity.owner(), serial)?,
        };
        request.holder = holder.id;
        holder.window.describe(request);
        let holder = Arc::new(holder, GFP_KERNEL_ACCOUNT)?;
        self.with(|engine| {
            if let Some(oldest) = engine.holders.attached.first().map(|own| own.holder.id) {
                if engine.holders.attached.len() >= MAX_HOLDERS {
                    engine.detach(|holder| holder.id == oldest);
                    engine.service();
                }
            }
            Ok(engine
                .holders
                .attached
                .push(Attached { holder, ring: None }, GFP_KERNEL_ACCOUNT)?)
        })
    }

    pub(crate) fn mmap(&self, area: &VmaNew) -> Result {
        let (engine, table) = (self.engine.lock(), FileTable::current());
        let holders = engine.holders.attached.iter().rev().map(|own| &own.holder);
        let mut own = holders.filter(|holder| holder.table == table);
        own.find_map(|holder| holder.window.map(area))
            .unwrap_or(Err(EINVAL))
    }

    /// `table` has closed a descriptor of this connection.
    pub(crate) fn flush(self: &Arc<Self>, table: FileTable) {
        self.with(|engine| {
            engine.detach(|holder| holder.table == table);
            engine.service();
        });
    }
}
