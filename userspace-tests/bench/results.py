# SPDX-License-Identifier: MIT OR Apache-2.0
"""The JSON of a run, and its statistics."""

import math
from typing import Any, NamedTuple

FORMAT = 1
CONFIDENCE = 0.9
# The rounds of a cell on which no interval depends.
FEW_ROUNDS = 3


def median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


class Estimate(NamedTuple):
    """A figure, and the bounds of its confidence interval."""

    value: float
    low: float
    high: float


def estimate(values: list[float]) -> Estimate:
    """The median, with the sign test's interval, which assumes nothing of the distribution.

    Fewer than five values give no bounds.
    """
    ordered, count = sorted(values), len(values)
    low, high, outside = -math.inf, math.inf, 0.0
    for rank in range(count // 2):
        outside += 2 * math.comb(count, rank) / 2**count
        if outside <= 1 - CONFIDENCE:
            low, high = ordered[rank], ordered[-1 - rank]
    return Estimate(median(values), low, high)


def ratio(values: list[float], others: list[float]) -> Estimate:
    """The median of each round's own ratio, which a drift in the host's speed cancels out of."""
    if not values or min(others, default=0) <= 0:
        return Estimate(math.nan, math.nan, math.nan)
    if len(values) == len(others):
        return estimate([value / other for value, other in zip(values, others, strict=True)])
    # The two are out of step, since one has failed in a round or has had more of them.
    above, below = estimate(values), estimate(others)
    if math.isinf(above.low) or math.isinf(below.low):
        return Estimate(above.value / below.value, -math.inf, math.inf)
    return Estimate(above.value / below.value, above.low / below.high, above.high / below.low)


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
        least = min(settings["rounds"], FEW_ROUNDS)
        text += f"; medians of {least} rounds or more" if least > 1 else ""
        if settings["fallback_timeout"]:
            text += f"; fallback timeout {settings['fallback_timeout']}"
        return text
