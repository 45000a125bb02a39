#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# `make KDIR=...` and `make modules_install`, with no help from the lab.
# shellcheck source=../lab/tap.sh
. /src/userspace-tests/lab/tap.sh

kdir=$(/src/userspace-tests/lab/kernel.sh default) || exit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# refused TEXT COMMAND... spoils a likeness of the kernel's directory with
# COMMAND, and expects one sentence with TEXT in it.
refused() {
	local text=$1 status=0 output
	shift
	cd "$(mktemp -d -p "$work")"
	cp "$kdir/.config" .
	install -D /dev/null rust/libkernel.rmeta
	"$@"
	output=$(make -C /src KDIR="$PWD" 2>&1) || status=$?
	echo "$output"
	[ "$status" = 2 ]
	output=$(grep -v '^make: ' <<<"$output")
	[[ $output == "rdmafd: "*"$text"*. && $output != *$'\n'* ]]
}

builds_and_installs() {
	local release installed
	release=$(<"$kdir/include/config/kernel.release")
	# A copy, since the build writes beside the sources. It is kept for speed.
	mkdir -p "$BUILD/plain"
	cd "$BUILD/plain"
	cp -au /src/{Makefile,Kbuild,Cargo.toml,drivers,uapi,packaging} .
	make KDIR="$kdir"
	[ "$(modinfo -F name rdmafd.ko)" = rdmafd ]
	# As under sudo, where rustup's programs are not on PATH.
	make KDIR="$kdir" INSTALL_MOD_PATH="$work/root" RUSTC=absent BINDGEN=absent modules_install
	installed=$work/root/lib/modules/$release/updates/rdmafd.ko
	[[ $(modinfo -F vermagic "$installed") == "$release "* ]]
}

check "no kernel" refused "no configured kernel" rm .config
check "no Rust support" refused "lacks Rust support" sed -i /^CONFIG_RUST=/d .config
check "no Rust metadata" refused "Rust metadata" rm rust/libkernel.rmeta
check "no rdma_cm" refused "lacks rdma_cm" sed -i /^CONFIG_INFINIBAND_ADDR_TRANS=/d .config
check "another rustc" refused "needs rustc 9.9" sed -i '/^CONFIG_RUSTC_VERSION_TEXT/s/".*"/"rustc 9.9"/' .config
check "builds in the source tree, and installs" builds_and_installs
finish
