# SPDX-License-Identifier: MIT OR Apache-2.0
"""Gives an emulated guest a port on which it can have its instructions counted."""

import socket
import subprocess
from contextlib import ExitStack

from guest import EMULATION, Image, accelerator
from settings import BUILD, LAB, LabError

# The name of the port in the guest. instructions.c describes what to say on it.
PORT = "instructions"


def qemu_options(image: Image, stack: ExitStack) -> list[str]:
    """Returns none under KVM, where QEMU does not see the instructions."""
    if accelerator(image.kernel) != EMULATION:
        return []
    plugin = BUILD / "instructions.so"
    flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread"]
    if subprocess.run(["cc", *flags, "-o", plugin, LAB / "instructions.c"], check=False).returncode:
        raise LabError("cannot build the plugin that counts instructions")
    one, other = (stack.enter_context(end).fileno() for end in socket.socketpair())
    return [
        *("-plugin", f"{plugin},fd={one}", "-chardev", f"socket,id={PORT},fd={other}"),
        *("-device", f"virtserialport,chardev={PORT},name={PORT}"),
    ]
