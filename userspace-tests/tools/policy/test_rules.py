# SPDX-License-Identifier: MIT OR Apache-2.0
"""The kernel enforces root's policy on sockets that their programs have upgraded."""

import ctypes
import errno
import fcntl
import json
import os
import socket
import struct

from guest import AS_TESTER, DEADLINE, LOCAL, LOCAL6, ON_PEER, PEER, output, run
from host_policy import AT_ONCE, PARAMETERS, PolicyCase

SOL = 0x5244
OPT_SEND_RING, OPT_TRANSPORTS, SO_STATUS, SO_RULES = 1, 15, 256, 258
RDMA, TCP, BOTH = 1, 2, 3
TCP_ULP = 31
TCP_SERVER, HOST_RULE, FORBIDDEN = 19, 26, 27
UNSET = 0xFFFFFFFF


def in_force():
    lines = json.loads(output("rdmafd", "policy", "--json"))
    return [f"{line['setting']} {line['value']}" for line in lines]


def status(endpoint):
    """Its transports, and why it has no RDMA."""
    return struct.unpack("=28xI132xI", endpoint.getsockopt(SOL, SO_STATUS, 168))


def choose(endpoint, transports):
    endpoint.setsockopt(SOL, OPT_TRANSPORTS, struct.pack("=Q", transports))


def any_server(transports):
    return struct.pack("=32xHHI", 0, 65535, transports)


class Rules(PolicyCase):
    def endpoint(self, transports, family=socket.AF_INET):
        """It is a plain one if it has no transports."""
        made = self.enterContext(socket.socket(family))
        made.settimeout(DEADLINE)
        if transports:
            made.setsockopt(socket.IPPROTO_TCP, TCP_ULP, b"rdmafd")
            choose(made, transports)
        return made

    def client(self, transports, family=socket.AF_INET):
        with open("/proc/self/ns/net") as own, open(os.environ["PEER_NETNS"]) as peer:
            os.setns(peer)
            try:
                return self.endpoint(transports, family)
            finally:
                os.setns(own)

    def listen(self, transports=BOTH):
        self.listener = self.endpoint(transports, socket.AF_INET6)
        self.listener.bind(("::", self.port))
        self.listener.listen()

    def exchange(self, client, host=LOCAL, port=None):
        """Returns the server's end."""
        client.connect((host, port or self.port))
        client.sendall(b"x")
        server = self.enterContext(self.listener.accept()[0])
        self.assertEqual(server.recv(1), b"x")
        return server

    def rules(self, *rules):
        self.configure(f"{AT_ONCE}network.rules = {list(rules)}")

    def test_a_program_cannot_widen_a_rule_for_tcp(self):
        self.listen()
        self.rules(f"tcp={LOCAL}")
        client = self.client(BOTH)
        client.setsockopt(SOL, SO_RULES, any_server(BOTH))
        self.exchange(client)
        choose(client, BOTH)
        self.assertEqual(status(client), (TCP, HOST_RULE))
        self.assertEqual(client.getsockopt(SOL, OPT_TRANSPORTS, 8), struct.pack("=Q", TCP))

    def test_no_transport_in_common_is_an_error_of_its_own(self):
        for rule, transports in ("tcp", RDMA), ("rdma", TCP):
            self.rules(f"{rule}={self.port}")
            client = self.client(transports)
            self.assertEqual(client.connect_ex((LOCAL, self.port)), errno.EACCES)
            self.assertEqual(status(client)[1], FORBIDDEN)
            self.assertRaises(PermissionError, self.listen, transports)
            self.listener.close()

    def test_a_client_cannot_fall_back_from_a_rule_for_rdma(self):
        self.listen(None)
        self.rules(f"rdma={self.port}")
        self.assertRaises(ConnectionRefusedError, self.exchange, self.client(BOTH))

    def test_a_wildcard_listener_is_judged_by_each_connections_address(self):
        self.listen()
        # Both ends have one policy here, so the client knows the server by another port.
        alias = self.port + 10000
        chain = "chain out { type nat hook output priority -100; "
        rule = f"tcp dport {alias} dnat ip6 to [{LOCAL6}]:{self.port}; "
        run(*ON_PEER, "nft", f"table inet alias {{ {chain}{rule}}}; }}")
        self.addCleanup(run, *ON_PEER, "nft", "delete table inet alias")
        self.rules(f"rdma={LOCAL}:{self.port}", f"tcp=[{LOCAL6}]:{self.port}")
        self.listener.setsockopt(SOL, SO_RULES, any_server(BOTH))

        self.assertRaises(ConnectionRefusedError, self.exchange, self.client(None))
        with self.over_rdma(payload=1):
            self.exchange(self.client(BOTH))
        client = self.client(BOTH, socket.AF_INET6)
        self.exchange(client, LOCAL6, alias)
        self.assertEqual(status(client), (TCP, TCP_SERVER))

    def test_a_running_listener_follows_each_new_policy(self):
        self.rules("tcp=*")
        self.listen()
        self.assertEqual(status(self.listener), (TCP, HOST_RULE))
        self.rules("rdma=*")
        self.assertEqual(status(self.listener), (RDMA, 0))
        self.assertRaises(ConnectionRefusedError, self.exchange, self.client(None))
        self.exchange(self.endpoint(BOTH), "127.0.0.1")
        with self.over_rdma(payload=1):
            self.exchange(self.client(BOTH))
        self.rules()
        self.exchange(self.client(None))

    def test_only_allowed_clients_are_offered_rdma(self):
        self.listen()
        for subnet, expected in ("198.51.100.0/24", (TCP, TCP_SERVER)), (PEER, (RDMA, 0)):
            self.configure(f'{AT_ONCE}network.allow = "{subnet}"')
            client = self.client(BOTH)
            self.exchange(client)
            self.assertEqual(status(client), expected)

    def test_a_setting_that_is_removed_gets_its_old_value_back(self):
        def values():
            ring = struct.unpack("=Q", self.endpoint(BOTH).getsockopt(SOL, OPT_SEND_RING, 8))[0]
            return [ring] + [(PARAMETERS / name).read_text() for name in ("warm_links", "pairs")]

        self.addCleanup((PARAMETERS / "pairs").write_text, "\n")
        (PARAMETERS / "pairs").write_text("10.9.0.0/16=192.0.2.0/24")
        before, pair = values(), "10.0.0.0/24=192.0.2.0/24"
        for count in 7, 8:
            self.configure(
                f'defaults.send-ring = "64K"\nlimits.warm-links = {count}\nnetwork.pairs = "{pair}"'
            )
            self.assertEqual(values(), [65536, f"{count}\n", f"{pair}\n"])
        self.configure("")
        self.assertEqual(values(), before)


