# SPDX-License-Identifier: MIT OR Apache-2.0
# What an endpoint shares with TCP (guards, ports and signals), and how a host is operated.

c-programs := guards ports sigio
guest-tests := $(c-programs) operation.sh
operation.sh.product := cli preload
operation.sh.needs :=
# It unloads the module.
alone := operation.sh
product := none
deadline := 300

# The tests are written as the selftests are, with their helpers.
selftests := $(top)/userspace-tests/selftests
CPPFLAGS += -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I$(selftests)
include $(selftests)/support/runner.mk
CFLAGS += -Wno-sign-compare -Og
support := $(addprefix $(selftests)/support/,check.c process.c endpoint.c pair.c holder.c)
$(foreach name,$(c-programs),$(eval $(name).sources := $(name).c $(support)))
