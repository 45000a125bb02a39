#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# A guest's first job: users, network, RDMA devices and the module.
#
#   setup.sh only|first|second
set -euo pipefail

role=$1

# A scan stalls an emulated guest, so only finish.sh asks for one.
[ "$KERNEL" != debug ] || echo scan=off >/sys/kernel/debug/kmemleak

# link NETDEV ADDRESS ADDRESS6 prints the `ip -batch` lines for one end.
link() {
	echo "link set lo up
		link set $1 mtu 4200 up
		address add $2/24 dev $1
		address add $3/64 dev $1 nodad"
}
local_link() { link "$LOCAL_NETDEV" "$LOCAL_ADDR" "$LOCAL_ADDR6"; }
peer_link() { link "$PEER_NETDEV" "$PEER_ADDR" "$PEER_ADDR6"; }
local_device=(rdma link add "$LOCAL_DEVICE" type "$DRIVER" netdev "$LOCAL_NETDEV")
peer_device=(rdma link add "$PEER_DEVICE" type "$DRIVER" netdev "$PEER_NETDEV")

two_namespaces() {
	{
		echo "netns add peer"
		echo "link add $LOCAL_NETDEV type veth peer name $PEER_NETDEV netns peer"
		local_link
	} | ip -batch -
	peer_link | ip -netns peer -batch -
	"${local_device[@]}"
	nsenter --net="$PEER_NETNS" "${peer_device[@]}"
}

# siw works only in the initial namespace, so `peer` is another name for that.
one_namespace() {
	{
		echo "netns attach peer 1"
		echo "link add $LOCAL_NETDEV type veth peer name $PEER_NETDEV"
		local_link
		peer_link
	} | ip -batch -
	"${local_device[@]}"
	"${peer_device[@]}"
}

# Commands reach the second guest on a link of their own, eth1, which a test's
# faults leave alone. Nothing but these two guests is on either link.
first_guest() {
	{ local_link && link eth1 198.51.100.1 2001:db8:1::1; } | ip -batch -
	"${local_device[@]}"
}

second_guest() {
	{ peer_link && link eth1 198.51.100.2 2001:db8:1::2; } | ip -batch -
	"${peer_device[@]}"
	export -p | grep -Ev '^declare -x (OLD)?PWD' >/run/lab.env
	mkdir -p /run/sshd
	sed -i 's/^root:[^:]*:/root::/' /etc/shadow
	/usr/sbin/sshd -f /src/userspace-tests/lab/guest/sshd_config
}

if [ "$role" = second ]; then name=lab-peer; else name=lab; fi
echo "$name" >/proc/sys/kernel/hostname
echo 'tester:x:1000:1000::/home/tester:/bin/bash' >>/etc/passwd
echo 'tester:*:20000::::::' >>/etc/shadow
echo 'tester:x:1000:' >>/etc/group
install -d -o 1000 -g 1000 /home/tester
printf '%s\n' "127.0.0.1 localhost $name" '::1 localhost' \
	"$LOCAL_ADDR local" "$PEER_ADDR peer" >/etc/hosts
: >/etc/resolv.conf
# An RDMA device holds its interface while it is removed, which can outlast the usual 10 s.
echo $((30 * SLOWDOWN)) >/proc/sys/net/core/netdev_unregister_timeout_secs
echo '+memory +rdma' >/sys/fs/cgroup/cgroup.subtree_control
[ -z "${SHARE-}" ] || mount -t 9p -o trans=virtio,msize=512000,cache=mmap share /share

# libibverbs loads every provider that is listed here, in every process.
[ ! -d /etc/libibverbs.d ] || find /etc/libibverbs.d -type f ! -name "$DRIVER.driver" -delete
# The guest has no udev to load these.
[[ $KERNEL != stock* ]] || modprobe -a rdma_ucm virtio_net
# shellcheck disable=SC2086 # the habits are words
if [ "$DRIVER" = rxe ]; then modprobe rdma_rxe ${HABITS-}; else modprobe siw; fi
case $role-$DRIVER in
only-rxe) two_namespaces ;;
only-siw) one_namespace ;;
first-*) first_guest ;;
second-*) second_guest ;;
esac
# The guest has no udev to do this.
chmod 666 /dev/infiniband/*
[ -z "${RDMAFD_KO-}" ] || modprobe rdmafd
