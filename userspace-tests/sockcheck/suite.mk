# SPDX-License-Identifier: MIT OR Apache-2.0
# The preload shim. Each scenario program runs three ways: on plain TCP, which
# is the oracle; over RDMA; and on endpoints that have fallen back to TCP.

scenarios := sockcheck calls options lifetime threads readiness indirect messages urgent fidelity
c-programs := $(scenarios) talk inert-static inert-32
inert-static.sources := inert.c
inert-static.cflags := -static
inert-32.sources := inert.c
inert-32.cflags := -m32
include ../selftests/support/runner.mk

# Emulation is too slow for the default timeout.
shim := rdmafd run --front-end file --fallback-timeout 20s
# TCP takes over at once on loopback, and in mid-connect where a listener refuses RDMA.
at-once = $(shim) $(out)/$1 --fallback 127.0.0.1
after-refusal = SERVER_NETNS=$$$$PEER_NETNS $(shim) --allow 198.51.100.1 $(out)/$1 --fallback $$$$PEER_ADDR
refused-first := sockcheck options readiness

define three-ways
tcp-$1.command := SERVER_NETNS=$$$$PEER_NETNS $(out)/$1 $$$$PEER_ADDR
tcp-$1.product := none
rdma-$1.command := SERVER_NETNS=$$$$PEER_NETNS $(shim) $(out)/$1 --rdma $$$$PEER_ADDR
fallback-$1.command := $(call $(if $(filter $1,$(refused-first)),after-refusal,at-once),$1)
$(foreach way,tcp rdma fallback,$(eval $(way)-$1.needs := $1))
guest-tests += tcp-$1 rdma-$1 fallback-$1
endef
$(foreach scenario,$(scenarios),$(eval $(call three-ways,$(scenario))))

# These examine the shim itself, so plain TCP is no oracle for them.
c-programs += numbers uring uring-by-syscall sandbox
guest-tests += numbers uring uring-by-syscall sandbox
$(foreach name,numbers uring uring-by-syscall,\
	$(eval $(name).command := SERVER_NETNS=$$$$PEER_NETNS $(shim) $(out)/$(name) --rdma $$$$PEER_ADDR))
uring.libs := -luring
uring-by-syscall.sources := uring.c
uring-by-syscall.cflags := -DBY_SYSCALL
uring-by-syscall.libs := -l:liburing.a
sandbox.command := $(shim) --verbose --rule rdma=198.51.100.1 $(out)/sandbox 127.0.0.1

guest-tests += command.sh fallback.sh provider.sh
provider.sh.needs := talk
siw := provider.sh
command.sh.needs := talk inert-static inert-32
fallback.sh.needs := talk
# It removes a device and the module.
alone := fallback.sh
quick := rdma-sockcheck fallback-readiness

host-tests := settings
settings.cargo := -p rdmafd-settings --test parse
product := cli preload
