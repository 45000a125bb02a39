# SPDX-License-Identifier: MIT OR Apache-2.0
"""The two ends of a network, in one guest or in two, and the checks on their kernels."""

import shlex
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from types import TracebackType

import debugger
import instructions
import settings
from guest import SPLAT, Guest, GuestLost, Image, Sink
from settings import LAB

SCRIPTS = LAB / "guest"
PATH = f"/usr/local/bin:/usr/sbin:/usr/bin:{SCRIPTS}/bin"
TIMED_OUT = 124


@dataclass
class Outcome:
    status: int
    # Why the job failed, whatever its status says.
    trouble: str | None
    # The kernels' messages and the lab's own, to show with the trouble.
    messages: str


def environment() -> dict[str, str]:
    """Returns the settings that every test sees, on the host or in a guest."""
    values = {name: settings.text(name) for name in ("CASE", "SEED", "ROUNDS", "SOAK", "TERM")}
    values |= {"KERNEL": settings.kernel(), "PROVIDER": settings.provider()}
    values |= {"SLOWDOWN": str(settings.slowdown()), "BUILD": str(settings.BUILD)}
    return {name: value for name, value in values.items() if value}


class Testbed:
    def __init__(
        self, image: Image, two_guests: bool, terminal: bool = False, counted: bool = False
    ) -> None:
        driver = settings.driver()
        self.environment = environment() | {
            "PATH": PATH,
            "HOME": "/root",
            "LANG": "C.UTF-8",
            "PYTHONDONTWRITEBYTECODE": "1",
            "KDIR": str(image.kdir),
            "DRIVER": driver,
            "HABITS": settings.text("HABITS"),
            "LOCAL_ADDR": "192.0.2.1",
            "LOCAL_ADDR6": "2001:db8::1",
            "LOCAL_DEVICE": f"{driver}0",
            "LOCAL_NETDEV": "eth0" if two_guests else "veth0",
            "PEER_ADDR": "192.0.2.2",
            "PEER_ADDR6": "2001:db8::2",
            "PEER_DEVICE": f"{driver}1",
            "PEER_NETDEV": "eth0" if two_guests else "veth1",
            "PEER_NETNS": "" if two_guests else "/run/netns/peer",
            "RDMAFD_KO": str(image.module or ""),
            "SHARE": "/share" if settings.text("SHARE") else "",
        }
        self.usable = True
        self.image = image
        self.boot = partial(_boot, image, two_guests, terminal, counted)
        self.guests = self.boot()

    def __enter__(self) -> "Testbed":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._stop()

    def _stop(self) -> None:
        for guest in self.guests.values():
            guest.stop()

    def set_up(self) -> Outcome:
        run = partial(self._on_each, "setup.sh {role}", 180, "the guest's set-up failed")
        outcome = run()
        # QEMU can fail an assertion of its own if one CPU remaps a device while the other uses it.
        if outcome.trouble and any(guest.has_aborted() for guest in self.guests.values()):
            self._stop()
            self.guests, self.usable = self.boot(), True
            outcome = run()
        if settings.flag("GDB") and not outcome.trouble:
            debugger.prepare(next(iter(self.guests.values())), self.image)
        return outcome

    def finish(self) -> Outcome:
        """Unloads the module, and looks for leaks."""
        return self._on_each("finish.sh 90", 240, "the module did not unload cleanly")

    def run(self, script: str, seconds: int, stdout: Sink, stderr: Sink) -> Outcome:
        """Runs a script with sh as root in the first guest. Zero `seconds` is no deadline."""
        job = f"{SCRIPTS}/contain.sh {seconds} sh -c {shlex.quote(script)}"
        grace = 60 * settings.slowdown()
        guest = next(iter(self.guests.values()))
        outcome = self._job(guest, job, seconds and seconds + grace, stdout, stderr)
        if outcome.status == TIMED_OUT and not outcome.trouble:
            outcome.trouble = f"timed out; its deadline is {seconds} s"
        return outcome

    def _on_each(self, script: str, seconds: int, failure: str) -> Outcome:
        seconds = 0 if settings.flag("GDB") else seconds * settings.slowdown()
        for role, guest in self.guests.items():
            output = bytearray()
            job = f"{SCRIPTS}/{script.format(role=role)}"
            outcome = self._job(guest, job, seconds, output.extend, output.extend)
            outcome.messages += output.decode(errors="replace")
            # end-peer quits QEMU, which is no fault; what the kernel said before still counts.
            ended = role == "second" and "finish" in script and outcome.status < 0
            if ended and not SPLAT.search(outcome.messages):
                continue
            if outcome.trouble or outcome.status:
                self.usable = False
                outcome.trouble = outcome.trouble or failure
                return outcome
        return Outcome(0, None, "")

    def _job(self, guest: Guest, job: str, seconds: int, stdout: Sink, stderr: Sink) -> Outcome:
        exports = shlex.join(f"{name}={value}" for name, value in self.environment.items() if value)
        status, trouble = -1, None
        try:
            status = guest.run(f"export {exports}; exec {job}", seconds, stdout, stderr)
        except GuestLost as lost:
            trouble = str(lost)
        messages = guest.take_messages()
        if splat := next((line for line in messages.splitlines() if SPLAT.search(line)), None):
            trouble = f"the kernel reported: {splat.split('] ', 1)[-1]}".replace("#", "")
        self.usable &= trouble is None
        return Outcome(status, trouble, messages)


def _boot(image: Image, two_guests: bool, terminal: bool, counted: bool) -> dict[str, Guest]:
    options = debugger.QEMU_OPTIONS if settings.flag("GDB") else []
    with ExitStack() as stack:
        if counted:
            options = options + instructions.qemu_options(image, stack)
        if not two_guests:
            return {"only": Guest(image, options, terminal)}
        first, second = _cables(stack)
        return {"first": Guest(image, options + first, terminal), "second": Guest(image, second)}


def _cables(stack: ExitStack) -> tuple[list[str], list[str]]:
    """Returns the QEMU options that join two guests by Unix sockets."""

    def pair() -> tuple[int, int]:
        one, other = (stack.enter_context(end).fileno() for end in socket.socketpair())
        return one, other

    options: tuple[list[str], list[str]] = ([], [])
    for link in range(2):
        for side, fd in enumerate(pair()):
            options[side].extend(
                [
                    *("-netdev", f"stream,id=net{link},addr.type=fd,addr.str={fd}", "-device"),
                    f"virtio-net-pci,netdev=net{link},mac=02:00:00:00:0{link}:0{side + 1},romfile=",
                ]
            )
    for side, fd in enumerate(pair()):
        options[side].extend(["-chardev", f"socket,id=monitor,fd={fd}"])
    options[0].extend(["-device", "virtserialport,chardev=monitor,name=peer-monitor"])
    options[1].extend(["-mon", "monitor"])
    return options
