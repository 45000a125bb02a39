# SPDX-License-Identifier: MIT OR Apache-2.0
"""A run's results as Markdown, aligned so that it reads in a terminal too."""

import math

from programs import LAYERS
from results import Results, number
from targets import targets
from workloads import WORKLOADS

COUNTS = {
    "client_calls": "Client's calls",
    "server_calls": "Server's calls",
    "context_switches": "Switches",
    "packets": "Packets",
    "work_requests": "Requests",
    "completions": "Completions",
    "interrupts": "Interrupts",
    "wakeups": "Wake-ups",
    "copies": "Copies",
    "fast_share": "Fast share",
}


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def figure(results: Results, cell: str, name: str = "value", spread: bool = False) -> str:
    values = results.samples(cell, name)
    if not values:
        return "fails" if spread and results.cells.get(cell, {}).get("failures") else ""
    text = number(results.median(cell, name))
    if spread and len(values) > 1:
        text += f" ({number(min(values))} to {number(max(values))})"
    return text


def figures(results: Results) -> str:
    layers = [layer for layer in LAYERS if any(c.endswith(f"/{layer}") for c in results.cells)]
    rows = [["Median (least to most)", *(LAYERS[layer] for layer in layers)]]
    extras = {
        "idle": [("pinned", "Pinned per idle connection")],
        "crowd": [("alone", "10 busy alone, in turns"), ("before", "10 busy alone, earlier")],
    }
    for key, workload in WORKLOADS.items():
        for name, title in [("value", workload.title), *extras.get(key, [])]:
            row = [figure(results, f"{key}/{layer}", name, spread=True) for layer in layers]
            if any(row):
                rows.append([f"{title}, {workload.unit}", *row])
    return table(rows)


def failures(results: Results) -> str:
    lines = []
    for key, cell in results.cells.items():
        workload, layer = key.split("/")
        for reason in dict.fromkeys(cell["failures"]):
            some = f", in {cell['failures'].count(reason)} of the rounds" if cell["samples"] else ""
            lines.append(
                f"- {WORKLOADS[workload].title} fails on {LAYERS[layer]}{some}: `{reason}`"
            )
    return "\n".join(lines)


def verdicts(results: Results) -> str:
    rows = [["Workload", "Measure", "Target", "Measured", "Verdict"]]
    for target in targets(results):
        if any(cell.startswith(f"{target.workload}/") for cell in results.cells):
            title, goal = WORKLOADS[target.workload].title, f"{target.relation} {target.limit:g}"
            value = "" if math.isnan(target.value) else number(target.value)
            rows.append([title, target.measure, goal, value, target.verdict])
    return table(rows)


def counts(results: Results) -> str:
    rows = [["Per operation", "Layer", *COUNTS.values()]]
    for key, workload in WORKLOADS.items():
        title = workload.title if key != "migration" else "Round trip after migrations"
        for layer in workload.layers:
            if any(row := [figure(results, f"{key}/{layer}", name) for name in COUNTS]):
                rows.append([title, LAYERS[layer], *row])
                title = ""
    return table(rows) if len(rows) > 1 else ""


def markdown(results: Results) -> str:
    parts = [f"Measured with {results.setting()}.", figures(results), failures(results)]
    parts += ["### Targets", verdicts(results)]
    if text := counts(results):
        parts += ["### Counts", text]
    return "\n\n".join(filter(None, parts)) + "\n"
