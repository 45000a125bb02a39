#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Runs a command in the lab's root file system, with the checkout at /src, the
# cache at /cache, this checkout's part of it at /build, SHARE at /share and
# KERNEL_SOURCE at /ksrc.
#
#   enter.sh [--demo] COMMAND...
#
# On a stock kernel the demo needs only a small root, and no privilege.
set -euo pipefail
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

top=$(cd "$LAB/../.." && pwd)
cache=${RDMAFD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rdmafd}

if [ "${1-}" != --unshared ]; then
	[ "$(uname -m)" = x86_64 ] || die "the lab needs an x86-64 host"
	size=full unshare=(unshare --mount) PATH=$PATH:/usr/sbin:/sbin
	if [ "${1-}" = --demo ]; then
		shift
		[[ ${KERNEL-} != stock* ]] || size=small
	fi
	for tool in unshare flock chroot; do
		command -v "$tool" >/dev/null || die "$tool is missing; install util-linux and coreutils"
	done
	if [ "$(id -u)" != 0 ]; then
		[ "$size" = small ] || die "the lab needs root, for chroot and mount; run it under sudo"
		unshare+=(--user --map-root-user)
		"${unshare[@]}" mount -t tmpfs tmpfs /tmp 2>/dev/null ||
			die "this host does not let users mount in a user namespace; run this under sudo"
	fi
	"${unshare[@]}" true 2>/dev/null ||
		die "cannot make a mount namespace; give this container CAP_SYS_ADMIN"
	for name in SHARE KERNEL_SOURCE; do
		[ -z "${!name-}" ] || [ -d "${!name}" ] || die "$name=${!name} is not a directory"
	done
	mkdir -p "$cache"
	root=$(flock "$cache/root.lock" "$LAB/root.sh" "$cache" "$size")
	exec "${unshare[@]}" "$0" --unshared "$root" "$@"
fi

root=$2
shift 2

# Each checkout builds in a directory of its own, since make and cargo trust
# mtimes. The directory goes when its checkout has gone.
for record in "$cache"/build-*/checkout; do
	[ ! -s "$record" ] || [ -d "$(<"$record")" ] || rm -rf --one-file-system "${record%/*}"
done
build=$cache/build-$(digest <<<"$top $root")
mkdir -p "$build" "$root/build"
[ -s "$build/checkout" ] || echo "$top" >"$build/checkout"

mount --bind "$root" "$root"
mount --bind "$top" "$root/src"
mount --bind "$build" "$root/build"
mount --bind "$cache" "$root/cache"
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
mount -t tmpfs tmpfs "$root/tmp"
[ -z "${SHARE-}" ] || mount --bind "$SHARE" "$root/share"
[ -z "${KERNEL_SOURCE-}" ] || mount --bind "$KERNEL_SOURCE" "$root/ksrc"
# A git worktree names its repository by the path that it has on the host. So does a
# clone that borrows objects, as after `git clone --reference`.
borrowed() {
	[ ! -f "$top/.git" ] || git -C "$top" rev-parse --path-format=absolute --git-common-dir
	git -C "$top" -c core.quotePath=false count-objects -v | sed -n 's/^alternate: //p'
}
while read -r directory; do
	mkdir -p "$root$directory"
	mount --bind -o ro "$directory" "$root$directory"
done < <(borrowed 2>/dev/null)
# cargo and pip reach their registries as they would from the host.
for file in /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt; do
	[ ! -f "$file" ] || mount --bind "$file" "$root$file"
done

environment=(PATH=/usr/sbin:/usr/bin HOME=/tmp LANG=C.UTF-8 BUILD=/build PYTHONDONTWRITEBYTECODE=1
	CARGO_HOME=/cache/cargo CARGO_TARGET_DIR=/build/cargo METADATA_CACHE=/cache/metadata
	RUSTC_WRAPPER=/src/userspace-tests/lab/rustc-cache.sh "CRATE_CACHE=/cache/crates-${root##*-}")
for name in TERM CMD ARGS TEST CASE QUICK KERNEL PROVIDER HABITS PRODUCT MODULE GUESTS SHARE SEED ROUNDS \
	ALL JOBS SOAK GDB DEADLINE PIP_INDEX_URL {http,https,no}_proxy; do
	[ -z "${!name-}" ] || environment+=("$name=${!name}")
done
exec chroot "$root" env -i -C /src "${environment[@]}" "$@"
