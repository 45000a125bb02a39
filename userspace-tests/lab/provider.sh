#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Prints the path of a provider's module that a kernel of the lab lacks, building
# it from the kernel's source if it is missing. Runs inside the lab.
#
#   provider.sh strict|siw KDIR
set -euo pipefail
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

provider=$1 kdir=$2
if [ "$provider" = strict ]; then
	driver=rxe module=rdma_rxe out=$kdir/strict-$(cat "$LAB"/strict/* | digest)
else
	driver=siw module=siw out=$kdir/siw
fi

build() {
	mkdir -p "$out"
	cp -sf "$kdir/source/drivers/infiniband/sw/$driver"/{Makefile,*.[ch]} "$out"
	[ "$provider" != strict ] || cp "$LAB"/strict/* "$out"
	step "building the $provider provider (about a minute, once)" "$out/log" \
		"$LAB/../../packaging/kbuild.sh" "$kdir" M="$out" "CONFIG_RDMA_${driver^^}=m" -j"$(nproc)" modules
	touch "$out/complete"
}

exec 9>"$out.lock"
flock 9
[ -f "$out/complete" ] || build
echo "$out/$module.ko"
