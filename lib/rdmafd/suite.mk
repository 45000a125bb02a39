# SPDX-License-Identifier: MIT OR Apache-2.0

product := none
host-tests := unit
unit.cargo := -p rdmafd --lib

lint::
	./bindgen.sh | cmp -s - src/sys.rs || { echo 'src/sys.rs is stale; run make generate' >&2; false; }

generate::
	./bindgen.sh >src/sys.rs
