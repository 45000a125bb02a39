# SPDX-License-Identifier: MIT OR Apache-2.0
# TCP sockets that are upgraded in place, and the programs that need them.

product := cli preload
deadline := 400
include ../selftests/support/runner.mk

at-peer := SERVER_NETNS=$$PEER_NETNS
# Emulation is too slow for the default timeout.
run := $(at-peer) rdmafd run --fallback-timeout 20s

# The shim's scenarios as static programs, which `rdmafd run` gives sockets unasked.
scenarios := sockcheck calls options lifetime threads readiness indirect messages urgent fidelity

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

cases = $(shell sed -n 's/^SERVER(\([a-z0-9_]*\)).*/\1/p' $1)

# These make hundreds of connections to catch the shim out, so here only a soak runs them.
racing := raw_close_while_%
rdma-races.command := $(rdma-fidelity.command) $(filter $(racing),$(call cases,../sockcheck/fidelity.c))
rdma-races.needs := static-fidelity
rdma-fidelity.command += $(filter-out $(racing),$(call cases,../sockcheck/fidelity.c))
guest-tests += rdma-races
soak-only := rdma-races

c-programs += anyprogram
guest-tests += anyprogram
anyprogram.command := $(run) --front-end socket $(out)/anyprogram --rdma $$PEER_ADDR

c-programs += uring
guest-tests += uring
uring.libs := -luring
uring.command := $(run) $(out)/uring --rdma $$PEER_ADDR

# These upgrade their own sockets. Only Debian's kernels have cgroup BPF.
opting-in := upgrade fuzz $(if $(filter stock%,$(KERNEL)),cgroup)
c-programs += $(opting-in)
guest-tests += $(opting-in)
$(foreach name,$(opting-in),$(eval $(name).command = $$(at-peer) $(out)/$(name) --rdma $$$$PEER_ADDR))

python := PYTHONPATH=$(top)/userspace-tests/python:../programs python3
c-programs += get-static
get-static.sources := get.c
get-static.cflags := -static
c-programs += uring-socket
uring-socket.libs := -luring
guest-tests += command programs provider go-net
provider.command := $(python) -m tap provider
provider.needs :=
siw := provider
command.command := $(python) -m tap command
command.needs := get-static uring-socket $(out)/get-musl
programs.command := $(python) -m tap programs
programs.needs := $(out)/web $(out)/upgrade-go
go-net.command := $(python) go_net.py $(out)/net.test /usr/lib/go/src/net
go-net.needs := $(out)/net.test
go-net.deadline := 1800

# It removes the module.
alone := command
quick := rdma-sockcheck anyprogram upgrade uring fuzz
soak := fuzz
on-request := go-net

$(out)/get-musl: get.c | $(out)
	@echo '  CC      $(suite)/$(@F)' >&2
	musl-gcc -O2 -Wall -Wextra -Werror -o $@ $<

go := GOCACHE=$(BUILD)/go CGO_ENABLED=0 go

$(out)/web: web.go
$(out)/upgrade-go: $(top)/examples/upgrade.go
$(out)/web $(out)/upgrade-go: | $(out)
	@echo '  GO      $(suite)/$(@F)' >&2
	$(go) build -o $@ $^

# Go's own tests, from its installed source, with their listeners on the lab's addresses.
$(out)/net.test: | $(out)
	@echo '  GO      $(suite)/$(@F)' >&2
	helpers=$$($(go) env GOROOT)/src/net/mockserver_test.go && \
	sed 's/"127.0.0.1:0"/"192.0.2.1:0"/; s/"\[::1\]:0"/"[2001:db8::1]:0"/' $$helpers >$@.go && \
	echo "{\"Replace\": {\"$$helpers\": \"$@.go\"}}" >$@.json
	$(go) test -c -vet=off -overlay $@.json -o $@ net
