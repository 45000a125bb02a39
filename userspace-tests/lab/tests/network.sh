#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# The testbed carries RDMA between its two ends without rdmafd's help, so a
# failure here is the lab's or the provider's.
# shellcheck source=../tap.sh
. /src/userspace-tests/lab/tap.sh

listening() { on-peer rdma resource show cm_id | grep -q 'LISTEN.*rping'; }

ping_over_rdma() {
	on-peer rping -s -a "$1" -C 3 &
	await listening
	[ "$(rping -c -a "$1" -C 3 -v | grep -c 'ping data')" = 3 ]
	wait $!
}

command_survives() {
	local status=0 output
	# shellcheck disable=SC2016 # the peer's shell expands these
	output=$(echo in | on-peer sh -c 'echo "$1 $(cat) $PEER_ADDR"; exit 7' - "a 'b' \$c") || status=$?
	[ "$status $output" = "7 a 'b' \$c in $PEER_ADDR" ]
}

peer_ends() {
	local status=0
	on-peer sleep 1000 &
	await on-peer pgrep -x sleep
	end-peer
	wait $! || status=$?
	[ "$status" = 255 ]
}

check "rping over IPv4" ping_over_rdma "$PEER_ADDR"
check "rping over IPv6" ping_over_rdma "$PEER_ADDR6"
check "on-peer keeps arguments, input and status" command_survives
[ -n "${PEER_NETNS-}" ] || check "end-peer ends the second guest" peer_ends
finish
