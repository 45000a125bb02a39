// SPDX-License-Identifier: MIT OR Apache-2.0

//! A wire that is poor, cut or rearranged.

use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::{ECONNRESET, ENETDOWN, ETIMEDOUT};
use rdmafd::Options;
use rdmafd_harness::Cases;

use crate::fabric::{Fabric, Wiring, PLAIN};
use crate::traffic::Flow;
use crate::{rounds, seed, SECOND};

const SILENCE: [&[i32]; 2] = [&[ETIMEDOUT]; 2];

pub fn add(cases: &mut Cases) {
    cases.add("a silent link is ETIMEDOUT, busy or idle", silent_link);
    cases.add(
        "the peer timeout outlasts an outage, and then ends one",
        long_timeout,
    );
    cases.add(
        "an interface that is set down fails both ends",
        interface_down,
    );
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
    cases.add("the stream survives two seconds without carrier", flap);
    cases.add("the stream survives a bond failover", failover);
    cases.add(
        "a failover that changes the MAC leaves the listener serving",
        failover_with_new_mac,
    );
    cases.add("the stream crosses a VLAN", || {
        let fabric = Fabric::new(Wiring::Vlan, &Options::new());
        assert_serves(&fabric);
    });
}

/// Asserts that a new connection works from start to end.
pub fn assert_serves(fabric: &Fabric) {
    let flow = Flow::busy(fabric.connect());
    flow.assert_moves(30_000);
    flow.finish();
}

/// Asserts that a timeout was honoured: never early, and late only as a loaded machine makes it.
#[track_caller]
pub fn assert_about(taken: Duration, least: Duration, most: Duration) {
    let slack = rdmafd_harness::patience() / 4;
    assert!(
        (least..most + slack).contains(&taken),
        "{taken:?}, not {least:?} to {most:?}"
    );
}

fn shape(fabric: &Fabric, parameters: &str) {
    fabric.near.netem(parameters);
    fabric.far.netem(parameters);
}

fn poor_link(parameters: &str) {
    let fabric = Fabric::new(PLAIN, &Options::new());
    let flow = Flow::busy(fabric.connect());
    shape(&fabric, &format!("{parameters} seed {}", seed()));
    for _ in 0..rounds(1) {
        flow.assert_moves(300_000);
    }
    flow.finish();
}

fn silent_link() {
    let fabric = Fabric::new(PLAIN, Options::new().keepalive(Some(2 * SECOND)));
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
    assert_serves(&fabric);
}

fn long_timeout() {
    let fabric = Fabric::new(PLAIN, Options::new().peer_timeout(12 * SECOND));
    let flow = Flow::busy(fabric.connect());
    shape(&fabric, "loss 100%");
    sleep(6 * SECOND);
    shape(&fabric, "");
    flow.assert_moves(30_000);

    let fault = Instant::now();
    shape(&fabric, "loss 100%");
    for taken in flow.lost("peer timeout 12 s", SILENCE, fault) {
        assert_about(taken, 11 * SECOND, 15 * SECOND);
    }
}

fn interface_down() {
    let fabric = Fabric::new(PLAIN, &Options::new());
    let flow = Flow::busy(fabric.connect());
    let fault = Instant::now();
    // rxe flushes every queue pair of an interface that goes down, however soon it returns.
    fabric.near.run("ip", "link set eth0 down");
    for taken in flow.lost(
        "interface down",
        [&[ENETDOWN, ETIMEDOUT], &[ETIMEDOUT]],
        fault,
    ) {
        assert_about(taken, Duration::ZERO, 5 * SECOND);
    }
    fabric.near.run("ip", "link set eth0 up");
    assert_serves(&fabric);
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
    assert_serves(&fabric);

    fabric.near.run("ip", "link set eth0 mtu 1500");
    fabric.far.run("ip", "link set eth0 mtu 4200");
    let fault = Instant::now();
    survives_or_fails(
        Flow::start(fabric.connect()),
        "the initiator's MTU is larger",
        fault,
    );

    fabric.far.run("ip", "link set eth0 mtu 1500");
    assert_serves(&fabric);
}

fn flap() {
    // The bonds lose their carrier but stay up, as an interface does when its cable is pulled.
    let fabric = Fabric::new(Wiring::Bond(""), Options::new().peer_timeout(20 * SECOND));
    let flow = Flow::busy(fabric.connect());
    fabric
        .near
        .run("ip", "link set eth0 down\nlink set eth1 down");
    sleep(2 * SECOND);
    assert!(fabric
        .far
        .run("ip", "link show bond0")
        .contains("NO-CARRIER"));
    fabric.near.run("ip", "link set eth0 up");
    flow.assert_moves(100_000);
    flow.finish();
    assert_serves(&fabric);
}

fn fail_over(options: &'static str) -> (Fabric, Flow, Instant) {
    let fabric = Fabric::new(Wiring::Bond(options), &Options::new());
    let flow = Flow::busy(fabric.connect());
    let fault = Instant::now();
    fabric.near.run("ip", "link set eth0 down");
    (fabric, flow, fault)
}

fn failover() {
    let (fabric, flow, _) = fail_over("");
    flow.assert_moves(100_000);
    flow.finish();
    assert_serves(&fabric);
}

fn failover_with_new_mac() {
    let (fabric, flow, fault) = fail_over("fail_over_mac active");
    // Unlike a wildcard listener, one with an address is told of the change.
    let bound = fabric
        .near
        .namespace
        .within(|| Options::new().bind((fabric.near.ip, 0)).unwrap());
    survives_or_fails(flow, "failover with a new MAC", fault);
    assert_serves(&fabric);

    fabric.near.run("ip", "link set eth0 up");
    sleep(SECOND / 2);
    fabric.near.run("ip", "link set eth1 down");
    assert_serves(&Fabric {
        address: bound.local_addr().unwrap(),
        listener: bound,
        ..fabric
    });
}
