# SPDX-License-Identifier: MIT OR Apache-2.0
"""Child processes that are spoken to by the line, always under a deadline."""

import contextlib
import os
import re
import select
import subprocess
import time

# How redis and nginx say why they give up, among much else.
ERROR_LINE = r"(?:Guru Meditation:|\[(?:alert|emerg)\] \S+)([^#\n]*)"


class Failure(Exception):
    """A layer could not run a workload."""


class Invalid(Failure):
    """It ran, but a check says that the result is not what it claims to be."""


class Process:
    def __init__(self, name: str, command: list[str], keep: tuple[int, ...] = ()) -> None:
        self.name = name
        self.unread = ""
        try:
            self.child = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=keep,
            )
        except OSError as error:
            raise Failure(f"cannot start {command[0]}: {error.strerror}") from None
        assert self.child.stdin and self.child.stdout
        self.input, self.output = self.child.stdin, self.child.stdout

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def tell(self, line: str) -> None:
        # If it has died, the next `expect` says why.
        with contextlib.suppress(BrokenPipeError):
            self.input.write(f"{line}\n".encode())

    def expect(self, pattern: str, seconds: float) -> re.Match[str]:
        """Waits for output that matches, and discards all up to its end."""
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern, self.unread)):
            if not select.select([self.output], [], [], max(0, deadline - time.monotonic()))[0]:
                raise Failure(f"{self.name} hung: no answer in {seconds:.0f} s")
            if not (data := os.read(self.output.fileno(), 65536)):
                raise Failure(self.error_message() or f"{self.name} ended without a word")
            self.unread += data.decode(errors="replace")
        self.unread = self.unread[match.end() :]
        return match

    def error_message(self) -> str:
        if error := re.search(ERROR_LINE, self.unread):
            return error[1].strip()
        lines = self.unread.strip().splitlines()
        return lines[-1].strip() if lines else ""

    def stop(self) -> str:
        """Kills it, and returns its last line of output that nobody expected."""
        if not self.output.closed:
            self.child.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(30)
            if select.select([self.output], [], [], 0)[0]:
                self.unread += os.read(self.output.fileno(), 65536).decode(errors="replace")
            self.input.close()
            self.output.close()
        return self.error_message()
