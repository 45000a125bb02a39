# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# Helpers shared by the lab's scripts.

LAB=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck disable=SC2034 # for the scripts that source this
readonly LAB
export KERNEL_SERIES=7.3

say() { echo "lab: $*" >&2; }
die() { say "$@"; exit 1; }

# Prints a short digest of standard input, to name a cache entry.
digest() { sha256sum | cut -c1-12; }

# step TITLE LOG COMMAND...
# Runs a long command with its output in LOG, and shows that it is alive.
step() {
	local title=$1 log=$2 start=$SECONDS shown=$SECONDS pid
	shift 2
	say "$title"
	"$@" >"$log" 2>&1 &
	pid=$!
	while kill -0 "$pid" 2>/dev/null; do
		sleep 0.2
		if ((SECONDS - shown >= 20)); then
			shown=$SECONDS
			say "  $((SECONDS - start)) s: $(tail -n 1 "$log" | cut -c1-70)"
		fi
	done
	wait "$pid" && return
	tail -n 30 "$log" >&2
	die "failed: $title"
}

# private_apt DIRECTORY
# Makes apt keep its lists and its downloads in DIRECTORY, take the sources on
# standard input, and see no package as installed. That needs no privilege.
private_apt() {
	mkdir -p "$1"/{lists,archives}/partial "$1/none"
	cat >"$1/sources.list"
	: >"$1/status"
	cat >"$1/apt.conf" <<-END
		Dir::State "$1";
		Dir::State::status "$1/status";
		Dir::Cache "$1";
		Dir::Etc::SourceList "$1/sources.list";
		Dir::Etc::SourceParts "$1/none";
		Dir::Etc::Parts "$1/none";
		Dir::Etc::Preferences "/dev/null";
		Dir::Etc::PreferencesParts "$1/none";
		APT::Sandbox::User "root";
		APT::Install-Recommends "false";
		Acquire::Languages "none";
		Acquire::Retries "3";
	END
	apt-config dump | grep -i '^Acquire::https\?::Proxy' >>"$1/apt.conf" || true
	export APT_CONFIG=$1/apt.conf
}
