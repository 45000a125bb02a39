#!/bin/sh
# SPDX-License-Identifier: MIT OR Apache-2.0
# The first program of a stock kernel, which needs modules to mount the root
# that the lab's own kernels mount by themselves. The shell is busybox.
set -e

while read -r module; do
	insmod "/$module"
done </modules
mkdir -p /root
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /root
exec switch_root /root /src/userspace-tests/lab/guest/init.sh
