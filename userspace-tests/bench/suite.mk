# SPDX-License-Identifier: MIT OR Apache-2.0
# The benchmark, which docs/performance.md describes, and a test of its checks.

c-programs := sockbench verbsbench smc-preload.so
sockbench.sources := sockbench.c client.c server.c sockets.c
sockbench.libs := -lrdmafd
verbsbench.sources := sockbench.c client.c server.c verbs.c
verbsbench.libs := -lrdmacm -libverbs
smc-preload.so.sources := smc-preload.c
smc-preload.so.cflags := -shared -fPIC

# Instructions and cold connects are compared with those of this release.
release := f301b1d

bench := ./bench.py lab --release=$(out)/release
bench.needs := $(c-programs) release
bench.deadline := 3600

guest-tests := smoke
smoke.command := PYTHONPATH=$(top)/userspace-tests/python python3 -m tap .
smoke.deadline := 600

# Without git's history there is no release, and those targets are not measured.
.PHONY: release
release:
	rm -rf $(out)/release
	-for part in user module; do ../release/build.sh $(release) $$part $(out)/release/$$part; done
