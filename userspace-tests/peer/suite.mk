# SPDX-License-Identifier: MIT OR Apache-2.0

cargo-packages := rdmafd-peer
product := none
deadline := 300

guest-tests := exchange bad-input half-open
$(foreach test,$(guest-tests),$(eval $(test).command := rdmafd-peer $(test)))

siw := exchange
soak := exchange bad-input
