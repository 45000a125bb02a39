#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Prints the path of the lab's root file system under CACHE, bootstrapping it
# if it is missing.
#
#   root.sh CACHE
set -euo pipefail
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

cache=$1
suite=trixie
packages=$(sed 's/#.*//' "$LAB/packages" | xargs | tr ' ' ,)
root=$cache/root-$(digest <<<"$suite $KERNEL_SERIES $packages")

# The Debian mirror that this host's apt uses, unless MIRROR names another.
mirror() {
	# shellcheck disable=SC2016 # apt expands the fields
	echo "${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}"
}

bootstrap() {
	local mirror
	if ! command -v mmdebstrap >/dev/null; then
		command -v apt-get >/dev/null || die "mmdebstrap is missing; install it and run this again"
		step "installing mmdebstrap" "$cache/apt.log" \
			sh -c 'apt-get update && apt-get install -y mmdebstrap debian-archive-keyring'
	fi
	mirror=$(mirror)
	[ -n "$mirror" ] || { apt-get update >/dev/null && mirror=$(mirror); }
	[ -n "$mirror" ] || die "this host's apt has no Debian mirror; name one with MIRROR=URL"

	rm -rf --one-file-system "$root.new"
	step "bootstrapping Debian $suite (about 4 minutes, once)" "$cache/root.log" \
		unshare --mount mmdebstrap --mode=root --variant=apt --include="$packages" \
		--aptopt='Acquire::Retries "3"' --skip=cleanup/apt/lists "$suite" "$root.new" \
		"deb $mirror $suite main" "deb $mirror $suite-backports main"

	# Backports is rolling, so the series may have left it.
	if chroot "$root.new" apt-cache show "linux-source-$KERNEL_SERIES" >/dev/null 2>&1; then
		step "fetching Linux $KERNEL_SERIES" "$cache/root.log" chroot "$root.new" \
			apt-get install -y --no-install-recommends "linux-source-$KERNEL_SERIES"
	fi
	chroot "$root.new" apt-get clean
	mkdir -p "$root.new"/{src,cache,share,ksrc}
	mv "$root.new" "$root"
}

[ -d "$root" ] || bootstrap
echo "$root"
