#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# A release's shim, command, library and examples, on today's module.
# shellcheck source=common.sh
. common.sh

has_module "$RDMAFD_KO" || bail_out "today's module is not loaded"

scratch=$(mktemp -d)
head -c 500001 /dev/urandom >"$scratch/sent"

# The release's own command reads today's counters.
received() { "$release/usr/bin/rdmafd" ls --json | jq -e .totals.received_bytes; }

listening() { on-peer rdmafd ls --listening --port "$1" | grep -q listening; }

# serve PORT PROGRAM starts a server at the peer side, and stops it when the case ends.
serve() {
	port=$1
	on-peer "$2" >"$scratch/log" &
	server=$!
	trap 'kill "$server"; wait "$server" || :; await eval "! listening $port"' EXIT
	await listening "$port"
}

# echoes SERVER CLIENT: the client gets its greeting back, and the release's command gets a file.
echoes() {
	local before
	before=$(received)
	serve 7471 "$1"
	[ "$("$2" "$PEER_ADDR")" = 'hello over RDMA' ]
	"$release/usr/bin/rdmafd" connect "$PEER_ADDR" 7471 <"$scratch/sent" >"$scratch/echoed"
	cmp "$scratch/sent" "$scratch/echoed"
	(($(received) - before == 2 * (500001 + 16)))
}

# on_library DIRECTORY SERVER CLIENT is `echoes`, for C programs on the library in DIRECTORY.
on_library() {
	export LD_LIBRARY_PATH=$1
	echoes "${@:2}"
	grep -qF " $1/librdmafd.so.1" "/proc/$server/maps"
}

serves_http() {
	local before
	before=$(received)
	serve 8080 "$1/http-server"
	printf 'GET /page HTTP/1.1\r\nHost: peer\r\nConnection: close\r\n\r\n' >"$scratch/request"
	# hyper drops a request whose client has half closed, so the client stays open.
	# shellcheck disable=SC2016
	rdmafd connect "$PEER_ADDR" 8080 --exec sh -c 'cat "$1" && cat >"$2"' - "$scratch"/{request,reply}
	[ "$(tail -n 1 "$scratch/reply")" = '/page over RDMA' ]
	(($(received) - before == $(cat "$scratch"/{request,reply} | wc -c)))
}

# The server hands its listener to a successor by token, and the successor then serves.
hands_over() {
	echoes "$1/handover-server" "$1/echo-client"
	kill -HUP "$server"
	wait "$server"
	await awk 'END { exit NR != 2 }' "$scratch/log"
	server=$(awk 'END { print $1 }' "$scratch/log")
	[ "$("$1/echo-client" "$PEER_ADDR")" = 'hello over RDMA' ]
}

# check_rust WHAT DIRECTORY
check_rust() {
	check "$1: the echo server and client" echoes "$2"/echo-{server,client}
	check "$1: the HTTP server" serves_http "$2"
	check "$1: the server that hands over" hands_over "$2"
}

check_scenarios

binaries=$release/examples
check "C binaries on their own library" on_library "$release/usr/lib" "$binaries"/c-{server,client}
check "C binaries on today's library" on_library /usr/lib "$binaries"/c-{server,client}
check "the pre-forking C binary on today's library" on_library /usr/lib "$binaries"/c-{prefork,client}
check "C sources on today's header" on_library /usr/lib "$built"/c-{prefork,client}
check_rust "Rust binaries" "$binaries"
check_rust "Rust sources on today's crate" "$built/rust"
finish
