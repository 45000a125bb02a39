# SPDX-License-Identifier: MIT OR Apache-2.0
"""Profiles every CPU of this host with perf, for the timed part of a cell."""

import contextlib
import os
import select
import subprocess
from collections.abc import Iterator
from pathlib import Path

from process import Failure, Process

TIMEOUT = 120


@contextlib.contextmanager
def record(data: Path) -> Iterator[None]:
    commands, ours = os.pipe()
    acknowledgements, theirs = os.pipe()
    command = ["perf", "record", "--all-cpus", "--event=cpu-clock", "--freq=997", "--delay=-1"]
    command += ["--no-buildid", "--no-bpf-event", f"--control=fd:{commands},{theirs}"]
    try:
        with Process("perf", [*command, f"--output={data}"], (commands, theirs)) as perf:
            os.write(ours, b"enable\n")
            ready = select.select([acknowledgements, perf.output], [], [], TIMEOUT)[0]
            if acknowledgements not in ready:
                perf.expect("Events enabled", TIMEOUT)
            yield
            os.write(ours, b"stop\n")
            perf.expect("Captured and wrote", TIMEOUT)
            perf.child.wait(TIMEOUT)
    finally:
        for fd in (commands, ours, acknowledgements, theirs):
            os.close(fd)


def summary(data: Path) -> str:
    """Returns the share of each object, and of the top symbols."""
    parts = []
    for keys, count in (("dso", 10), ("dso,symbol", 50)):
        command = ["perf", "report", "--stdio", "--quiet", "--no-demangle", "--field-separator=\t"]
        # Without this perf has no names for Debian's kernel, and with it none for the modules.
        command += ["--kallsyms=/proc/kallsyms"] if "symbol" in keys else []
        report = subprocess.run(
            [*command, f"--sort={keys}", f"--input={data}"], capture_output=True, text=True
        )
        if report.returncode:
            raise Failure(f"perf report: {report.stderr.strip()}")
        rows = [line.split() for line in report.stdout.splitlines() if line.strip()][:count]
        parts.append("".join(f"{row[0]:>7} {row[1]:22} {' '.join(row[2:4])}\n" for row in rows))
    return "\n".join(parts)


def demangle(text: str) -> str:
    """perf cannot read Rust's symbols."""
    names = subprocess.run(["c++filt", "--no-verbose"], input=text, capture_output=True, text=True)
    return names.stdout or text
