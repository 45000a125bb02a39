#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Prints the path of the lab's root file system under CACHE, bootstrapping it
# if it is missing.
#
#   root.sh CACHE full|small
#
# The small one is for the demo, unless the full one is there already.
set -euo pipefail
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

cache=$1
suite=trixie
words() { sed 's/#.*//' "$LAB/$1" | xargs; }
packages=$(words packages | tr ' ' ,)
root=$cache/root-$(digest <<<"$suite $KERNEL_SERIES $packages")

# shellcheck disable=SC2016 # apt expands the field
sources() { apt-get indextargets --format '$(REPO_URI)' "$@"; }

# The Debian mirror that this host's apt uses, unless MIRROR names another.
mirror() {
	local found
	found=${MIRROR:-$(sources 'Label: Debian' | head -n 1)}
	# Until its first update, apt knows no labels.
	found=${found:-$(sources --no-release-info | grep -m 1 '://[^/]*/debian/$' || true)}
	[ -n "$found" ] || die "this host's apt has no Debian mirror; name one with MIRROR=URL"
	echo "$found"
}

bootstrap() {
	local mirror
	if ! command -v mmdebstrap >/dev/null; then
		command -v apt-get >/dev/null || die "mmdebstrap is missing; install it and run this again"
		step "installing mmdebstrap" "$cache/apt.log" \
			sh -c 'apt-get update && apt-get install -y mmdebstrap debian-archive-keyring'
	fi
	mirror=$(mirror)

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

# Unpacks packages without running their scripts, which is quick and needs no
# privilege, and then does the little of those scripts' work that the demo needs.
unpack() {
	apt-get update
	# shellcheck disable=SC2046 # the names are words
	apt-get install --download-only -y '?essential' $(words demo.packages)
	cd "$root.new"
	mkdir -p usr/{bin,sbin,lib,lib64} etc/{apt,ssl/certs} {src,cache,share,ksrc,mnt,home}
	ln -s usr/{bin,sbin,lib,lib64} .
	# shellcheck disable=SC2016 # sh expands it
	printf '%s\0' "$root.apt"/archives/*.deb | xargs -0 -n 1 -P "$(nproc)" bash -o pipefail -c '
		dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink --no-same-owner \
			--exclude=./usr/share/{doc,locale,man}' -
	ln -s mawk usr/bin/awk
	ln -s gcc usr/bin/cc
	cp usr/share/base-passwd/passwd.master etc/passwd
	cp usr/share/base-passwd/group.master etc/group
	cp "$root.apt/sources.list" etc/apt
	touch etc/{resolv.conf,ssl/certs/ca-certificates.crt}
}

bootstrap_small() {
	local mirror
	command -v apt-get >/dev/null || die "the lab needs apt, to fetch Debian's packages"
	mirror=$(mirror)
	rm -rf --one-file-system "$root".{new,apt}
	mkdir "$root.new"
	private_apt "$root.apt" <<-END
		deb $mirror $suite main
		deb $mirror $suite-backports main
	END
	step "unpacking a small Debian $suite (about a minute, once)" "$cache/root.log" unpack
	rm -rf "$root.apt"
	mv "$root.new" "$root"
}

if [ "$2" = small ] && [ ! -d "$root" ]; then
	root=$cache/root-$(digest <<<"$suite $(words demo.packages)")
	[ -d "$root" ] || bootstrap_small
fi
[ -d "$root" ] || bootstrap
echo "$root"
