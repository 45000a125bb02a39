# SPDX-License-Identifier: MIT OR Apache-2.0
"""The project's targets for speed. A ratio is of two figures from one run."""

import math
import operator
from typing import NamedTuple

from programs import LAYERS, PEERS
from results import Estimate, Results, ratio

RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge, ">": operator.gt}
# Ten times the work may cost a quarter more than ten times as much.
PROPORTION = 12.5


class Target(NamedTuple):
    workload: str
    measure: str
    measured: Estimate
    relation: str
    limit: float

    @property
    def verdict(self) -> str:
        """A target is met, or missed, only if that holds for the whole interval."""
        if math.isnan(self.measured.value):
            return "not measured"
        bounds = (self.measured.low, self.measured.high)
        holds = [RELATIONS[self.relation](bound, self.limit) for bound in bounds]
        return "met" if all(holds) else "undecided" if any(holds) else "missed"


def targets(results: Results) -> list[Target]:
    found = []
    median, samples = results.median, results.samples

    def add(
        workload: str, measure: str, value: Estimate | float, relation: str, limit: float
    ) -> None:
        """A plain number is a count, or a figure that is taken once. It has no interval."""
        measured = value if isinstance(value, Estimate) else Estimate(value, value, value)
        found.append(Target(workload, measure, measured, relation, limit))

    def against(workload: str, layer: str, relation: str, limit: float, ours: str = "shim") -> None:
        """Compares with a layer, or with "peer": the better of those that ran."""
        name = "the better peer"
        if layer == "peer":
            figures = {peer: median(f"{workload}/{peer}") for peer in PEERS}
            ran = [peer for peer in PEERS if not math.isnan(figures[peer])]
            if ran and all(f"{workload}/{peer}" in results.cells for peer in PEERS):
                layer = (min if relation in "≤<" else max)(ran, key=figures.__getitem__)
                name += f", {LAYERS[layer]}"
        else:
            name = LAYERS[layer]
        theirs = "stream64k" if (workload, layer) == ("sendfile", "verbs") else workload
        value = ratio(samples(f"{workload}/{ours}"), samples(f"{theirs}/{layer}"))
        subject = "kernel path" if ours == "kernel" else "shim"
        add(workload, f"{subject} ÷ {name}", value, relation, limit)

    def within(workload: str, name: str, other: str) -> Estimate:
        return ratio(samples(f"{workload}/shim", name), samples(f"{workload}/shim", other))

    against("roundtrip", "peer", "≤", 0.8)
    against("roundtrip", "verbs", "≤", 1.25)
    against("roundtrip", "smc", "≤", 1, "kernel")
    against("epoll", "peer", "≤", 0.8)
    against("stream8", "peer", "≥", 3)
    add("stream8", "system calls per message", median("stream8/shim", "calls"), "<", 0.01)
    against("stream64k", "peer", ">", 1)
    against("stream64k", "verbs", "≥", 0.9)
    against("stream64k", "smc", "≥", 1, "kernel")
    against("sendfile", "verbs", "≥", 0.9)
    # The benchmark's own few bytes, which end each run, are copied.
    copies = median("sendfile/shim", "sender_copies")
    add("sendfile", "share of bytes that the sender copies", copies, "<", 0.0001)
    against("connect", "rsockets", "≥", 2)
    against("connect", "smc", "≥", 1)
    against("redis", "peer", "≥", 1.25)
    against("nginx", "peer", "≥", 1.25)
    add("migration", "its cost ÷ a round trip", within("migration", "value", "before"), "<", 1)
    add("migration", "round trip after ÷ before", within("migration", "after", "before"), "≤", 1.1)
    add("idle", "KiB at each end", median("idle/shim"), "≤", 128)
    each = median("crowd/shim", "bytes_1000") / 2000 / 1024
    add("crowd", "KiB at each idle end", each, "≤", 128)
    add("crowd", "rate ÷ that of 10 alone", within("crowd", "value", "alone"), "≥", 0.9)
    cpu = median("crowd/shim", "cpu_crowded") - median("crowd/shim", "cpu_alone")
    add("crowd", "% of a CPU that the idle ones add", cpu, "<", 1)
    for workload, sizes in (("crowd", "1,000 ÷ 100 connections"), ("bulk", "1 GB ÷ 100 MB")):
        for word, name in (("time", "seconds"), ("memory", "bytes")):
            growth = within(workload, f"{name}_1000", f"{name}_100").value
            add(workload, f"{word} for {sizes}", growth, "≤", PROPORTION)
    return found
