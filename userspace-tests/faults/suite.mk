# SPDX-License-Identifier: MIT OR Apache-2.0

cargo-packages := rdmafd-faults
product := none
outage.product := cli
removal.product := cli
deadline := 300

guest-tests := network outage provider measure removal kill reload vanish allocation
$(foreach test,$(guest-tests),$(eval $(test).command := rdmafd-faults $(test)))

two-guests := vanish
debug-only := allocation
quick := provider
siw := provider
alone := provider
on-request := measure
soak := network outage removal kill reload allocation
