# SPDX-License-Identifier: MIT OR Apache-2.0

cargo-packages := rdmafd-faults
product := none
deadline := 300

guest-tests := network removal kill reload vanish allocation
$(foreach test,$(guest-tests),$(eval $(test).command := rdmafd-faults $(test)))

two-guests := vanish
debug-only := allocation
soak := network removal kill reload allocation
