# SPDX-License-Identifier: MIT OR Apache-2.0
# A connection behaves as Linux TCP does, which is the oracle, whichever transport carries it.

product := cli preload
deadline := 300
include ../abi/support/runner.mk
CPPFLAGS += -Iscenarios

at-peer := SERVER_NETNS=$$PEER_NETNS
# Emulation is too slow for the default timeout.
shim := rdmafd run --switch-after 0 --fallback-timeout 20s

# The ways to start a program. scenarios/harness.h says what each must show.
ways := tcp required rdma default random fallback
tcp-way = $1
required-way = rdmafd run --require-rdma $1 --required
rdma-way = $(shim) $1 --rdma
direct-way = $(shim) --direct $1 --rdma
default-way = rdmafd run $1 --default
random-way = rdmafd run $1 --random
flaky-way = scenarios/flaky.sh rdmafd run $1 --flaky
# No peer has this address, so the listener answers no offer.
fallback-way = $(shim) --allow 198.51.100.1 $1 --fallback

# add-test NAME,WAY,PROGRAM,CASES
define add-test
guest-tests += $1
$1.command = $$(at-peer) $$(call $2-way,$(out)/$3) $$$$PEER_ADDR $4
$1.needs := $3
$(if $(filter tcp,$2),$1.product := none)
endef

# scenarios/: ordinary socket programs. WAY-NAME runs one under the shim, and static-WAY-NAME
# as a static program, which has the same sockets and no fast path.
scenarios := sockcheck calls options lifetime threads readiness indirect messages urgent fidelity network lending
c-programs := $(scenarios) $(scenarios:%=static-%)

# These make hundreds of connections to catch a race, so they are a test of their own.
races := $(addprefix raw_close_while_a_thread_,opens pipes connects accepts) no_late_edge_after_connect
fidelity.left-out := $(races)
network.left-out = $(if $(filter required,$1),$(need-tcp))
# Only a connection that is allowed TCP can do these.
need-tcp := outbound_redirect_reaches_the_sidecar kernel_tls_carries_a_file \
	connection_enters_repair_mode connection_outlives_losing_only_rdma multipath_client_connects
cases = $(addprefix -,$(call $2.left-out,$1))

$(foreach name,$(scenarios),\
	$(eval static-$(name).sources := scenarios/$(name).c)\
	$(eval static-$(name).cflags := -static -DSTATIC -Wl,--no-warnings)\
	$(foreach way,$(ways),\
		$(eval $(call add-test,$(way)-$(name),$(way),$(name),$(call cases,$(way),$(name)))))\
	$(foreach way,required rdma default random,\
		$(eval $(call add-test,static-$(way)-$(name),$(way),static-$(name),$(call cases,$(way),$(name))))))
# The other programs have too few bytes for a link to break, or cases that need it to last.
$(foreach name,sockcheck calls options lifetime threads readiness fidelity lending,\
	$(eval $(call add-test,flaky-$(name),flaky,$(name),$(call cases,flaky,$(name)))))
$(foreach name,$(scenarios),$(eval $(call add-test,direct-$(name),direct,$(name),$(call cases,rdma,$(name)))))
$(foreach way,tcp required rdma,$(eval $(call add-test,$(way)-races,$(way),fidelity,$(races))))

# 32-bit-NAME runs one as a 32-bit program, which has no shim either.
c-programs += $(scenarios:%=32-%)
$(foreach name,$(scenarios),\
	$(eval 32-$(name).sources := scenarios/$(name).c)\
	$(eval 32-$(name).cflags := -m32 -DSTATIC)\
	$(eval $(call add-test,32-bit-$(name),rdma,32-$(name),$(call cases,rdma,$(name)))))

# enabled-NAME and enabled-32-bit-NAME run one with no prefix, on a host that root has enabled.
enabled-way = scenarios/enabled.sh $1 --rdma
$(foreach name,$(scenarios),\
	$(eval $(call add-test,enabled-$(name),enabled,static-$(name),$(call cases,rdma,$(name))))\
	$(eval $(call add-test,enabled-32-bit-$(name),enabled,32-$(name),$(call cases,rdma,$(name)))))

