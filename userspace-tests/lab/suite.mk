# SPDX-License-Identifier: MIT OR Apache-2.0
# The lab's tests of itself.

product := none
host-tests := runner
guest-tests := network two-guests
siw := network
two-guests := two-guests

runner.command := tests/runner.sh
runner.deadline := 600
network.command := tests/network.sh
network.deadline := 300
two-guests.command := tests/network.sh
two-guests.deadline := 300
