# SPDX-License-Identifier: MIT OR Apache-2.0
"""iperf3, which has a thread for each stream and reads TCP_INFO."""

import json
import subprocess

from guest import DEADLINE, LOCAL, output, random_bytes
from shimmed import CLIENT, ProgramCase

SIZE = 4 << 20
BLOCK = 128 << 10


class Iperf3(ProgramCase):
    def receive(self, server_options, client_options, excess=0):
        """Has the server send SIZE bytes: a receiving client is the one that waits for all."""
        server = self.serve(
            "iperf3", "-s", "-1", "-p", self.port, *server_options, stdout=subprocess.DEVNULL
        )
        with self.over_rdma(payload=SIZE, connections=2, tcp_bytes=excess):
            client = ["iperf3", "-c", LOCAL, "-p", self.port, "-R", "-J", "-n", SIZE]
            report = json.loads(output(*CLIENT, *client, *client_options))
            self.assertEqual(server.wait(DEADLINE), 0)
        self.assertNotIn("error", report)
        self.assertGreaterEqual(report["end"]["sum_received"]["bytes"], SIZE)
        return report

    def test_file_arrives_intact(self):
        data = random_bytes(SIZE)
        copy = self.dir / "copy"
        self.receive(["-F", self.file("source", data)], ["-F", copy])
        self.assertSameBytes(copy.read_bytes()[:SIZE], data)

    def test_parallel_streams_with_sendfile(self):
        # Each sender may write a block too many, which the client does not wait for.
        report = self.receive([], ["-P3", "--zerocopy"], excess=3 * BLOCK)
        self.assertEqual(len(report["end"]["streams"]), 3)
