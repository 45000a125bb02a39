#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Runs Rust test executables, each case in a process of its own, and prints TAP.
# Cases marked #[ignore] are the long ones: only `make soak` runs them.
#
#   libtest.sh LIST      each line of LIST is "EXECUTABLE MANIFEST"
set -uo pipefail

count=0 status=0
output=$(mktemp)
trap 'rm -f "$output"' EXIT

cases() { "$@" --list --format terse | sed -n 's/: test$//p'; }

while read -r executable manifest; do
	cd "${manifest%/*}" || exit
	all=$(cases "$executable") || exit
	ignored=
	[ -n "${SOAK-}" ] || ignored=$(cases "$executable" --ignored)
	while read -r name; do
		[[ -n $name && $name == *"${CASE-}"* && $'\n'$ignored$'\n' != *$'\n'$name$'\n'* ]] || continue
		if "$executable" --exact "$name" --include-ignored --nocapture </dev/null >"$output" 2>&1; then
			echo "ok $((++count)) $name"
		else
			sed 's/^/# /' "$output"
			echo "not ok $((++count)) $name"
			status=1
		fi
	done <<<"$all"
done <"$1"

echo "1..$count"
exit "$status"
