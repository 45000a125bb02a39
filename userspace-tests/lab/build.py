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


def _cached(what: str, script: str, argument: str | Path) -> Path:
    """Runs a script that fills an entry of the cache if it must, and prints its path."""
    done = subprocess.run([LAB / script, argument], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise LabError(f"cannot build {what}")
    return Path(done.stdout.strip())


def kernel() -> Path:
    """Returns the kernel's build directory."""
    return _cached("the kernel", "kernel.sh", settings.kernel())


def module_directory(kdir: Path) -> Path:
    return BUILD / f"module-{'gdb-' if settings.flag('GDB') else ''}{kdir.name}"


def modules(kdir: Path, stage: Path) -> Path | None:
    """Installs the kernel's modules and ours in `stage`; returns our path in the guest."""
    shutil.copytree(kdir / "installed/lib", stage / "usr/lib", symlinks=True, dirs_exist_ok=True)
    if settings.provider() == "strict":
        rxe = next(stage.glob("usr/lib/modules/*/kernel/drivers/infiniband/sw/rxe/rdma_rxe.ko"))
        shutil.copy(_cached("the strict provider", "strict.sh", kdir), rxe)
    if settings.choice("MODULE", "rdmafd", "none") == "none":
        return None
    out = module_directory(kdir)
    what = "the module; MODULE=none boots without it"
    flags = ["KRUSTFLAGS=-Cdebuginfo=2", "KCFLAGS=-g"] if settings.flag("GDB") else []
    _run(what, *MAKE, JOBS, "module", f"KDIR={kdir}", f"MO={out}", *flags)
    release = (kdir / "include/config/kernel.release").read_text().strip()
    installed = Path("usr/lib/modules", release, "rdmafd.ko")
    shutil.copy(out / "rdmafd.ko", stage / installed)
    _run(what, "depmod", "-b", stage / "usr", release)
    return "/" / installed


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
