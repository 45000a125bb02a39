# SPDX-License-Identifier: MIT OR Apache-2.0

cbindgen := cbindgen --quiet --config cbindgen.toml src/lib.rs

lint::
	$(cbindgen) | cmp -s - include/librdmafd.h || \
		{ echo 'include/librdmafd.h is stale; run make generate' >&2; false; }

generate::
	$(cbindgen) >include/librdmafd.h
