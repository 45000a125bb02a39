#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# A guest's last job: fails unless the module unloads and leaves nothing behind.
#
#   finish.sh SECONDS      the time that closing connections get to flush
set -euo pipefail

fail() { echo "$*" >&2; exit 1; }

if [ -d /sys/module/rdmafd ]; then
	until error=$(rmmod rdmafd 2>&1); do
		((SECONDS < $1)) || fail "rdmafd is still in use after $1 s: $error"
		sleep 0.5
	done
fi

resources() { printf 'resource show %s\n' cm_id qp cq mr pd | "$@" rdma -b -; }
left=$(resources)
[ ! -e /run/netns/peer ] || left+=$'\n'$(resources nsenter --net=/run/netns/peer)
! grep -F '[rdmafd]' <<<"$left" >&2 || fail "these RDMA resources outlived the module"

# Debian's kernel has no DMA debugging.
if [[ $PROVIDER == strict && $KERNEL != stock* ]]; then
	dma=/sys/kernel/debug/dma-api
	[ "$(<"$dma/disabled")" = N ] || fail "DMA debugging has turned itself off"
	rmmod rdma_rxe
	mappings=$(($(<"$dma/nr_total_entries") - $(<"$dma/num_free_entries")))
	((mappings == 0)) || fail "$mappings DMA mappings outlived their devices"
fi

if [ "$KERNEL" = debug ]; then
	grep -q 'debug_locks: *1' /proc/lockdep_stats || fail "lockdep has turned itself off"
	kmemleak=/sys/kernel/debug/kmemleak
	# An object is reported once it is 5 s old and two scans find it unchanged.
	echo scan >"$kmemleak"
	sleep 5
	echo scan >"$kmemleak"
	leaks=$(<"$kmemleak")
	[ -z "$leaks" ] || fail "$leaks"
fi

# Bad page, oops, warning, soft lockup; a test may have silenced the console.
tainted=$(</proc/sys/kernel/tainted)
((!(tainted & (1 << 5 | 1 << 7 | 1 << 9 | 1 << 14)))) || fail "the kernel is tainted: $tainted"
