# SPDX-License-Identifier: MIT OR Apache-2.0
"""The workloads. Each records its headline figure as `value`."""

import json
import math
import re
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cell import Cell, Run, Sockbench, difference
from process import Failure, Invalid, Process
from programs import OURS
from results import median

SMALL, LARGE = 64, 65536
# For the workloads that run only once, and that one slow connect among many would spoil.
LONG_FALLBACK_TIMEOUT = "RDMAFD_FALLBACK_TIMEOUT=20s"


def round_trip(cell: Cell, mode: str = "pingpong") -> None:
    if cell.layer == "verbs":
        # The sixth column is the mean of half a round trip.
        cell.record(value=2 * perftest(cell, "pingpong", SMALL, 300, lambda us: 1e6 / us)[5])
        return
    bench = cell.sockbench(mode, SMALL)
    cell.record(value=bench.measure().microseconds)
    if mode == "pingpong":
        # Reading the clock can cost a system call, so this is a run of its own.
        bench.do("each", cell.seconds, cell.seconds)
        for seconds in re.findall(r"took (\S+)", bench.output):
            cell.record(latency=1e6 * float(seconds))


def small_stream(cell: Cell) -> None:
    cell.record(value=cell.sockbench("stream", 8).measure().rate)


def large_stream(cell: Cell) -> None:
    if cell.layer == "verbs":
        # The fourth column is the mean, in MiB/s.
        row = perftest(cell, "stream", LARGE, 200, lambda megabytes: megabytes * 1e6 / LARGE)
        cell.record(value=row[3] * 2**20 / 1e6)
    else:
        cell.record(value=cell.sockbench("stream", LARGE).measure().rate * LARGE / 1e6)


def perftest(
    cell: Cell, mode: str, size: int, iterations: int, rate: Callable[[float], float]
) -> list[float]:
    """Returns perftest's row. It takes a count, so earlier rounds' `rate` sets the length."""
    if cell.earlier:
        iterations = min(max(50, int(rate(median(cell.earlier["value"])) * cell.seconds)), 10**7)
    job = cell.job(mode, size)
    cell.start_server(job, iterations)
    with cell.profiler(), cell.counting() as counts:
        command = [*cell.programs.perftest(job, iterations), job.address]
        row = cell.start_client("perftest", command).expect(
            rf"(?m)^ *{size}\s+{iterations}\s.*\n", 4 * cell.seconds + cell.timeout
        )
    cell.record(packets=counts["packets"] / iterations)
    cell.payload = size * iterations
    return list(map(float, row[0].split()))


def sendfile(cell: Cell) -> None:
    bench = cell.sockbench("sendfile", LARGE)
    cell.record(value=bench.measure().rate * LARGE / 1e6)
    if cell.layer in OURS and "sender_copies" not in cell.earlier:
        listing = subprocess.run(["rdmafd", "ls", "--json"], capture_output=True, check=False)
        for endpoint in json.loads(listing.stdout or "{}").get("endpoints", []):
            if (endpoint.get("peer") or {}).get("port") == bench.job.port:
                copied = endpoint["counters"]["copied_bytes"] + endpoint["counters"]["fast_bytes"]
                cell.record(sender_copies=copied / cell.payload)
                return
        raise Invalid("`rdmafd ls` does not list the sender")


def connect(cell: Cell) -> None:
    cell.record(value=cell.sockbench("connect", SMALL).measure().rate)


def migration(cell: Cell) -> None:
    bench = cell.sockbench("pingpong", SMALL)
    bench.warm_up()
    before = bench.run(0.6)
    with cell.profiler(), cell.counting() as counts:
        disturbed = bench.do("migrate", cell.seconds, cell.seconds)
    _, migrations, mean = bench.output.split()[:3]
    if counts["migrations"] < int(migrations):
        raise Invalid(f"{migrations} calls of fstat made {counts['migrations']:.0f} migrations")
    with cell.counting() as counts:
        after = bench.run(0.6)
    cell.record_counts(counts, after.operations)
    # The other round trips of the same run are the fairest baseline.
    others = disturbed.seconds - int(migrations) * float(mean)
    usual = 1e6 * others / (disturbed.operations - int(migrations))
    cell.record(
        value=1e6 * float(mean) - usual, before=before.microseconds, after=after.microseconds
    )


def redis(cell: Cell) -> None:
    """Reads the rate from the server, so that redis-benchmark's connects are left out."""
    job = cell.job("redis", SMALL)
    cell.start_server(job)
    where = ("-h", job.address, "-p", job.port)
    with Process("redis-cli", cell.programs.on(cell.layer, "redis-cli", *where)) as cli:

        def info() -> dict[str, int]:
            cli.tell("INFO server clients stats\nECHO finished")
            text = cli.expect("finished\n", cell.timeout).string
            return {name: int(value) for name, value in re.findall(r"(\w+):(\d+)\s", text)}

        def run() -> Run:
            before = info()
            time.sleep(2 * cell.seconds)
            after = info()
            hits = after["keyspace_hits"] - before["keyspace_hits"]
            if after["keyspace_misses"] or after["connected_clients"] != 51 or not hits:
                raise Failure("redis-benchmark stopped, or did not find its key")
            return Run(hits, (after["server_time_usec"] - before["server_time_usec"]) / 1e6)

        value = "v" * job.size
        cli.tell(f"SET key:__rand_int__ {value}\nGET key:__rand_int__")
        if (reply := cli.expect(r"OK\n(.*)\n|(?:Could not|Error).*", cell.timeout))[1] != value:
            raise Failure(f"redis-cli: {reply[0]}")
        load = ("redis-benchmark", *where, "-t", "get", "-c", 50, "-n", 2 * 10**9, "--csv")
        client = cell.start_client("redis-benchmark", cell.programs.on(cell.layer, *load))
        deadline = time.monotonic() + cell.timeout
        while (state := info())["connected_clients"] != 51 or state["keyspace_hits"] < 500:
            if client.child.poll() is not None or time.monotonic() > deadline:
                raise Failure(client.stop() or "redis-benchmark hung before it had 50 clients")
            time.sleep(0.1)
        with cell.profiler(), cell.counting() as counts:
            timed = run()
        cell.record(value=timed.rate)
        cell.record_counts(counts, timed.operations)
        cell.record_calls(run)
        cell.payload = timed.operations * job.size


