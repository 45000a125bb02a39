// SPDX-License-Identifier: MIT OR Apache-2.0

//! Two hosts of a case's own, so that it can break them without touching the lab's.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::thread::{self, sleep};
use std::time::Instant;

use rdmafd::{Listener, Options, Stream};
use rdmafd_harness::{eventually, live_endpoints, wait_limit, Namespace, SECOND};

use crate::traffic::Flow;

/// Runs the lines of `script` with one of iproute2's tools, and returns what it printed.
pub fn batch(tool: &str, script: &str) -> String {
    let mut command = Command::new(tool);
    command
        .args(["-b", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{script}").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{tool} failed on: {script}");
    String::from_utf8(output.stdout).unwrap()
}

/// The name of an rxe device.
///
/// Dropping it deletes the device. Left to the end of its namespace, removal can take so long on a
/// loaded machine that the kernel complains of an interface still in use.
pub struct Device(String);

impl Device {
    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn exists(&self) -> bool {
        Path::new("/sys/class/infiniband").join(&self.0).exists()
    }

    pub fn delete(&self) {
        batch("rdma", &format!("link delete {}", self.0));
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.exists() {
            self.delete();
        }
    }
}

/// `rdmafd renew --watch`, until this is dropped.
pub struct Renewer(process::Child);

impl Drop for Renewer {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// A network namespace with one address and one rxe device.
pub struct Host {
    pub device: Device,
    pub namespace: Namespace,
    pub ip: IpAddr,
}

impl Host {
    fn new(number: u8) -> Self {
        // RDMA devices are visible in every namespace, so their names and addresses must differ.
        let [_, _, high, low] = process::id().to_be_bytes();
        Self {
            namespace: Namespace::create(),
            ip: [10, high, low, number].into(),
            device: Device(format!("fault{}_{number}", process::id())),
        }
    }

    pub fn run(&self, tool: &str, script: &str) -> String {
        self.namespace.within(|| batch(tool, script))
    }

    pub fn nft(&self, rules: &str) {
        let status = self
            .namespace
            .within(|| Command::new("nft").arg(rules).status());
        assert!(status.unwrap().success(), "nft failed on: {rules}");
    }

    /// The `ip` command that gives this host its address.
    pub fn address_on(&self, netdev: &str) -> String {
        format!("address add {}/24 dev {netdev}", self.ip)
    }

    pub fn add_device(&self, netdev: &str) {
        self.run(
            "rdma",
            &format!("link add {} type rxe netdev {netdev}", self.device.0),
        );
    }

    pub fn renew_when_broken(&self) -> Renewer {
        let mut command = Command::new("rdmafd");
        command.args(["renew", "--watch", &self.device.0]);
        Renewer(self.namespace.within(|| command.spawn().unwrap()))
    }

    /// Shapes what this host sends.
    ///
    /// rxe ends a queue pair when the interface refuses a packet, as it does while a queue is being
    /// attached. So call this first before there is traffic.
    pub fn netem(&self, netdev: &str, parameters: &str) {
        let limit = if parameters.contains("limit") {
            ""
        } else {
            "limit 10000 "
        };
        self.run(
            "tc",
            &format!("qdisc replace dev {netdev} root netem {limit}{parameters}"),
        );
    }
}

/// How each host is attached to the wire.
#[derive(Clone, Copy)]
pub enum Wiring {
    /// By eth0, with these MTUs.
    Plain([u32; 2]),
    /// By a VLAN on eth0.
    Vlan,
    /// By an active-backup bond, with these further options, of eth0 and eth1.
    Bond(&'static str),
    /// Not yet.
    None,
}

pub const PLAIN: Wiring = Wiring::Plain([4200; 2]);

/// The near host has a wildcard listener, to which the far one connects.
pub struct Fabric {
    pub near: Host,
    pub far: Host,
    pub listener: Listener,
    pub address: SocketAddr,
    pub options: Options,
}

impl Fabric {
    pub fn new(wiring: Wiring, options: &Options) -> Self {
        let (near, far) = (Host::new(1), Host::new(2));
        // A stream that closes as its fabric goes would wait for the default 15 minutes.
        let options = options.clone().linger(wait_limit() / 8).clone();
        let listener = near.namespace.within(|| options.bind("0.0.0.0:0").unwrap());
        let address = (near.ip, listener.local_addr().unwrap().port()).into();
        let fabric = Self {
            near,
            far,
            listener,
            address,
            options,
        };
        fabric.wire(wiring);
        fabric
    }

    /// A plain fabric that can be shaped under traffic.
    pub fn shapeable(options: &Options) -> Self {
        let fabric = Self::new(PLAIN, options);
        fabric.shape("");
        fabric
    }

    /// Shapes both directions at once. If one stayed open, the end that gave up first would reset the other.
    pub fn shape(&self, parameters: &str) {
        thread::scope(|scope| {
            for host in [&self.near, &self.far] {
                scope.spawn(|| host.netem("eth0", parameters));
            }
        });
    }

    /// Joins each host's eth0 and eth1 to a router, which is returned with the devices of eth1.
    pub fn lay_router(&self) -> (Namespace, [Device; 2]) {
        const ROUTER: &str = "10.255.255.254";
        let router = Namespace::create();
        router.within(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap());
        let spares = [&self.near, &self.far].map(|host| {
            let spare = Device(format!("{}b", host.device.0));
            for (card, ip) in [host.ip.to_string(), format!("{}0", host.ip)]
                .iter()
                .enumerate()
            {
                let (port, namespace) = (ip.replace('.', "_"), host.namespace.path());
                let script = format!(
                    "link add {port} up type veth peer name eth{card} netns {namespace}
                     address add {ROUTER}/32 dev {port}
                     route add {ip} dev {port}"
                );
                router.within(|| batch("ip", &script));
                let script = format!(
                    "link set eth{card} up
                     address add {ip}/32 dev eth{card}
                     route add default via {ROUTER} dev eth{card} onlink metric {card}"
                );
                host.run("ip", &script);
            }
            host.add_device("eth0");
            host.run(
                "rdma",
                &format!("link add {} type rxe netdev eth1", spare.0),
            );
            spare
        });
        (router, spares)
    }

    /// Lays the cables, and makes the RDMA devices.
    pub fn wire(&self, wiring: Wiring) {
        let far = self.far.namespace.path();
        let cable = |name| format!("link add {name} type veth peer name {name} netns {far}\n");
        for (index, host) in [&self.near, &self.far].into_iter().enumerate() {
            let (mut script, port, interface) = match wiring {
                Wiring::Plain(mtus) => (
                    format!("link set eth0 mtu {} up\n", mtus[index]),
                    "eth0",
                    "eth0",
                ),
                Wiring::None => return,
                Wiring::Vlan => {
                    let script = "link set eth0 up\nlink add vlan7 link eth0 up type vlan id 7\n";
                    (script.into(), "eth0", "vlan7")
                }
                Wiring::Bond(options) => {
                    let script = format!(
                        "link add bond0 type bond mode active-backup miimon 100 {options}
                         link set eth0 master bond0
                         link set eth1 master bond0
                         link set bond0 up\n"
                    );
                    (script, "bond0", "bond0")
                }
            };
            if index == 0 {
                script.insert_str(0, &cable("eth0"));
                if let Wiring::Bond(_) = wiring {
                    script.insert_str(0, &cable("eth1"));
                }
            }
            host.run("ip", &(script + &host.address_on(interface)));
            host.add_device(port);
        }
    }

    /// Replaces the RDMA devices of a plain wiring.
    pub fn renew_devices(&self) {
        for host in [&self.near, &self.far] {
            host.device.delete();
            host.add_device("eth0");
        }
    }

    /// The near and the far end of a new connection.
    ///
    /// A device learns its addresses a moment after it appears, so this tries more than once.
    pub fn connect(&self) -> [Stream; 2] {
        let mut far = None;
        eventually("the listener serves", || {
            far = self
                .far
                .namespace
                .within(|| self.options.connect(self.address))
                .inspect_err(|error| println!("connect failed: {error}"))
                .ok();
            far.is_some()
        });
        let far = far.unwrap();
        loop {
            let (near, from) = self.listener.accept().unwrap();
            if from == far.local_addr().unwrap() {
                return [near, far];
            }
        }
    }

    /// Asserts that a new connection works from start to end.
    pub fn assert_serves(&self) {
        let flow = Flow::busy(self.connect());
        flow.assert_moves(30_000);
        flow.finish();
    }

    /// Waits until nothing but the listener is left.
    pub fn await_empty(&self) {
        let deadline = Instant::now() + wait_limit();
        loop {
            let hosts = [&self.near, &self.far].into_iter();
            let left: Vec<_> = hosts
                .flat_map(|host| host.namespace.within(live_endpoints))
                .collect();
            if left.len() == 1 {
                return;
            }
            assert!(Instant::now() < deadline, "these are left: {left:?}");
            sleep(SECOND / 20);
        }
    }
}
