#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Prints the build directory of a test kernel, building it if it is missing.
# Runs inside the lab.
#
#   kernel.sh default|debug|stock|stock-SERIES
set -euo pipefail
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

fragments=("$LAB/kernel.config")
toolchain=() stock=
case $1 in
default) minutes="8 to 20" ;;
debug) fragments+=("$LAB/debug.config") toolchain=(LLVM=1) minutes="25 to 45" ;;
stock) stock=$("$LAB/stock.sh" "$KERNEL_SERIES") ;;
stock-*) stock=$("$LAB/stock.sh" "${1#stock-}") ;;
*) die "KERNEL=$1 is unknown; use default, debug, stock or stock-SERIES" ;;
esac

tarball=/usr/src/linux-source-$KERNEL_SERIES.tar.xz
if [ -f /ksrc/Makefile ]; then
	source=/ksrc
	version=own-$(make -s -C /ksrc kernelversion)
elif [ -f "$tarball" ]; then
	version=$(dpkg-query -W -f '${Version}' "linux-source-$KERNEL_SERIES")
	source=/cache/linux-$(digest <<<"$version")
elif [ -n "$stock" ]; then
	echo "$stock" && exit
else
	die "Debian no longer offers Linux $KERNEL_SERIES; unpack it and pass KERNEL_SOURCE=DIR"
fi

unpack() {
	mkdir -p "$source.new"
	tar -xf "$tarball" -C "$source.new" --strip-components=1
	mv "$source.new" "$source"
}

[ -d "$source" ] || (
	flock 9
	[ -d "$source" ] || step "unpacking Linux $version" /tmp/unpack.log unpack
) 9>"$source.lock"

if [ -n "$stock" ]; then
	# The selftests take their harness from here.
	[ "$stock/source" -ef "$source" ] || ln -sfn "$source" "$stock/source"
	echo "$stock" && exit
fi

options=$(grep -h '^CONFIG_' "${fragments[@]}")
compilers=$(dpkg-query -W gcc-14 clang-19 rustc bindgen)
out=/cache/kernel-$1-$(digest <<<"$version $compilers $options")

build() {
	local make=(make -C "$source" O="$out" "${toolchain[@]}") dropped
	mkdir -p "$out"
	echo "$options" >"$out/wanted.config"
	step "configuring the $1 kernel" "$out/log" \
		"${make[@]}" KCONFIG_ALLCONFIG="$out/wanted.config" allnoconfig
	# Kconfig drops an option whose dependencies are unmet, and says nothing.
	dropped=$(grep -v '=n$' "$out/wanted.config" | grep -vxFf "$out/.config") &&
		die "this kernel's Kconfig dropped: $(xargs <<<"$dropped")"
	step "building the $1 kernel ($minutes minutes on two cores, once)" "$out/log" \
		"${make[@]}" -j"$(nproc)" bzImage modules
	step "installing its modules" "$out/log" \
		"${make[@]}" INSTALL_MOD_PATH="$out/installed" modules_install
	touch "$out/complete"
}

exec 9>"$out.lock"
flock 9
[ -f "$out/complete" ] || build "$1"
echo "$out"