def nginx(cell: Cell) -> None:
    job = cell.job("nginx", 4096)
    cell.start_server(job)
    seconds = math.ceil(6 * cell.seconds)
    load = ("wrk", "-t1", "-c10", f"-d{seconds}s", f"http://{job.address}:{job.port}/page")
    with cell.profiler(), cell.counting() as counts:
        client = cell.start_client("wrk", cell.programs.on(cell.layer, *load))
        result = client.expect(
            r"(?s)(\d+) requests in[^\n]*(.*)Requests/sec: *(\S+)\n", seconds + cell.timeout
        )
    if trouble := result[2].strip() or ("no request was answered" if result[1] == "0" else ""):
        raise Failure(f"wrk: {trouble.splitlines()[0]}")
    cell.record(value=float(result[3]))
    cell.record_counts(counts, int(result[1]))
    cell.payload = int(result[1]) * job.size


def idle(cell: Cell) -> None:
    bench = cell.sockbench("idle", SMALL, LONG_FALLBACK_TIMEOUT)
    before = cell.settled_memory()
    bench.do("open", 100, 20)
    grown = difference(cell.settled_memory(), before)
    # Each connection has two ends.
    cell.record(value=grown["in_use"] / 200 / 1024, pinned=grown["pinned"] / 200 / 1024)


def crowd(cell: Cell) -> None:
    """Takes turns with a control that has no idle connections, since a host's speed drifts."""

    def ten_busy() -> Sockbench:
        bench = cell.sockbench("epoll", SMALL, LONG_FALLBACK_TIMEOUT)
        bench.do("open", 9)
        bench.do("busy", 10)
        bench.warm_up()
        return bench

    def rest(name: str) -> None:
        start = time.monotonic()
        with cell.counting("processor") as counts:
            time.sleep(4 * cell.seconds)
        cell.record(**{name: 100 * counts["cpu_seconds"] / (time.monotonic() - start)})

    control = ten_busy()
    cell.set_aside()
    bench = ten_busy()
    for _ in range(5):
        cell.record(before=bench.run().rate)
    memory, seconds, added = cell.settled_memory(), 0.0, 0
    rest("cpu_alone")
    for count in (100, 1000):
        seconds += bench.do("open", count - added, count / 5).seconds
        added = count
        grown = difference(cell.settled_memory(), memory)
        cell.record(**{f"seconds_{count}": seconds, f"bytes_{count}": grown["in_use"]})
    rest("cpu_crowded")
    with cell.profiler():
        for _ in range(21):
            cell.record(alone=control.run(0.4).rate, value=bench.run(0.4).rate)


def bulk(cell: Cell) -> None:
    bench = cell.sockbench("stream", LARGE)
    bench.warm_up()
    for megabytes in (100, 1000):
        run = bench.do("count", math.ceil(megabytes * 1e6 / LARGE), megabytes / 3)
        memory = cell.pair.total("memory")
        held = memory["pinned"] + memory["peak"]
        cell.record(**{f"seconds_{megabytes}": run.seconds, f"bytes_{megabytes}": held})
    cell.record(value=run.rate * LARGE / 1e6)


class Workload(NamedTuple):
    title: str
    unit: str
    layers: tuple[str, ...]
    run: Callable[[Cell], None]
    # "first" and "last" run once. SMC-R keeps closed connections' buffers for the next, so
    # memory is measured before anything else, and what leaves much behind comes last.
    when: str = "rounds"


UNMODIFIED = ("shim", "rsockets", "smc", "tcp")
SOCKETS = ("shim", "native", "kernel", "rsockets", "smc", "tcp")

WORKLOADS = {
    "roundtrip": Workload("64 B round trip", "µs", (*SOCKETS, "verbs"), round_trip),
    "epoll": Workload("64 B round trip, epoll", "µs", SOCKETS, partial(round_trip, mode="epoll")),
    "stream8": Workload("8 B stream", "messages/s", SOCKETS, small_stream),
    "stream64k": Workload("64 KiB stream", "MB/s", (*SOCKETS, "verbs"), large_stream),
    "sendfile": Workload("sendfile", "MB/s", UNMODIFIED, sendfile),
    "connect": Workload("Connect, echo, close", "per s", SOCKETS, connect),
    "redis": Workload("redis GET, 50 clients", "requests/s", UNMODIFIED, redis),
    "nginx": Workload("nginx with wrk", "requests/s", UNMODIFIED, nginx),
    "migration": Workload("A migration", "µs", ("shim",), migration),
    "idle": Workload("Memory per idle connection", "KiB", SOCKETS, idle, "first"),
    "bulk": Workload("1 GB stream", "MB/s", ("shim",), bulk, "last"),
    "crowd": Workload("10 busy among 1,000 idle", "round trips/s", UNMODIFIED, crowd, "last"),
}
