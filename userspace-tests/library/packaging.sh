#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# The libraries as their users get them, outside the workspace.
# shellcheck source=../lab/tap.sh
. ../lab/tap.sh

top=$(cd ../.. && pwd)
stage=$BUILD/stage/usr
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# build_against DEPENDENCY builds the example client, and runs it with no module.
build_against() {
	local project output
	project=$(mktemp -d -p "$work")
	mkdir "$project/src"
	cp "$top/examples/client.rs" "$project/src/main.rs"
	printf '[package]\nname = "user"\nedition = "2021"\n[dependencies]\nrdmafd = { %s }\n' "$1" \
		>"$project/Cargo.toml"
	cd "$project" || return
	cargo build --quiet --target-dir "$work/target"
	# An empty /dev hides the module, should the host have it.
	output=$(unshare --mount sh -c "mount -t tmpfs none /dev && $work/target/debug/user" 2>&1) &&
		return 1
	grep 'modprobe rdmafd' <<<"$output"
}

from_package() {
	cargo package --quiet --allow-dirty --no-verify --target-dir "$work/target" -p rdmafd
	tar -C "$work" -xf "$work"/target/package/rdmafd-*.crate
	build_against "path = '$(echo "$work"/rdmafd-*)'"
}

# A feature may build in the workspace only because an example turns on more of a dependency.
features_from_package() {
	cd "$work"/rdmafd-*/ || return
	[ -z "$(find . -type l)" ]
	cargo check --quiet --locked --all-features --target-dir "$work/target"
}

from_git() {
	mkdir "$work/git"
	git -c safe.directory="$top" -C "$top" ls-files -z --cached --others --exclude-standard |
		tar -C "$top" --null --ignore-failed-read -T - -c | tar -C "$work/git" -x
	git -C "$work/git" init --quiet
	git -C "$work/git" add .
	git -C "$work/git" -c user.name=test -c user.email=test@example.org commit --quiet -m test
	# The clone goes to a home of its own, and not into the shared cache.
	mkdir "$work/home"
	ln -s "$CARGO_HOME/registry" "$work/home/registry"
	CARGO_HOME=$work/home build_against "git = 'file://$work/git'"
}

compiles_alone() {
	echo '#include <librdmafd.h>' |
		"$@" -pedantic -Wall -Wextra -Werror -I"$stage/include" -fsyntax-only -
}

links_from_cxx() {
	printf '#include <librdmafd.h>\nint main() { return rdmafd_close(-1) != -1; }\n' |
		c++ -x c++ -I"$stage/include" -o "$work/cxx" - -L"$stage/lib" -lrdmafd
	LD_LIBRARY_PATH=$stage/lib "$work/cxx"
}

declared() { grep -oP '^\w.*?\Krdmafd_\w+(?=\()' "$stage/include/librdmafd.h" | sort; }

exports_the_header() {
	diff <(declared) <(nm -D --defined-only "$stage/lib/librdmafd.so" |
		sed -E '/ A RDMAFD_/d; s/.* T (.*)@@RDMAFD_[0-9.]+$/\1/' | sort)
	(($(declared | wc -l) > 0))
}

documents_the_header() {
	diff <(declared) <(sed -n 's/^\.Nm \(rdmafd_[a-z_]*\).*/\1/p' "$top"/lib/capi/man/*.3 | sort)
}

check 'the crate builds from cargo package output' from_package
check 'the packaged crate builds with every feature' features_from_package
check 'the crate builds as a git dependency' from_git
check 'librdmafd.h compiles alone as C99' compiles_alone cc -x c -std=c99
check 'librdmafd.h compiles alone as 32-bit C99' compiles_alone cc -x c -std=c99 -m32
check 'librdmafd.h compiles alone as C++' compiles_alone c++ -x c++ -std=c++11
check 'a C++ program links with librdmafd' links_from_cxx
check 'librdmafd exports what the header declares, each with a version' exports_the_header
check 'the manual page covers every function' documents_the_header
finish
