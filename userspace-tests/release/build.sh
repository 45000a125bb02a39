#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Builds one part of a release from git's history, and makes LINK point to it.
# The result is cached outside the checkout, under a digest of its inputs.
#
#   build.sh COMMIT source|user|module LINK
set -euo pipefail
# shellcheck source=../lab/common.sh
. "$(dirname "$0")/../lab/common.sh"

commit=$1 part=$2 link=$3
home=/cache/release-$commit
# The release has its own settings for make, and this run's must not reach it.
unset MAKEFLAGS MAKELEVEL PRODUCT

git() { command git -c safe.directory='*' -C "$LAB/../.." "$@"; }

# Each build_PART fills the directory that it is given.
build_source() {
	git archive "$commit" | tar -x -C "$1"
}

build_user() {
	local work example
	work=$(mktemp -d)
	mkdir -p "$work/target" "$CARGO_TARGET_DIR"
	cp -a "$source/." "$work/source"
	# Compiled crates are shared between builds that have the same target directory.
	# shellcheck disable=SC2016
	unshare --mount bash -ec '
		mount --bind "$1/target" "$CARGO_TARGET_DIR"
		cd "$1/source"
		make install DESTDIR="$2" PREFIX=/usr
		cargo build --release --locked -p rdmafd-examples' - "$work" "$1"
	mkdir "$1/examples"
	cp "$work"/target/release/{echo-client,echo-server,handover-server,http-server} "$1/examples"
	for example in "$source"/examples/*.c; do
		cc -O2 -I"$1/usr/include" -L"$1/usr/lib" -o "$1/examples/c-$(basename "$example" .c)" \
			"$example" -lrdmafd
	done
	rm -rf "$work"
}

build_module() {
	local work
	work=$(mktemp -d)
	# Today's script, since it can also build against a distribution's headers.
	"$LAB/../../packaging/kbuild.sh" "$kdir" -j"$(nproc)" M="$source" MO="$work" modules
	cp "$work/rdmafd.ko" "$1"
	rm -rf "$work"
}

# cached PART INPUT... sets `entry` to a part's directory, and builds it if it is missing.
cached() {
	entry=$home/$1-$({ declare -f "build_$1" && echo "${@:2}"; } | digest)
	exec 9>"$entry.lock"
	flock 9
	[ ! -d "$entry" ] || return 0
	[ "$1" != source ] || git cat-file -e "$commit^{commit}" ||
		die "release $commit is not in this checkout's history, and the release tests build it;" \
			"run \`git fetch --unshallow\`, or use a full clone"
	rm -rf "$entry.new"
	mkdir "$entry.new"
	step "building the $1 of release $commit, once" "$entry.log" "build_$1" "$entry.new"
	mv "$entry.new" "$entry"
}

mkdir -p "$home" "${link%/*}"
cached source
source=$entry
case $part in
source) ;;
user) cached user "$(rustc -V && cc --version && ldd --version)" ;;
module)
	kdir=$("$LAB/kernel.sh" "${KERNEL:-default}")
	cached module "$kdir" "$(cat "$kdir"/{.config,Module.symvers} | digest)"
	;;
*) die "$part is unknown; use source, user or module" ;;
esac
ln -sfn "$entry" "$link"
