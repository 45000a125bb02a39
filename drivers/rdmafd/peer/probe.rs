// SPDX-License-Identifier: GPL-2.0

//! Probes another host's link port for an operator, with no connection behind the probe.
//!
//! The probe names no stream, so a module there refuses it. That refusal is the answer.

use crate::{
    abstractions::os::{
        task::{now, Net},
        wait::{on_queue, WaitQueue},
    },
    common::{
        failure::Failure,
        quota::{Account, Resource},
    },
    link::{Handler, Link, QueuePair, QUEUE_MEMORY},
    protocol::{
        link::{
            handshake::{Command, Handshake, FIRST_RESOLVE, NUMBERS_TO_TRY},
            link_message::{LinkMessage, LINK_PORT},
        },
        stream::syscalls::wait::Interruption,
    },
};
use core::{convert::Infallible, net::SocketAddr, time::Duration};
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
};

impl Handler for WaitQueue {
    fn interrupt(self: ArcBorrow<'_, Self>) {}

    fn wake(self: Arc<Self>) {
        self.wake_all();
    }
}

/// Probes `peer` from `local`, and returns what has ended the attempt. A signal gives `EINTR`.
pub(crate) fn probe(
    net: &Net,
    ends: (SocketAddr, SocketAddr),
    timeout: Duration,
) -> Result<Failure> {
    let _memory = Account::current()?.charge(Resource::Memory, QUEUE_MEMORY)?;
    let (deadline, mut skip) = (now().saturating_add(timeout), 0);
    loop {
        let end = attempt(net, ends, deadline.saturating_sub(now()), skip)?;
        skip += 1;
        if !end.is_stale() || skip == NUMBERS_TO_TRY {
            return Ok(end);
        }
    }
}

/// Probes once, from a queue pair that has none of the device's next `skip` numbers.
fn attempt(
    net: &Net,
    (local, mut peer): (SocketAddr, SocketAddr),
    timeout: Duration,
    skip: u8,
) -> Result<Failure> {
    let waiters = Arc::pin_init(WaitQueue::new(), GFP_KERNEL_ACCOUNT)?;
    let mut link = match Link::bind(net, local, None, None) {
        Ok(link) => link,
        Err(why) => return Ok(why),
    };
    link.set_handler(waiters.clone());
    peer.set_port(LINK_PORT);

    let mut queue_pair = None;
    let Err(end) = dial(&mut link, &mut queue_pair, peer, &waiters, timeout, skip);
    let end = match end {
        Failure::Local(error) if error == EINTR => Err(EINTR),
        Failure::Timeout | Failure::Local(_) if link.has_broken_device() => {
            Ok(Failure::BrokenDevice)
        }
        end => Ok(end),
    };
    link.destroy(queue_pair, false);
    end
}

fn dial(
    link: &mut Link,
    queue_pair: &mut Option<QueuePair>,
    peer: SocketAddr,
    waiters: &WaitQueue,
    timeout: Duration,
    skip: u8,
) -> Result<Infallible, Failure> {
    let mut handshake = Handshake::new(now());
    link.resolve(peer, FIRST_RESOLVE)?;
    on_queue(waiters.head(), Some(timeout), |sleeper| loop {
        match handshake.advance(link.take_mail(), now())? {
            Some(Command::Resolve(time)) => link.resolve(peer, time)?,
            Some(Command::Connect) => {
                *queue_pair = Some(link.create_queue_pair(None, skip)?);
                link.connect(&LinkMessage::unsigned_probe(link.capabilities()), None)?;
            }
            None => sleeper.sleep().map_err(|why| match why {
                Interruption::Signal => Failure::Local(EINTR),
                _ => Failure::Timeout,
            })?,
        }
    })
}
