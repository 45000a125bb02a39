# SPDX-License-Identifier: MIT OR Apache-2.0
# Unmodified programs from Debian, under `rdmafd run`.

product := cli preload
deadline := 600
python := PYTHONPATH=$(top)/userspace-tests/python:. python3

guest-tests := debian node cpython
soak-only := node
on-request := cpython

debian.command := CLUSTER=$(out)/cluster.tar $(python) -m tap .
debian.needs := $(out)/cluster.tar
debian.deadline := 1200

node.command := $(python) -m tap node
node.needs :=

cpython.command := $(python) cpython.py
cpython.deadline := 3600

$(out)/cluster.tar: initdb.sh
	@echo '  INITDB  $(suite)/$(@F)' >&2
	@./initdb.sh $@
