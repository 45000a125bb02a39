#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# The testbed carries RDMA between its two ends without rdmafd's help, so a
# failure here is the lab's or the provider's.
# shellcheck source=../tap.sh
. /src/userspace-tests/lab/tap.sh

listening() { on-peer rdma resource show cm_id | grep -q 'LISTEN.*rping'; }

# ping_once ADDRESS SECONDS; 0 seconds is no limit.
ping_once() {
	local pings
	on-peer timeout $((2 * $2)) rping -s -a "$1" -C 3 &
	await listening || return
	pings=$(timeout "$2" rping -c -a "$1" -C 3 -v | grep -c 'ping data')
	wait $! && [ "$pings" = 3 ]
}

# On a busy machine siw can overlook a client's first message until another
# comes, and rping sends no other.
ping_over_rdma() {
	[ "$PROVIDER" = siw ] || { ping_once "$1" 0; return; }
	for _ in {1..6}; do
		! ping_once "$1" $((10 * SLOWDOWN)) || return 0
	done
	return 1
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
