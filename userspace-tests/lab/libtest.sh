#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Hands the cases of Rust test executables to tap.sh, each in a process of its own.
# Cases marked #[ignore] are the long ones: only `make soak` runs them.
#
#   libtest.sh LIST      each line of LIST is "EXECUTABLE MANIFEST"
set -uo pipefail
# shellcheck source=tap.sh
. "${0%/*}/tap.sh"

cases() { "$@" --list --format terse | sed -n 's/: test$//p'; }

while read -r executable manifest; do
	cd "${manifest%/*}" || exit
	all=$(cases "$executable") || exit
	ignored=
	[ -n "${SOAK-}" ] || ignored=$(cases "$executable" --ignored)
	while read -r name; do
		[[ -n $name && $'\n'$ignored$'\n' != *$'\n'$name$'\n'* ]] || continue
		check "$name" "$executable" --exact "$name" --include-ignored --nocapture </dev/null
	done <<<"$all"
done <"$1"
finish
