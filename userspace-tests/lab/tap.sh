# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# The runner of every test in bash: source this, call `check` for each case, then `finish`.

tap_count=0 tap_status=0 tap_log=$(mktemp)

# check NAME COMMAND...
# Runs COMMAND in a subshell under `set -e`, and shows its output if it fails.
check() {
	local name=$1 status
	shift
	[[ $name == *"${CASE-}"* ]] || return 0
	set +e
	(
		set -eE -o pipefail
		trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
		"$@"
	) >"$tap_log" 2>&1
	status=$?
	if ((status == 0)); then
		echo "ok $((++tap_count)) $name"
	else
		sed 's/^/# /' "$tap_log"
		echo "not ok $((++tap_count)) $name"
		tap_status=1
	fi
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

# bail_out REASON ends a test that cannot go on.
bail_out() {
	echo "Bail out! $*"
	exit 1
}

finish() {
	rm -f "$tap_log"
	echo "1..$tap_count"
	exit "$tap_status"
}
