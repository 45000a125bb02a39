#!/bin/sh
# SPDX-License-Identifier: MIT OR Apache-2.0
# Prints src/sys.rs. Generating for a 32-bit target makes bindgen spell out the
# alignment of 64-bit fields, so that the result holds on every target.
set -eu
bindgen "$(dirname "$0")/../../uapi/rdmafd.h" \
	--raw-line '// SPDX-License-Identifier: MIT OR Apache-2.0' \
	--allowlist-item '(rdmafd|RDMAFD)_.*' --rust-target 1.82 --use-core --generate-cstr \
	--formatter none --no-layout-tests --no-doc-comments --no-prepend-enum-name --with-derive-default \
	-- --target=i686-linux-gnu | rustfmt --edition 2021
