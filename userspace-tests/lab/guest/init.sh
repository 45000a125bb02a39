#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Process 1 of a guest. Makes the root writable, then runs the jobs that the
# host sends and reports how each one ended; guest.py is the other side.
set -eu
export PATH=/usr/sbin:/usr/bin

mount_9p() { mount -t 9p -o "trans=virtio,msize=512000,$3" "$1" "$2"; }

if [ "${1-}" != --pivoted ]; then
	mount -t tmpfs tmpfs /mnt
	cd /mnt
	mkdir stage upper work root
	mount_9p stage stage ro,cache=loose
	mount -t overlay -o lowerdir=stage:/,upperdir=upper,workdir=work overlay root
	# A chrooted process may not make user namespaces, so this must be the real root.
	cd root
	pivot_root . mnt
	exec "$0" --pivoted
fi

mount -t proc proc /proc
mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm
mount -a -T /src/userspace-tests/lab/guest/fstab
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

mkdir /dev/virtio-ports
for name in jobs stdout stderr; do
	until [ -e "/dev/virtio-ports/$name" ]; do
		for port in /sys/class/virtio-ports/*; do
			[ ! -s "$port/name" ] || ln -sf "../${port##*/}" "/dev/virtio-ports/$(<"$port/name")"
		done
	done
done
# Pipes, because a port can be opened only once and /dev/stdout would be it.
exec 3</dev/virtio-ports/jobs </dev/null
exec > >(exec cat >/dev/virtio-ports/stdout) 2> >(exec cat >/dev/virtio-ports/stderr)
chmod 666 "/proc/$$/fd/1" "/proc/$$/fd/2"
ulimit -Hn 524288

set +e
while IFS= read -r -d '' -u 3 job; do
	bash -c "$job" 3<&-
	mark="lab: job ended: $?"
	echo "$mark"
	echo "$mark" >&2
	echo "<3>$mark" >/dev/kmsg
done
