# SPDX-License-Identifier: MIT OR Apache-2.0
"""Finds the tests that the suite.mk files declare, and selects among them."""

import subprocess
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from settings import BUILD, LAB, LabError


@dataclass(frozen=True)
class Test:
    directory: Path
    program: str
    place: str  # host, guest, demo or bench
    deadline: int
    product: frozenset[str]
    groups: frozenset[str]
    command: str

    @property
    def name(self) -> str:
        return f"{self.directory.name}/{self.program.removesuffix('.sh').removesuffix('.py')}"

    @property
    def path(self) -> str:
        """The directories of its suite's programs, to add to PATH."""
        return f"{BUILD}/suites/{self.directory.name}:{BUILD}/cargo/release"


def make_command(directory: Path) -> list[str]:
    return ["make", "-s", "-C", str(directory), "-f", str(LAB / "rules.mk")]


def discover() -> tuple[list[Test], dict[str, str]]:
    """Returns the tests below the current directory, and the error of each unreadable suite."""
    tests, broken = [], {}
    for file in sorted(Path.cwd().glob("*/*/suite.mk")) + sorted(Path.cwd().glob("*/suite.mk")):
        listing = subprocess.run(
            [*make_command(file.parent), "list"], capture_output=True, text=True, check=False
        )
        if listing.returncode != 0:
            broken[file.parent.name] = listing.stderr
            continue
        for row in listing.stdout.splitlines():
            program, place, deadline, product, groups, command = map(str.strip, row.split("|", 5))
            parts = frozenset(product.split()) - {"none"}
            tags = frozenset(groups.split())
            tests.append(Test(file.parent, program, place, int(deadline), parts, tags, command))
    return tests, broken


def matching(tests: list[Test], patterns: list[str]) -> list[Test]:
    """Selects by whole name or suite if a pattern is one, and by substring if not."""
    chosen: set[Test] = set()
    for pattern in patterns:
        found = [test for test in tests if pattern in (test.name, test.directory.name)]
        found = found or [test for test in tests if fnmatchcase(test.name, f"*{pattern}*")]
        if not found:
            raise LabError(f"TEST={pattern} selects no test; see `make list`")
        chosen.update(found)
    return [test for test in tests if test in chosen]
