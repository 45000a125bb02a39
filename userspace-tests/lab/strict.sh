#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Prints the path of the strict provider's module for a kernel of the lab,
# building it if it is missing. Runs inside the lab.
#
#   strict.sh KDIR
set -euo pipefail
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

kdir=$1
out=$kdir/strict-$(cat "$LAB"/strict/* | digest)

build() {
	local toolchain=()
	! grep -qx CONFIG_CC_IS_CLANG=y "$kdir/.config" || toolchain=(LLVM=1)
	mkdir -p "$out"
	cp -sf "$kdir"/source/drivers/infiniband/sw/rxe/{Makefile,*.[ch]} "$out"
	cp "$LAB"/strict/* "$out"
	step "building the strict provider (about a minute, once)" "$out/log" \
		make -C "$kdir" M="$out" "${toolchain[@]}" -j"$(nproc)" modules
	touch "$out/complete"
}

exec 9>"$out.lock"
flock 9
[ -f "$out/complete" ] || build
echo "$out/rdma_rxe.ko"
