#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# cargo's RUSTC_WRAPPER in the lab: compiles a registry crate once for all
# checkouts. They all build at /build, so equal arguments and equal
# dependencies give equal output.
set -euo pipefail

[[ ${CARGO_MANIFEST_DIR-} == "$CARGO_HOME"/registry/* ]] || exec "$@"

out='' suffix='' previous='' dependencies=()
for argument; do
	case $previous in
	--out-dir) out=$argument ;;
	--extern) [[ $argument != *=* ]] || dependencies+=("${argument#*=}") ;;
	-C) [[ $argument != extra-filename=* ]] || suffix=${argument#*=} ;;
	esac
	previous=$argument
done
# Build scripts run the compiler too, to probe it.
[[ -n $out && -n $suffix ]] || exec "$@"

key=$({
	printf '%s\n' "$@" | grep -v '^--diagnostic-width'
	cksum /dev/null "${dependencies[@]}"
	[ -z "${OUT_DIR-}" ] || find "$OUT_DIR" -name '*.rs' -exec cksum {} + | sort
} | sha256sum)
entry=$CRATE_CACHE/$CARGO_PKG_NAME-${key:0:16}

mkdir -p "$CRATE_CACHE"
exec {lock}>"$entry.lock"
flock "$lock"
if [ -d "$entry" ]; then
	cp --remove-destination "$entry"/* "$out"
else
	"$@"
	rm -rf "$entry.new"
	mkdir "$entry.new"
	cp "$out"/*"$suffix"* "$entry.new"
	mv "$entry.new" "$entry"
fi
