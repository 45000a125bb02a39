// SPDX-License-Identifier: MIT OR Apache-2.0

//! A wire that is poor, cut or rearranged.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use libc::{ECONNRESET, ENETDOWN, ETIMEDOUT};
use rdmafd::Options;
use rdmafd_harness::{slowdown, Cases, SECOND};

use crate::fabric::{Fabric, Wiring, PLAIN};
use crate::traffic::{assert_about, Flow};
use crate::{rounds, seed};

const SILENCE: [&[i32]; 2] = [&[ETIMEDOUT]; 2];

pub fn add(cases: &mut Cases) {
    cases.add("a silent link is ETIMEDOUT, busy or idle", silent_link);
    cases.add(
        "the peer timeout outlasts an outage, and then ends one",
        long_timeout,
    );
    cases.add("an interface that is down for two seconds", interface_flap);
    cases.add(
        "unequal MTUs: the stream survives or times out",
        unequal_mtus,
    );
    for (name, parameters) in [
        ("loss", "loss 2%"),
        ("delay", "delay 20ms"),
        ("reordering", "delay 2ms reorder 90%"),
        ("duplication", "duplicate 10%"),
        (
            "all four at once",
            "delay 3ms 1ms loss 1% reorder 95% duplicate 2%",
        ),
    ] {
        cases.add(format!("the stream arrives whole under {name}"), || {
            poor_link(parameters)
        });
    }
    cases.add(
        "the stream survives a two-second flap further along the path",
        flap,
    );
    for (name, options) in [("keeps", ""), ("changes", "fail_over_mac active")] {
        let name = format!("listeners serve after a bond failover that {name} the MAC");
        cases.add(name, || failover(options));
    }
    cases.add("the stream crosses a VLAN", || {
        let fabric = Fabric::new(Wiring::Vlan, &Options::new());
        fabric.assert_serves();
    });
}

/// Shapes both directions at once. If one stayed open, the end that gave up first would reset the other.
fn shape(fabric: &Fabric, parameters: &str) {
    thread::scope(|scope| {
        for host in [&fabric.near, &fabric.far] {
            scope.spawn(|| host.netem("eth0", parameters));
        }
    });
}

/// A fabric that can be shaped under traffic.
fn shapeable(options: &Options) -> Fabric {
    let fabric = Fabric::new(PLAIN, options);
    shape(&fabric, "");
    fabric
}

fn poor_link(parameters: &str) {
    let fabric = shapeable(&Options::new());
    let flow = Flow::busy(fabric.connect());
    shape(&fabric, &format!("{parameters} seed {}", seed()));
    for _ in 0..rounds(1) {
        flow.assert_moves(300_000);
    }
    flow.finish();
}

fn silent_link() {
    let fabric = shapeable(Options::new().keepalive(Some(2 * SECOND)));
    let (busy, idle) = (Flow::busy(fabric.connect()), Flow::idle(fabric.connect()));
    let fault = Instant::now();
    shape(&fabric, "loss 100%");
    for taken in busy.lost("busy", SILENCE, fault) {
        assert_about(taken, 2 * SECOND, 5 * SECOND);
    }
    for taken in idle.lost("idle, keepalive 2 s", SILENCE, fault) {
        assert_about(taken, 2 * SECOND, 7 * SECOND);
    }
    shape(&fabric, "");
    fabric.assert_serves();
}

fn long_timeout() {
    // The outage is longer than the default timeout, and lasts until `tc` has run again.
    let (outage, timeout) = (6 * SECOND, 6 * SECOND * (1 + slowdown()));
    let fabric = shapeable(Options::new().peer_timeout(timeout));
    let flow = Flow::busy(fabric.connect());
    fabric.near.netem("eth0", "loss 100%");
    sleep(outage);
    fabric.near.netem("eth0", "");
    flow.assert_moves(30_000);

    let fault = Instant::now();
    shape(&fabric, "loss 100%");
    for taken in flow.lost(&format!("peer timeout {timeout:?}"), SILENCE, fault) {
        assert_about(taken, timeout - SECOND, timeout * 5 / 4);
    }
}

fn interface_flap() {
    let fabric = Fabric::new(PLAIN, &Options::new());
    let flow = Flow::busy(fabric.connect());
    let fault = Instant::now();
    fabric.near.run("ip", "link set eth0 down");
    sleep(2 * SECOND);
    fabric.near.run("ip", "link set eth0 up");
    survives_or_fails(flow, "interface down", fault);
    // rxe has failed the queue pair that carries handshakes too, and never mends it.
    fabric.renew_devices();
    fabric.assert_serves();
}

/// Asserts that the stream either arrives whole or fails in the stated time.
fn survives_or_fails(flow: Flow, what: &str, fault: Instant) {
    if flow.moves(100_000) {
        println!("{what}: survived");
        return flow.finish();
    }
    for taken in flow.lost(what, [&[ETIMEDOUT, ECONNRESET, ENETDOWN]; 2], fault) {
        assert_about(taken, Duration::ZERO, 5 * SECOND);
    }
}

fn unequal_mtus() {
    // The initiator's MTU is the path's, so the order matters.
    let fabric = Fabric::new(Wiring::Plain([4200, 1500]), &Options::new());
    fabric.assert_serves();

    fabric.near.run("ip", "link set eth0 mtu 1500");
    fabric.far.run("ip", "link set eth0 mtu 4200");
    let fault = Instant::now();
    survives_or_fails(
        Flow::start(fabric.connect()),
        "the initiator's MTU is larger",
        fault,
    );

    fabric.far.run("ip", "link set eth0 mtu 1500");
    fabric.assert_serves();
}

fn flap() {
    // The default would leave a loaded machine too little time to run `tc`.
    let fabric = shapeable(Options::new().peer_timeout(7 * SECOND * slowdown()));
    let flow = Flow::busy(fabric.connect());
    fabric.near.netem("eth0", "loss 100%");
    sleep(2 * SECOND);
    fabric.near.netem("eth0", "");
    flow.assert_moves(100_000);
    flow.finish();
    fabric.assert_serves();
}

/// The RDMA core makes a bond's addresses anew at a failover, which rxe's queue pairs cannot follow.
fn failover(options: &'static str) {
    let fabric = Fabric::new(Wiring::Bond(options), &Options::new());
    // With a queue in between, rxe does not hear of the packets that the dead slave drops.
    fabric.near.netem("bond0", "");
    fabric.far.netem("bond0", "");
    let flow = Flow::busy(fabric.connect());
    // Unlike a wildcard listener, one with an address is told when the MAC changes.
    let bound = fabric
        .near
        .namespace
        .within(|| Options::new().bind((fabric.near.ip, 0)).unwrap());

    let fault = Instant::now();
    fabric.near.run("ip", "link set eth0 down");
    survives_or_fails(flow, "failover", fault);
    fabric.assert_serves();
    let fabric = Fabric {
        address: bound.local_addr().unwrap(),
        listener: bound,
        ..fabric
    };
    fabric.assert_serves();
}
