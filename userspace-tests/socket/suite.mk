# SPDX-License-Identifier: MIT OR Apache-2.0
# TCP sockets that are upgraded in place, and the programs that need them.

product := cli preload
include ../selftests/support/runner.mk

# Emulation is too slow for the default timeout.
run := SERVER_NETNS=$$$$PEER_NETNS rdmafd run --fallback-timeout 20s

# The shim's scenarios as static programs, which `rdmafd run` gives sockets unasked.
scenarios := sockcheck calls options lifetime threads readiness indirect messages fidelity

define static-scenario
c-programs += static-$1
static-$1.sources := ../sockcheck/$1.c
static-$1.cflags := -static -DUPGRADED -Wl,--no-warnings
tcp-$1.command := SERVER_NETNS=$$$$PEER_NETNS $(out)/static-$1 $$$$PEER_ADDR
rdma-$1.command := $(run) $(out)/static-$1 --rdma $$$$PEER_ADDR
fallback-$1.command := $(run) --allow 198.51.100.1 $(out)/static-$1 --fallback $$$$PEER_ADDR
$(foreach way,tcp rdma fallback,$(eval $(way)-$1.needs := static-$1))
guest-tests += tcp-$1 rdma-$1 fallback-$1
endef
$(foreach scenario,$(scenarios),$(eval $(call static-scenario,$(scenario))))

cases = $(shell sed -n 's/^\(SERVER\|ECHOED\)(\([a-z_0-9]*\)).*/\2/p' $1)

c-programs += anyprogram
guest-tests += anyprogram
# The wire protocol has no urgent data, so that one case cannot pass.
anyprogram.command := SERVER_NETNS=$$PEER_NETNS rdmafd run --fallback-timeout 20s --front-end socket \
	$(out)/anyprogram --rdma $$PEER_ADDR $(filter-out urgent_byte,$(call cases,anyprogram.c))
