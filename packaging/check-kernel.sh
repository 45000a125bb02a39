#!/bin/sh
# SPDX-License-Identifier: MIT OR Apache-2.0
# Says in one sentence why the module cannot be built for a kernel, if it cannot.
#
#   check-kernel.sh KDIR
set -eu

kdir=$1
series=7.3

refuse() { echo "rdmafd: $*." >&2; exit 1; }
has() { grep -q "^CONFIG_$1=[ym]" "$kdir/.config"; }

[ -f "$kdir/.config" ] ||
	refuse "$kdir holds no configured kernel; install your kernel's headers, or pass KDIR=DIR"
has MODULES ||
	refuse "the kernel in $kdir cannot load modules; use one built with CONFIG_MODULES=y"
has RUST ||
	refuse "the kernel in $kdir lacks Rust support; use one built with CONFIG_RUST=y"
has INFINIBAND_ADDR_TRANS ||
	refuse "the kernel in $kdir lacks rdma_cm; use one built with CONFIG_INFINIBAND and CONFIG_INFINIBAND_ADDR_TRANS"
[ -f "$kdir/rust/libkernel.rmeta" ] ||
	refuse "$kdir lacks the kernel's Rust metadata (rust/libkernel.rmeta); point KDIR at the directory where the kernel was built"

for tool in "${RUSTC:-rustc}" "${BINDGEN:-bindgen}"; do
	command -v "$tool" >/dev/null || refuse "$tool is missing; install the one that built the kernel"
done
wanted=$(sed -n 's/^CONFIG_RUSTC_VERSION_TEXT="\(.*\)"/\1/p' "$kdir/.config")
found=$("${RUSTC:-rustc}" --version)
[ "${wanted:-$found}" = "$found" ] ||
	refuse "the kernel's Rust metadata needs $wanted, not $found; name that compiler with RUSTC=PATH"

release=$(cat "$kdir/include/config/kernel.release" 2>/dev/null || echo unknown)
case $release in
"$series".*) ;;
*) echo "rdmafd: Linux $release is not in the supported series, $series; trying anyway." >&2 ;;
esac
