#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# A release's module in the second guest, against today's in the first.
# shellcheck source=common.sh
. common.sh

old=$built/module-$KERNEL/rdmafd.ko

# This is no case, since every case needs it, whatever CASE selects.
(
	set -e -o pipefail
	on-peer sh -c "rmmod rdmafd && insmod $old"
	[ "$(build_id "$old")" != "$(build_id "$RDMAFD_KO")" ]
	has_module "$RDMAFD_KO"
	has_module "$old" on-peer
)
# shellcheck disable=SC2181 # `||` would switch off the subshell's `set -e`
(($? == 0)) || bail_out "the guests do not have the two modules"

check_scenarios
finish
