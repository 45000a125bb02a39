# SPDX-License-Identifier: MIT OR Apache-2.0
"""Attaches gdb to a guest that was started with GDB=1."""

import os
import sys
from typing import NoReturn

import build
from guest import Guest, Image
from settings import BUILD, LabError

SOCKET = BUILD / "gdb.socket"
SCRIPT = BUILD / "gdb.script"
QEMU_OPTIONS = ["-gdb", f"unix:{SOCKET},server=on,wait=off"]


def prepare(guest: Guest, image: Image) -> None:
    """Writes the script that tells gdb where the kernel has put the module."""
    lines = ["set confirm off", f"file {image.kdir}/vmlinux"]
    if image.module:
        listing = bytearray()
        script = "cd /sys/module/rdmafd/sections && grep -H . .text* .data* .bss* .rodata*"
        guest.run(script, 0, listing.extend, sys.stderr.buffer.write)
        sections = " ".join(f"-s {line.replace(':', ' ')}" for line in listing.decode().split())
        lines.append(f"add-symbol-file {build.module_directory(image.kdir)}/rdmafd.ko {sections}")
    SCRIPT.write_text("\n".join([*lines, f"target remote {SOCKET}", ""]))
    print("lab: attach with `make gdb` in another terminal", file=sys.stderr)


def attach() -> NoReturn:
    if not (SOCKET.is_socket() and SCRIPT.exists()):
        raise LabError("no guest waits for gdb; start one with `make vm GDB=1`")
    os.execvp("gdb", ["gdb", "-q", "-x", str(SCRIPT)])
