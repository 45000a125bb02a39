#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Builds the Debian packages from what `make install` installs. Run it from the
# top of the checkout.
#
#   deb.sh DIRECTORY
set -euo pipefail
shopt -s nullglob
umask 022

mkdir -p "$1"
out=$(realpath "$1")
version=$(make -s version)
architecture=$(dpkg --print-architecture)
libdir=usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Package NAME is laid out in $trees/NAME, where dpkg-shlibdeps looks for libraries.
trees=$work/debian
mkdir "$trees"
echo 'Source: rdmafd' >"$trees/control"

# take PACKAGE PATTERN... moves files from the rdmafd package to another.
take() {
	local package=$1 file
	shift
	mkdir -p "$trees/$package"
	(
		cd "$trees/rdmafd"
		# shellcheck disable=SC2048 # the patterns expand here
		for file in $*; do
			cp -a --parents "$file" "../$package"
			rm -r "$file"
		done
	)
}

copyright() {
	cat COPYING LICENSES/MIT.txt
	echo
	echo "The GPL-2.0 and Apache-2.0 texts are in /usr/share/common-licenses."
	echo "The programs and libraries are statically linked with these Rust crates:"
	for part in cli capi preload; do
		cargo tree -q --manifest-path "lib/$part/Cargo.toml" --edges normal,no-proc-macro \
			--prefix none --no-dedupe --format '  {p}: {l}'
	done | sed '/(\/.*)/d' | sort -u
}

# Prints the packages that the ELF files in a package's tree need.
libraries() {
	local file elves=()
	for file in "$trees/$1"/usr/bin/* "$trees/$1/$libdir"/*.so*; do
		[ -L "$file" ] || elves+=("$file")
	done
	((${#elves[@]})) || return 0
	strip --strip-unneeded "${elves[@]}"
	(cd "$work" && dpkg-shlibdeps -O "${elves[@]}") | sed 's/^shlibs:Depends=//'
}

pack() {
	local package=$1 tree=$trees/$1 file depends size
	install -D -m 644 "$work/copyright" "$tree/usr/share/doc/$package/copyright"
	find "$tree" -type d -empty -delete
	mkdir -p "$tree/DEBIAN"
	depends=$(libraries "$package")
	size=$(du -sk "$tree" | cut -f1)
	for file in packaging/debian/"$package".*; do
		sed -e "s/@VERSION@/$version/g" -e "s/@ARCHITECTURE@/$architecture/" \
			-e "s/@LIBRARIES@/$depends/" -e "s/@SIZE@/$size/" "$file" >"$tree/DEBIAN/${file##*.}"
		chmod --reference="$file" "$tree/DEBIAN/${file##*.}"
	done
	(cd "$tree" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
	dpkg-deb --root-owner-group -Zgzip --build "$tree" "$out"
}

make -s install DESTDIR="$trees/rdmafd" PREFIX=/usr LIBDIR="/$libdir"
find "$trees/rdmafd/usr/share/man" -type f -exec gzip -9n {} +
take librdmafd1 "$libdir/librdmafd.so.*"
take librdmafd-dev usr/include "$libdir/librdmafd.so" "$libdir/pkgconfig" 'usr/share/man/man[3]'

source=$trees/rdmafd-dkms/usr/src/rdmafd-$version
mkdir -p "$source"
{
	printf '%s\n' Makefile Kbuild Cargo.toml dkms.conf COPYING packaging/{*.mk,help.txt,check-kernel.sh,kbuild.sh}
	find drivers uapi -type f \( -name '*.rs' -o -name '*.[ch]' -o -name Kbuild -o -name 'bindgen_*' \) \
		! -name '*_generated.rs'
} | xargs cp --parents -t "$source"
echo rdmafd | install -D -m 644 /dev/stdin "$trees/rdmafd-dkms/usr/lib/modules-load.d/rdmafd.conf"

copyright >"$work/copyright"
for package in librdmafd1 librdmafd-dev rdmafd rdmafd-dkms; do
	pack "$package"
done
