// SPDX-License-Identifier: GPL-2.0

//! Gives the core the kernel's clocks, memory and atomics, at the expense of a stream's owner.

use super::holder::Holder;
use crate::{
    abstractions::os::task,
    common::{
        identity::Owner,
        quota::{Charge, Pages, Resource},
    },
    link,
    protocol::{
        link::notifier,
        list::List,
        stream::platform::{Expense, Platform},
    },
};
use core::time::Duration;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};

/// The surroundings of a stream in the kernel.
pub(crate) struct Kernel(Arc<Owner>);

impl Kernel {
    pub(super) fn new(owner: Arc<Owner>) -> Self {
        Self(owner)
    }
}

impl Platform for Kernel {
    type QueuePair = link::QueuePair;
    type Holder = Arc<Holder>;
    type Charge = Charge;
    type List<T> = KVVec<T>;
    type Word = Word;

    const PAGE_SIZE: usize = PAGE_SIZE;

    fn now(&self) -> Duration {
        task::now()
    }

    fn fine_clock(&self) -> Duration {
        Duration::from_nanos(task::local_clock())
    }

    fn charge(&self, expense: Expense) -> Result<Charge> {
        let account = self.0.account();
        match expense {
            Expense::Basic(bytes) => account.charge(Resource::Memory, bytes),
            Expense::Growth(bytes) => account.charge_growth(bytes),
            Expense::Closing => account.charge_unchecked(Resource::Closing),
        }
    }

    fn allocate(&self, size: usize, charge: Charge) -> Result<Arc<Pages>> {
        self.0.allocate(size, charge)
    }
}

impl<T> List<T> for KVVec<T> {
    fn make_room(&mut self) -> Result {
        Ok(self.reserve(1, GFP_KERNEL_ACCOUNT)?)
    }

    fn append(&mut self, item: T) -> Result {
        Ok(self.push(item, GFP_KERNEL_ACCOUNT)?)
    }

    fn keep(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.retain(|item| keep(item));
    }
}

/// An atomic word under the kernel's memory model.
pub(crate) struct Word(Atomic<u32>);

impl Default for Word {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl notifier::Word for Word {
    fn load(&self) -> u32 {
        self.0.load(Relaxed)
    }

    fn store(&self, value: u32) {
        self.0.store(value, Relaxed);
    }

    fn swap(&self, value: u32) -> u32 {
        self.0.xchg(value, Full)
    }

    fn add(&self, value: u32) {
        self.0.fetch_add(value, Full);
    }
}
