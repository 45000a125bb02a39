# SPDX-License-Identifier: MIT OR Apache-2.0
# Socket options under the shim, and the shim's own settings. The programs run
# on plain TCP, which is the oracle; over RDMA; and through the fallback.

c-programs := sweep effects
include ../selftests/support/runner.mk
product := cli preload

# Emulation is too slow for the default timeout.
shim := rdmafd run --fallback-timeout 60s
tcp-way = $1
rdma-way = $(shim) $1 --rdma
fallback-way = $(shim) --allow 198.51.100.1 $1 --fallback

define way
$1-sweep.command := ./sweep.sh $(call $1-way,sweep)
$1-effects.command := SERVER_NETNS=$$$$PEER_NETNS $(call $1-way,effects) $$$$PEER_ADDR
guest-tests += $1-sweep $1-effects
endef
$(foreach name,tcp rdma fallback,$(eval $(call way,$(name))))

guest-tests += settings.sh

# This only shows that TCP gives the same answers twice.
on-request := tcp-sweep
