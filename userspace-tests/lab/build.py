# SPDX-License-Identifier: MIT OR Apache-2.0
"""Builds what a run needs: the kernel, the module, the product and test programs."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import settings
from settings import BUILD, LAB, TOP, LabError
from suites import Test, make_command

JOBS = f"-j{os.process_cpu_count()}"
MAKE = ("make", "-s", "-C", str(TOP))


def _run(what: str, *command: str | Path) -> None:
    # Standard output belongs to TAP, or to the guest's command.
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False).returncode:
        raise LabError(f"cannot build {what}")


@contextmanager
def lock() -> Iterator[None]:
    """Keeps two runs in one checkout from building at once."""
    with open(BUILD / "lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _cached(what: str, script: str, *arguments: str | Path) -> Path:
    """Runs a script that fills an entry of the cache if it must, and prints its path."""
    command = [LAB / script, *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise LabError(f"cannot build {what}")
    return Path(done.stdout.strip())


def kernel() -> Path:
    """Returns the kernel's build directory."""
    return _cached("the kernel", "kernel.sh", settings.kernel())


def module_directory(kdir: Path) -> Path:
    return BUILD / f"module-{'gdb-' if settings.flag('GDB') else ''}{kdir.name}"


def _module(kdir: Path) -> Path:
    out = module_directory(kdir)
    what = "the module; MODULE=none boots without it"
    flags = ["KRUSTFLAGS=-Cdebuginfo=2", "KCFLAGS=-g"] if settings.flag("GDB") else []
    _run(what, *MAKE, JOBS, "module", f"KDIR={kdir}", f"MO={out}", *flags)
    return out / "rdmafd.ko"


def modules(kdir: Path, stage: Path) -> Path | None:
    """Installs the kernel's modules and ours in `stage`; returns our path in the guest."""
    shutil.copytree(kdir / "installed/lib", stage / "usr/lib", symlinks=True, dirs_exist_ok=True)
    release = (kdir / "include/config/kernel.release").read_text().strip()
    directory = Path("usr/lib/modules", release)
    provider = settings.provider()
    if provider == "strict" or (provider == "siw" and settings.is_stock()):
        built = _cached(f"the {provider} provider", "provider.sh", provider, kdir)
        software = stage / directory / "kernel/drivers/infiniband/sw" / settings.driver()
        software.mkdir(exist_ok=True)
        shutil.copy(built, software)
    installed = None
    if settings.choice("MODULE", "rdmafd", "none") == "rdmafd":
        installed = "/" / directory / "rdmafd.ko"
        shutil.copy(_module(kdir), stage / directory)
    _run("the index of modules", "depmod", "-b", stage / "usr", release)
    return installed


def devices(stage: Path) -> None:
    """Lays out the links that guest/init.sh copies to /dev."""
    directory = stage / "usr/share/lab/dev"
    directory.mkdir(parents=True)
    links = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}
    for name, target in links.items():
        (directory / name).symlink_to(target)


def product(parts: frozenset[str], stage: Path) -> None:
    """Installs user space in `stage`, and where test programs compile against it."""
    chosen = settings.text("PRODUCT") or " ".join(sorted(parts)) or "none"
    for destination in (stage, BUILD / "stage"):
        _run(
            "user space; PRODUCT=none, or PRODUCT='cli capi', leaves parts out",
            *(*MAKE, "install", "PREFIX=/usr"),
            *(f"DESTDIR={destination}", f"PRODUCT={chosen}", "CFLAGS=-O2 -Werror"),
        )


def programs(tests: list[Test]) -> list[Test]:
    """Builds the tests, and returns those that failed to build."""

    def builds(some: list[Test]) -> bool:
        targets = [f"build/{test.program}" for test in some]
        try:
            _run("tests", *make_command(some[0].directory), "-k", JOBS, *targets)
        except LabError:
            return False
        return True

    failed = []
    for directory in dict.fromkeys(test.directory for test in tests):
        suite = [test for test in tests if test.directory == directory]
        if not builds(suite):
            failed += suite if len(suite) == 1 else [test for test in suite if not builds([test])]
    return failed
