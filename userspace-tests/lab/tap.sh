# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# TAP for tests written in bash: source this, call `check` for each case, then `finish`.

tap_count=0 tap_status=0

# check NAME COMMAND...
# Runs COMMAND in a subshell under `set -e`, and shows its output if it fails.
check() {
	local name=$1 log status
	shift
	[[ $name == *"${CASE-}"* ]] || return 0
	log=$(mktemp)
	set +e
	(
		set -eE -o pipefail
		trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
		"$@"
	) >"$log" 2>&1
	status=$?
	if ((status == 0)); then
		echo "ok $((++tap_count)) $name"
	else
		sed 's/^/# /' "$log"
		echo "not ok $((++tap_count)) $name"
		tap_status=1
	fi
	rm -f "$log"
}

# await COMMAND...
# Repeats COMMAND until it succeeds, for a minute at most.
await() {
	local limit=$((SECONDS + 60 * ${SLOWDOWN:-1}))
	until "$@"; do
		((SECONDS < limit)) || return 1
		sleep 0.2
	done
}

finish() {
	echo "1..$tap_count"
	exit "$tap_status"
}
