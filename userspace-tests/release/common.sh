# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# What the release tests share. Their argument is the directory that suite.mk fills for a release.

# shellcheck source=../lab/tap.sh
. ../lab/tap.sh

built=$1
release=$(realpath "$built/user")

# build_id FILE prints the identifier that the linker gave to a module.
build_id() { readelf --notes "$1" | sed -n 's/^ *Build ID: //p' | grep .; }

# has_module FILE [PREFIX...] succeeds if the module that is loaded was built as FILE.
has_module() {
	local expected loaded
	expected=$(build_id "$1")
	# The identifier follows 16 bytes of the note's header.
	loaded=$("${@:2}" od -An -v -tx1 -j16 /sys/module/rdmafd/notes/.note.gnu.build-id | tr -d ' \n')
	echo "expected $expected, loaded $loaded"
	[ "$loaded" = "$expected" ]
}

# end SIDE ROOT ARGUMENT... runs `exchange` at the local or the peer side, under the command and
# the shim that are installed in ROOT.
end() {
	local prefix=()
	[ "$1" = local ] || prefix=(on-peer)
	"${prefix[@]}" "$2/usr/bin/rdmafd" run --require-rdma \
		exchange "$2/usr/lib/librdmafd-preload.so" "${@:3}"
}

# scenario NAME SERVER-SIDE SERVER-ROOT CLIENT-SIDE CLIENT-ROOT
scenario() {
	local address=$PEER_ADDR port server
	[ "$2" = peer ] || address=$LOCAL_ADDR
	exec 3< <(end "$2" "$3" "$1" "$address")
	server=$!
	read -ru 3 port
	end "$4" "$5" "$1" "$address" "$port"
	wait "$server"
}

# Runs each scenario twice, with the release at the peer side and today's product here.
check_scenarios() {
	local name
	for name in requests resize sendfile half-close close reset; do
		check "$name, with the release as the server" scenario "$name" peer "$release" local ''
		check "$name, with the release as the client" scenario "$name" local '' peer "$release"
	done
}