# shim/: these examine the shim itself, so plain TCP is no oracle for them.
c-programs += numbers uring uring-by-syscall sandbox
guest-tests += numbers uring uring-by-syscall sandbox
$(foreach name,numbers uring uring-by-syscall,\
	$(eval $(name).command = $$(at-peer) $(shim) $(out)/$(name) --rdma $$$$PEER_ADDR))
uring.sources := shim/uring.c
uring.libs := -luring
uring-by-syscall.sources := shim/uring.c
uring-by-syscall.cflags := -DBY_SYSCALL
uring-by-syscall.libs := -l:liburing.a
inside := a_socket_made_inside_gets_rdma
sandbox.command := $(shim) --verbose --rule rdma=127.0.0.2 $(out)/sandbox 127.0.0.1 -$(inside)
$(eval $(call add-test,sandbox-inside,rdma,sandbox,$(inside)))

# options/: every socket option and ioctl in every state, and what each one does.
c-programs += sweep effects
$(foreach way,$(filter-out random,$(ways)),\
	$(eval guest-tests += $(way)-sweep)\
	$(eval $(way)-sweep.command := options/sweep.sh $(call $(way)-way,sweep))\
	$(eval $(way)-sweep.needs := sweep)\
	$(eval $(call add-test,$(way)-effects,$(way),effects)))
# This only shows that TCP gives the same answers twice.
on-request := tcp-sweep

# upgraded/: what programs do to a socket without the C library, and the socket's own interface.
c-programs += anyprogram upgraded-uring upgrade fuzz
upgraded-uring.sources := upgraded/uring.c
upgraded-uring.libs := -luring
$(foreach way,required rdma random,\
	$(eval $(call add-test,$(way)-anyprogram,$(way),anyprogram))\
	$(eval $(call add-test,$(way)-uring,$(way),upgraded-uring)))
# These upgrade their own sockets.
own-way = $1 --rdma
$(foreach name,upgrade fuzz,$(eval $(call add-test,$(name),own,$(name))))

# Only the stock kernel has the modules that take a program's socket.
c-programs += kernel-users
guest-tests += kernel-users
stock-only += kernel-users
alone += kernel-users
kernel-users.sources := upgraded/kernel_users.c
kernel-users.command = $(at-peer) upgraded/with-modules.sh $(out)/modules $(out)/kernel-users $$PEER_ADDR
kernel-users.needs := kernel-users stock-modules
kernel-users.product := none
.PHONY: stock-modules
stock-modules:
	../lab/stock-modules.sh $(out)/modules kcm ovpn nfsd nbd

# moves/ and network/: each case chooses its own settings, and reads its own counters.
# FRONT-NAME runs a program on upgraded sockets, under the shim, or on the C library's files.
socket-way = $1
shim-way = rdmafd run $1
file-way = $1
on-each-front := switch way-back limits admission paths burst
c-programs += $(on-each-front) $(on-each-front:%=file-%)
way-back.sources := moves/way_back.c
admission.libs := -lrdmacm
$(foreach name,$(on-each-front),\
	$(eval file-$(name).sources := $(wildcard */$(subst -,_,$(name)).c))\
	$(eval file-$(name).cflags := -DLIBRARY)\
	$(eval file-$(name).libs := $($(name).libs) -lrdmafd)\
	$(eval file-$(name).product := capi)\
	$(eval socket-$(name).product := none)\
	$(eval $(call add-test,socket-$(name),socket,$(name)))\
	$(eval $(call add-test,shim-$(name),shim,$(name)))\
	$(eval $(call add-test,file-$(name),file,file-$(name))))

quick := rdma-lending rdma-sockcheck fallback-readiness rdma-anyprogram rdma-uring upgrade fuzz shim-switch socket-way-back
siw := rdma-lending socket-switch socket-way-back rdma-sockcheck
soak := fuzz $(scenarios:%=random-%) shim-way-back file-way-back

# `make test` has each program in one way at least. The other combinations take too long for it.
usual := $(quick) $(siw) $(scenarios:%=rdma-%) rdma-sweep rdma-effects \
	required-sockcheck required-urgent required-lending flaky-lending default-sockcheck random-calls random-readiness static-random-sockcheck \
	numbers uring uring-by-syscall sandbox sandbox-inside \
	socket-admission shim-admission file-admission socket-paths socket-limits file-switch file-burst
all-only := $(filter-out $(usual) $(on-request),$(guest-tests))
