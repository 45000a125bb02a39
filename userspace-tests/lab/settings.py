# SPDX-License-Identifier: MIT OR Apache-2.0
"""The lab's paths, and the settings that make passes in the environment."""

import os
from pathlib import Path

LAB = Path(__file__).resolve().parent
TOP = LAB.parent.parent
BUILD = Path("/build")
PARTS = frozenset({"cli", "capi", "preload"})


class LabError(Exception):
    """The run cannot go on. The message names the cause and the next step."""


def text(name: str) -> str:
    return os.environ.get(name, "")


def choice(name: str, *values: str) -> str:
    """Returns a setting that must be one of `values`; the first is the default."""
    value = text(name) or values[0]
    if value not in values:
        raise LabError(f"{name}={value} is unknown; use {' or '.join(values)}")
    return value


def flag(name: str) -> bool:
    return choice(name, "0", "1") == "1"


def kernel() -> str:
    return choice("KERNEL", "default", "debug")


def provider() -> str:
    return choice("PROVIDER", "rxe", "siw")


def deadline(usual: int) -> int:
    """Returns the seconds allowed to something that gets `usual` on the default kernel."""
    if not text("DEADLINE"):
        return 0 if flag("GDB") else usual * slowdown()
    if not text("DEADLINE").isdigit():
        raise LabError(f"DEADLINE={text('DEADLINE')} is not a whole number of seconds")
    return int(text("DEADLINE"))


def slowdown() -> int:
    return 5 if kernel() == "debug" else 1
