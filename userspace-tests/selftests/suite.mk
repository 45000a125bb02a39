# SPDX-License-Identifier: MIT OR Apache-2.0
# C tests on the kernel's kselftest harness.

# These need uapi/rdmafd.h alone.
raw := connection addresses options network file uring lease rules migration rings bad_input \
	batching token buffer isolation limits container parameters fuzz stress compat wrap \
	late_reader lazy_kick poller
# These take the fast path through librdmafd.
linked := stream closing readiness library interleave fork handover exchange

c-programs := $(raw) $(linked)
host-tests := header.sh
guest-tests := $(c-programs)
product := none
deadline := 600

quick := rules migration token buffer isolation fuzz stress lazy_kick poller
siw := $(filter-out network container parameters wrap late_reader,$(guest-tests))
alone := parameters
soak := rules token fuzz stress closing readiness library interleave fork handover
soak-only := wrap late_reader

include support/runner.mk
CPPFLAGS += -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64
# As in the kernel: the harness compares values of any two integer types.
CFLAGS += -Wno-sign-compare
# Its macros are slow to optimise, and the loops that matter are in support/.
CFLAGS += -Og

support := $(addprefix support/,check.c process.c endpoint.c pair.c holder.c)
objects := $(support:support/%.c=$(out)/%.o)
$(foreach name,$(raw),$(eval $(name).sources := $(name).c $(objects)))
$(foreach name,$(linked),\
	$(eval $(name).sources := $(name).c $(objects) $(out)/route.o $(out)/records.o)\
	$(eval $(name).product := capi)$(eval $(name).libs := -lrdmafd))

uring.libs := -luring
compat.sources := compat.c $(support)
compat.cflags := -m32
header.sh.needs :=

$(out)/%.o: support/%.c suite.mk \
		$(wildcard support/*.h $(top)/uapi/*.h $(top)/lib/capi/include/*.h) | $(out)
	$(CC) $(CPPFLAGS) $(CFLAGS) -O2 -c -o $@ $<
