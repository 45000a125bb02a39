# SPDX-License-Identifier: MIT OR Apache-2.0
# The lab's tests of itself.

product := none
guest-tests := network two-guests
siw := network
two-guests := two-guests

network.command := tests/network.sh
two-guests.command := tests/network.sh
