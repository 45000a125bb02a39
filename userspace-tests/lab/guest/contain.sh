#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Runs a command under a deadline (0 for none), then kills whatever it left.
#
#   contain.sh SECONDS COMMAND...
set -u

group=/sys/fs/cgroup/job-$$
mkdir "$group"
(
	echo "$BASHPID" >"$group/cgroup.procs"
	exec timeout --kill-after=5 "$@"
)
status=$?
echo 1 >"$group/cgroup.kill"
SECONDS=0 shown=
until [[ $(<"$group/cgroup.events") == *"populated 0"* ]]; do
	if ((SECONDS >= 20 * SLOWDOWN)) && [ -z "$shown" ]; then
		shown=yes
		while read -r thread; do
			echo "thread $thread outlives SIGKILL, in:" && cat "/proc/$thread/stack"
		done <"$group/cgroup.threads" >&2
	fi
	sleep 0.1
done
exit "$status"
