# SPDX-License-Identifier: MIT OR Apache-2.0
# What only a device that behaves like a card can show. These need PROVIDER=strict.

c-programs := habits
guest-tests := habits unfit.sh
strict-only := $(guest-tests)
quick := $(guest-tests)
deadline := 600
habits.product := none
unfit.sh.product := cli preload
unfit.sh.needs :=

# The C tests are written as the selftests are, with their helpers.
selftests := $(top)/userspace-tests/selftests
CPPFLAGS += -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I$(selftests) \
	-isystem $$($(top)/userspace-tests/lab/kernel.sh $(or $(KERNEL),default))/source/tools/testing/selftests
CFLAGS += -Wno-sign-compare -Og
habits.sources := habits.c $(addprefix $(selftests)/support/,check.c process.c endpoint.c pair.c holder.c)
