# SPDX-License-Identifier: MIT OR Apache-2.0
"""The JSON of a run, and its medians."""

import math
from typing import Any

FORMAT = 1


def median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def ratio(values: list[float], others: list[float]) -> float:
    """The median of each round's own ratio, which a drift in the host's speed cancels out of."""
    if not values or min(others, default=0) <= 0:
        return math.nan
    # A round that failed leaves the two out of step.
    if len(values) != len(others):
        return median(values) / median(others)
    return median([value / other for value, other in zip(values, others, strict=True)])


def number(value: float) -> str:
    """Three significant digits, without an exponent."""
    if abs(value) < 0.000005:
        return "0"
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):,.{min(5, max(0, decimals))}f}"


class Results:
    """`cells` maps "workload/layer" to its `samples`, by name, and its `failures`."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self.cells: dict[str, dict[str, Any]] = data["cells"]

    def samples(self, cell: str, name: str = "value") -> list[float]:
        return list(self.cells.get(cell, {}).get("samples", {}).get(name, []))

    def median(self, cell: str, name: str = "value") -> float:
        """NaN stands for what was not measured, and so does any ratio with it."""
        values = self.samples(cell, name)
        return median(values) if values else math.nan

    def setting(self) -> str:
        """Where the figures come from, in a sentence."""
        host, settings = self.data["hosts"][0], self.data["settings"]
        device = "rxe (software RDMA)" if host["device"] == "rxe" else host["device"]
        machine = "under emulation" if "QEMU TCG" in host["cpu"] else f"on {host['cpu']}"
        ends = "both ends in one kernel" if self.data["one_kernel"] else "two hosts"
        text = f"{device} {machine}, {host['cpus']} CPUs, {ends}, Linux {host['kernel']}"
        text += f"; medians of {settings['rounds']} rounds" if settings["rounds"] > 1 else ""
        if settings["fallback_timeout"]:
            text += f"; fallback timeout {settings['fallback_timeout']}"
        return text