class Changes(PolicyCase):
    def set_raw(self, flags=0, **lists):
        """Makes the ioctl, with a limit that would show. Each list is a count and its bytes."""
        header, buffers = b"", []
        for name in "scopes", "rules", "clients", "defaults", "pairs":
            count, data = lists.get(name, (0, b""))
            buffers.append(ctypes.create_string_buffer(data))
            header += struct.pack(
                "=QII", ctypes.addressof(buffers[-1]), count, len(data) // (count or 1)
            )
        header += struct.pack("=4I", UNSET, UNSET, 9, flags)
        with open("/dev/rdmafd", "rb", buffering=0) as device:
            try:
                return fcntl.ioctl(device, 1 << 30 | len(header) << 16 | 0xD750, bytearray(header))
            except OSError as error:
                return error.errno

    def test_bad_input_changes_nothing(self):
        self.configure('network.rules = "tcp=22"')
        for bad in (
            {"flags": 1},
            {"scopes": (1, struct.pack("=IIQ496s", 2, 1, 0, b"relative"))},
            {"scopes": (1, bytes(16))},
            {"rules": (1, any_server(0))},
            {"rules": (1025, any_server(TCP) * 1025)},
            {"clients": (1, struct.pack("=H22xII", socket.AF_INET, 33, 0))},
            {"defaults": (1, struct.pack("=IIQ", OPT_TRANSPORTS, 0, RDMA))},
            {"pairs": (4, b"none")},
        ):
            self.assertEqual(self.set_raw(**bad), errno.EINVAL, list(bad))
            self.assertEqual(in_force(), ["rule tcp=*:22"])
            self.assertEqual((PARAMETERS / "warm_links").read_text(), "256\n")
        self.assertEqual(self.set_raw(rules=(1, any_server(TCP))), 0)
        self.assertEqual(in_force(), ["rule tcp=*", "warm-links 9"])

    def test_only_root_of_the_host_may(self):
        for prefix in AS_TESTER, ["unshare", "--user", "--map-root-user", "--net"]:
            self.assertIn(b"run this as root", run(*prefix, "rdmafd", "enable", status=1).stderr)
        os.setresuid(1000, 1000, 0)
        try:
            self.assertEqual(self.set_raw(), errno.EPERM)
        finally:
            os.setresuid(0, 0, 0)
        self.assertEqual(in_force(), [])

    def test_a_container_that_administers_its_own_network_may_not(self):
        own_network = ["unshare", "--net"]
        only_net_admin = ["setpriv", "--bounding-set=-all,+net_admin"]
        self.configure('network.rules = "tcp=22"')
        for command in ["policy"], ["policy", "reset"], ["enable", "--all-namespaces"]:
            refused = run(*own_network, *only_net_admin, "rdmafd", *command, status=1)
            self.assertIn(b"run this as root", refused.stderr)
        self.assertEqual(in_force(), ["rule tcp=*:22"])
        run(*only_net_admin, "rdmafd", "enable", "--cgroup", "/a")
        run(*own_network, "rdmafd", "enable", "--cgroup", "/b")
        self.assertEqual(in_force(), ["enable cgroup /a", "enable cgroup /b", "rule tcp=*:22"])

    def test_the_policy_outlasts_a_mistake_and_a_reload(self):
        said = self.configure('[enable]\nnamespaces = ["gone"]\ncgroups = ["/a", "/b"]')
        self.assertIn("rdmafd.toml:2: left out, since there is no namespace gone", said)
        said = self.configure("[network]\nrule = 'tcp=22'", "conf.d/x.toml", status=1)
        self.assertIn(
            "/etc/rdmafd/conf.d/x.toml:2: 'rule' is unknown here; did you mean rules?", said
        )
        run("rdmafd", "disable", "--cgroup", "/b")
        expected = ["enable cgroup /a", "disable cgroup /b"]
        self.assertEqual(in_force(), expected)
        self.reload(status=1)
        self.assertEqual(in_force(), expected)

        self.configure("[network]\nrules = 'tcp=22'", "conf.d/x.toml")
        self.assertIn("ignoring /etc/rdmafd/conf.d/y.conf", self.configure("?", "conf.d/y.conf"))
        self.assertEqual(in_force(), [*expected, "rule tcp=*:22"])
        run("rdmafd", "policy", "reset")
        self.assertEqual(in_force(), ["enable cgroup /a", "enable cgroup /b", "rule tcp=*:22"])
