# SPDX-License-Identifier: MIT OR Apache-2.0
# The benchmark, which docs/performance.md describes, and a test of its checks.

c-programs := sockbench smc-preload.so
sockbench.sources := sockbench.c client.c server.c
sockbench.libs := -lrdmafd
smc-preload.so.sources := smc-preload.c
smc-preload.so.cflags := -shared -fPIC

bench := ./bench.py lab
bench.deadline := 3600

guest-tests := smoke
smoke.command := PYTHONPATH=$(top)/userspace-tests/python python3 -m tap .
smoke.deadline := 600
