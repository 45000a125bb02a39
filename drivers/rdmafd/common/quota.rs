// SPDX-License-Identifier: GPL-2.0

//! What each user may hold.

use crate::abstractions::{
    self,
    os::{
        module::Global,
        parameters,
        task::{self, User},
    },
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

const MAX_TOKENS: usize = 1024;

/// Pages that are charged to a user until they are freed.
pub(crate) type Pages = abstractions::os::pages::Pages<Charge>;

#[derive(Clone, Copy)]
pub(crate) enum Resource {
    /// Bytes of rings and queues.
    Memory,
    /// Bytes of registered buffers.
    Pinned,
    /// Closed connections that have data left to send. At the limit, new ones are refused.
    Closing,
    Tokens,
}

impl Resource {
    /// The limit that applies to the caller.
    pub(crate) fn limit(self) -> usize {
        match self {
            Self::Memory => match parameters::user_memory_mb() {
                0 => task::total_memory() / 4,
                mebibytes => (mebibytes as usize).saturating_mul(1 << 20),
            },
            Self::Pinned => task::memlock_limit(),
            Self::Closing => match parameters::max_closing() {
                0 => usize::MAX,
                count => count as usize,
            },
            Self::Tokens => MAX_TOKENS,
        }
    }

    fn error(self) -> Error {
        match self {
            Self::Memory | Self::Closing => ENOBUFS,
            Self::Pinned => ENOMEM,
            Self::Tokens => EDQUOT,
        }
    }
}

/// One user's holdings, indexed by [`Resource`].
type Holdings = [Atomic<usize>; 4];

pub(crate) static ACCOUNTS: Global<Accounts> = Global::new();

/// Every user who has used the module.
#[pin_data]
pub(crate) struct Accounts {
    #[pin]
    users: Mutex<RBTree<User, Arc<Holdings>>>,
}

impl Accounts {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { users <- new_mutex!(RBTree::new()) })
    }
}

/// A user's account.
#[derive(Clone)]
pub(crate) struct Account(Arc<Holdings>);

impl Account {
    /// The account that answers for the caller.
    pub(crate) fn current() -> Result<Self> {
        let user = User::accountable();
        let mut users = ACCOUNTS.get().users.lock();
        if let Some(holdings) = users.get(&user) {
            return Ok(Self(holdings.clone()));
        }
        let holdings = Arc::new([const { Atomic::new(0) }; 4], GFP_KERNEL)?;
        users.try_create_and_insert(user, holdings.clone(), GFP_KERNEL)?;
        Ok(Self(holdings))
    }

    pub(crate) fn used(&self, resource: Resource) -> usize {
        self.0[resource as usize].load(Relaxed)
    }

    pub(crate) fn charge(&self, resource: Resource, amount: usize) -> Result<Charge> {
        self.charge_within(resource, amount, resource.limit())
    }

    /// Fails if the user has as much of `resource` as is allowed.
    pub(crate) fn check_below_limit(&self, resource: Resource) -> Result {
        (self.used(resource) < resource.limit())
            .then_some(())
            .ok_or(resource.error())
    }

    /// As [`Self::charge`], with a `limit` in place of the usual one.
    pub(crate) fn charge_within(
        &self,
        resource: Resource,
        amount: usize,
        limit: usize,
    ) -> Result<Charge> {
        let held = &self.0[resource as usize];
        let mut before = held.load(Relaxed);
        loop {
            let after = before
                .checked_add(amount)
                .filter(|after| *after <= limit || amount == 0);
            match held.cmpxchg(before, after.ok_or(resource.error())?, Relaxed) {
                Ok(_) => break,
                Err(changed) => before = changed,
            }
        }
        Ok(Charge {
            account: self.clone(),
            resource,
            amount,
        })
    }
}

/// A part of a user's quota, which is given back when this is dropped.
pub(crate) struct Charge {
    account: Account,
    resource: Resource,
    amount: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.0[self.resource as usize].fetch_sub(self.amount, Relaxed);
    }
}
