# SPDX-License-Identifier: MIT OR Apache-2.0
# TCP sockets that are upgraded in place, and the programs that need them.

product := cli preload
deadline := 400
include ../selftests/support/runner.mk

at-peer := SERVER_NETNS=$$PEER_NETNS
# Emulation is too slow for the default timeout.
run := $(at-peer) rdmafd run --fallback-timeout 20s

# The shim's scenarios as static programs, which `rdmafd run` gives sockets unasked.
scenarios := sockcheck calls options lifetime threads readiness indirect messages fidelity

define static-scenario
c-programs += static-$1
static-$1.sources := ../sockcheck/$1.c
static-$1.cflags := -static -DUPGRADED -Wl,--no-warnings
$(out)/static-$1: $(wildcard ../sockcheck/*.h)
rdma-$1.command = $$(run) $(out)/static-$1 --rdma $$$$PEER_ADDR
fallback-$1.command = $$(run) --allow 198.51.100.1 $(out)/static-$1 --fallback $$$$PEER_ADDR
$(foreach way,rdma fallback,$(eval $(way)-$1.needs := static-$1))
endef
$(foreach scenario,$(scenarios),$(eval $(call static-scenario,$(scenario))))
guest-tests := $(scenarios:%=rdma-%) fallback-options fallback-readiness

# The wire protocol has no urgent data, so that one case cannot pass.
any-cases := $(filter-out urgent_byte,$(shell sed -n 's/^SERVER(\([a-z_]*\)).*/\1/p' anyprogram.c))
c-programs += anyprogram
guest-tests += anyprogram
anyprogram.command := $(run) --front-end socket $(out)/anyprogram --rdma $$PEER_ADDR $(any-cases)
