# SPDX-License-Identifier: MIT OR Apache-2.0

host-tests := core
core.cargo := -p rdmafd-protocol --test protocol
product := none
soak := core
