// SPDX-License-Identifier: GPL-2.0

//! Open files in transit between processes, each named by a secret.

use crate::{
    abstractions::os::task::{self, now, Net, NetId, User},
    common::{
        check, queues,
        quota::{Account, Charge, Resource},
        uapi,
    },
    driver,
    protocol::token::{self, Secret, TEXT_SIZE},
};
use core::{hint::black_box, time::Duration};
use kernel::{
    fs::File,
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
    workqueue::{impl_has_delayed_work, new_delayed_work, DelayedWork, WorkItem},
};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(3600);

/// Removes a token when its time is up.
#[pin_data]
struct Alarm {
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for Alarm { self.work }
}

impl WorkItem for Alarm {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        driver()
            .tokens
            .take(|token| Arc::ptr_eq(&token.alarm, &this));
    }
}

struct Token {
    secret: Secret,
    file: ARef<File>,
    /// The id of the file's endpoint.
    endpoint: u64,
    exporter: User,
    importer: User,
    net: NetId,
    /// The alarm may come late, so this is the authority.
    expires: Duration,
    alarm: Arc<Alarm>,
    _charge: Charge,
}

impl Token {
    /// Takes the same time however much of `secret` is right.
    fn is_named(&self, secret: &Secret, net: NetId) -> bool {
        let pairs = self.secret.iter().zip(secret);
        let difference = pairs.fold(0, |difference, (a, b)| black_box(difference | (a ^ b)));
        difference == 0 && self.net == net && now() < self.expires
    }
}

#[pin_data]
pub(crate) struct Tokens {
    #[pin]
    table: Mutex<KVVec<Token>>,
}

impl Tokens {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { table <- new_mutex!(KVVec::new()) })
    }

    /// Makes a token for `file`. A `lifetime` of zero means the default.
    pub(crate) fn export(
        &self,
        file: &File,
        endpoint: u64,
        importer: User,
        lifetime: Duration,
    ) -> Result<[u8; TEXT_SIZE]> {
        check(lifetime <= MAX_LIFETIME)?;
        let lifetime = if lifetime.is_zero() {
            DEFAULT_LIFETIME
        } else {
            lifetime
        };
        let mut secret = Secret::default();
        task::random_bytes(&mut secret)?;
        let alarm = pin_init!(Alarm { work <- new_delayed_work!("rdmafd::Alarm") });
        let alarm = Arc::pin_init(alarm, GFP_KERNEL_ACCOUNT)?;
        let token = Token {
            secret,
            file: file.into(),
            endpoint,
            exporter: User::effective(),
            importer,
            net: Net::current().id(),
            expires: now() + lifetime,
            alarm: alarm.clone(),
            _charge: Account::current()?.charge(Resource::Tokens, 1)?,
        };
        let mut table = self.table.lock();
        table.push(token, GFP_KERNEL)?;
        queues::housekeeping().run_after(alarm, lifetime);
        Ok(token::format(&secret))
    }

    /// Spends a token that names the caller.
    pub(crate) fn import(&self, text: &[u8; TEXT_SIZE]) -> Result<ARef<File>> {
        self.take_named(text, |token, caller| token.importer == caller)
    }

    pub(crate) fn revoke(&self, text: &[u8; TEXT_SIZE]) -> Result {
        self.take_named(text, |token, caller| {
            [token.importer, token.exporter].contains(&caller)
        })
        .map(drop)
    }

    /// `RDMAFD_HELD_TOKEN` if a token holds the file that `status` describes.
    pub(crate) fn held(&self, status: &uapi::rdmafd_status) -> u32 {
        let open = status.held & uapi::RDMAFD_HELD_FILE != 0;
        if open
            && self
                .table
                .lock()
                .iter()
                .any(|token| token.endpoint == status.id)
        {
            uapi::RDMAFD_HELD_TOKEN
        } else {
            0
        }
    }

    fn take_named(
        &self,
        text: &[u8; TEXT_SIZE],
        entitled: impl Fn(&Token, User) -> bool,
    ) -> Result<ARef<File>> {
        let secret = token::parse(text).ok_or(EINVAL)?;
        let (net, caller) = (Net::current().id(), User::effective());
        let token = self.take(|token| token.is_named(&secret, net) && entitled(token, caller));
        let token = token.ok_or(ENOKEY)?;
        // The alarm must not outlast the file, which is what keeps the module loaded.
        queues::housekeeping().run_now(token.alarm);
        Ok(token.file)
    }

    fn take(&self, wanted: impl Fn(&Token) -> bool) -> Option<Token> {
        let mut table = self.table.lock();
        let index = table.iter().position(wanted)?;
        table.remove(index).ok()
    }
}
