// SPDX-License-Identifier: MIT OR Apache-2.0

//! A device, an address or a namespace goes away under traffic, while a stopped process holds
//! both leases of another connection, with its rings mapped.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use libc::{ECONNRESET, ETIMEDOUT};
use rdmafd::{Options, Stream};
use rdmafd_harness::{errno, eventually, pattern, slowdown, Cases, Child, SECOND};

use crate::fabric::{Device, Fabric, Host, PLAIN};
use crate::traffic::{End, Flow};

/// The streams wait for a new link, which these cases never give them.
const LOST: &[i32] = &[ETIMEDOUT];

pub fn add(cases: &mut Cases) {
    cases.add(
        "rdma link delete waits for no stream, and the listener serves the next device",
        device,
    );
    cases.add("a deleted interface takes both devices with it", interface);
    cases.add(
        "a removed address is ETIMEDOUT, and the listener serves when it returns",
        address,
    );
    cases.add(
        "a deleted namespace lasts as long as its connections",
        namespace,
    );
}

/// Closes what a forked child inherited, but for this stream and the standard descriptors.
fn close_all_but(stream: &Stream) {
    let kept = stream.as_raw_fd() as u32;
    // SAFETY: The owners of the other descriptors are never used or dropped in a forked child.
    unsafe {
        libc::close_range(3, kept - 1, 0);
        libc::close_range(kept + 1, u32::MAX, 0);
    }
}

/// A process that stopped in the middle of a send and of a receive.
struct Holder(Child);

impl Holder {
    /// When it continues, it expects its connection to have failed with one of `errnos`.
    fn stop(stream: Stream, errnos: &'static [i32]) -> Self {
        let child = Child::fork(move || {
            close_all_but(&stream);
            stream.take_fast_path().unwrap();
            let mut reservation = stream.reserve(100).unwrap();
            let peeked = stream.peek_in_place().unwrap();
            // SAFETY: The call takes an integer.
            unsafe { libc::raise(libc::SIGSTOP) };

            // Both rings can still be touched, and the bytes that had arrived are still there.
            reservation.fill(1);
            pattern::check(0, &peeked.iter().map(|byte| byte.get()).collect::<Vec<_>>());
            drop(peeked);
            assert!(errnos.contains(&errno(reservation.commit(1).map_err(Into::into))));
            let (end, result) = pattern::drain(&stream, 0);
            assert!(end >= 100 && errnos.contains(&errno(result)));
        });
        assert_eq!(child.wait().stopped_signal(), Some(libc::SIGSTOP));
        Self(child)
    }

    fn resume(self) {
        self.0.signal(libc::SIGCONT);
        assert!(self.0.wait().success());
    }
}

/// Options with which even an idle connection soon gives up after a fault.
fn probing() -> Options {
    Options::new()
        .keepalive(Some(SECOND))
        .peer_timeout(4 * SECOND * slowdown())
        .clone()
}

struct Fixture {
    fabric: Fabric,
    flow: Flow,
    holder: Holder,
    /// The other end of the holder's connection.
    partner: End,
}

impl Fixture {
    /// The far host's connections get `options`, and the holder expects one of `errnos`.
    fn new(options: &Options, errnos: &'static [i32]) -> Self {
        let mut fabric = Fabric::new(PLAIN, &probing());
        fabric.options = options.clone();
        let [near, mut far] = fabric.connect();
        far.write_all(&pattern::bytes(0..100)).unwrap();
        let holder = Holder::stop(near, errnos);
        Self {
            flow: Flow::busy(fabric.connect()),
            partner: End::idle(far),
            holder,
            fabric,
        }
    }

    /// Does `remove`, which must not wait for the holder, and checks every end.
    fn remove(self, what: &str, errnos: [&[i32]; 2], remove: impl FnOnce(&Host)) -> Fabric {
        let fault = Instant::now();
        remove(&self.fabric.near);
        println!("{what}: the command took {:.1?}", fault.elapsed());
        self.flow.lost(what, errnos, fault);
        self.partner
            .report()
            .lost("the stopped holder's peer", errnos[1], fault);
        let failed = |host: &Host| {
            let endpoints = host.namespace.within(rdmafd_harness::live_endpoints);
            endpoints
                .iter()
                .any(|status| status.error.is_some() && status.held.file)
        };
        eventually("the holder's connection fails", || {
            failed(&self.fabric.near)
        });
        self.holder.resume();
        self.fabric
    }
}

fn await_removal(device: &Device) {
    eventually("the device is removed", || !device.exists());
}

fn device() {
    // TCP still works, so the end that gives up first resets the other.
    let fixture = Fixture::new(&Options::new(), LOST);
    let fabric = fixture.remove("link delete", [LOST, &[ECONNRESET]], |near| {
        near.device.delete();
        await_removal(&near.device);
    });
    fabric.near.add_device("eth0");
    fabric.assert_serves();
}

fn interface() {
    let fabric = Fixture::new(&probing(), LOST).remove("interface deleted", [LOST; 2], |near| {
        near.run("ip", "link delete eth0");
        await_removal(&near.device);
    });
    await_removal(&fabric.far.device);
    fabric.wire(PLAIN);
    fabric.assert_serves();
}

fn address() {
    let fabric = Fixture::new(&probing(), &[ETIMEDOUT]).remove(
        "address removed",
        [&[ETIMEDOUT], &[ETIMEDOUT]],
        |near| {
            near.run("ip", "address flush dev eth0");
        },
    );
    fabric.near.run("ip", &fabric.near.address_on("eth0"));
    // rxe has stopped its queue pair 1, if a packet of that found no route.
    let _renewer = fabric.near.renew_when_broken();
    fabric.assert_serves();
}

fn namespace() {
    let Fixture {
        fabric,
        flow,
        holder,
        partner,
    } = Fixture::new(&probing(), &[]);
    let Fabric {
        near,
        far,
        listener,
        ..
    } = fabric;
    // `ip netns delete` does no more than this: it drops a reference.
    drop((near.namespace, listener));
    flow.assert_moves(100_000);
    flow.finish();

    // The holder has the last connection, and with it the last reference.
    let fault = Instant::now();
    holder.0.signal(libc::SIGKILL);
    holder.0.wait();
    partner
        .report()
        .lost("the killed holder's peer", &[ECONNRESET], fault);
    await_removal(&near.device);
    await_removal(&far.device);
}
